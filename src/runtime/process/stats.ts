import type { CgroupUsage } from '../../host/cgroups.js';
import { listProcesses, type ProcessFacts, residentBytes, treeOf } from '../../host/processes.js';
import type { ContainerStats } from '../contract.js';
import type { ProcessContainer } from './container.js';
import { cgroupOf } from './records.js';

/** From each container's cgroup; where it has none that counts memory, from its processes. */
export function statsOf(containers: ProcessContainer[]): ContainerStats[] {
  let processes: ProcessFacts[] | undefined;
  const fromProcesses = ({ pid }: ProcessContainer): CgroupUsage => {
    processes ??= listProcesses();
    return usageOf(treeOf(processes, (process) => process.session === pid));
  };
  return containers.map((container) => ({
    id: container.id,
    sampledAt: Date.now(),
    ...(cgroupOf(container.record)?.usage() ?? fromProcesses(container)),
  }));
}

function usageOf(processes: ProcessFacts[]): CgroupUsage {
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
