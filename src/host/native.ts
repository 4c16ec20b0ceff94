import { type RunOptions, runProgram } from './children.js';

/** The code with which the native programs exit after writing what went wrong. */
const FAILURE_EXIT_CODE = 125;

/** Runs a one-shot native command. Fails with its message unless it exits with 0. */
export async function runNative(command: string[], options: RunOptions = {}): Promise<void> {
  await run(command, options, (exitCode) => exitCode !== 0);
}

/** Like {@link runNative}, for a command that answers with its exit code. */
export function queryNative(command: string[], options: RunOptions = {}): Promise<number> {
  return run(command, options, (exitCode) => exitCode === FAILURE_EXIT_CODE);
}

async function run(
  [program = '', ...args]: string[],
  options: RunOptions,
  isFailure: (exitCode: number) => boolean,
): Promise<number> {
  const env = { PATH: process.env.PATH, ...options.env };
  const { exitCode, stderr, error } = await runProgram(program, args, { ...options, env });
  if (exitCode !== null && !isFailure(exitCode)) return exitCode;
  throw new Error(stderr.trim() || `${program} ${error?.message}`, { cause: error });
}
