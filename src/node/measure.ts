import type { Cgroup } from '../host/cgroups.js';
import { processIds, processorCount } from '../host/machine.js';
import type { Usage } from '../meta/usage.js';

export interface Supply {
  capacity: number;
  available: number;
}

/** What the node has at this moment. Where the agent's cgroup has a limit, that stands in for the machine's. */
export interface Measurement {
  /** A fraction, under a quota. */
  cpuCores: number;
  /** In bytes. All but the working set is available. */
  memory: Supply;
  /** In bytes, of the file system that holds the root folder. */
  disk: Supply;
  inodes: Supply;
  pids: Supply;
}

export function measure(usage: Pick<Usage, 'node'>, cgroup: Cgroup | undefined): Measurement {
  const { memory, memoryCapacityBytes, disk } = usage.node();
  const { cpuCores = Number.POSITIVE_INFINITY, pids } = cgroup?.limits() ?? {};
  return {
    cpuCores: Math.min(processorCount(), cpuCores),
    memory: { capacity: memoryCapacityBytes, available: Math.max(0, memoryCapacityBytes - memory.workingSetBytes) },
    disk: { capacity: disk.capacityBytes, available: disk.availableBytes },
    inodes: { capacity: disk.inodes, available: disk.freeInodes },
    pids: processIds(cgroup, pids),
  };
}
