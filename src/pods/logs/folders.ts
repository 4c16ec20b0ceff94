import { statSync } from 'node:fs';
import { join } from 'node:path';
import { listIfPresent } from '../../host/files.js';
import type { Layout } from '../../host/layout.js';
import type { Pod } from '../../kube/types.js';

/** The folder of one pod's logs: `NAMESPACE_NAME_UID`, holding `CONTAINER/RESTART.log`. It outlives its pod. */
export interface LogFolder {
  path: string;
  namespace: string;
  name: string;
  uid: string;
}

/** Leaves out whatever else is kept in `podLogs`. */
export function listLogFolders(podLogs: string): LogFolder[] {
  return listIfPresent(podLogs).flatMap((entry) => {
    const [namespace, name, uid, ...rest] = entry.split('_');
    return namespace && name && uid && rest.length === 0 ? [{ path: join(podLogs, entry), namespace, name, uid }] : [];
  });
}

/** Of several pods that had one name in turn, the folder of the last. */
export function findNewest(folders: LogFolder[]): LogFolder | undefined {
  const madeAt = ({ path }: LogFolder): number => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
  return folders.toSorted((a, b) => madeAt(a) - madeAt(b)).at(-1);
}

export function listLoggedContainers(folder: LogFolder): string[] {
  return listIfPresent(folder.path);
}

/** The log of a container's last run, or of the one before it. */
export function findRetainedLog(folder: LogFolder, container: string, previous = false): string | undefined {
  if (!listLoggedContainers(folder).includes(container)) return undefined;
  const run = listIfPresent(join(folder.path, container))
    .filter((name) => /^\d+\.log$/.test(name))
    .sort((a, b) => Number.parseInt(a, 10) - Number.parseInt(b, 10))
    .at(previous ? -2 : -1);
  return run && join(folder.path, container, run);
}

const MAX_FILE_NAME_LENGTH = 255;

/** A pod's name can be longer than a folder's, and is then cut. */
export function getLogDirectory(layout: Layout, { metadata: { namespace, name, uid } }: Pod): string {
  const room = MAX_FILE_NAME_LENGTH - `${namespace}__${uid}`.length;
  return join(layout.podLogs, `${namespace}_${name.slice(0, room)}_${uid}`);
}
