import { getPodLimit } from '../pod-api/resources.js';
import { type PodSummary, summarize } from '../pod-api/summary.js';
import { groupByPod } from '../server/kubelet/pod-usage.js';
import type { Context } from './context.js';

/** The node and its pods at one moment. Processor time is a counter, so a rate takes two snapshots. */
export interface Snapshot {
  name: string;
  notReady?: string;
  pressures: string[];
  sampledAt: number;
  cpu: { usageNs: number; cores: number };
  memory: { usedBytes: number; totalBytes: number };
  disk: { usedBytes: number; totalBytes: number };
  pods: PodSnapshot[];
}

export interface PodSnapshot extends Omit<PodSummary, 'status'> {
  /** By the IDs of its running containers. */
  cpuUsageNs: Record<string, number>;
  /** The working set; absent if nothing runs. */
  memoryBytes?: number;
  memoryLimitBytes?: number;
}

export async function takeSnapshot(context: Context): Promise<Snapshot> {
  const { node, usage } = context.use('node');
  const runner = context.use('pods');
  const running = new Map(
    groupByPod(await usage.containers(), runner.list()).map((each) => [each.pod.metadata.uid, each]),
  );
  const { sampledAt, cpuUsageNs, memory, memoryCapacityBytes, disk } = usage.node();
  const pods = runner.list().map((view): PodSnapshot => {
    const { status: _, ...summary } = summarize(view);
    const { containers = [], total } = running.get(summary.uid) ?? {};
    return {
      ...summary,
      cpuUsageNs: Object.fromEntries(containers.map((each) => [each.usage.id, each.usage.cpuUsageNs])),
      memoryBytes: total?.memory.workingSetBytes,
      memoryLimitBytes: getPodLimit(view.pod, 'memory'),
    };
  });
  return {
    name: node.name,
    notReady: context.readiness.whyNot(),
    pressures: node.facts().pressures,
    sampledAt,
    cpu: { usageNs: cpuUsageNs, cores: node.state.capacity.cpu ?? 1 },
    memory: { usedBytes: memory.workingSetBytes, totalBytes: memoryCapacityBytes },
    disk: { usedBytes: disk.capacityBytes - disk.availableBytes, totalBytes: disk.capacityBytes },
    pods,
  };
}
