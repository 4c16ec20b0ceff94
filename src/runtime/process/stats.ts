import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import type { CgroupUsage } from '../../host/cgroups.js';
import { type DiskUsage, measureDiskUsageThrottled } from '../../host/disk-usage.js';
import { listProcesses, type ProcessFacts, residentBytes, selectProcessTree } from '../../host/processes.js';
import type { ContainerStats, StatsOptions } from '../contract.js';
import type { ProcessContainer } from './container.js';
import { UPPER_FOLDER } from './creation.js';
import { ROOT_FOLDER } from './plan/root.js';
import { getCgroup } from './records.js';

/** From each container's cgroup; where it has none that counts memory, from its processes. */
export async function collectStats(
  containers: ProcessContainer[],
  options: StatsOptions = {},
): Promise<ContainerStats[]> {
  const written = new Map<ProcessContainer, ContainerStats['writableLayer']>();
  for (const container of options.writableLayer ? containers : []) {
    const { bytes, inodes } = await walkRoot(container);
    written.set(container, { usedBytes: bytes, usedInodes: inodes });
    // A small root is walked without a pause, and there may be hundreds.
    await setImmediate();
  }
  let processes: ProcessFacts[] | undefined;
  const fromProcesses = ({ pid }: ProcessContainer): CgroupUsage => {
    processes ??= listProcesses();
    return sumUsage(selectProcessTree(processes, (process) => process.session === pid));
  };
  return containers.map((container) => ({
    id: container.id,
    sampledAt: Date.now(),
    ...(getCgroup(container.record)?.usage() ?? fromProcesses(container)),
    writableLayer: written.get(container),
    cgroup: container.record.cgroup,
  }));
}

/** Of a root that is a copy of the image, only what has changed since the start is the container's own. */
function walkRoot({ folder, state }: ProcessContainer): Promise<DiskUsage> {
  const upper = join(folder, UPPER_FOLDER);
  if (existsSync(upper)) return measureDiskUsageThrottled(upper);
  return measureDiskUsageThrottled(join(folder, ROOT_FOLDER), ('startedAt' in state && state.startedAt) || Date.now());
}

function sumUsage(processes: ProcessFacts[]): CgroupUsage {
  const sum = (valueOf: (process: ProcessFacts) => number): number =>
    processes.reduce((total, process) => total + valueOf(process), 0);
  const rssBytes = sum(({ pid }) => residentBytes(pid));
  return {
    cpuUsageNs: sum((process) => process.cpuUsageNs),
    memory: {
      usageBytes: rssBytes,
      workingSetBytes: rssBytes,
      rssBytes,
      pageFaults: sum((process) => process.pageFaults),
      majorPageFaults: sum((process) => process.majorPageFaults),
    },
  };
}
