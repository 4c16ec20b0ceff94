import { type RunOptions, runProgram } from './children.js';

/** The code with which the native programs exit after writing what went wrong. */
const FAILURE_EXIT_CODE = 125;

/** Runs a one-shot native command and returns its exit code, or fails with its message. */
export async function runNative([program = '', ...args]: string[], options: RunOptions = {}): Promise<number> {
  const env = { PATH: process.env.PATH, ...options.env };
  const { exitCode, stderr, error } = await runProgram(program, args, { ...options, env });
  if (exitCode === null) throw new Error(`${program} ${error?.message}`, { cause: error });
  if (exitCode === FAILURE_EXIT_CODE) throw new Error(stderr.trim());
  return exitCode;
}
