// Called as `agent-status`, the program is `agent status`, and as `kubelet` it is `agent kubelet`.
// Called through a root folder's links, it serves that root.
import { mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import { createLayout, type Layout } from '../host/layout.js';
import { packageFile } from '../host/package.js';

const TOOLS = ['agent', 'agent-status', 'agent-pods', 'agent-logs', 'agent-exec', 'agent-lock', 'agent-log-level'];

/** Points the root folder's links at this program, in place of an earlier release's. */
export function linkTools(layout: Layout, log: Logger): void {
  const folder = getToolsFolder(layout);
  try {
    mkdirSync(folder, { recursive: true });
    for (const tool of TOOLS) {
      rmSync(join(folder, tool), { force: true });
      symlinkSync(packageFile('dist/agent.js'), join(folder, tool));
    }
  } catch (error) {
    log.warn(`cannot make the tool links in ${folder}: ${errorMessage(error)}`);
  }
}

/** The arguments that the path of the program stands for. They go before the caller's own, which win. */
export function getImpliedArguments(program: string): string[] {
  const root = resolve(program, '../../../..');
  const command = basename(program) === 'kubelet' ? 'kubelet' : /^agent-(.+)$/.exec(basename(program))?.[1];
  return [
    ...(dirname(program) === getToolsFolder(createLayout(root)) ? ['--root-dir', root] : []),
    ...(command ? [command] : []),
  ];
}

function getToolsFolder({ state }: Layout): string {
  return join(state, 'tools');
}
