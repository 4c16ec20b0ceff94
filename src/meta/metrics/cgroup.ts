// The figures of containers and of other cgroups, in either version.
import { existsSync } from 'node:fs';
import { Cgroup, type CgroupUsage } from '../../host/cgroups.js';
import { listIfPresent } from '../../host/files.js';
import type { ContainerStats } from '../../runtime/contract.js';
import { type DiskTraffic, readCgroupDetails } from '../cgroup-details.js';
import { type Figure, type MetricSubject, toFigures } from './metric.js';

export interface RunningContainer {
  podUid: string;
  name: string;
  stats: ContainerStats;
}

type Values = Record<string, number | undefined>;

/** What every runtime reports, and more where it names the container's cgroup. */
export function readContainerFigures({ podUid, name, stats }: RunningContainer, pageBytes: number): Figure[] {
  const cgroup = stats.cgroup && new Cgroup(stats.cgroup.version, stats.cgroup.folders);
  return buildFigures({ podUid, container: name }, stats, cgroup, pageBytes);
}

/** None if there is no such cgroup. */
export function readCgroupFigures(path: string, cgroup: Cgroup | undefined, pageBytes: number): Figure[] {
  const usage = cgroup?.usage();
  return usage ? buildFigures({ cgroup: path }, usage, cgroup, pageBytes) : [];
}

function buildFigures(
  subject: MetricSubject,
  { cpuUsageNs, memory }: CgroupUsage,
  cgroup: Cgroup | undefined,
  pageBytes: number,
): Figure[] {
  const suffix = subject.cgroup === undefined ? 'container' : 'cgroup';
  const usage = {
    'cpu.updatetime': Math.floor(Date.now() / 1000),
    'mem.usage': memory.usageBytes,
    'mem.rss': memory.rssBytes,
    'mem.pgfault': memory.pageFaults,
    'mem.pgmajfault': memory.majorPageFaults,
  };
  const basics = toFigures(subject, suffix, usage, { 'cpu.usage': cpuUsageNs / 1e9 });
  if (!cgroup) return basics;

  const { gauges, counters } = readDetails(cgroup, memory.usageBytes);
  // Version 1 counts locked pages only in its total. Version 2 has no total, and counts them as anon or file.
  const byNode = readNumaUsage(cgroup, pageBytes).flatMap(([numa, { anon = 0, file = 0, total = anon + file }]) =>
    toFigures({ ...subject, numa }, `numa.${suffix}`, { 'mem.anon': anon, 'mem.file': file, 'mem.total': total }),
  );
  return [...basics, ...toFigures(subject, suffix, gauges, counters), ...byNode];
}

function readDetails(cgroup: Cgroup, usageBytes: number): { gauges: Values; counters: Values } {
  const { cpu, memory, disks } = readCgroupDetails(cgroup);
  const sumDisks = (key: keyof DiskTraffic): number | undefined =>
    disks && [...disks.values()].reduce((sum, disk) => sum + disk[key], 0);
  return {
    gauges: {
      'cpu.share': cpu.share,
      'cpu.quota': cpu.quotaUs,
      'cpu.period': cpu.periodUs,
      'cpu.throttled.time': cpu.throttledNs,
      'cpu.limit': cpu.quotaUs > 0 ? cpu.quotaUs / cpu.periodUs : undefined,
      'cpu.nr.throttled': cpu.throttledPeriods,
      'cpu.throttled.period': cpu.periods,
      'mem.limit': memory.limitBytes,
      'mem.usage.sys': memory.kernelBytes,
      'mem.usage.user': usageBytes - Number(memory.kernelBytes),
      'mem.cache': memory.cacheBytes,
      'mem.shmem': memory.sharedBytes,
      'mem.dirty': memory.dirtyBytes,
      'mem.writeback': memory.writebackBytes,
      'mem.oom': memory.oomKills,
    },
    counters: {
      'cpu.usage.user': cpu.userSeconds,
      'cpu.usage.sys': cpu.systemSeconds,
      'blkio.read.bps': sumDisks('readBytes'),
      'blkio.write.bps': sumDisks('writtenBytes'),
      'blkio.read.iops': sumDisks('reads'),
      'blkio.write.iops': sumDisks('writes'),
    },
  };
}

/** In bytes, by NUMA node, with the children's. Version 1 counts in pages. */
function readNumaUsage(cgroup: Cgroup, pageBytes: number): [number, Values][] {
  const text = cgroup.read('memory', 'memory.numa_stat') ?? '';
  const prefix = text.includes('hierarchical_') ? 'hierarchical_' : '';
  // Before Linux 3.13 there are no such lines, and version 1's plain ones leave out the children.
  if (cgroup.version === 1 && !prefix && hasChildren(cgroup)) return [];
  const unit = cgroup.version === 1 ? pageBytes : 1;
  const nodes = new Map<number, Values>();
  for (const [line, kind = ''] of text.matchAll(new RegExp(`^${prefix}(anon|file|total)[= ].*`, 'gm'))) {
    for (const [, node, count] of line.matchAll(/N(\d+)=(\d+)/g)) {
      nodes.set(Number(node), { ...nodes.get(Number(node)), [kind]: Number(count) * unit });
    }
  }
  return [...nodes];
}

function hasChildren({ folders: { memory } }: Cgroup): boolean {
  return memory !== undefined && listIfPresent(memory).some((name) => existsSync(`${memory}/${name}/tasks`));
}
