// kubelet's vol_data.json, which lies beside each mount point. It is written before the driver is called and removed
// after the volume is unmounted, so a volume can be released when its pod and the API server are gone.
import { mkdirSync, rmdirSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import * as v from 'valibot';
import { hasCode } from '../../errors/errors.js';
import { publishFile, readIfPresent } from '../../host/files.js';
import type { KubeletFolders } from '../../host/layout.js';
import { sha256 } from '../../host/sha256.js';
import {
  FOLDER_MODE,
  getPublishPath,
  getStagingFolder,
  getVolumesFolder,
  isMounted,
  listSubfolders,
  removeIfEmpty,
} from '../folders.js';
import { UNIQUE_NAME_PREFIX } from './node-storage.js';

const volumeId = v.object({ driverName: v.string(), volumeHandle: v.string() });

export type VolumeId = v.InferOutput<typeof volumeId>;

/** A mount point, and the volume that its record names. */
export interface Recorded {
  path: string;
  volume: VolumeId | undefined;
}

/** A volume's name in the Node's status. */
export function getUniqueName({ driverName, volumeHandle }: VolumeId): string {
  return `${UNIQUE_NAME_PREFIX}${driverName}^${volumeHandle}`;
}

export function getAttachmentName({ driverName, volumeHandle }: VolumeId, nodeName: string): string {
  return `csi-${sha256(volumeHandle + driverName + nodeName)}`;
}

export function getStagingPath(folders: KubeletFolders, { driverName, volumeHandle }: VolumeId): string {
  return join(getStagingFolder(folders), driverName, sha256(volumeHandle), 'globalmount');
}

export function listPublished(folders: KubeletFolders, podUid: string): Recorded[] {
  return listSubfolders(getVolumesFolder(folders, podUid, 'csi'))
    .map((name) => getPublishPath(folders, podUid, name))
    .map((path) => ({ path, volume: readRecord(path) }));
}

export function listStaged(folders: KubeletFolders): VolumeId[] {
  const top = getStagingFolder(folders);
  return listSubfolders(top).flatMap((driver) =>
    listSubfolders(join(top, driver)).flatMap((name) => readRecord(join(top, driver, name, 'globalmount')) ?? []),
  );
}

/** Undefined if there is none, or it is damaged. */
export function readRecord(mountPoint: string): VolumeId | undefined {
  const { success, output } = v.safeParse(
    v.pipe(v.string(), v.parseJson(), volumeId),
    readIfPresent(getRecordPath(mountPoint)),
  );
  return success ? output : undefined;
}

export function writeRecord(mountPoint: string, record: VolumeId & Record<string, string>): void {
  mkdirSync(dirname(mountPoint), { recursive: true, mode: FOLDER_MODE });
  publishFile(getRecordPath(mountPoint), `${JSON.stringify(record)}\n`, { durable: true });
}

/** Removes a mount point that its driver is done with. Fails, and removes nothing, if it is mounted or holds files. */
export function removeMountPoint(path: string): void {
  if (isMounted(path)) throw new Error(`${path} is still mounted; see its CSI driver's log, or unmount it`);
  try {
    rmdirSync(path);
  } catch (error) {
    // A driver may publish a volume as a link.
    if (hasCode(error, 'ENOTDIR')) rmSync(path);
    else if (hasCode(error, 'ENOTEMPTY')) throw new Error(`${path} still holds files; move them away or remove them`);
    else if (!hasCode(error, 'ENOENT')) throw error;
  }
}

export function removeRecord(mountPoint: string): void {
  rmSync(getRecordPath(mountPoint), { force: true });
  removeIfEmpty(dirname(mountPoint));
}

function getRecordPath(mountPoint: string): string {
  return join(dirname(mountPoint), 'vol_data.json');
}
