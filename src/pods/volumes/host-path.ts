import { closeSync, constants, fchmodSync, openSync, type Stats, statSync } from 'node:fs';
import { basename, dirname, isAbsolute, join, normalize } from 'node:path';
import { causeOf, entryOf, openFolderBeneath, pathWithin, resolveLinks, tryResolveLinks } from './beneath.js';
import type { Location, VolumeSources } from './volume.js';

const KINDS: Record<string, { noun: string; is: (stats: Stats) => boolean }> = {
  Directory: { noun: 'directory', is: (stats) => stats.isDirectory() },
  File: { noun: 'file', is: (stats) => stats.isFile() },
  Socket: { noun: 'socket file', is: (stats) => stats.isSocket() },
  CharDevice: { noun: 'character device', is: (stats) => stats.isCharacterDevice() },
  BlockDevice: { noun: 'block device', is: (stats) => stats.isBlockDevice() },
};

/**
 * Where a host path really is; fails if that is outside the allowed folders. Pods may put links inside those at any
 * time, so the answer starts from the allowed folder, and the runtime walks the rest at the instant of mounting.
 */
export function locateHostPath(path: string, allowed: string[]): Location {
  if (!isAbsolute(path)) throw new Error(`host path ${path} is not absolute; write it from /`);
  if (allowed.includes('/')) return { hostPath: path };

  const real = resolveLinks(path);
  // The outermost folder comes first: a pod that may write in it could replace an inner one with a link.
  for (const hostPath of allowed.map(resolveLinks).sort((a, b) => a.length - b.length)) {
    const subPath = pathWithin(hostPath, real);
    if (subPath !== undefined) return subPath ? { hostPath, subPath } : { hostPath };
  }
  const named = real === path ? path : `${path}, which leads to ${real},`;
  throw new Error(
    `host path ${named} is outside what this node's policy allows (${allowed.join(', ') || 'nothing'}); ` +
      'its operator can change allowedHostPaths',
  );
}

/** Checks a host path against the policy and its type, and makes it if the type says so. No type makes a folder. */
export function prepareHostPath(
  { path, type }: { path: string; type?: string },
  { allowedHostPaths, guard }: VolumeSources,
): Location {
  const found = locateHostPath(path, allowedHostPaths);
  // The runtime gets the path that was judged: a link such as /proc/self/cwd would lead it elsewhere.
  const location = { ...found, hostPath: tryResolveLinks(normalize(found.hostPath)) };
  const target = pathOf(location);
  // Nothing is made there. The refusal comes when a container is to mount it, so one that already runs is left alone.
  if (guard.forbids(target)) return location;
  try {
    if (!statSync(target, { throwIfNoEntry: false })) {
      if (!type || type === 'DirectoryOrCreate') makeHostFolder(location);
      if (type === 'FileOrCreate') makeHostFile(location);
    }
  } catch (error) {
    throw new Error(`cannot reach or make host path ${path}: ${causeOf(error)}`, { cause: error });
  }
  if (!type) return location;

  const kind = KINDS[type.replace(/OrCreate$/, '')];
  if (!kind) throw new Error(`${type} is an invalid volume type`);
  const stats = statSync(target, { throwIfNoEntry: false });
  if (!stats || !kind.is(stats)) throw new Error(`hostPath type check failed: ${path} is not a ${kind.noun}`);
  return location;
}

export function pathOf({ hostPath, subPath }: Location): string {
  return subPath ? join(hostPath, subPath) : hostPath;
}

function makeHostFolder(location: Location): void {
  const { root, way } = startOf(location);
  closeSync(openFolderBeneath(root, way, 0o755));
}

/** As with kubelet, the file's folder must exist. */
function makeHostFile(location: Location): void {
  const { root, way } = startOf(location);
  const folder = openFolderBeneath(root, dirname(way));
  try {
    const file = openSync(entryOf(folder, basename(way)), constants.O_CREAT | constants.O_EXCL);
    fchmodSync(file, 0o644);
    closeSync(file);
  } finally {
    closeSync(folder);
  }
}

/** The nearest existing folder that no workload can have replaced, and the way on from it. */
function startOf(location: Location): { root: string; way: string } {
  let root = location.hostPath;
  let way = location.subPath ?? '';
  while (!statSync(root, { throwIfNoEntry: false })) [root, way] = [dirname(root), join(basename(root), way)];
  return { root, way };
}
