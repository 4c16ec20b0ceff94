// Lists the files that a receipt is to name.
import { lstat, readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import { STAGING_FOLDER } from '../data/paths.js';
import type { FileDigest } from './statement.js';

/** Files or folders beneath `root`. */
export interface FileSet {
  root: string;
  paths: string[];
  /** Goes before each file's name in the receipt. */
  prefix?: string;
  /** Names, with the prefix, that are left out. */
  except?: string[];
}

export interface FileList {
  root: string;
  prefix: string;
  names: string[];
  /** What could not be listed, and why. */
  faults: FileDigest[];
}

/** Of each set. A receipt says so if there were more. */
const MAX_FILES = 100_000;

/** Only plain files are listed, and no link is followed. Only a shortage rejects. */
export async function listFileSet({ root, paths, prefix = '', except }: FileSet): Promise<FileList> {
  const omitted = new Set(except);
  const names = new Set<string>();
  const faults = new Map<string, string | undefined>();
  async function visit(path: string): Promise<void> {
    if (omitted.has(join(prefix, path))) return;
    try {
      const stats = await lstat(join(root, path));
      if (stats.isFile()) names.add(path);
      if (!stats.isDirectory()) return;
      // A pod's final status waits for this, so a file costs no more than two concatenations.
      const [start = '', prefixedStart = ''] = [path, join(prefix, path)].map((each) =>
        each === '.' ? '' : `${each}/`,
      );
      for (const entry of await readdir(join(root, path), { withFileTypes: true })) {
        if (names.size >= MAX_FILES) return void faults.set(path, 'holds more files than are listed');
        if (entry.isDirectory() && entry.name !== STAGING_FOLDER) await visit(start + entry.name);
        else if (entry.isFile() && !omitted.has(prefixedStart + entry.name)) names.add(start + entry.name);
      }
    } catch (error) {
      rethrowIfExhausted(error);
      faults.set(path, (error as NodeJS.ErrnoException).code);
    }
  }
  for (const path of paths) await visit(path);
  return { root, prefix, names: [...names].sort(), faults: [...faults].map(([name, error]) => ({ name, error })) };
}
