import { parseContainerId } from '../../kube/container-id.js';
import type { Pod } from '../../kube/types.js';
import type { ContainerUsage, Sample, UsageQuery } from '../../meta/usage.js';
import { allStatuses } from '../../pod-api/pod.js';
import { type ServedNode } from './route.js';

export interface PodUsage {
  pod: Pod;
  startTime: string | undefined;
  containers: { name: string; startTime: string | undefined; usage: ContainerUsage }[];
  /** The sum of its running containers. */
  total: Sample;
}

/** The pods that have a running container. */
export async function usageOfPods(
  { pods, usage }: Pick<ServedNode, 'pods' | 'usage'>,
  query?: UsageQuery,
): Promise<PodUsage[]> {
  const byId = await usage.containers(query);
  const views = pods().list();
  return views.flatMap(({ pod, status }) => {
    const containers = allStatuses(status).flatMap(({ name, containerID, state }) => {
      const found = byId.get(parseContainerId({ containerID }));
      return found && state?.running ? [{ name, startTime: state.running.startedAt, usage: found }] : [];
    });
    if (containers.length === 0) return [];
    return [{ pod, startTime: status.startTime, containers, total: sumSamples(containers.map((each) => each.usage)) }];
  });
}

function sumSamples(samples: Sample[]): Sample {
  const sum = (pick: (sample: Sample) => number): number => samples.reduce((total, each) => total + pick(each), 0);
  return {
    sampledAt: Math.max(...samples.map(({ sampledAt }) => sampledAt)),
    cpuUsageNs: sum(({ cpuUsageNs }) => cpuUsageNs),
    cpuCores: samples.some(({ cpuCores }) => cpuCores === undefined) ? undefined : sum(({ cpuCores = 0 }) => cpuCores),
    memory: {
      usageBytes: sum(({ memory }) => memory.usageBytes),
      workingSetBytes: sum(({ memory }) => memory.workingSetBytes),
      rssBytes: sum(({ memory }) => memory.rssBytes),
      pageFaults: sum(({ memory }) => memory.pageFaults),
      majorPageFaults: sum(({ memory }) => memory.majorPageFaults),
    },
  };
}
