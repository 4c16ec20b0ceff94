import { type StatsFs, statfsSync } from 'node:fs';
import { uptime } from 'node:os';
import type { Cgroup, CgroupLimits, CgroupUsage } from '../host/cgroups.js';
import { readIfPresent } from '../host/files.js';
import type { ContainerStats, Runtime, RuntimeContainer, StatsOptions } from '../runtime/contract.js';
import { parseCounter, parseCpuTimes, parseMeminfo, TICKS_PER_SECOND } from './counters.js';

/** What this node and its containers use. Nothing is measured until someone asks. */
export interface Usage {
  node(): NodeUsage;
  /** Of the running containers, by their IDs in the runtime. */
  containers(query?: UsageQuery): Promise<Map<string, ContainerUsage>>;
  /** For their mounts, which say where volumes are. */
  listRunningContainers(): Promise<RuntimeContainer[]>;
}

export interface UsageQuery extends StatsOptions {
  /** Only this pod's. */
  podUid?: string;
}

export interface Sample extends CgroupUsage {
  sampledAt: number;
  /** The mean since an earlier sample; absent from the first. */
  cpuCores?: number;
}

export type ContainerUsage = ContainerStats & Sample;

export interface NodeUsage extends Sample {
  bootedAt: number;
  memoryCapacityBytes: number;
  /** The file system that holds the root folder. */
  disk: FileSystemUsage;
}

/** The part of the node's usage that its capacity and its pressure conditions need. */
export interface NodeResources extends Pick<NodeUsage, 'memoryCapacityBytes' | 'disk'> {
  workingSetBytes: number;
  /** Of the agent's cgroup. */
  limits: CgroupLimits;
  /** Absent unless that cgroup's memory limit is the node's capacity. */
  cgroupUsage?: CgroupUsage;
}

/** Under the names of kubelet's summary. */
export interface FileSystemUsage {
  capacityBytes: number;
  availableBytes: number;
  usedBytes: number;
  inodes: number;
  inodesFree: number;
  inodesUsed: number;
}

export interface UsageOptions {
  /** Undefined where pods run elsewhere. */
  runtime: () => Pick<Runtime, 'stats' | 'listContainers'> | undefined;
  /** The agent's own. Where it is limited, as in a container, it is the node; otherwise the whole machine is. */
  cgroup: Cgroup | undefined;
  rootDir: string;
  proc?: string;
}

/** A rate over a shorter time is mostly noise. */
const MIN_RATE_WINDOW_MS = 1000;

export class UsageMeter implements Usage {
  readonly #options: UsageOptions & { proc: string };
  #nodeBaseline: Sample | undefined;
  #containerBaselines = new Map<string, Sample>();

  constructor(options: UsageOptions) {
    this.#options = { proc: '/proc', ...options };
    // This takes the sample from which the first rate is measured.
    this.node();
  }

  node(): NodeUsage {
    const { cgroup, proc } = this.#options;
    const { memoryCapacityBytes, disk, limits, cgroupUsage } = this.readResources();
    const { cpuUsageNs, memory } = cgroupUsage ?? readMachineUsage(proc);
    const underQuota = limits.cpuCores === undefined ? undefined : (cgroupUsage ?? cgroup?.usage());
    const sample = { cpuUsageNs: underQuota?.cpuUsageNs ?? cpuUsageNs, memory, sampledAt: Date.now() };
    this.#nodeBaseline = advanceBaseline(this.#nodeBaseline, sample);
    const bootedAt = Date.now() - uptime() * 1000;
    return { ...sample, cpuCores: this.#nodeBaseline.cpuCores, bootedAt, memoryCapacityBytes, disk };
  }

  async containers({ podUid, ...options }: UsageQuery = {}): Promise<Map<string, ContainerUsage>> {
    const all = (await this.#options.runtime()?.stats(podUid, options)) ?? [];
    const baselines = new Map(
      all.map((stats) => [stats.id, advanceBaseline(this.#containerBaselines.get(stats.id), stats)]),
    );
    // Only the whole list shows which containers are gone.
    if (!podUid) this.#containerBaselines = baselines;
    return new Map(all.map((stats) => [stats.id, { ...stats, cpuCores: baselines.get(stats.id)?.cpuCores }]));
  }

  async listRunningContainers(): Promise<RuntimeContainer[]> {
    return (await this.#options.runtime()?.listContainers())?.filter(({ state }) => state.is === 'running') ?? [];
  }

  /** Reads fewer files than `node`, since an idle agent calls it every ten seconds. */
  readResources(): NodeResources {
    const { cgroup, rootDir, proc } = this.#options;
    const limits = cgroup?.limits() ?? {};
    const bytes = readMeminfo(proc);
    const limitBytes = limits.memoryBytes ?? Number.POSITIVE_INFINITY;
    // Where the capacity is the machine's, what other programs use of it must count too.
    const cgroupUsage = limitBytes <= bytes('MemTotal') ? cgroup?.usage() : undefined;
    return {
      limits,
      cgroupUsage,
      workingSetBytes: cgroupUsage?.memory.workingSetBytes ?? computeWorkingSet(bytes),
      memoryCapacityBytes: Math.min(bytes('MemTotal'), limitBytes),
      disk: toFileSystemUsage(statfsSync(rootDir)),
    };
  }
}

export function toFileSystemUsage({ bsize, blocks, bfree, bavail, files, ffree }: StatsFs): FileSystemUsage {
  return {
    capacityBytes: blocks * bsize,
    availableBytes: bavail * bsize,
    usedBytes: (blocks - bfree) * bsize,
    inodes: files,
    inodesFree: ffree,
    inodesUsed: files - ffree,
  };
}

/** The sample to measure the next rate from, carrying the newest rate. */
function advanceBaseline(baseline: Sample | undefined, sample: Sample): Sample {
  if (!baseline || sample.sampledAt < baseline.sampledAt || sample.cpuUsageNs < baseline.cpuUsageNs) return sample;
  const elapsedMs = sample.sampledAt - baseline.sampledAt;
  if (elapsedMs < MIN_RATE_WINDOW_MS) return baseline;
  return { ...sample, cpuCores: (sample.cpuUsageNs - baseline.cpuUsageNs) / (elapsedMs * 1e6) };
}

function readMachineUsage(proc: string): CgroupUsage {
  const bytes = readMeminfo(proc);
  const vmstat = readIfPresent(`${proc}/vmstat`) ?? '';
  return {
    cpuUsageNs: parseCpuTimes(readIfPresent(`${proc}/stat`) ?? '').busy * (1e9 / TICKS_PER_SECOND),
    memory: {
      usageBytes: bytes('MemTotal') - bytes('MemFree'),
      workingSetBytes: computeWorkingSet(bytes),
      rssBytes: bytes('AnonPages'),
      pageFaults: parseCounter(vmstat, 'pgfault') ?? 0,
      majorPageFaults: parseCounter(vmstat, 'pgmajfault') ?? 0,
    },
  };
}

function readMeminfo(proc: string): (name: string) => number {
  const bytes = parseMeminfo(readIfPresent(`${proc}/meminfo`) ?? '');
  return (name) => bytes(name) ?? 0;
}

/**
 * Reclaimable slab is left out, as in kubelet: cached names and inodes can fill a machine that is not short of memory.
 * Unlike in kubelet, the kernel's other memory and huge pages count, since no pod can have them as ordinary memory.
 */
function computeWorkingSet(bytes: (name: string) => number): number {
  return Math.max(0, bytes('MemTotal') - bytes('MemFree') - bytes('Inactive(file)') - bytes('SReclaimable'));
}
