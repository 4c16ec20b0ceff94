// Small state files are read and written synchronously: a call takes microseconds, a trip through the thread pool more.

import {
  closeSync,
  fchmodSync,
  fchownSync,
  fdatasyncSync,
  fsync,
  openSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { promisify } from 'node:util';
import { errorMessage, hasCode } from '../errors/errors.js';

export interface PublishOptions {
  /** Exact permissions, whatever the umask; 0600 unless given. */
  mode?: number;
  /** Its owner, if not this process's user. */
  uid?: number;
  /** Waits for the disk, so that a power cut leaves the old content or the new, never an empty file. */
  durable?: boolean;
}

/** Replaces a file in one step: a reader, in any process, sees the old content or the new. */
export function publishFile(path: string, content: string | Uint8Array, options: PublishOptions = {}): void {
  const draft = `${path}.${process.pid}.draft`;
  const fd = openSync(draft, 'w', 0o600);
  try {
    writeFileSync(fd, content);
    if (options.uid !== undefined) fchownSync(fd, options.uid, -1);
    if (options.mode !== undefined) fchmodSync(fd, options.mode);
    if (options.durable) fdatasyncSync(fd);
    renameSync(draft, path);
  } catch (error) {
    rmSync(draft, { force: true });
    throw error;
  } finally {
    closeSync(fd);
  }
}

/** A file's text, or undefined if it is not there. That includes a process or cgroup that ends during the read. */
export function readIfPresent(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ENOTDIR', 'ESRCH', 'ENODEV')) return undefined;
    throw error;
  }
}

/** The names in a folder; none if it is not there. */
export function listIfPresent(path: string): string[] {
  try {
    return readdirSync(path);
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return [];
    throw error;
  }
}

/** A text that changes whenever the file does, or is replaced, or comes or goes. */
export function readFileVersion(path: string): string {
  try {
    const { ino, size, ctimeNs } = statSync(path, { bigint: true });
    return `${ino} ${size} ${ctimeNs}`;
  } catch (error) {
    return errorMessage(error);
  }
}

/** Waits until a file's content, or the names in a folder, would survive a power cut. */
export async function flush(path: string): Promise<void> {
  const fd = openSync(path, 'r');
  await promisify(fsync)(fd).finally(() => closeSync(fd));
}
