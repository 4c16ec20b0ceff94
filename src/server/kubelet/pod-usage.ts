import { errorMessage } from '../../errors/errors.js';
import { parseContainerId } from '../../kube/container-id.js';
import type { ContainerStatus } from '../../kube/types.js';
import type { ContainerUsage, Sample, UsageQuery } from '../../meta/usage.js';
import { allStatuses } from '../../pod-api/pod.js';
import type { PodView } from '../../pod-api/runner.js';
import { listVisiblePods, type ServedNode } from './route.js';

export interface PodUsage extends PodView {
  containers: { status: ContainerStatus; usage: ContainerUsage }[];
  /** The sum of its running containers. */
  total: Sample;
}

/** Of those of `pods` that have a running container. */
export function groupByPod(byId: Map<string, ContainerUsage>, pods: PodView[]): PodUsage[] {
  return pods.flatMap((view) => {
    const containers = allStatuses(view.status).flatMap((status) => {
      const usage = byId.get(parseContainerId(status));
      return usage && status.state?.running ? [{ status, usage }] : [];
    });
    if (containers.length === 0) return [];
    return [{ ...view, containers, total: sumSamples(containers.map(({ usage }) => usage)) }];
  });
}

export async function measurePods(served: ServedNode, query?: UsageQuery): Promise<PodUsage[]> {
  return groupByPod(await served.usage.containers(query), listVisiblePods(served));
}

/** For a scrape, which still has the node's figures to give. Undefined if the runtime does not answer. */
export function tryMeasuringPods(served: ServedNode): Promise<PodUsage[] | undefined> {
  return measurePods(served).catch((error: unknown) => {
    served.log.warn(`cannot measure the containers: ${errorMessage(error)}`);
    return undefined;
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
