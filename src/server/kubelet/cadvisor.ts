// /metrics/cadvisor: containers' figures under cAdvisor's names and labels.
import { cpus, totalmem } from 'node:os';
import { setImmediate } from 'node:timers/promises';
import { Cgroup } from '../../host/cgroups.js';
import { readIfPresent } from '../../host/files.js';
import { type CgroupDetails, type DiskTraffic, readCgroupDetails } from '../../meta/cgroup-details.js';
import { type InterfaceUsage, readInterfaces, readPodInterfaces, type Traffic } from '../../meta/network-usage.js';
import type { Sample } from '../../meta/usage.js';
import { createFamily, type MetricFamily } from '../prometheus.js';
import { type PodUsage, tryMeasuringPods } from './pod-usage.js';
import type { ServedNode } from './route.js';

type Labels = Record<string, string>;

/** A container, or the whole node. */
interface Subject extends Partial<CgroupDetails> {
  labels: Labels;
  usage: Sample;
  startedAt: number;
  cpuShares?: number;
  processes?: number;
  threads?: number;
}

type Metric<T> = [name: string, help: string, getValue: (subject: T) => number | undefined];

const ifLimited =
  (getValue: (cpu: CgroupDetails['cpu']) => number | undefined) =>
  ({ cpu }: Subject): number | undefined =>
    cpu && cpu.quotaUs > 0 ? getValue(cpu) : undefined;

/** A name that ends in `_total` is a counter's. */
const METRICS: Metric<Subject>[] = [
  ['cpu_usage_seconds_total', 'Processor time used.', ({ usage }) => usage.cpuUsageNs / 1e9],
  ['cpu_user_seconds_total', 'Processor time used in user mode.', ({ cpu }) => cpu?.userSeconds],
  ['cpu_system_seconds_total', 'Processor time used in the kernel.', ({ cpu }) => cpu?.systemSeconds],
  ['cpu_cfs_periods_total', 'Periods of the quota that have passed.', ifLimited((cpu) => cpu.periods)],
  ['cpu_cfs_throttled_periods_total', 'Periods in which it was throttled.', ifLimited((cpu) => cpu.throttledPeriods)],
  ['cpu_cfs_throttled_seconds_total', 'Time spent throttled.', ifLimited((cpu) => Number(cpu.throttledNs) / 1e9)],
  ['memory_usage_bytes', 'Memory in use, file pages included.', ({ usage }) => usage.memory.usageBytes],
  ['memory_working_set_bytes', 'That, less inactive file pages.', ({ usage }) => usage.memory.workingSetBytes],
  ['memory_rss', 'Anonymous memory, in bytes.', ({ usage }) => usage.memory.rssBytes],
  ['memory_cache', 'File pages, in bytes.', ({ memory }) => memory?.cacheBytes],
  ['memory_mapped_file', 'Mapped file pages, in bytes.', ({ memory }) => memory?.mappedBytes],
  ['memory_swap', 'Swap in use, in bytes.', ({ memory }) => memory?.swapBytes],
  ['memory_max_usage_bytes', 'The most memory that was in use.', ({ memory }) => memory?.peakBytes],
  ['oom_events_total', 'Processes killed for lack of memory.', ({ memory }) => memory?.oomKills],
  ['processes', 'Processes.', ({ processes }) => processes],
  ['threads', 'Threads.', ({ threads }) => threads],
  ['spec_cpu_period', 'The period of the quota, in microseconds.', ({ cpu }) => cpu?.periodUs],
  ['spec_cpu_quota', 'The quota, in microseconds.', ifLimited((cpu) => cpu.quotaUs)],
  ['spec_cpu_shares', 'The share of the processors; 1024 for a core.', ({ cpuShares }) => cpuShares],
  ['spec_memory_limit_bytes', 'The memory limit, or 0.', ({ memory }) => memory && (memory.limitBytes ?? 0)],
  ['start_time_seconds', 'When it started, since the epoch.', ({ startedAt }) => Math.round(startedAt / 1000)],
  ['last_seen', 'When it was measured, since the epoch.', ({ usage }) => Math.round(usage.sampledAt / 1000)],
];

const DISK_METRICS: Metric<DiskTraffic>[] = [
  ['fs_reads_total', 'Reads from the device.', ({ reads }) => reads],
  ['fs_reads_bytes_total', 'Bytes read from the device.', ({ readBytes }) => readBytes],
  ['fs_writes_total', 'Writes to the device.', ({ writes }) => writes],
  ['fs_writes_bytes_total', 'Bytes written to the device.', ({ writtenBytes }) => writtenBytes],
];

