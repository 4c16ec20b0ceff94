// Starting other programs from a process that lives long.

import childProcess, { type ExecFileException, type ExecFileOptions } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import { hasCode } from '../errors/errors.js';

/** Both ends of four streams and of the pipe that reports a failed exec, and a few for other threads to take meanwhile. */
const DESCRIPTORS_PER_START = 14;

/**
 * Throws unless there are descriptors enough to start `program`. When Node.js itself runs out halfway, it keeps the
 * streams that it has made for good, so that each retry would deepen the shortage.
 */
export function requireRoomToStart(program: string): void {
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

/** The `spawn` of Node.js, except that a lack of descriptors is thrown, and costs nothing. */
export const spawn = ((...args: Parameters<typeof childProcess.spawn>): childProcess.ChildProcess => {
  requireRoomToStart(args[0]);
  return childProcess.spawn(...args);
}) as typeof childProcess.spawn;

export interface Answer {
  /** Set unless the program ran and exited with 0. Its message repeats the arguments. */
  error?: ExecFileException;
  stdout: string;
  stderr: string;
}

type AskOptions = Pick<ExecFileOptions, 'env' | 'timeout' | 'maxBuffer'> & { input?: Buffer | string };

/** Runs a program on `input`, and kills it after `timeout`. One that ends without reading is judged by its exit. */
export function askProgram(program: string, args: string[], { input, ...options }: AskOptions): Promise<Answer> {
  return new Promise((resolve) => {
    requireRoomToStart(program);
    childProcess
      .execFile(program, args, { ...options, killSignal: 'SIGKILL' }, (error, stdout, stderr) =>
        resolve({ error: error ?? undefined, stdout, stderr }),
      )
      .stdin?.on('error', () => {})
      .end(input);
  });
}
