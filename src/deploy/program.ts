// Runs git, helm and kubectl: never through a shell, and with only the environment that each is given.
import { basename } from 'node:path';
import { hasCode, UserError } from '../errors/errors.js';
import { runProgram } from '../host/children.js';

export interface ToolOptions {
  env: Record<string, string | undefined>;
  input?: string;
  timeoutMs: number;
  signal: AbortSignal;
}

/** A program ended badly. The message is what it said, and never repeats its arguments. */
export class ProgramError extends UserError {
  override readonly name = 'ProgramError';
}

/** Room for the 64 MiB of manifests that a revision may hold, with git's line about each. */
const MAX_OUTPUT_BYTES = 65 * 2 ** 20;
const MAX_COMPLAINT_LENGTH = 2000;
const INHERITED = /^(?:PATH|(?:https?|all|no)_proxy|SSL_CERT_(?:FILE|DIR)|GIT_SSL_CAINFO|HELM_DRIVER)$/i;

/** Answers the program's standard output. */
export async function runTool(program: string, args: string[], options: ToolOptions): Promise<Buffer> {
  const name = basename(program);
  if (args.some((arg) => arg.includes('\0'))) throw new UserError(`a name for ${name} holds a NUL character`);
  const inherited = Object.entries(process.env).filter(([variable]) => INHERITED.test(variable));
  const env = { ...Object.fromEntries(inherited), LC_ALL: 'C', ...options.env };
  const limits = { maxOutputBytes: MAX_OUTPUT_BYTES, ownSession: true };
  const { stdout, stderr, error } = await runProgram(program, args, { ...options, ...limits, env });
  if (!error) return stdout;
  if (hasCode(error, 'ETIMEDOUT')) throw new ProgramError(`${name} ${error.message}`);
  if (hasCode(error, 'ENOENT')) throw new UserError(`${program} is not installed, or not on the agent's PATH`);
  if (hasCode(error, 'ENOBUFS')) throw new UserError(`${name} ${error.message}`);
  throw new ProgramError(`${name}: ${stderr.trim().slice(-MAX_COMPLAINT_LENGTH) || error.message}`);
}
