// Reads the templates behind a mount, and writes what becomes of them.
import {
  chmodSync,
  chownSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  type Stats,
  statSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import type { Mount } from '../../runtime/config.js';
import type { Spend } from '../template/budget.js';

export interface Entry {
  /** From the mount's root, which is the empty path. */
  path: string;
  stats: Stats;
  /** A folder has none. */
  content?: Buffer;
}

/** Folders come before what they hold. */
export function readTemplates({ hostPath, subPath = '' }: Mount, spend: Spend): Entry[] {
  const entries: Entry[] = [];
  const visit = (path: string): void => {
    const real = join(hostPath, subPath, path);
    const stats = statSync(real);
    spend('files', 1);
    spend('templateBytes', stats.isFile() ? stats.size : 0);
    if (stats.isFile()) entries.push({ path, stats, content: readFileSync(real) });
    if (!stats.isDirectory()) return;
    entries.push({ path, stats });
    // `..data` and its like belong to the volume's atomic updates.
    for (const name of readdirSync(real)) if (!name.startsWith('..')) visit(join(path, name));
  };
  visit('');
  return entries;
}

/** Files keep their mode and group, by which the container's user reads them. */
export function writeEntries(target: string, entries: Entry[]): void {
  for (const { path, stats, content } of entries) {
    const file = join(target, path);
    if (content) writeFileSync(file, content);
    else mkdirSync(file);
    if (stats.gid !== process.getegid?.() && process.geteuid?.() === 0) chownSync(file, stats.uid, stats.gid);
    chmodSync(file, stats.mode & 0o777);
  }
}
