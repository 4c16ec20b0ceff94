import { type Dirent, existsSync, readdirSync, readlinkSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { rethrowShortage } from '../../../errors/shortage.js';
import type { Directive } from '../keeper/wire.js';

/** A container has its own of these. The machine's hold other processes' sockets and secrets. */
const PRIVATE_FOLDERS = ['/proc', '/sys', '/dev', '/tmp', '/run'];

/**
 * A builtin image's root: the machine's own, read-only, with the `hidden` folder empty.
 *
 * Nothing can be made in a read-only folder, so where one of `targets` is missing, the nearest folder that exists is
 * replaced by an empty one into which its entries are mounted one by one.
 */
export function machineRoot(hidden: string, targets: string[]): Directive[] {
  const empty = [...PRIVATE_FOLDERS, realpathSync(hidden)];
  const isEmptied = (path: string): boolean => empty.some((folder) => isWithin(path, folder));
  const opened = new Set(targets.filter((target) => !existsSync(target)).map(nearestFolder));
  opened.delete('/');

  const directives = entriesOf('/', isEmptied);
  directives.push(['mount', '/tmp', 'tmpfs', 'nosuid nodev', 'mode=1777'], ['mkdir', '/run']);
  // Sorted, an outer folder comes before those inside it.
  for (const folder of [...opened].filter((path) => !isEmptied(path)).sort()) {
    directives.push(['mount', folder, 'tmpfs', 'nosuid nodev', 'mode=755'], ...entriesOf(folder, isEmptied));
  }
  const root = realpathSync(hidden);
  if (!PRIVATE_FOLDERS.some((folder) => isWithin(root, folder)))
    directives.push(['mount', root, 'tmpfs', 'nosuid nodev', 'mode=755']);
  return directives;
}

export function isWithin(path: string, folder: string): boolean {
  return path === folder || path.startsWith(`${folder}/`);
}

function entriesOf(folder: string, isEmptied: (path: string) => boolean): Directive[] {
  return readableEntries(folder).flatMap((entry): Directive[] => {
    const path = join(folder, entry.name);
    if (entry.isSymbolicLink()) return [['symlink', folder, entry.name, readlinkSync(path)]];
    return isEmptied(path) ? [] : [['bind', path, path, 'rro optional']];
  });
}

function readableEntries(folder: string): Dirent[] {
  try {
    return readdirSync(folder, { withFileTypes: true });
  } catch (error) {
    rethrowShortage(error);
    // What the agent may not list, the workload could not have used.
    return [];
  }
}

function nearestFolder(path: string): string {
  return existsSync(path) ? realpathSync(path) : nearestFolder(dirname(path));
}
