// What a cgroup tells beyond its usage, in the same terms for either version.
import type { Cgroup } from '../host/cgroups.js';
import { TICKS_PER_SECOND } from './counters.js';

/** A figure that the kernel does not give is undefined or NaN. */
export interface CgroupDetails {
  cpu: {
    /** Version 1's shares, or version 2's weight. */
    share: number;
    /** -1 if there is none. */
    quotaUs: number;
    periodUs: number;
    periods?: number;
    throttledPeriods?: number;
    throttledNs?: number;
    userSeconds: number;
    systemSeconds: number;
  };
  memory: {
    /** Undefined if there is none. */
    limitBytes?: number;
    peakBytes: number;
    kernelBytes?: number;
    cacheBytes?: number;
    mappedBytes?: number;
    sharedBytes?: number;
    dirtyBytes?: number;
    writebackBytes?: number;
    swapBytes?: number;
    oomKills?: number;
  };
  /** By `MAJOR:MINOR`. Only version 2 has them, where its io controller is on. */
  disks?: Map<string, DiskTraffic>;
}

export interface DiskTraffic {
  readBytes: number;
  writtenBytes: number;
  reads: number;
  writes: number;
}

export function readCgroupDetails(cgroup: Cgroup): CgroupDetails {
  return cgroup.version === 1 ? readVersion1(cgroup) : readVersion2(cgroup);
}

function readVersion1(cgroup: Cgroup): CgroupDetails {
  const memory = cgroup.counters('memory', 'memory.stat');
  const times = cgroup.counters('cpuacct', 'cpuacct.stat');
  const throttling = cgroup.counters('cpu', 'cpu.stat');
  return {
    cpu: {
      share: Number(cgroup.read('cpu', 'cpu.shares')),
      quotaUs: Number(cgroup.read('cpu', 'cpu.cfs_quota_us')),
      periodUs: Number(cgroup.read('cpu', 'cpu.cfs_period_us')),
      periods: throttling.nr_periods,
      throttledPeriods: throttling.nr_throttled,
      throttledNs: throttling.throttled_time,
      userSeconds: Number(times.user) / TICKS_PER_SECOND,
      systemSeconds: Number(times.system) / TICKS_PER_SECOND,
    },
    memory: {
      limitBytes: parseLimit(cgroup.read('memory', 'memory.limit_in_bytes')),
      peakBytes: Number(cgroup.read('memory', 'memory.max_usage_in_bytes')),
      kernelBytes: Number(cgroup.read('memory', 'memory.kmem.usage_in_bytes')),
      cacheBytes: memory.total_cache,
      mappedBytes: memory.total_mapped_file,
      sharedBytes: memory.total_shmem,
      dirtyBytes: memory.total_dirty,
      writebackBytes: memory.total_writeback,
      swapBytes: memory.total_swap,
      oomKills: cgroup.counters('memory', 'memory.oom_control').oom_kill,
    },
  };
}

function readVersion2(cgroup: Cgroup): CgroupDetails {
  const memory = cgroup.counters('memory', 'memory.stat');
  const times = cgroup.counters('cpu', 'cpu.stat');
  const [quota, period] = cgroup.read('cpu', 'cpu.max')?.split(' ') ?? [];
  const io = cgroup.read('memory', 'io.stat');
  return {
    cpu: {
      share: Number(cgroup.read('cpu', 'cpu.weight')),
      quotaUs: quota === 'max' ? -1 : Number(quota),
      periodUs: Number(period),
      periods: times.nr_periods,
      throttledPeriods: times.nr_throttled,
      throttledNs: Number(times.throttled_usec) * 1000,
      userSeconds: Number(times.user_usec) / 1e6,
      systemSeconds: Number(times.system_usec) / 1e6,
    },
    memory: {
      limitBytes: parseLimit(cgroup.read('memory', 'memory.max')),
      peakBytes: Number(cgroup.read('memory', 'memory.peak')),
      kernelBytes: memory.kernel,
      cacheBytes: memory.file,
      mappedBytes: memory.file_mapped,
      sharedBytes: memory.shmem,
      dirtyBytes: memory.file_dirty,
      writebackBytes: memory.file_writeback,
      swapBytes: Number(cgroup.read('memory', 'memory.swap.current')),
      oomKills: cgroup.counters('memory', 'memory.events').oom_kill,
    },
    disks: io === undefined ? undefined : parseDisks(io),
  };
}

/** "No limit" is `max` in version 2, and a number near 2^63 in version 1. */
function parseLimit(text: string | undefined): number | undefined {
  return Number.isSafeInteger(Number(text)) ? Number(text) : undefined;
}

function parseDisks(text: string): Map<string, DiskTraffic> {
  const disks = new Map<string, DiskTraffic>();
  for (const [line, device = ''] of text.matchAll(/^(\d+:\d+) .*/gm)) {
    const count = (key: string): number => Number(new RegExp(` ${key}=(\\d+)`).exec(line)?.[1] ?? 0);
    disks.set(device, {
      readBytes: count('rbytes'),
      writtenBytes: count('wbytes'),
      reads: count('rios'),
      writes: count('wios'),
    });
  }
  return disks;
}
