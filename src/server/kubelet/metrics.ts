// /metrics, /metrics/probes and /metrics/resource.
import type { Sample } from '../../meta/usage.js';
import { createFamily, type MetricFamily } from '../prometheus.js';
import { tryMeasuringPods } from './pod-usage.js';
import { listVisiblePods, type ServedNode } from './route.js';
import { type FsStats, measureClaims } from './volume-stats.js';

const CLAIM_METRICS: [name: string, help: string, field: Exclude<keyof FsStats, 'time'>][] = [
  ['capacity_bytes', 'The size', 'capacityBytes'],
  ['available_bytes', 'The free space', 'availableBytes'],
  ['used_bytes', 'The used space', 'usedBytes'],
  ['inodes', 'The inodes', 'inodes'],
  ['inodes_free', 'The free inodes', 'inodesFree'],
  ['inodes_used', 'The used inodes', 'inodesUsed'],
];

export async function collectKubeletMetrics(served: ServedNode): Promise<MetricFamily[]> {
  const pods = listVisiblePods(served);
  const claims = (await measureClaims(pods, served)).map(({ pvcRef, stats }) => ({
    labels: { namespace: pvcRef.namespace, persistentvolumeclaim: pvcRef.name },
    stats,
  }));
  return [
    ...served.collectMetrics(pods),
    ...(served.hidesOwnPods ? [] : served.activity.collectNodeMetrics()),
    ...CLAIM_METRICS.map(([name, help, field]) =>
      createFamily(
        'gauge',
        `kubelet_volume_stats_${name}`,
        `${help} of a claim's file system.`,
        claims,
        ({ stats }) => stats[field],
      ),
    ),
  ];
}

export function collectProbeMetrics(served: ServedNode): MetricFamily[] {
  return served.activity.collectProbeMetrics(
    listVisiblePods(served)
      .filter(({ dropped }) => !dropped)
      .map((view) => ({
        namespace: view.pod.metadata.namespace,
        pod: served.getPublicName(view),
        uid: view.pod.metadata.uid,
      })),
  );
}

/** What metrics-server scrapes. */
export async function collectResourceMetrics(served: ServedNode): Promise<MetricFamily[]> {
  const measured = await tryMeasuringPods(served);
  const pods = (measured ?? []).map((each) => ({
    labels: { namespace: each.pod.metadata.namespace, pod: served.getPublicName(each) },
    usage: each.total,
    containers: each.containers,
  }));
  const containers = pods.flatMap((pod) =>
    pod.containers.map(({ status, usage }) => ({ labels: { container: status.name, ...pod.labels }, status, usage })),
  );
  return [
    ...buildUsageFamilies('container', containers),
    createFamily(
      'gauge',
      'container_start_time_seconds',
      'When the container started, since the epoch.',
      containers,
      ({ status }) => Date.parse(status.state?.running?.startedAt ?? '') / 1000,
    ),
    ...buildUsageFamilies('node', [{ usage: served.usage.node() }]),
    ...buildUsageFamilies('pod', pods),
    createFamily('gauge', 'resource_scrape_error', '1 if the containers could not be measured.', [{}], () =>
      Number(!measured),
    ),
  ];
}

function buildUsageFamilies(
  subject: string,
  series: { labels?: Record<string, string>; usage: Sample }[],
): MetricFamily[] {
  const timed = series.map((each) => ({ ...each, at: each.usage.sampledAt }));
  return [
    createFamily(
      'counter',
      `${subject}_cpu_usage_seconds_total`,
      `Processor time that the ${subject} has used.`,
      timed,
      ({ usage }) => usage.cpuUsageNs / 1e9,
    ),
    createFamily(
      'gauge',
      `${subject}_memory_working_set_bytes`,
      `Memory that the ${subject} uses, less inactive file pages.`,
      timed,
      ({ usage }) => usage.memory.workingSetBytes,
    ),
  ];
}
