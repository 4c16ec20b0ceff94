// Paths inside a tree that a workload may be changing at this very moment.
import { closeSync, constants, fchmodSync, mkdirSync, openSync, realpathSync } from 'node:fs';
import { basename, dirname, isAbsolute, join, relative } from 'node:path';
import { errorMessage, hasCode } from '../errors/errors.js';

const OPEN_FOLDER = constants.O_RDONLY | constants.O_DIRECTORY | constants.O_NOFOLLOW;

/** Whether a path, as written, is relative and never steps back. */
export function isPathBeneath(path: string): boolean {
  return !isAbsolute(path) && !path.split('/').includes('..');
}

/** Follows the links in the part of an absolute path that exists, and keeps the rest as written. */
export function resolveLinks(path: string): string {
  try {
    return realpathSync.native(path);
  } catch (error) {
    if (!hasCode(error, 'ENOENT', 'ENOTDIR')) throw error;
    return join(resolveLinks(dirname(path)), basename(path));
  }
}

/** Like {@link resolveLinks}, but also keeps as written a loop of links, and what is closed to the agent. */
export function tryResolveLinks(path: string): string {
  try {
    return resolveLinks(path);
  } catch (error) {
    if (!hasCode(error, 'EACCES', 'ELOOP')) throw error;
    return join(tryResolveLinks(dirname(path)), basename(path));
  }
}

/** The way from `root` down to `path`, both free of links; undefined if `path` is not within `root`. */
export function pathWithin(root: string, path: string): string | undefined {
  const way = relative(root, path);
  return isPathBeneath(way) ? way : undefined;
}

/** Names an entry of an open folder, wherever that folder has been moved. Node.js has no `openat`. */
export function getEntryPath(folderFd: number, name: string): string {
  return `/proc/self/fd/${folderFd}/${name}`;
}

/**
 * Opens the folder at `path` below `root`. It follows no link, so it fails rather than leave `root`. With a `mode`,
 * it makes the folders that are missing. The caller closes the result.
 */
export function openFolderBeneath(root: string, path: string, mode?: number): number {
  let folder = openSync(root, constants.O_RDONLY | constants.O_DIRECTORY);
  for (const name of path.split('/').filter(Boolean)) {
    const parent = folder;
    try {
      const made = mode !== undefined && makeFolder(getEntryPath(parent, name));
      folder = openSync(getEntryPath(parent, name), OPEN_FOLDER);
      if (made) fchmodSync(folder, mode);
    } finally {
      closeSync(parent);
    }
  }
  return folder;
}

/** A failure without the path in it, which would be one of /proc/self/fd and tell nobody anything. */
export function describeError(error: unknown): string {
  return errorMessage(error).replace(/, \w+ '.*/s, '');
}

/** Whether it was this call that made it. */
function makeFolder(path: string): boolean {
  try {
    mkdirSync(path, 0o700);
    return true;
  } catch (error) {
    if (hasCode(error, 'EEXIST')) return false;
    throw error;
  }
}
