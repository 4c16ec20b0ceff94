import { buffer } from 'node:stream/consumers';
import type { Command } from 'commander';
import { postRender, STAMP_VARIABLE } from '../deploy/helm/post-render.js';
import { UsageError } from '../errors/errors.js';
import { withExamples } from './command.js';

export function define(command: Command): void {
  withExamples(command, 'helm install --post-renderer agent --post-renderer-args post-render …').action(async () => {
    const stamp = process.env[STAMP_VARIABLE];
    if (!stamp) throw new UsageError('this command is for helm to run, when the agent deploys a release');
    // Helm takes no output at all for a failure.
    process.stdout.write((await postRender(await buffer(process.stdin), JSON.parse(stamp))) || '# empty\n');
  });
}
