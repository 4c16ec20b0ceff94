// A lease is a symbolic link, named after its holder, to the name of an image's highest layer: one atomic system call.
import { readlinkSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { hasCode } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';
import type { StoreFolders } from './folders.js';

export function takeLease(folders: StoreFolders, holder: string, top: string): void {
  const path = getLeasePath(folders, holder);
  try {
    symlinkSync(top, path);
  } catch (error) {
    if (!hasCode(error, 'EEXIST')) throw error;
    rmSync(`${path}.draft`, { force: true });
    symlinkSync(top, `${path}.draft`);
    renameSync(`${path}.draft`, path);
  }
}

/** Returns the layer that the holder had. */
export function dropLease(folders: StoreFolders, holder: string): string | undefined {
  const path = getLeasePath(folders, holder);
  const top = readLease(path);
  if (top) rmSync(path, { force: true });
  return top;
}

export function listLeasedLayers(folders: StoreFolders): Set<string> {
  return new Set(listIfPresent(folders.leases).flatMap((name) => readLease(`${folders.leases}/${name}`) ?? []));
}

function readLease(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw error;
  }
}

function getLeasePath(folders: StoreFolders, holder: string): string {
  return `${folders.leases}/${encodeURIComponent(holder).replaceAll('.', '%2E')}`;
}
