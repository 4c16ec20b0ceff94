import { closeSync, openSync } from 'node:fs';
import { queryNative } from './native.js';
import { nativeProgram } from './package.js';

/** A lock on a file, across processes. The kernel releases it if the holder dies. */
export interface Lock {
  /** The locked file, open for reading and appending. */
  readonly fd: number;
  /** Releasing twice is harmless. */
  release(): void;
}

export interface LockOptions {
  /** Excludes only those who do not share. */
  shared?: boolean;
  signal?: AbortSignal;
}

/** Takes the lock at `path`, or answers undefined if another holds it. */
export function tryLock(path: string, options: LockOptions = {}): Promise<Lock | undefined> {
  return lock(path, [], options);
}

export async function waitForLock(path: string, options: LockOptions = {}): Promise<Lock> {
  const held = await lock(path, ['--wait'], options);
  if (!held) throw new Error(`the wait for the lock on ${path} ended without it`);
  return held;
}

/** A flock belongs to the open file, so the one that the child takes stays with this process. */
async function lock(path: string, flags: string[], { shared, signal }: LockOptions): Promise<Lock | undefined> {
  const fd = openSync(path, 'a+', 0o600);
  let open = true;
  const release = (): void => {
    if (open) closeSync(fd);
    open = false;
  };
  try {
    const command = [nativeProgram('keeper'), 'lock', ...flags, ...(shared ? ['--shared'] : [])];
    if ((await queryNative(command, { fd, signal })) === 0) return { fd, release };
  } catch (error) {
    release();
    throw error;
  }
  release();
  return undefined;
}
