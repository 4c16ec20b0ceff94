// Where no agent runs, detached plays get a node in the background, which ends with the last of them.
import { closeSync, openSync } from 'node:fs';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { prepareRoot } from '../../agent/root.js';
import type { Config } from '../../config/config.js';
import { UserError } from '../../errors/errors.js';
import { spawn } from '../../host/children.js';
import { readIfPresent } from '../../host/files.js';
import { createLayout } from '../../host/layout.js';
import { packageFile } from '../../host/package.js';
import { untilAborted } from '../../time/timers.js';
import { abortOnInterrupt } from '../command.js';
import { withLocalNode } from '../local-node.js';
import { getImpliedArguments } from '../tool-links.js';
import { BACKGROUND_VARIABLE, connect, tryConnect } from './connection.js';

/** Starts this command again as that node, with the same settings, and connects to it. */
export async function startBackgroundNode(config: Config): Promise<Socket> {
  const layout = createLayout(config.rootDir);
  prepareRoot(layout);
  const logFile = join(layout.state, 'play.log');
  const log = openSync(logFile, 'w', 0o600);
  const env = { ...process.env, [BACKGROUND_VARIABLE]: '1' };
  const [, program = '', ...words] = process.argv;
  const args = [packageFile('dist/agent.js'), ...getImpliedArguments(program), ...words];
  const node = spawn(process.execPath, args, { env, detached: true, stdio: ['ignore', log, log, 'ipc'] });
  closeSync(log);

  const isUp = await new Promise((resolve, reject) => {
    node
      .once('message', resolve)
      .once('exit', () => resolve(false))
      .once('error', reject);
  });
  if (isUp) return connect(config);
  // Another command may have been quicker to start one.
  const other = await tryConnect(config);
  if (other) return other;
  throw new UserError(
    readIfPresent(logFile)
      ?.trim()
      .replace(/^agent: /m, '') || 'the node ended before it was ready',
  );
}

/** A signal ends the node, and leaves the pods running for the next one. */
export async function serveInBackground(config: Config): Promise<void> {
  delete process.env[BACKGROUND_VARIABLE];
  const interrupted = abortOnInterrupt();
  const idle = new AbortController();
  const host = { onIdle: () => idle.abort() };
  await withLocalNode(config, { verbose: false, cancelled: interrupted, host }, async () => {
    // It fails if the command has been killed meanwhile, and then no request will come.
    process.send?.('ready', (error: Error | null) => error && idle.abort());
    await Promise.race([untilAborted(interrupted), untilAborted(idle.signal)]);
  });
}
