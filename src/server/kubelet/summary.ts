// /stats/summary, in kubelet's shape.
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { measureDiskUsageThrottled } from '../../host/disk-usage.js';
import { wholeValue } from '../../kube/quantity.js';
import { type InterfaceUsage, readInterfaces, readPodInterfaces } from '../../meta/network-usage.js';
import type { Sample } from '../../meta/usage.js';
import { allContainers } from '../../pod-api/pod.js';
import { getLogDirectory } from '../../pods/logs/folders.js';
import { timestamp } from '../../time/timestamp.js';
import { measurePods, type PodUsage } from './pod-usage.js';
import type { ServedNode } from './route.js';
import { type FsStats, measureVolumes, type VolumeStats } from './volume-stats.js';

export async function buildStatsSummary(served: ServedNode, query: URLSearchParams): Promise<object> {
  const usage = served.usage.node();
  const node = {
    nodeName: served.node.name,
    startTime: timestamp(usage.bootedAt),
    ...buildCpuAndMemory(usage, usage.memoryCapacityBytes),
  };
  if (query.get('only_cpu_and_memory') === 'true')
    return { node, pods: (await measurePods(served)).map((pod) => buildBasicPodStats(pod, served)) };

  const fs = { time: timestamp(usage.sampledAt), ...usage.disk };
  const measured = await measurePods(served, { writableLayer: true });
  const volumes = await measureVolumes(measured, served);
  const pods: object[] = [];
  for (const pod of measured) {
    pods.push(await buildPodStats(pod, volumes.get(pod.pod.metadata.uid) ?? [], fs, served));
    // Small folders are walked without a pause, and there may be hundreds.
    await setImmediate();
  }
  return { node: { ...node, network: buildNetworkStats(readInterfaces()), fs }, pods };
}

function buildBasicPodStats(
  measured: PodUsage,
  served: ServedNode,
): { containers: object[] } & Record<string, unknown> {
  const { pod, containers, total } = measured;
  const { namespace, uid } = pod.metadata;
  const specs = allContainers(pod.spec);
  return {
    podRef: { name: served.getPublicName(measured), namespace, uid },
    startTime: measured.status.startTime,
    containers: containers.map(({ status, usage }) => {
      const limit = (status.resources ?? specs.find((spec) => spec.name === status.name)?.resources)?.limits?.memory;
      return {
        name: status.name,
        startTime: status.state?.running?.startedAt,
        ...buildCpuAndMemory(usage, limit === undefined ? undefined : wholeValue(limit)),
      };
    }),
    ...buildCpuAndMemory(total),
  };
}

async function buildPodStats(
  usage: PodUsage,
  volumes: VolumeStats[],
  fs: FsStats,
  served: ServedNode,
): Promise<object> {
  const basics = buildBasicPodStats(usage, served);
  const onDisk = (usedBytes: number, inodesUsed: number): FsStats => ({ ...fs, usedBytes, inodesUsed });
  const disks: { rootfs?: FsStats; logs: FsStats }[] = [];
  for (const { status, usage: measured } of usage.containers) {
    const { writableLayer } = measured;
    const logs = await measureDiskUsageThrottled(join(getLogDirectory(served.layout, usage.pod), status.name));
    disks.push({
      rootfs: writableLayer && onDisk(writableLayer.usedBytes, writableLayer.usedInodes),
      logs: onDisk(logs.bytes, logs.inodes),
    });
  }
  const ephemeral = [
    ...disks.flatMap(({ rootfs, logs }) => (rootfs ? [rootfs, logs] : [logs])),
    ...volumes.filter(isEphemeralStorage).map(({ stats }) => stats),
  ];
  const sum = (field: 'usedBytes' | 'inodesUsed'): number => ephemeral.reduce((total, each) => total + each[field], 0);
  return {
    ...basics,
    containers: basics.containers.map((container, index) => ({ ...container, ...disks[index] })),
    network: buildNetworkStats(readPodInterfaces(usage.containers.map((container) => container.usage))),
    volume:
      volumes.length > 0
        ? volumes.map(({ volume, pvcRef, stats }) => ({ ...stats, name: volume.name, pvcRef }))
        : undefined,
    'ephemeral-storage': onDisk(sum('usedBytes'), sum('inodesUsed')),
  };
}

/** The volumes that kubelet counts. */
function isEphemeralStorage({ volume }: VolumeStats): boolean {
  return volume.emptyDir ? !volume.emptyDir.medium : Boolean(volume.configMap);
}

/** The figures of `eth0` also stand for the whole. */
function buildNetworkStats(usages: InterfaceUsage[]): object | undefined {
  if (usages.length === 0) return undefined;
  const interfaces = usages.map(({ name, receive, transmit }) => ({
    name,
    rxBytes: receive.bytes,
    rxErrors: receive.errors,
    txBytes: transmit.bytes,
    txErrors: transmit.errors,
  }));
  return { time: timestamp(), name: '', ...interfaces.find(({ name }) => name === 'eth0'), interfaces };
}

function buildCpuAndMemory({ sampledAt, cpuUsageNs, cpuCores, memory }: Sample, limitBytes?: number): object {
  const time = timestamp(sampledAt);
  return {
    cpu: { time, usageNanoCores: cpuCores && Math.round(cpuCores * 1e9), usageCoreNanoSeconds: cpuUsageNs },
    memory: { time, availableBytes: limitBytes && Math.max(0, limitBytes - memory.workingSetBytes), ...memory },
  };
}
