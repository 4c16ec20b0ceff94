// Where kubelet keeps what plugins, and a kubelet that takes the node back, expect to find.
import { readdirSync, rmdirSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { hasCode } from '../errors/errors.js';
import { resolveLinks } from '../host/beneath.js';
import type { KubeletFolders } from '../host/layout.js';
import { readMounts } from '../host/mounts.js';

export const FOLDER_MODE = 0o750;

export function getCheckpointPath({ devicePlugins }: KubeletFolders): string {
  return join(devicePlugins, 'kubelet_internal_checkpoint');
}

/** Holds a folder for each of a pod's volumes of one type, named after its PersistentVolume if it has one. */
export function getVolumesFolder({ pods }: KubeletFolders, podUid: string, type: 'csi' | 'nfs'): string {
  return join(pods, podUid, 'volumes', `kubernetes.io~${type}`);
}

/** Where a driver publishes a volume for a pod. */
export function getPublishPath(folders: KubeletFolders, podUid: string, name: string): string {
  return join(getVolumesFolder(folders, podUid, 'csi'), name, 'mount');
}

/** Holds a folder for each driver, with one for each of its staged volumes. */
export function getStagingFolder({ plugins }: KubeletFolders): string {
  return join(plugins, 'kubernetes.io/csi');
}

/** Asks the mount table, and never the file system at `path`, which may hang. */
export function isMounted(path: string): boolean {
  const real = join(resolveLinks(dirname(path)), basename(path));
  return readMounts().some(({ mountPoint }) => mountPoint === real);
}

/** Others write to these folders too, so a stray file must do no harm. */
export function listSubfolders(folder: string): string[] {
  try {
    return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => (entry.isDirectory() ? entry.name : []));
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ENOTDIR')) return [];
    throw error;
  }
}

/** Whether the folder is gone now. */
export function removeIfEmpty(folder: string): boolean {
  try {
    rmdirSync(folder);
    return true;
  } catch (error) {
    if (hasCode(error, 'ENOTEMPTY', 'EBUSY', 'ENOTDIR')) return false;
    if (hasCode(error, 'ENOENT')) return true;
    throw error;
  }
}
