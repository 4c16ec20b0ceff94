import { chmodSync, ftruncateSync, mkdirSync, writeSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { errorMessage, hasCode, refuseNewerFormat, UsageError, UserError } from '../errors/errors.js';
import { rethrowIfExhausted } from '../errors/exhaustion.js';
import { publishFile, readIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import { type Lock, tryLock } from '../host/locks.js';

/** The version of everything under the state folder. Raise it only with a change that an older release would misread. */
const FORMAT = 1;

/** Makes the state folder if need be, and checks that this release can read it. For every command that writes there. */
export function prepareRoot({ root, state }: Layout): void {
  const file = join(state, 'format');
  let stored: string | undefined;
  try {
    mkdirSync(dirname(state), { recursive: true });
    mkdirSync(state, { recursive: true, mode: 0o700 });
    chmodSync(state, 0o700);
    stored = readIfPresent(file)?.trim();
    if (!stored) return publishFile(file, `${FORMAT}\n`, { durable: true });
  } catch (cause) {
    const isFull = hasCode(cause, 'ENOSPC', 'EDQUOT');
    if (!isFull) rethrowIfExhausted(cause);
    const remedy = isFull ? 'free some space' : 'name one that you own with --root-dir';
    throw new UserError(`cannot use the root folder ${root}: ${errorMessage(cause)}; ${remedy}`, { cause });
  }
  if (!/^\d+$/.test(stored)) throw new UsageError(`${file} holds no format number; is ${root} Skiff's root folder?`);
  refuseNewerFormat(root, Number(stored), FORMAT, UsageError);
}

/** Makes this process the one agent of a root folder, until it releases the lock or ends. */
export async function claimRoot(layout: Layout): Promise<Lock> {
  prepareRoot(layout);
  const file = join(layout.state, 'lock');
  const lock = await tryLock(file);
  if (!lock) {
    const holder = readIfPresent(file)?.trim();
    throw new UserError(
      `another agent${holder ? ` (process ${holder})` : ''} is already running on ${layout.root}; ` +
        'stop it, or use another --root-dir',
    );
  }
  try {
    ftruncateSync(lock.fd);
    writeSync(lock.fd, `${process.pid}\n`);
  } catch {
    // Only an error message uses the number. A full disk must not stop the agent that could free it.
  }
  return lock;
}
