// Which of the data a run may have read: the files that it opened where the kernel told, else all that it was granted.

import { existsSync, readdirSync } from 'node:fs';
import { join, normalize } from 'node:path';
import { readIfPresent } from '../../host/files.js';
import { FILES, type MountedView } from './data-folder.js';
import { isWithin } from './paths.js';
import type { DataGrants, DataView } from './views.js';
import { listOverlayViews } from './views.js';

/** Paths in the data folder. */
export interface Inputs {
  opened: string[];
  /** Files and folders of which nobody can tell whether they were opened. */
  granted: string[];
}

/** Under `--write`, a task can rename a file before it opens it, so a list of names would prove nothing. */
export function isWatched({ access }: DataView): boolean {
  return access === 'read' || access === 'overlay';
}

/** `opensFiles` are those of the run's containers: see `ContainerConfig.opensFile`. Call it before publishing. */
export function findInputs(dataDir: string, grants: DataGrants, views: MountedView[], opensFiles: string[]): Inputs {
  const everything = { opened: [], granted: [...grants.read, ...grants.write] };
  const lists = opensFiles.map(readOpens);
  const overlays = listOverlayViews(views);
  const changed = overlays.map(listChanged);
  if (!lists.every((list) => list !== undefined) || !changed.every((list) => list !== undefined)) return everything;
  // A name that is not UTF-8 cannot be looked up, and is kept so that the receipt shows the gap.
  const isInData = (path: string): boolean => path.includes('\uFFFD') || existsSync(join(dataDir, path));
  const isTasksOwn = (path: string): boolean => overlays.some((view) => isWithin(path, view.path)) && !isInData(path);
  return {
    opened: [...new Set(lists.flat())].filter((path) => !isTasksOwn(path)).sort(),
    granted: [...grants.write, ...changed.flat().filter(isInData)],
  };
}

/** Undefined unless the list is whole. */
function readOpens(file: string): string[] | undefined {
  const paths = readIfPresent(file)?.split('\0');
  return paths && paths.length >= 2 && paths.slice(-2).join('') === '' ? paths.slice(0, -2).map(normalize) : undefined;
}

/** What a task changed at the top of an overlay. Renaming or linking a file there copies it without opening it. */
function listChanged({ path, staging = '' }: MountedView): string[] | undefined {
  try {
    return readdirSync(join(staging, FILES)).map((name) => join(path, name));
  } catch {
    // Without root, the task may have closed it.
    return undefined;
  }
}
