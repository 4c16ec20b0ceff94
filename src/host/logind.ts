// Delaying the machine's shutdown, through systemd's own programs.
import type { ChildProcess } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { createInterface } from 'node:readline';
import { runProgram, spawn } from './children.js';
import { publishFile } from './files.js';

const LOGIND = 'org.freedesktop.login1';
const TIMEOUT_MS = 10_000;
/** kubelet's name for it, in the folder that lasts until the next boot. */
const DROP_IN = '/run/systemd/logind.conf.d/99-kubelet.conf';

/** A program that does its job for as long as it runs. */
export interface Helper {
  /** Rejects, with its last error output, when it ends without having been stopped. */
  failed: Promise<never>;
  stop(): void;
}

/** The longest that logind lets anyone delay a shutdown. */
export async function readMaxDelayMs(): Promise<number> {
  const property = [LOGIND, '/org/freedesktop/login1', `${LOGIND}.Manager`, 'InhibitDelayMaxUSec'];
  const { data }: { data: number } = JSON.parse(await run('busctl', ['get-property', '--json=short', ...property]));
  return data / 1000;
}

/** logind takes a moment to read it, and a setting in /etc may override it. */
export async function requestMaxDelay(ms: number): Promise<void> {
  mkdirSync(dirname(DROP_IN), { recursive: true });
  publishFile(DROP_IN, `[Login]\nInhibitDelayMaxSec=${Math.ceil(ms / 1000)}\n`, { mode: 0o644 });
  await run('systemctl', ['kill', '--signal=SIGHUP', 'systemd-logind.service']);
}

/** Holds a delay lock. It goes with this process too, since `cat` ends with its input. */
export function inhibitShutdown(why: string): Helper {
  const args = ['--what=shutdown', '--mode=delay', '--who=Skiff', `--why=${why}`, 'cat'];
  const child = spawn('systemd-inhibit', args, { stdio: ['pipe', 'ignore', 'pipe'] });
  return supervise(child, () => child.stdin.destroy());
}

/** Calls `listener` with true when a shutdown begins, and with false if it is called off. */
export function watchShutdown(listener: (isShuttingDown: boolean) => void): Helper {
  const match = `type='signal',sender='${LOGIND}',interface='${LOGIND}.Manager',member='PrepareForShutdown'`;
  const child = spawn('busctl', ['monitor', '--json=short', `--match=${match}`], { stdio: ['ignore', 'pipe', 'pipe'] });
  createInterface(child.stdout).on('line', (line) => {
    const [, value] = /"member":"PrepareForShutdown".*"data":\[(true|false)\]/.exec(line) ?? [];
    if (value) listener(value === 'true');
  });
  return supervise(child, () => child.kill());
}

function supervise(child: ChildProcess, end: () => void): Helper {
  let isStopped = false;
  let lastError = '';
  child.stderr?.on('data', (chunk: Buffer) => (lastError = chunk.toString().trim()));
  const failed = new Promise<never>((_, reject) => {
    const fail = (cause: string): void => {
      if (!isStopped) reject(new Error(`${child.spawnfile} has ended: ${cause}`));
    };
    child.on('error', ({ message }) => fail(message)).on('close', () => fail(lastError));
  });
  failed.catch(() => {});
  const stop = (): void => {
    isStopped = true;
    end();
  };
  return { failed, stop };
}

async function run(program: string, args: string[]): Promise<string> {
  const { stdout, stderr, error } = await runProgram(program, args, { timeoutMs: TIMEOUT_MS });
  if (error) throw new Error(`${program} ${error.message}. ${stderr}`.trim());
  return stdout.toString();
}
