import { constants } from 'node:os';
import type { Command } from 'commander';
import { prepareRoot } from '../agent/root.js';
import { UserError } from '../errors/errors.js';
import { spawn } from '../host/children.js';
import { createLayout } from '../host/layout.js';
import { type HeldLock, type LockReport, MachineLock } from '../host/machine-lock.js';
import { printable } from '../log/printable.js';
import { AgentNotRunning, ControlClient } from '../server/control/client.js';
import { abortOnInterrupt, loadCommandConfig, withExamples } from './command.js';
import { printData, table, withJson } from './output.js';

const STOP_GRACE_MS = 5000;

export function define(command: Command): void {
  withExamples(command, 'agent lock', 'agent lock run --comment backup -- tar -cf images.tar var/agent/images');

  const show = command.command('show', { isDefault: true }).description("show the lock's holder, waiters and history");
  withExamples(withJson(show), 'agent lock show --json').action(async () => {
    const { rootDir } = await loadCommandConfig(show);
    const report = await new ControlClient(rootDir).json<LockReport>('/lock').catch((error: unknown) => {
      if (error instanceof AgentNotRunning) return new MachineLock(createLayout(rootDir)).report();
      throw error;
    });
    printData(show, report, describe);
  });

  const run = command
    .command('run')
    .description('wait for the lock, and run a command while holding it')
    .argument('<command...>')
    .option('--comment <text>', 'what others see as the reason');
  withExamples(run, 'agent lock run --comment backup -- tar -cf images.tar var/agent/images').action(
    async (words: string[], { comment }: { comment?: string }) => {
      const layout = createLayout((await loadCommandConfig(run)).rootDir);
      prepareRoot(layout);
      const signal = abortOnInterrupt();
      const request = { worker: 'agent lock run', comment };
      process.exitCode = await new MachineLock(layout).hold(request, signal, () => runForExitCode(words, signal));
    },
  );
}

function runForExitCode([program = '', ...args]: string[], signal: AbortSignal): Promise<number> {
  return new Promise((resolve, reject) => {
    const child = spawn(program, args, { stdio: 'inherit', signal });
    child.on('error', ({ code }: NodeJS.ErrnoException) => {
      if (child.pid === undefined) reject(new UserError(`cannot run ${program}: ${code}`));
      // The command was asked to stop. It keeps the lock until it has gone.
      else setTimeout(() => child.kill('SIGKILL'), STOP_GRACE_MS).unref();
    });
    child.on('exit', (code, killedBy) => resolve(killedBy ? 128 + constants.signals[killedBy] : (code ?? 1)));
  });
}

function describe({ holder, waiting, history }: LockReport): string {
  const now = new Date().toISOString();
  const seconds = (from = now, to = now): string => `${((Date.parse(to) - Date.parse(from)) / 1000).toFixed(1)}s`;
  const who = ({ worker, comment }: HeldLock): string => printable(comment ? `${worker} (${comment})` : worker);
  const rows = history.map((hold) => [
    hold.released ?? '',
    hold.pid,
    seconds(hold.requested, hold.acquired),
    seconds(hold.acquired, hold.released),
    who(hold),
  ]);
  return [
    `Holder: ${holder ? `${who(holder)}, process ${holder.pid}, holding ${seconds(holder.acquired)}` : 'none'}`,
    ...waiting.map((hold) => `Waiting: ${who(hold)}, for ${seconds(hold.requested)}`),
    ...(rows.length > 0
      ? ['', table([['RELEASED', 'PROCESS', 'WAITED', 'HELD', 'WORKER'], ...rows.slice(0, 20)])]
      : []),
  ].join('\n');
}
