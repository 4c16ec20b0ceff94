import { closeSync, constants, fchmodSync, openSync, type Stats, statSync } from 'node:fs';
import { basename, dirname, join, normalize } from 'node:path';
import { locateHostPath } from '../../admission/policy.js';
import { withCause } from '../../errors/causes.js';
import { describeError, getEntryPath, openFolderBeneath, tryResolveLinks } from '../../host/beneath.js';
import type { Location, VolumeSources } from './volume.js';

const KINDS: Record<string, { noun: string; is: (stats: Stats) => boolean }> = {
  Directory: { noun: 'directory', is: (stats) => stats.isDirectory() },
  File: { noun: 'file', is: (stats) => stats.isFile() },
  Socket: { noun: 'socket file', is: (stats) => stats.isSocket() },
  CharDevice: { noun: 'character device', is: (stats) => stats.isCharacterDevice() },
  BlockDevice: { noun: 'block device', is: (stats) => stats.isBlockDevice() },
};

/** Checks a host path against the policy and its type, and makes it if the type says so. No type makes a folder. */
export function prepareHostPath(volume: { path: string; type?: string }, sources: VolumeSources): Location {
  try {
    return checkAndCreate(volume, sources);
  } catch (error) {
    throw error instanceof Error ? withCause(error, 'host-path') : error;
  }
}

function checkAndCreate(
  { path, type }: { path: string; type?: string },
  { allowedHostPaths, guard }: VolumeSources,
): Location {
  const found = locateHostPath(path, allowedHostPaths);
  // The runtime gets the path that was judged: a link such as /proc/self/cwd would lead it elsewhere.
  const location = { ...found, hostPath: tryResolveLinks(normalize(found.hostPath)) };
  const target = getPath(location);
  // Nothing is made there. The refusal comes when a container is to mount it, so one that already runs is left alone.
  if (guard.forbids(target)) return location;
  try {
    if (!statSync(target, { throwIfNoEntry: false })) {
      if (!type || type === 'DirectoryOrCreate') makeHostFolder(location);
      if (type === 'FileOrCreate') makeHostFile(location);
    }
  } catch (error) {
    throw new Error(`cannot reach or make host path ${path}: ${describeError(error)}`, { cause: error });
  }
  if (!type) return location;

  const kind = KINDS[type.replace(/OrCreate$/, '')];
  if (!kind) throw new Error(`${type} is an invalid volume type`);
  const stats = statSync(target, { throwIfNoEntry: false });
  if (!stats || !kind.is(stats)) throw new Error(`hostPath type check failed: ${path} is not a ${kind.noun}`);
  return location;
}

export function getPath({ hostPath, subPath }: Location): string {
  return subPath ? join(hostPath, subPath) : hostPath;
}

function makeHostFolder(location: Location): void {
  const { root, way } = getStartPoint(location);
  closeSync(openFolderBeneath(root, way, 0o755));
}

/** As with kubelet, the file's folder must exist. */
function makeHostFile(location: Location): void {
  const { root, way } = getStartPoint(location);
  const folder = openFolderBeneath(root, dirname(way));
  try {
    const file = openSync(getEntryPath(folder, basename(way)), constants.O_CREAT | constants.O_EXCL);
    fchmodSync(file, 0o644);
    closeSync(file);
  } finally {
    closeSync(folder);
  }
}

/** The nearest existing folder that no workload can have replaced, and the way on from it. */
function getStartPoint(location: Location): { root: string; way: string } {
  let root = location.hostPath;
  let way = location.subPath ?? '';
  while (!statSync(root, { throwIfNoEntry: false })) [root, way] = [dirname(root), join(basename(root), way)];
  return { root, way };
}
