import type { Cgroup } from '../host/cgroups.js';
import { countProcessors, readPidCapacity } from '../host/machine.js';
import type { UsageMeter } from '../meta/usage.js';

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

export function measure(usage: Pick<UsageMeter, 'readResources'>, cgroup: Cgroup | undefined): Measurement {
  const { workingSetBytes, memoryCapacityBytes, disk, limits } = usage.readResources();
  return {
    cpuCores: Math.min(countProcessors(), limits.cpuCores ?? Number.POSITIVE_INFINITY),
    memory: { capacity: memoryCapacityBytes, available: Math.max(0, memoryCapacityBytes - workingSetBytes) },
    disk: { capacity: disk.capacityBytes, available: disk.availableBytes },
    inodes: { capacity: disk.inodes, available: disk.inodesFree },
    pids: readPidCapacity(cgroup, limits.pids),
  };
}
