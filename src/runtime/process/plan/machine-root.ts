import { type Dirent, existsSync, readdirSync, readlinkSync, realpathSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { rethrowIfExhausted } from '../../../errors/exhaustion.js';
import { findAliases, readMounts } from '../../../host/mounts.js';
import type { Directive } from '../keeper/wire.js';

/** A container has its own of these. The machine's hold other processes' sockets and secrets. */
export const PRIVATE_FOLDERS = ['/proc', '/sys', '/dev', '/tmp', '/run'];

/** What a builtin image must not show. */
export interface HiddenPaths {
  /** Skiff's root folder. */
  root: string;
  /** The files and folders that the agent was given. They need not exist, and may be replaced at any time. */
  given: string[];
}

/**
 * A builtin image's root: the machine's own, read-only, without the `hidden` paths.
 *
 * Some folders are rebuilt: replaced by a tmpfs into which their entries are mounted one by one. That is how a missing
 * one of `targets` gets a place in a read-only folder. It is also how a given file is hidden, since the kernel drops a
 * mount over a file as soon as that file is replaced on the machine.
 *
 * `keepsOwners` is false in a user namespace, which cannot name the machine's other users.
 */
export function machineRoot(hidden: HiddenPaths, targets: string[], keepsOwners: boolean): Directive[] {
  const roots = locateAll([hidden.root]).filter(({ exists }) => exists);
  const given = locateAll(hidden.given);
  const omitted = [...roots, ...given].map(({ path }) => path).concat(PRIVATE_FOLDERS);
  const isOmitted = (path: string): boolean => omitted.some((each) => isWithin(path, each));
  const writable = targets.flatMap((target) => {
    const nearest = findNearest(target);
    const covering = given.filter(({ path }) => isWithin(nearest, path)).map(({ path }) => dirname(path));
    return existsSync(target) ? covering : [nearest, ...covering];
  });
  const rebuilt = new Set([
    ...writable,
    ...given.map(({ path }) => dirname(path)),
    // A link is copied as it is now, so it cannot be pointed at a new file later.
    ...hidden.given.flatMap((path) => tryResolve(dirname(path)) ?? []),
  ]);
  rebuilt.delete('/');

  const directives = mountEntries('/', isOmitted);
  directives.push(['mount', '/tmp', 'tmpfs', 'nosuid nodev', 'mode=1777'], ['mkdir', '/run']);
  // Sorted, an outer folder comes before those inside it.
  const folders = [...rebuilt].filter((path) => !isOmitted(path)).sort();
  for (const folder of folders) {
    const { mode, uid, gid } = statSync(folder);
    // The keeper fills it as its owner.
    const access = `mode=${((mode & 0o7777) | 0o700).toString(8)}${keepsOwners ? `,uid=${uid},gid=${gid}` : ''}`;
    directives.push(['mount', folder, 'tmpfs', 'nosuid nodev', access], ...mountEntries(folder, isOmitted));
  }
  for (const { path } of roots) directives.push(['mount', path, 'tmpfs', 'nosuid nodev', 'mode=755']);
  for (const folder of folders) if (!writable.includes(folder)) directives.push(['remount-ro', folder]);
  return directives;
}

/** Every place, free of links, at which the machine's root would show one of `paths`, now or once it is made. */
export function locateAll(paths: string[]): { path: string; exists: boolean }[] {
  const mounts = readMounts();
  return paths
    .flatMap((path) => {
      const real = tryResolve(path);
      if (real) return findAliases(real, mounts).map((alias) => ({ path: alias, exists: true }));
      const folder = tryResolve(dirname(path));
      if (!folder || !statSync(folder).isDirectory()) return [];
      return findAliases(folder, mounts).map((alias) => ({ path: join(alias, basename(path)), exists: false }));
    })
    .filter(({ path }) => !PRIVATE_FOLDERS.some((folder) => isWithin(path, folder)));
}

export function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(`${folder}/`);
}

function mountEntries(folder: string, isOmitted: (path: string) => boolean): Directive[] {
  return readableEntries(folder).flatMap((entry): Directive[] => {
    const path = join(folder, entry.name);
    if (entry.isSymbolicLink()) return [['symlink', folder, entry.name, readlinkSync(path)]];
    return isOmitted(path) ? [] : [['bind', path, path, 'rro optional']];
  });
}

function readableEntries(folder: string): Dirent[] {
  try {
    return readdirSync(folder, { withFileTypes: true });
  } catch (error) {
    rethrowIfExhausted(error);
    // What the agent may not list, the workload could not have used.
    return [];
  }
}

/** Undefined if the path is missing, or closed to the agent and so to its containers. */
function tryResolve(path: string): string | undefined {
  try {
    return realpathSync.native(path);
  } catch (error) {
    rethrowIfExhausted(error);
    return undefined;
  }
}

function findNearest(path: string): string {
  return existsSync(path) ? realpathSync(path) : findNearest(dirname(path));
}
