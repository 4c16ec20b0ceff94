// The figures of containers and of other cgroups, in either version.
import { Cgroup, type CgroupUsage } from '../../host/cgroups.js';
import type { ContainerStats } from '../../runtime/contract.js';
import { TICKS_PER_SECOND } from '../counters.js';
import { type Figure, type MetricSubject, scaled, toFigures } from './metric.js';

export interface RunningContainer {
  podUid: string;
  name: string;
  stats: ContainerStats;
}

type Values = Record<string, number | undefined>;

interface Details {
  gauges: Values;
  counters: Values;
}

/** What every runtime reports, and more where it names the container's cgroup. */
export function containerFigures({ podUid, name, stats }: RunningContainer, pageBytes: number): Figure[] {
  const cgroup = stats.cgroup && new Cgroup(stats.cgroup.version, stats.cgroup.folders);
  return figuresFor({ podUid, container: name }, stats, cgroup, pageBytes);
}

/** None if there is no such cgroup. */
export function cgroupFigures(path: string, cgroup: Cgroup | undefined, pageBytes: number): Figure[] {
  const usage = cgroup?.usage();
  return usage ? figuresFor({ cgroup: path }, usage, cgroup, pageBytes) : [];
}

function figuresFor(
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

  const { gauges, counters } = cgroup.version === 1 ? firstVersion(cgroup) : secondVersion(cgroup);
  const { nr_throttled, nr_periods } = cgroup.counters('cpu', 'cpu.stat');
  const quota = Number(gauges['cpu.quota']);
  const common = {
    'cpu.limit': quota > 0 ? quota / Number(gauges['cpu.period']) : undefined,
    'cpu.nr.throttled': nr_throttled,
    'cpu.throttled.period': nr_periods,
    'mem.usage.user': memory.usageBytes - Number(gauges['mem.usage.sys']),
  };
  const byNode = numaUsage(cgroup, pageBytes).flatMap(([numa, { anon = 0, file = 0 }]) =>
    toFigures({ ...subject, numa }, `numa.${suffix}`, { 'mem.anon': anon, 'mem.file': file, 'mem.total': anon + file }),
  );
  return [...basics, ...toFigures(subject, suffix, { ...gauges, ...common }, counters), ...byNode];
}

function firstVersion(cgroup: Cgroup): Details {
  const memory = cgroup.counters('memory', 'memory.stat');
  const times = cgroup.counters('cpuacct', 'cpuacct.stat');
  const limit = Number(cgroup.read('memory', 'memory.limit_in_bytes'));
  return {
    gauges: {
      'cpu.share': Number(cgroup.read('cpu', 'cpu.shares')),
      'cpu.quota': Number(cgroup.read('cpu', 'cpu.cfs_quota_us')),
      'cpu.period': Number(cgroup.read('cpu', 'cpu.cfs_period_us')),
      'cpu.throttled.time': cgroup.counters('cpu', 'cpu.stat').throttled_time,
      'mem.limit': Number.isSafeInteger(limit) ? limit : undefined,
      'mem.usage.sys': Number(cgroup.read('memory', 'memory.kmem.usage_in_bytes')),
      'mem.cache': memory.total_cache,
      'mem.shmem': memory.total_shmem,
      'mem.dirty': memory.total_dirty,
      'mem.writeback': memory.total_writeback,
      'mem.oom': cgroup.counters('memory', 'memory.oom_control').oom_kill,
    },
    counters: {
      'cpu.usage.user': scaled(times.user, 1 / TICKS_PER_SECOND),
      'cpu.usage.sys': scaled(times.system, 1 / TICKS_PER_SECOND),
    },
  };
}

function secondVersion(cgroup: Cgroup): Details {
  const memory = cgroup.counters('memory', 'memory.stat');
  const times = cgroup.counters('cpu', 'cpu.stat');
  const [quota, period] = cgroup.read('cpu', 'cpu.max')?.split(' ') ?? [];
  const io = cgroup.read('memory', 'io.stat');
  const ioTotal = (key: string): number | undefined =>
    io === undefined
      ? undefined
      : [...io.matchAll(new RegExp(` ${key}=(\\d+)`, 'g'))].reduce((sum, [, count]) => sum + Number(count), 0);
  return {
    gauges: {
      'cpu.share': Number(cgroup.read('cpu', 'cpu.weight')),
      'cpu.quota': quota === 'max' ? -1 : Number(quota),
      'cpu.period': Number(period),
      'cpu.throttled.time': scaled(times.throttled_usec, 1000),
      'mem.limit': Number(cgroup.read('memory', 'memory.max')),
      'mem.usage.sys': memory.kernel,
      'mem.cache': memory.file,
      'mem.shmem': memory.shmem,
      'mem.dirty': memory.file_dirty,
      'mem.writeback': memory.file_writeback,
      'mem.oom': cgroup.counters('memory', 'memory.events').oom_kill,
    },
    counters: {
      'cpu.usage.user': scaled(times.user_usec, 1e-6),
      'cpu.usage.sys': scaled(times.system_usec, 1e-6),
      'blkio.read.bps': ioTotal('rbytes'),
      'blkio.write.bps': ioTotal('wbytes'),
      'blkio.read.iops': ioTotal('rios'),
      'blkio.write.iops': ioTotal('wios'),
    },
  };
}

/** In bytes, by NUMA node. Version 1 counts in pages, and has the children's in lines of their own. */
function numaUsage(cgroup: Cgroup, pageBytes: number): [number, Values][] {
  const [prefix, unit] = cgroup.version === 1 ? ['hierarchical_', pageBytes] : ['', 1];
  const text = cgroup.read('memory', 'memory.numa_stat') ?? '';
  const nodes = new Map<number, Values>();
  for (const [line, kind = ''] of text.matchAll(new RegExp(`^${prefix}(anon|file)[= ].*`, 'gm'))) {
    for (const [, node, count] of line.matchAll(/N(\d+)=(\d+)/g)) {
      nodes.set(Number(node), { ...nodes.get(Number(node)), [kind]: Number(count) * unit });
    }
  }
  return [...nodes];
}
