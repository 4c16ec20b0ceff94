import { statfsSync } from 'node:fs';
import { uptime } from 'node:os';
import type { Cgroup, CgroupUsage } from '../host/cgroups.js';
import { readIfPresent } from '../host/files.js';
import type { ContainerStats, Runtime, RuntimeContainer, StatsOptions } from '../runtime/contract.js';
import { parseCounter, parseCpuTimes, TICKS_PER_SECOND } from './counters.js';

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
  disk: { capacityBytes: number; availableBytes: number; usedBytes: number; inodes: number; freeInodes: number };
}

export interface UsageOptions {
  /** Undefined where pods run elsewhere. */
  runtime: () => Pick<Runtime, 'stats' | 'listContainers'> | undefined;
  /** The agent's own. If it is limited, as in a container, it is the node; otherwise the whole machine is. */
  cgroup: Cgroup | undefined;
  rootDir: string;
  proc?: string;
}

/** A rate over a shorter time is mostly noise. */
const MIN_RATE_WINDOW_MS = 1000;

export class UsageMeter implements Usage {
  readonly #options: UsageOptions;
  #nodeBaseline: Sample | undefined;
  #containerBaselines = new Map<string, Sample>();

  constructor(options: UsageOptions) {
    this.#options = options;
  }

  node(): NodeUsage {
    const { cgroup, rootDir, proc = '/proc' } = this.#options;
    const { memoryBytes, cpuCores } = cgroup?.limits() ?? {};
    const machine = machineUsage(proc);
    const usage = ((memoryBytes ?? cpuCores) !== undefined && cgroup?.usage()) || machine.usage;
    const sample = { ...usage, sampledAt: Date.now() };
    this.#nodeBaseline = advance(this.#nodeBaseline, sample);
    const { bsize, blocks, bfree, bavail, files, ffree } = statfsSync(rootDir);
    return {
      ...sample,
      cpuCores: this.#nodeBaseline.cpuCores,
      bootedAt: Date.now() - uptime() * 1000,
      memoryCapacityBytes: Math.min(machine.memoryBytes, memoryBytes ?? Number.POSITIVE_INFINITY),
      disk: {
        capacityBytes: blocks * bsize,
        availableBytes: bavail * bsize,
        usedBytes: (blocks - bfree) * bsize,
        inodes: files,
        freeInodes: ffree,
      },
    };
  }

  async containers({ podUid, ...options }: UsageQuery = {}): Promise<Map<string, ContainerUsage>> {
    const all = (await this.#options.runtime()?.stats(podUid, options)) ?? [];
    const baselines = new Map(all.map((stats) => [stats.id, advance(this.#containerBaselines.get(stats.id), stats)]));
    // Only the whole list shows which containers are gone.
    if (!podUid) this.#containerBaselines = baselines;
    return new Map(all.map((stats) => [stats.id, { ...stats, cpuCores: baselines.get(stats.id)?.cpuCores }]));
  }

  async listRunningContainers(): Promise<RuntimeContainer[]> {
    return (await this.#options.runtime()?.listContainers())?.filter(({ state }) => state.is === 'running') ?? [];
  }
}

/** The sample to measure the next rate from, carrying the newest rate. */
function advance(baseline: Sample | undefined, sample: Sample): Sample {
  if (!baseline || sample.sampledAt < baseline.sampledAt || sample.cpuUsageNs < baseline.cpuUsageNs) return sample;
  const elapsedMs = sample.sampledAt - baseline.sampledAt;
  if (elapsedMs < MIN_RATE_WINDOW_MS) return baseline;
  return { ...sample, cpuCores: (sample.cpuUsageNs - baseline.cpuUsageNs) / (elapsedMs * 1e6) };
}

function machineUsage(proc: string): { usage: CgroupUsage; memoryBytes: number } {
  const [stat = '', meminfo = '', vmstat = ''] = ['stat', 'meminfo', 'vmstat'].map((name) =>
    readIfPresent(`${proc}/${name}`),
  );
  const bytes = (name: string): number => (parseCounter(meminfo, `${name}:`) ?? 0) * 1024;
  const usageBytes = bytes('MemTotal') - bytes('MemFree');
  return {
    memoryBytes: bytes('MemTotal'),
    usage: {
      cpuUsageNs: parseCpuTimes(stat).busy * (1e9 / TICKS_PER_SECOND),
      memory: {
        usageBytes,
        workingSetBytes: Math.max(0, usageBytes - bytes('Inactive(file)')),
        rssBytes: bytes('AnonPages'),
        pageFaults: parseCounter(vmstat, 'pgfault') ?? 0,
        majorPageFaults: parseCounter(vmstat, 'pgmajfault') ?? 0,
      },
    },
  };
}
