import { existsSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { pathWithin } from './beneath.js';
import { readIfPresent } from './files.js';
import { type MountEntry, readMounts } from './mounts.js';

export const CONTROLLERS = ['memory', 'cpu', 'cpuacct', 'cpuset', 'pids', 'devices'] as const;
export type Controller = (typeof CONTROLLERS)[number];

/** Where a cgroup is in each controller's hierarchy. In version 2 all are one folder. */
export type CgroupFolders = Partial<Record<Controller, string>>;

export interface CgroupUsage {
  cpuUsageNs: number;
  memory: {
    usageBytes: number;
    workingSetBytes: number;
    rssBytes: number;
    pageFaults: number;
    majorPageFaults: number;
  };
}

/** An absent limit means none. */
export interface CgroupLimits {
  cpuCores?: number;
  memoryBytes?: number;
  pids?: number;
}

/** In version 2 only a cgroup without processes can limit its children, so the agent steps into a child of this name. */
export const AGENT_LEAF = 'skiff-agent';
/** Where a container's processes are moved for the same reason, by convention. */
const CONTAINER_LEAF = '/init';
/** Version 1 shows "no limit" as a number near 2^63. */
const UNLIMITED_BYTES = 2 ** 62;

/** One cgroup, of either version. It need not exist. */
export class Cgroup {
  readonly version: 1 | 2;
  readonly folders: CgroupFolders;

  constructor(version: 1 | 2, folders: CgroupFolders) {
    this.version = version;
    this.folders = folders;
  }

  child(path: string): Cgroup {
    const entries = Object.entries(this.folders).map(([controller, folder]) => [controller, join(folder, path)]);
    return new Cgroup(this.version, Object.fromEntries(entries) as CgroupFolders);
  }

  /** A file's trimmed text; undefined if the controller, the cgroup or the file is not there. */
  read(controller: Controller, file: string): string | undefined {
    const folder = this.folders[controller];
    return folder && readIfPresent(join(folder, file))?.trim();
  }

  /** A file of `name number` lines. */
  counters(controller: Controller, file: string): Record<string, number> {
    const pairs = (this.read(controller, file) ?? '').split('\n').map((line) => line.split(' '));
    return Object.fromEntries(pairs.map(([name = '', value]) => [name, Number(value)]));
  }

  /** Its own processes, without its children's. One that is outside the reader's PID namespace shows as 0. */
  listPids(): number[] {
    return (this.read('cpuacct', 'cgroup.procs') || undefined)?.split('\n').map(Number) ?? [];
  }

  /** Undefined where memory is not accounted. The working set is kubelet's: usage less inactive file pages. */
  usage(): CgroupUsage | undefined {
    const v1 = this.version === 1;
    const usage = this.read('memory', v1 ? 'memory.usage_in_bytes' : 'memory.current');
    if (usage === undefined) return undefined;
    const stat = this.counters('memory', 'memory.stat');
    const counter = (name: string): number => stat[v1 ? `total_${name}` : name] ?? 0;
    return {
      cpuUsageNs: v1
        ? Number(this.read('cpuacct', 'cpuacct.usage') ?? 0)
        : (this.counters('cpu', 'cpu.stat').usage_usec ?? 0) * 1000,
      memory: {
        usageBytes: Number(usage),
        workingSetBytes: Math.max(0, Number(usage) - counter('inactive_file')),
        rssBytes: counter(v1 ? 'rss' : 'anon'),
        pageFaults: counter('pgfault'),
        majorPageFaults: counter('pgmajfault'),
      },
    };
  }

  /** The tightest limits of this cgroup and of those around it that can be seen. */
  limits(): CgroupLimits {
    const memory =
      this.version === 1
        ? this.counters('memory', 'memory.stat').hierarchical_memory_limit
        : findTightestLimit(this.folders.memory, (folder) => readNumber(folder, 'memory.max'));
    return {
      cpuCores: this.cpuLimit(),
      memoryBytes: memory !== undefined && memory < UNLIMITED_BYTES ? memory : undefined,
      pids: findTightestLimit(this.folders.pids, (folder) => readNumber(folder, 'pids.max')),
    };
  }

  /** The `cpuCores` of {@link limits} alone, for a pod's start. */
  cpuLimit(): number | undefined {
    return findTightestLimit(this.folders.cpu, (folder) => this.#readCpuQuota(folder));
  }

  #readCpuQuota(folder: string): number {
    if (this.version === 1) return readNumber(folder, 'cpu.cfs_quota_us') / readNumber(folder, 'cpu.cfs_period_us');
    const [quota, period] = (readIfPresent(join(folder, 'cpu.max')) ?? '').split(' ');
    return Number(quota) / Number(period);
  }
}

/**
 * The cgroup that the agent was started in, or the one at `parent`, a path from the top of each hierarchy.
 * Undefined if no hierarchy is mounted. `proc` is this process's folder in /proc.
 */
export function ownCgroup(parent?: string, proc = '/proc/self'): Cgroup | undefined {
  const mounts = readMounts(join(proc, 'mountinfo'));
  const paths = new Map<string, string>();
  for (const line of (readIfPresent(join(proc, 'cgroup')) ?? '').split('\n')) {
    const [, controllers, path] = /^\d+:([^:]*):(.*)$/.exec(line) ?? [];
    for (const controller of controllers?.split(',') ?? []) paths.set(controller, join('/', parent ?? path ?? ''));
  }

  const folders: CgroupFolders = {};
  for (const controller of CONTROLLERS) {
    const hierarchy = mounts.filter((mount) => mount.type === 'cgroup' && mount.options.includes(controller));
    const folder = locate(hierarchy, paths.get(controller));
    if (folder) folders[controller] = folder;
  }
  if (Object.keys(folders).length > 0) return new Cgroup(1, folders);

  const unified = mounts.filter((mount) => mount.type === 'cgroup2');
  const path = paths.get('');
  const steppedAside = !parent && (path === CONTAINER_LEAF || path?.endsWith(`/${AGENT_LEAF}`));
  const folder = locate(unified, steppedAside && path ? dirname(path) : path);
  return folder ? new Cgroup(2, Object.fromEntries(CONTROLLERS.map((controller) => [controller, folder]))) : undefined;
}

/** A container may have only its own part of a hierarchy mounted. The last mount covers earlier ones. */
function locate(hierarchy: MountEntry[], path: string | undefined): string | undefined {
  if (path === undefined) return undefined;
  const mount = hierarchy.findLast(({ root }) => !root.startsWith('/..') && pathWithin(root, path) !== undefined);
  return mount && join(mount.mountPoint, relative(mount.root, path));
}

function readNumber(folder: string, file: string): number {
  return Number(readIfPresent(join(folder, file)));
}

/** The least positive value from `folder` up to the top of its hierarchy. `max` and -1 both mean no limit. */
function findTightestLimit(folder: string | undefined, readValue: (folder: string) => number): number | undefined {
  const values: number[] = [];
  for (let at = folder; at && existsSync(join(at, 'cgroup.procs')); at = dirname(at)) values.push(readValue(at));
  const limits = values.filter((value) => value > 0);
  return limits.length > 0 ? Math.min(...limits) : undefined;
}