const TRAFFIC_NAMES: Record<keyof Traffic, string> = {
  bytes: 'bytes',
  packets: 'packets',
  errors: 'errors',
  dropped: 'packets_dropped',
};

const NETWORK_METRICS = (['receive', 'transmit'] as const).flatMap((direction) =>
  Object.entries(TRAFFIC_NAMES).map(
    ([field, name]): Metric<InterfaceUsage> => [
      `network_${direction}_${name}_total`,
      `The interface's ${direction} counter of ${name.replace('_', ' ')}.`,
      (usage) => usage[direction][field as keyof Traffic],
    ],
  ),
);

const NODE_LABELS = { container: '', id: '/', image: '', name: '', namespace: '', pod: '' };

export async function collectCadvisorMetrics(served: ServedNode): Promise<MetricFamily[]> {
  const pods = await tryMeasuringPods(served);
  const node = served.usage.node();
  const subjects: Subject[] = [{ labels: NODE_LABELS, usage: node, startedAt: node.bootedAt }];
  const interfaces = labelInterfaces(readInterfaces(), NODE_LABELS);
  for (const pod of pods ?? []) {
    const labels = {
      ...NODE_LABELS,
      id: `/pod${pod.pod.metadata.uid}`,
      namespace: pod.pod.metadata.namespace,
      pod: served.getPublicName(pod),
    };
    subjects.push(...pod.containers.map((container) => readContainer(container, labels)));
    interfaces.push(...labelInterfaces(readPodInterfaces(pod.containers.map(({ usage }) => usage)), labels));
    // A container takes a dozen reads, and there may be hundreds.
    await setImmediate();
  }
  const gauge = (name: string, help: string, value: number): MetricFamily =>
    createFamily('gauge', name, help, [{}], () => value);
  return [
    ...toFamilies(METRICS, subjects),
    ...toFamilies(DISK_METRICS, labelDisks(subjects)),
    ...toFamilies(NETWORK_METRICS, interfaces),
    gauge('container_scrape_error', '1 if the containers could not be measured.', Number(!pods)),
    gauge('machine_cpu_cores', "The machine's logical processors.", cpus().length),
    gauge('machine_memory_bytes', "The machine's memory.", totalmem()),
  ];
}

function toFamilies<T>(metrics: Metric<T>[], subjects: (T & { labels: Labels })[]): MetricFamily[] {
  return metrics.map(([name, help, getValue]) =>
    createFamily(name.endsWith('_total') ? 'counter' : 'gauge', `container_${name}`, help, subjects, getValue),
  );
}

function readContainer({ status, usage }: PodUsage['containers'][number], podLabels: Labels): Subject {
  const cgroup = usage.cgroup && new Cgroup(usage.cgroup.version, usage.cgroup.folders);
  const id = cgroup?.folders.memory?.replace(/^\/sys\/fs\/cgroup(\/memory)?/, '') ?? `${podLabels.id}/${usage.id}`;
  const subject = {
    labels: { ...podLabels, container: status.name, id, image: status.image, name: usage.id },
    usage,
    startedAt: Date.parse(status.state?.running?.startedAt ?? ''),
  };
  if (!cgroup) return subject;
  const details = readCgroupDetails(cgroup);
  return {
    ...subject,
    ...details,
    cpuShares: cgroup.version === 1 ? details.cpu.share : weightToShares(details.cpu.share),
    processes: cgroup.listPids().length,
    threads: Number(cgroup.read('pids', 'pids.current')),
  };
}

/** Undoes kubelet's mapping of shares, 2 to 262,144, onto weights, 1 to 10,000. */
function weightToShares(weight: number): number {
  return 2 + Math.floor(((weight - 1) * 262_142) / 9999);
}

function labelInterfaces(interfaces: InterfaceUsage[], labels: Labels): (InterfaceUsage & { labels: Labels })[] {
  return interfaces.map((usage) => ({ ...usage, labels: { ...labels, interface: usage.name } }));
}

function labelDisks(subjects: Subject[]): (DiskTraffic & { labels: Labels })[] {
  const partitions = (readIfPresent('/proc/partitions') ?? '').matchAll(/^ *(\d+) +(\d+) +\d+ +(\S+)$/gm);
  const paths = new Map([...partitions].map(([, major, minor, name]) => [`${major}:${minor}`, `/dev/${name}`]));
  return subjects.flatMap(({ disks = [], labels }) =>
    [...disks].map(([number, traffic]) => ({ ...traffic, labels: { ...labels, device: paths.get(number) ?? number } })),
  );
}
