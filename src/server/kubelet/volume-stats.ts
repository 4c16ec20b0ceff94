import { statfs } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { errorMessage } from '../../errors/errors.js';
import { measureDiskUsageThrottled } from '../../host/disk-usage.js';
import type { Pod, Volume } from '../../kube/types.js';
import { type FileSystemUsage, toFileSystemUsage } from '../../meta/usage.js';
import { allContainers, getEphemeralClaimName } from '../../pod-api/pod.js';
import { getVolumeParent } from '../../pods/volumes/folders.js';
import type { RuntimeContainer } from '../../runtime/contract.js';
import { untilAborted, withTimeout } from '../../time/timers.js';
import { timestamp } from '../../time/timestamp.js';
import type { ServedNode } from './route.js';

export interface FsStats extends FileSystemUsage {
  time: string;
}

interface ClaimReference {
  name: string;
  namespace: string;
}

export interface VolumeStats {
  volume: Volume;
  pvcRef?: ClaimReference;
  stats: FsStats;
}

interface StatfsCall {
  result: Promise<FsStats | undefined>;
  isOverdue: boolean;
}

const STATFS_TIMEOUT_MS = 1000;
/** A call on a dead network mount holds one of the process's four I/O threads until that mount returns. */
const MAX_STATFS_CALLS = 2;
/** By path, until the kernel answers. */
const statfsCalls = new Map<string, StatfsCall>();

/** By pod UID. A volume that is not made yet or does not answer is left out, and so are host paths. */
export async function measureVolumes(
  pods: { pod: Pod }[],
  served: ServedNode,
  isWanted: (volume: Volume) => boolean = () => true,
): Promise<Map<string, VolumeStats[]>> {
  const listWanted = ({ spec }: Pod): Volume[] =>
    spec.volumes?.filter((each) => !each.hostPath && isWanted(each)) ?? [];
  const measured = new Map<string, VolumeStats[]>();
  if (!pods.some(({ pod }) => listWanted(pod).length > 0)) return measured;
  const containers = await served.usage.listRunningContainers().catch((error: unknown) => {
    served.log.warn(`cannot find the pods' volumes: ${errorMessage(error)}`);
    return [];
  });
  for (const { pod } of pods) {
    const { uid } = pod.metadata;
    const running = containers.filter(({ podUid }) => podUid === uid);
    const volumes: VolumeStats[] = [];
    for (const volume of listWanted(pod)) {
      const path = locateVolume(pod, volume, running, served);
      const stats = path && (await (isNodeMade(volume) ? measureFolder(path) : measureFileSystem(path)));
      if (stats) volumes.push({ volume, pvcRef: getClaim(pod, volume), stats });
    }
    measured.set(uid, volumes);
  }
  return measured;
}

/** Each claim once, however many of the pods use it. */
export async function measureClaims(
  pods: { pod: Pod }[],
  served: ServedNode,
): Promise<{ pvcRef: ClaimReference; stats: FsStats }[]> {
  const byPod = await measureVolumes(pods, served, (volume) =>
    Boolean(volume.persistentVolumeClaim ?? volume.ephemeral),
  );
  const claims = [...byPod.values()].flat().flatMap(({ pvcRef, stats }) => (pvcRef ? [{ pvcRef, stats }] : []));
  return [...new Map(claims.map((claim) => [`${claim.pvcRef.namespace}/${claim.pvcRef.name}`, claim])).values()];
}

/** Whether it is a folder that the node makes for the pod, and not a file system of its own. */
function isNodeMade({ emptyDir, configMap, secret, downwardAPI, projected }: Volume): boolean {
  return Boolean(emptyDir ?? configMap ?? secret ?? downwardAPI ?? projected);
}

/** What a folder holds, and the room that its file system has. */
async function measureFolder(path: string): Promise<FsStats | undefined> {
  const whole = await measureFileSystem(path);
  if (!whole) return undefined;
  const { bytes, inodes } = await measureDiskUsageThrottled(path);
  return { ...whole, usedBytes: bytes, inodesUsed: inodes };
}

/** Where the runtime has mounted it from. Any part of a file system tells its size, but not of a folder. */
function locateVolume(
  pod: Pod,
  volume: Volume,
  running: RuntimeContainer[],
  { layout }: ServedNode,
): string | undefined {
  for (const { name, volumeMounts = [] } of allContainers(pod.spec)) {
    const mounts = running.find((container) => container.name === name)?.mounts ?? [];
    for (const { mountPath, subPath, subPathExpr } of volumeMounts.filter((mount) => mount.name === volume.name)) {
      if (isNodeMade(volume) && (subPath || subPathExpr)) continue;
      const mount = mounts.find(({ containerPath }) => resolve('/', containerPath) === resolve('/', mountPath));
      if (mount) return join(mount.hostPath, mount.subPath ?? '');
    }
  }
  return isNodeMade(volume) ? join(getVolumeParent(layout, pod.metadata.uid, volume), volume.name) : undefined;
}

function getClaim(pod: Pod, volume: Volume): ClaimReference | undefined {
  const claimName = volume.ephemeral
    ? getEphemeralClaimName(pod, volume.name)
    : volume.persistentVolumeClaim?.claimName;
  return claimName === undefined ? undefined : { name: claimName, namespace: pod.metadata.namespace };
}

async function measureFileSystem(path: string): Promise<FsStats | undefined> {
  while (!statfsCalls.has(path) && statfsCalls.size >= MAX_STATFS_CALLS) {
    const awaited = [...statfsCalls.values()].filter(({ isOverdue }) => !isOverdue);
    if (awaited.length === 0) return undefined;
    await Promise.race(awaited.map(({ result }) => result));
  }
  return (statfsCalls.get(path) ?? startStatfs(path)).result;
}

function startStatfs(path: string): StatfsCall {
  const reading = readFileSystem(path).finally(() => statfsCalls.delete(path));
  const giveUp = (): undefined => void (call.isOverdue = true);
  const call: StatfsCall = {
    isOverdue: false,
    result: withTimeout(STATFS_TIMEOUT_MS, undefined, (signal) =>
      Promise.race([reading, untilAborted(signal).then(giveUp)]),
    ),
  };
  statfsCalls.set(path, call);
  return call;
}

async function readFileSystem(path: string): Promise<FsStats | undefined> {
  const stats = await statfs(path).catch(() => undefined);
  return stats && { time: timestamp(), ...toFileSystemUsage(stats) };
}
