import { existsSync, mkdirSync, rmdirSync } from 'node:fs';
import { join } from 'node:path';
import { formatBytes, type Quantity, wholeValue } from '../../kube/quantity.js';
import type { PodFacts } from '../setup/downward.js';
import { podLimitOf } from '../setup/resources.js';
import { isMountPoint, tryMountTmpfs } from './memory-area.js';
import { shareFolder } from './ownership.js';
import type { ReadyVolume, VolumeSources } from './volume.js';

/** The mode of a volume's top folder, as kubelet leaves it. */
export const TOP_MODE = { disk: 0o777, memory: 0o1777 };

export function setUpDiskEmptyDir(name: string, { pod }: PodFacts, sources: VolumeSources): ReadyVolume {
  const hostPath = join(sources.folder, name);
  mkdirSync(hostPath, { recursive: true, mode: 0o700 });
  shareFolder(hostPath, TOP_MODE.disk, pod.spec.securityContext?.fsGroup);
  return { hostPath, readOnly: false };
}

export async function setUpMemoryEmptyDir(
  name: string,
  sizeLimit: Quantity | undefined,
  facts: PodFacts,
  sources: VolumeSources,
): Promise<ReadyVolume> {
  const size = sizeOf(sizeLimit, facts);
  let hostPath = join(sources.folder, name);
  mkdirSync(hostPath, { recursive: true, mode: 0o700 });
  const borrowed = sources.memory.existingFolderOf(sources.uid);
  const isBorrowed = borrowed !== undefined && existsSync(join(borrowed, 'volumes', name));
  if (isBorrowed || !(isMountPoint(hostPath) || (await tryMountTmpfs(hostPath, `size=${size}`, sources.log)))) {
    rmdirSync(hostPath);
    hostPath = join(await sources.memory.folderOf(sources.uid), 'volumes', name);
    mkdirSync(hostPath, { recursive: true, mode: 0o700 });
    sources.record({
      type: 'Warning',
      reason: 'NotEnforced',
      message: `The size of volume "${name}" (${formatBytes(size)}) is not enforced: the agent may not mount a tmpfs here.`,
    });
  }
  shareFolder(hostPath, TOP_MODE.memory, facts.pod.spec.securityContext?.fsGroup);
  return { hostPath, readOnly: false };
}

/** The least of what the volume, its pod and the node allow. */
function sizeOf(sizeLimit: Quantity | undefined, { pod, node }: PodFacts): number {
  const bounds = [wholeValue(sizeLimit ?? 0), podLimitOf(pod, 'memory'), node.allocatable.memory];
  return Math.ceil(Math.min(...bounds.map((bytes) => bytes || Number.MAX_SAFE_INTEGER)));
}
