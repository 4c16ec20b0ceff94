// Once made, an emptyDir is its pod's own: a later agent leaves even its mode as the containers have set it.

import { existsSync, mkdirSync, renameSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { isMountPoint } from '../../host/mounts.js';
import { formatBytes, type Quantity, wholeValue } from '../../kube/quantity.js';
import type { PodFacts } from '../../pod-api/downward.js';
import { getPodLimit } from '../../pod-api/resources.js';
import { getVolumeParent, markEmptyDirReady } from './folders.js';
import { tryMountTmpfs } from './memory-area.js';
import { SET_GROUP_ID, shareFolder } from './ownership.js';
import type { ReadyVolume, VolumeSources } from './volume.js';

/** The mode of a volume's top folder, as kubelet leaves it. */
export const TOP_MODE = { disk: 0o777, memory: 0o1777 };

export function setUpDiskEmptyDir(name: string, { pod }: PodFacts, { layout, uid }: VolumeSources): ReadyVolume {
  const hostPath = join(getVolumeParent(layout, uid, { emptyDir: {} }), name);
  makeTopFolder(hostPath, TOP_MODE.disk, pod.spec.securityContext?.fsGroup);
  markEmptyDirReady(layout, uid, name);
  return { hostPath, readOnly: false };
}

/** A tmpfs of its own where one can be mounted, else a folder beside the secrets. */
export async function setUpMemoryEmptyDir(
  name: string,
  sizeLimit: Quantity | undefined,
  facts: PodFacts,
  sources: VolumeSources,
): Promise<ReadyVolume> {
  const { layout, memory, uid, record } = sources;
  const fsGroup = facts.pod.spec.securityContext?.fsGroup;
  const size = computeSize(sizeLimit, facts);
  const area = memory.findFolder(uid);
  if (!area || !existsSync(join(area, 'volumes', name))) {
    const hostPath = join(getVolumeParent(layout, uid, { emptyDir: {} }), name);
    if (await ensureTmpfs(hostPath, sizeLimit, facts, sources)) {
      markEmptyDirReady(layout, uid, name);
      return { hostPath, readOnly: false };
    }
    const message = `The size of volume "${name}" (${formatBytes(size)}) is not enforced: the agent may not mount here.`;
    record({ type: 'Warning', reason: 'NotEnforced', message });
  }
  const hostPath = join(await memory.ensureFolder(uid), 'volumes', name);
  makeTopFolder(hostPath, TOP_MODE.memory, fsGroup);
  return { hostPath, readOnly: false };
}

/** Whether the folder now is a tmpfs of its own. */
export async function ensureTmpfs(
  path: string,
  sizeLimit: Quantity | undefined,
  facts: PodFacts,
  { log }: VolumeSources,
): Promise<boolean> {
  mkdirSync(path, { recursive: true, mode: 0o700 });
  const options = tmpfsOptions(computeSize(sizeLimit, facts), facts.pod.spec.securityContext?.fsGroup);
  return isMountPoint(path) || tryMountTmpfs(path, options, log);
}

/** Makes a volume's folder if it is missing. It appears with its mode and group, so a crash leaves none half made. */
export function makeTopFolder(path: string, mode: number, fsGroup: number | undefined): void {
  if (existsSync(path)) return;
  const draft = join(dirname(path), `.${basename(path)}.draft`);
  mkdirSync(draft, { recursive: true, mode: 0o700 });
  shareFolder(draft, mode, fsGroup);
  renameSync(draft, path);
}

function tmpfsOptions(size: number, fsGroup: number | undefined): string {
  if (fsGroup === undefined) return `size=${size},mode=${TOP_MODE.memory.toString(8)}`;
  // Made a number, so that no control plane can add an option of its own.
  return `size=${size},mode=${(TOP_MODE.memory | SET_GROUP_ID).toString(8)},gid=${Number(fsGroup)}`;
}

/** The least of what the volume, its pod and the node allow. */
function computeSize(sizeLimit: Quantity | undefined, { pod, node }: PodFacts): number {
  const bounds = [wholeValue(sizeLimit ?? 0), getPodLimit(pod, 'memory'), node.allocatable.memory];
  return Math.ceil(Math.min(...bounds.map((bytes) => bytes || Number.MAX_SAFE_INTEGER)));
}
