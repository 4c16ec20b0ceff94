// kubelet's tree of cgroups: `kubepods`, which holds the guaranteed pods and a cgroup for each other QoS class.
import { join } from 'node:path';
import type { Pod } from '../kube/types.js';
import type { Measurement } from '../node/measure.js';
import { getPodRequests, getQosClass } from '../pod-api/resources.js';
import { toCpuShares } from '../pods/config/limits.js';
import type { Resources } from '../runtime/config.js';

export type QosCgroups = Record<'Guaranteed' | 'Burstable' | 'BestEffort', string>;

export function getQosCgroups(root: string): QosCgroups {
  const kubepods = join('/', root, 'kubepods');
  return { Guaranteed: kubepods, Burstable: `${kubepods}/burstable`, BestEffort: `${kubepods}/besteffort` };
}

/** The limits of each, the outermost first. All pods together get the machine less `reserved`. */
export function computeQosLimits(
  cgroups: QosCgroups,
  { cpuCores, memory, pids }: Measurement,
  reserved: Record<string, number>,
  activePods: Pod[],
): [path: string, limits: Resources][] {
  const burstable = activePods.filter((pod) => getQosClass(pod) === 'Burstable');
  const all = {
    cpuShares: toCpuShares(cpuCores - (reserved.cpu ?? 0)),
    memoryLimitBytes: Math.max(0, Math.floor(memory.capacity - (reserved.memory ?? 0))),
    // Each container's own limit decides about swap.
    memorySwapLimitBytes: -1,
    pidsLimit: reserved.pid && Math.max(0, pids.capacity - reserved.pid),
  };
  return [
    [cgroups.Guaranteed, all],
    [
      cgroups.Burstable,
      { cpuShares: toCpuShares(burstable.reduce((sum, pod) => sum + (getPodRequests(pod).cpu ?? 0), 0)) },
    ],
    [cgroups.BestEffort, { cpuShares: toCpuShares(0) }],
  ];
}
