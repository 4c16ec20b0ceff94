import { spawn } from 'node:child_process';
import { waitFor } from './wait.js';

export { findProgram } from '../../src/host/programs.js';

export interface Program {
  pid: number | undefined;
  /** The end of what it has printed, on either stream. */
  output(): string;
  /** Waits until `check` passes. Fails with the program's output if it ends first or takes too long. */
  waitUntil(what: string, check: () => unknown): Promise<void>;
  stop(signal?: NodeJS.Signals): Promise<void>;
}

const running = new Set<() => void>();
process.on('exit', () => {
  for (const kill of running) kill();
});

/** Starts a server. It is killed when the test file ends, at the latest. */
export function startProgram(command: string, args: string[], env: NodeJS.ProcessEnv = {}): Program {
  const child = spawn(command, args, { env: { ...process.env, ...env }, stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  const keep = (text: unknown) => {
    output = `${output}${String(text)}`.slice(-20_000);
  };
  child.stdout.on('data', keep);
  child.stderr.on('data', keep);
  const kill = () => child.kill('SIGKILL');
  running.add(kill);
  const ended = new Promise((resolve) => child.on('exit', resolve).on('error', resolve).on('error', keep));
  void ended.then(() => running.delete(kill));

  return {
    pid: child.pid,
    output: () => output,
    async waitUntil(what, check) {
      try {
        await waitFor(`${command} ${what}`, () => !running.has(kill) || check(), { seconds: 180, everyMs: 100 });
        if (!running.has(kill)) throw new Error(`${command} has ended`);
      } catch (error) {
        throw new Error(`${String(error)}\n${output.slice(-3000)}`);
      }
    },
    async stop(signal = 'SIGKILL') {
      child.kill(signal);
      await ended;
      child.stdout.destroy();
      child.stderr.destroy();
    },
  };
}
