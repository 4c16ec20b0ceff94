// fsGroup: a volume belongs to a group that all the pod's containers are in.
import { chmodSync, closeSync, constants, fstatSync, lchownSync, openSync, type Stats } from 'node:fs';
import { chmod, chown, readdir } from 'node:fs/promises';
import { hasCode } from '../../errors/errors.js';
import { getEntryPath } from '../../host/beneath.js';
import { isRoot } from '../../host/user-namespace.js';

export const SET_GROUP_ID = 0o2000;

const O_PATH = 0o10000000;
const GROUP_WRITABLE = { file: 0o660, folder: 0o770 | SET_GROUP_ID };

/** Whether the owner could be changed: without root it cannot. An absent `uid` or `gid` stays as it is. */
export function tryChown(path: string, uid: number | undefined, gid: number | undefined): boolean {
  // Another user could pick one of its own groups, but containers know that group by another number.
  if (!isRoot()) return false;
  try {
    lchownSync(path, uid ?? -1, gid ?? -1);
    return true;
  } catch (error) {
    if (hasCode(error, 'EPERM', 'EINVAL')) return false;
    throw error;
  }
}

/** Sets a folder's mode, and makes what is created in it belong to `fsGroup`. */
export function shareFolder(path: string, mode: number, fsGroup: number | undefined): void {
  const isShared = fsGroup !== undefined && tryChown(path, undefined, fsGroup);
  chmodSync(path, isShared ? mode | SET_GROUP_ID : mode);
}

/** Gives an existing tree to `fsGroup`. Each step starts from an open folder and follows no link. */
export async function shareTree(path: string, fsGroup: number, policy?: string): Promise<void> {
  const fd = openSync(path, O_PATH | constants.O_NOFOLLOW);
  try {
    const stats = fstatSync(fd);
    if (stats.isSymbolicLink() || (policy === 'OnRootMismatch' && isShared(stats, fsGroup))) return;
    const opened = `/proc/self/fd/${fd}`;
    // The top changes last, so that an interrupted walk is not taken for a finished one.
    for (const name of stats.isDirectory() ? await readdir(opened) : []) {
      await shareTree(getEntryPath(fd, name), fsGroup).catch((error: unknown) => {
        if (!hasCode(error, 'ENOENT')) throw error;
      });
    }
    if (isShared(stats, fsGroup)) return;
    await chown(opened, -1, fsGroup);
    await chmod(opened, (stats.mode & 0o7777) | sharedBits(stats));
  } finally {
    closeSync(fd);
  }
}

function isShared(stats: Stats, fsGroup: number): boolean {
  return stats.gid === fsGroup && (stats.mode & sharedBits(stats)) === sharedBits(stats);
}

function sharedBits(stats: Stats): number {
  return stats.isDirectory() ? GROUP_WRITABLE.folder : GROUP_WRITABLE.file;
}
