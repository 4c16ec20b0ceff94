// Paths in the data folder, as grants name them: relative and normalized, with `.` for the folder itself.
import { lstatSync, type Stats } from 'node:fs';
import { isAbsolute, join, normalize } from 'node:path';
import { hasCode, UserError } from '../../errors/errors.js';

/**
 * Where outputs wait if the data is on another mount than the agent's state, since a file cannot be moved between
 * mounts without a copy. No task sees it.
 */
export const STAGING_FOLDER = '.skiff-outputs';

/** Fails with a `UserError` for a path that no grant may name. */
export function normalizeDataPath(written: string): string {
  const steps = written.split('/');
  if (written === '' || written.includes('\0'))
    throw new UserError('a path is needed; write . for the whole data folder');
  if (isAbsolute(written) || steps.includes('..'))
    throw new UserError(`${written} is outside the data folder; write a path within it, such as data/input.csv`);
  if (steps.includes(STAGING_FOLDER))
    throw new UserError(`${written} holds other tasks' private outputs, and cannot be granted`);
  return normalize(written).replace(/\/$/, '');
}

export function isWithin(path: string, folder: string): boolean {
  return folder === '.' || path === folder || path.startsWith(`${folder}/`);
}

/** Undefined if it does not exist. Fails with a `UserError` if it is a link, or is reached through one. */
export function statDataPath(dataDir: string, path: string): Stats | undefined {
  let stats: Stats | undefined;
  let reached = '';
  for (const step of path.split('/')) {
    reached = join(reached, step);
    try {
      stats = lstatSync(join(dataDir, reached));
    } catch (error) {
      if (hasCode(error, 'ENOENT', 'ENOTDIR')) return undefined;
      throw error;
    }
    if (stats.isSymbolicLink()) {
      const how = reached === path ? 'is a link' : `leads through the link ${reached}`;
      throw new UserError(`${path} ${how}, which a task could redirect; grant the place that it leads to`);
    }
  }
  return stats;
}
