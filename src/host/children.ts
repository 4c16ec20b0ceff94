// Starting other programs from a process that lives long.

import childProcess from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import type { Readable } from 'node:stream';
import { hasCode } from '../errors/errors.js';

/** Both ends of four streams and of the pipe that reports a failed exec, and a few for other threads to take meanwhile. */
const DESCRIPTORS_PER_START = 14;
/** How long a process group has between SIGTERM and SIGKILL. Git and Helm use it to release their locks. */
const GRACE_MS = 3000;

/**
 * Throws unless there are descriptors enough to start `program`. When Node.js itself runs out halfway, it keeps the
 * streams that it has made for good, so that each retry would deepen the shortage.
 */
function requireRoomToStart(program: string): void {
  const taken: number[] = [];
  try {
    while (taken.length < DESCRIPTORS_PER_START) taken.push(openSync('/dev/null', 'r'));
  } catch (error) {
    const code = ['EMFILE', 'ENFILE'].find((it) => hasCode(error, it));
    if (code) throw Object.assign(new Error(`cannot start ${program}: too many open files (${code})`), { code });
  } finally {
    for (const descriptor of taken) closeSync(descriptor);
  }
}

/** The `spawn` of Node.js, except that a lack of descriptors throws, and leaks none. */
export const spawn = ((...args: Parameters<typeof childProcess.spawn>): childProcess.ChildProcess => {
  requireRoomToStart(args[0]);
  return childProcess.spawn(...args);
}) as typeof childProcess.spawn;

export interface RunOptions {
  /** The whole environment; this process's own unless given. */
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  input?: Buffer | string;
  /** An open file that the program gets as descriptor 3. */
  fd?: number;
  timeoutMs?: number;
  /** For each of standard output and standard error; 1 MiB unless given. */
  maxOutputBytes?: number;
  /** Runs it in a session of its own, so that it cannot prompt on a terminal and its children are stopped with it. */
  ownSession?: boolean;
  signal?: AbortSignal;
}

export interface RunResult {
  stdout: Buffer;
  stderr: string;
  /** Null if it never ran, or a signal ended it. */
  exitCode: number | null;
  /**
   * Set unless it exited with 0. The message, such as `failed (exit code 3)`, never repeats the arguments, which may
   * hold secrets. The code is `ETIMEDOUT` or `ENOBUFS` for a limit, and the system's own if it could not be started.
   */
  error?: NodeJS.ErrnoException;
}

/**
 * Runs a program to its end, never through a shell. One that does not read its input is judged by its exit.
 * Rejects only for a lack of descriptors, or with the reason of `signal` once the program has gone.
 */
export async function runProgram(program: string, args: string[], options: RunOptions = {}): Promise<RunResult> {
  const { env, cwd, input, fd, timeoutMs, maxOutputBytes = 2 ** 20, ownSession, signal } = options;
  signal?.throwIfAborted();
  const stdin = input === undefined ? 'ignore' : 'pipe';
  const child = spawn(program, args, {
    env,
    cwd,
    detached: ownSession,
    stdio: [stdin, 'pipe', 'pipe', fd ?? 'ignore'],
  });
  let error: NodeJS.ErrnoException | undefined;
  let grace: NodeJS.Timeout | undefined;

  const kill = (): void => {
    if (ownSession) signalGroup(child.pid, 'SIGKILL');
    else child.kill('SIGKILL');
    // A child of the program may outlive it and hold these open.
    child.stdout?.destroy();
    child.stderr?.destroy();
  };
  const stop = (code: string, message: string): void => {
    if (error) return;
    error = Object.assign(new Error(message), { code });
    if (!ownSession) return kill();
    signalGroup(child.pid, 'SIGTERM');
    grace = setTimeout(kill, GRACE_MS);
  };
  const collect = (stream: Readable | null): Buffer[] => {
    const chunks: Buffer[] = [];
    let size = 0;
    stream?.on('data', (chunk: Buffer) => {
      size += chunk.length;
      if (size <= maxOutputBytes) chunks.push(chunk);
      else stop('ENOBUFS', `printed more than ${maxOutputBytes / 2 ** 20} MiB`);
    });
    return chunks;
  };

  const [stdout, stderr] = [collect(child.stdout), collect(child.stderr)];
  child.stdin?.on('error', () => {}).end(input);
  child.on('error', ({ code }: NodeJS.ErrnoException) => {
    error ??= Object.assign(new Error(code === 'ENOENT' ? 'is not installed' : `could not start (${code})`), { code });
  });
  const abort = (): void => stop('ABORT_ERR', 'was stopped');
  signal?.addEventListener('abort', abort);
  const deadline = timeoutMs && setTimeout(stop, timeoutMs, 'ETIMEDOUT', `took longer than ${timeoutMs / 1000} s`);
  await new Promise((resolve) => child.on('close', resolve));
  clearTimeout(deadline);
  clearTimeout(grace);
  signal?.removeEventListener('abort', abort);

  const exitCode = child.pid === undefined ? null : child.exitCode;
  if (exitCode !== 0) error ??= new Error(`failed (${child.signalCode ?? `exit code ${exitCode}`})`);
  if (error) signal?.throwIfAborted();
  return { stdout: Buffer.concat(stdout), stderr: Buffer.concat(stderr).toString(), exitCode, error };
}

function signalGroup(leader: number | undefined, signal: NodeJS.Signals): void {
  try {
    if (leader) process.kill(-leader, signal);
  } catch {
    // It has already ended.
  }
}
