// Runs git, helm and kubectl: never through a shell, and with only the environment that each is given.
import { basename } from 'node:path';
import { execa } from 'execa';
import { UserError } from '../errors/errors.js';
import { requireRoomToStart } from '../host/children.js';

export interface RunOptions {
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
const GRACE_MS = 3000;
const INHERITED = /^(?:PATH|(?:https?|all|no)_proxy|SSL_CERT_(?:FILE|DIR)|GIT_SSL_CAINFO|HELM_DRIVER)$/i;

/** Answers the program's standard output. */
export async function runProgram(program: string, args: string[], options: RunOptions): Promise<Buffer> {
  const { env, input = '', timeoutMs, signal } = options;
  const name = basename(program);
  signal.throwIfAborted();
  if (args.some((arg) => arg.includes('\0'))) throw new UserError(`a name for ${name} holds a NUL character`);

  requireRoomToStart(name);
  const inherited = Object.entries(process.env).filter(([variable]) => INHERITED.test(variable));
  const child = execa(program, args, {
    env: { ...Object.fromEntries(inherited), LC_ALL: 'C', ...env },
    extendEnv: false,
    input,
    encoding: 'buffer',
    stripFinalNewline: false,
    maxBuffer: MAX_OUTPUT_BYTES,
    reject: false,
    // A session of its own: it cannot prompt on a terminal, and its helpers (ssh, git-remote-http) end with it.
    detached: true,
  });
  let killer: NodeJS.Timeout | undefined;
  const end = (): void => {
    signalGroup(child.pid, 'SIGTERM');
    killer ??= setTimeout(signalGroup, GRACE_MS, child.pid, 'SIGKILL');
  };
  const deadline = setTimeout(end, timeoutMs);
  signal.addEventListener('abort', end);
  const result = await child;
  clearTimeout(deadline);
  clearTimeout(killer);
  signal.removeEventListener('abort', end);

  if (!result.failed) return toBuffer(result.stdout);
  signal.throwIfAborted();
  if (killer) throw new ProgramError(`${name} took longer than ${timeoutMs / 1000} s`);
  if (result.code === 'ENOENT') throw new UserError(`${program} is not installed, or not on the agent's PATH`);
  if (result.isMaxBuffer) throw new UserError(`${name} printed more than ${MAX_OUTPUT_BYTES / 2 ** 20} MiB`);
  const complaint = toBuffer(result.stderr).toString().trim().slice(-MAX_COMPLAINT_LENGTH);
  throw new ProgramError(`${name}: ${complaint || `failed (${result.code ?? result.signal ?? result.exitCode})`}`);
}

function toBuffer(bytes: Uint8Array = new Uint8Array()): Buffer {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

function signalGroup(pid: number | undefined, signal: NodeJS.Signals): void {
  try {
    if (pid) process.kill(-pid, signal);
  } catch {
    // It has ended by itself.
  }
}
