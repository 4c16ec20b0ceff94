// Finds what a task left in its private folders, and makes each file fit to be published. None of its processes runs
// any more, so nothing changes these trees meanwhile. Names are bytes, since they need not be UTF-8.
import { createHash } from 'node:crypto';
import { chmodSync, lchownSync, lstatSync, readdirSync, readFileSync, type Stats } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { hasCode } from '../../errors/errors.js';
import { queryNative, runNative } from '../../host/native.js';
import { nativeProgram } from '../../host/package.js';
import { sha256 } from '../../host/sha256.js';
import { asNamespaceRoot, idMapping, isRoot } from '../../host/user-namespace.js';
import { FILES, type MountedView } from './data-folder.js';
import { STAGING_FOLDER } from './paths.js';

/** Only these are kept, since a task may have a great many outputs. */
export type OutputStats = Pick<Stats, 'dev' | 'ino' | 'mode' | 'size' | 'mtimeMs'>;

export interface Output {
  name: Buffer;
  /** In the data folder, for people. */
  path: string;
  /** Where it is now. */
  source: Buffer;
  stats: OutputStats;
  /** Only for a folder. */
  children?: Output[];
  /** Only for a file, once it is prepared. */
  sha256?: string;
}

export interface StagedOutputs {
  outputs: Output[];
  /** Links, devices and the like, which are never published. */
  skipped: string[];
}

export type Owner = Pick<Stats, 'uid' | 'gid'>;

/** With more files or folders than this, one flush of the whole file system is quicker than one of each. */
export const MAX_SINGLE_FLUSHES = 64;
const FILES_AT_ONCE = 4;
/** Such a file is read in less time than a trip through the thread pool takes. */
const SMALL_BYTES = 16 * 1024;
const CHUNK_BYTES = 1 << 20;
const STEPS_PER_TURN = 500;

let steps = 0;

/** Call it after each step of a long loop of blocking calls. */
export async function shareEventLoop(): Promise<void> {
  if (++steps % STEPS_PER_TURN === 0) await setImmediate();
}

export function joinBytes(folder: Buffer | string, name: Buffer): Buffer {
  return Buffer.concat([Buffer.from(folder), Buffer.from('/'), name]);
}

/** `views` are all of the pod's, since the mount points of the others are no outputs. */
export async function findOutputs(view: MountedView, views: MountedView[]): Promise<StagedOutputs> {
  const top = join(view.staging ?? '', FILES);
  // Without root, a container's other users own files that the agent could not read. Whatever chown fails on,
  // the scan reports with an error code.
  if ((idMapping()?.size ?? 1) > 1) await queryNative(asNamespaceRoot(['chown', '-RhP', '0:0', top]));
  const mountPoints = new Set(views.map(({ path }) => path));
  const skipped: string[] = [];
  async function scan(folder: Buffer, folderPath: string): Promise<Output[]> {
    chmodSync(folder, (lstatSync(folder).mode & 0o777) | 0o700);
    const found: Output[] = [];
    for (const name of readdirSync(folder, 'buffer')) {
      await shareEventLoop();
      const [source, path] = [joinBytes(folder, name), join(folderPath, name.toString())];
      const stats = lstatSync(source);
      // overlayfs records a removal as device 0.
      if (mountPoints.has(path) || (stats.isCharacterDevice() && stats.rdev === 0)) continue;
      if (name.toString() === STAGING_FOLDER || !(stats.isFile() || stats.isDirectory())) {
        skipped.push(path);
      } else {
        const { dev, ino, mode, size, mtimeMs } = stats;
        const children = stats.isFile() ? undefined : await scan(source, path);
        found.push({ name, path, source, stats: { dev, ino, mode, size, mtimeMs }, children });
      }
    }
    return found;
  }
  return { outputs: await scan(Buffer.from(top), view.path), skipped };
}

export function listFiles(outputs: Output[]): Output[] {
  return outputs.flatMap((output) => (output.children ? listFiles(output.children) : output));
}

export function countFolders(outputs: Output[]): number {
  return outputs.reduce((sum, { children }) => sum + (children ? 1 + countFolders(children) : 0), 0);
}

/** Gives each file to `owner`, takes away its privileges, hashes it, and resolves once it is on the disk. */
export async function prepareFiles(files: Output[], owner: Owner, staging: string): Promise<void> {
  const flushesEach = files.length <= MAX_SINGLE_FLUSHES;
  const prepare = async (file: Output): Promise<void> => {
    claim(file.source, file, owner);
    if (!flushesEach && file.stats.size <= SMALL_BYTES) {
      file.sha256 = sha256(readFileSync(file.source));
      return shareEventLoop();
    }
    const handle = await open(file.source);
    try {
      [file.sha256] = await Promise.all([hashFile(handle, file.stats.size), flushesEach && handle.sync()]);
    } finally {
      await handle.close();
    }
  };
  const remaining = files.values();
  const prepareRemaining = async (): Promise<void> => {
    for (const file of remaining) await prepare(file);
  };
  const results = await Promise.allSettled(Array.from({ length: FILES_AT_ONCE }, prepareRemaining));
  for (const result of results) if (result.status === 'rejected') throw result.reason;
  if (!flushesEach) await flushFileSystem(staging);
}

export async function flushFileSystem(path: string): Promise<void> {
  await runNative([nativeProgram('unpack'), 'sync', path]);
}

/** Any change of owner, even to the same one, also removes a file's capabilities. */
export function claim(path: Buffer, { stats, children }: Output, { uid, gid }: Owner): void {
  try {
    lchownSync(path, isRoot() ? uid : -1, gid);
  } catch (error) {
    if (!hasCode(error, 'EPERM', 'EINVAL')) throw error;
    lchownSync(path, -1, -1);
  }
  chmodSync(path, (stats.mode & 0o775) | (children ? 0o700 : 0o600));
}

export async function hashFile(handle: FileHandle, size: number): Promise<string> {
  const hash = createHash('sha256');
  const buffer = Buffer.allocUnsafe(Math.min(size, CHUNK_BYTES));
  for (let position = 0; position < size; ) {
    const { bytesRead } = await handle.read({ buffer, position });
    if (bytesRead === 0) break;
    hash.update(buffer.subarray(0, bytesRead));
    position += bytesRead;
  }
  return hash.digest('hex');
}
