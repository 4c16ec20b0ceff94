import {
  chmodSync,
  closeSync,
  existsSync,
  linkSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  rmSync,
  statSync,
} from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { hasCode } from '../../errors/errors.js';
import { openFolderBeneath, pathWithin, resolveLinks } from '../../host/beneath.js';
import { idMapping } from '../../host/user-namespace.js';
import { getPath } from './host-path.js';
import type { Location } from './volume.js';

/** Finds a path in a volume that workloads write to. One that is missing becomes a folder with the volume's own mode. */
export function prepareSubPath(volume: Location, subPath: string): Location {
  try {
    return resolveSubPath(volume, subPath);
  } catch (error) {
    // Without root, what a container's other users have made may be closed to the agent. It is open to the runtime.
    if (!hasCode(error, 'EACCES') || !idMapping()?.uids) throw error;
    return { hostPath: volume.hostPath, subPath: join(volume.subPath ?? '', subPath) };
  }
}

function resolveSubPath(volume: Location, subPath: string): Location {
  const hostPath = resolveLinks(volume.hostPath);
  const top = getPath({ ...volume, hostPath });
  const target = resolveLinks(join(top, subPath));
  const inVolume = pathWithin(top, target);
  if (inVolume === undefined) throw new Error('it leads out of the volume');

  const way = join(volume.subPath ?? '', inVolume);
  const found = lstatSync(target, { throwIfNoEntry: false });
  if (found?.isSymbolicLink()) throw new Error('it is a dangling symbolic link');
  if (!found) closeSync(openFolderBeneath(hostPath, way, statSync(top).mode & 0o7777));
  return way === '.' ? { hostPath } : { hostPath, subPath: way };
}

/**
 * Gives a path of a projected volume a home of its own, by hard links. An update removes the volume's old files, which
 * would fail a container that is about to start, and empty a folder that one has mounted.
 * As with kubelet, a path that is missing becomes an empty folder.
 */
export function pinSubPath(volumeFolder: string, subPath: string, pinName: string): Location {
  const top = resolveLinks(volumeFolder);
  const source = resolveLinks(join(top, subPath));
  if (source === top) return { hostPath: volumeFolder };
  if (!pathWithin(top, source)) throw new Error('it leads out of the volume');

  // Beside the volumes, to be on their file system. No volume's name starts with a dot.
  const hostPath = join(dirname(volumeFolder), '.pinned', basename(volumeFolder), pinName);
  rmSync(hostPath, { recursive: true, force: true });
  mkdirSync(dirname(hostPath), { recursive: true, mode: 0o700 });
  if (existsSync(source)) linkTree(source, hostPath);
  else makeFolderLike(volumeFolder, hostPath);
  return { hostPath };
}

function linkTree(from: string, to: string): void {
  if (!lstatSync(from).isDirectory()) return linkSync(from, to);
  makeFolderLike(from, to);
  for (const name of readdirSync(from)) linkTree(join(from, name), join(to, name));
}

function makeFolderLike(model: string, path: string): void {
  mkdirSync(path);
  chmodSync(path, statSync(model).mode & 0o7777);
}
