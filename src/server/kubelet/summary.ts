import { wholeValue } from '../../kube/quantity.js';
import type { Sample } from '../../meta/usage.js';
import { timestamp } from '../../time/timestamp.js';
import { type PodUsage, usageOfPods } from './pod-usage.js';
import type { ServedNode } from './route.js';

/** kubelet's Summary, as far as it concerns processors, memory and the node's disk. */
export async function statsSummary(served: ServedNode): Promise<object> {
  const node = served.usage.node();
  const { capacityBytes, availableBytes, usedBytes, inodes, freeInodes } = node.disk;
  const disk = { time: timestamp(node.sampledAt), capacityBytes, availableBytes, inodes, inodesFree: freeInodes };
  const fs = { ...disk, usedBytes, inodesUsed: inodes - freeInodes };
  return {
    node: {
      nodeName: served.node.name,
      startTime: timestamp(node.bootedAt),
      ...cpuAndMemory(node, node.memoryCapacityBytes),
      fs,
    },
    pods: (await usageOfPods(served, { writableLayer: true })).map((each) => podStats(each, disk)),
  };
}

function podStats({ pod, startTime, containers, total }: PodUsage, disk: object): object {
  const { name, namespace, uid } = pod.metadata;
  const specs = [...pod.spec.containers, ...(pod.spec.initContainers ?? [])];
  return {
    podRef: { name, namespace, uid },
    startTime,
    containers: containers.map(({ usage, ...identity }) => {
      const limit = specs.find((spec) => spec.name === identity.name)?.resources?.limits?.memory;
      const layer = usage.writableLayer;
      return {
        ...identity,
        ...cpuAndMemory(usage, limit === undefined ? undefined : wholeValue(limit)),
        rootfs: layer && { ...disk, usedBytes: layer.usedBytes, inodesUsed: layer.usedInodes },
      };
    }),
    ...cpuAndMemory(total),
  };
}

function cpuAndMemory({ sampledAt, cpuUsageNs, cpuCores, memory }: Sample, limitBytes?: number): object {
  const time = timestamp(sampledAt);
  return {
    cpu: { time, usageNanoCores: cpuCores && Math.round(cpuCores * 1e9), usageCoreNanoSeconds: cpuUsageNs },
    memory: { time, availableBytes: limitBytes && Math.max(0, limitBytes - memory.workingSetBytes), ...memory },
  };
}
