import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import { rethrowIfExhausted } from '../errors/exhaustion.js';
import type { Cgroup, Controller } from '../host/cgroups.js';
import type { Resources } from './config.js';
import { RuntimeError } from './contract.js';

/** One write to a cgroup's file. An optional one is for a feature that some kernels leave out. */
export interface CgroupSetting {
  controller: Controller;
  file: string;
  value: string | number;
  optional?: boolean;
}

export const DEFAULT_PERIOD_US = 100_000;
const [MIN_SHARES, MAX_SHARES] = [2, 262_144];

/** Shares are no limit. */
export function hasLimits({ memoryLimitBytes, cpuQuotaUs, pidsLimit }: Resources = {}): boolean {
  return Boolean(memoryLimitBytes || cpuQuotaUs || pidsLimit);
}

/** Changes a live cgroup's limits. */
export function applyResources(cgroup: Cgroup, resources: Resources): void {
  const write = ({ controller, file, value }: CgroupSetting): unknown => {
    const folder = cgroup.folders[controller];
    try {
      if (folder) writeFileSync(join(folder, file), String(value), { flag: 'r+' });
      return undefined;
    } catch (error) {
      return error;
    }
  };
  // Version 1 wants memory never above memory with swap, so one of the two may be taken only after the other.
  for (const setting of planCappedWrites(cgroup, resources).filter(write)) {
    const error = write(setting);
    rethrowIfExhausted(error);
    if (error && !setting.optional)
      throw new RuntimeError('Failed', `cannot set ${setting.file} to ${setting.value}: ${errorMessage(error)}`);
  }
}

/** Version 1 refuses a processor quota above that of a cgroup around it, where version 2 lets the lower one win. */
export function planCappedWrites(cgroup: Cgroup, resources: Resources): CgroupSetting[] {
  const { cpuQuotaUs = 0, cpuPeriodUs } = resources;
  const cores = cgroup.version === 1 && cpuQuotaUs > 0 ? cgroup.child('..').cpuLimit() : undefined;
  const most = cores ? Math.floor(cores * (cpuPeriodUs || DEFAULT_PERIOD_US)) : cpuQuotaUs;
  return planCgroupWrites({ ...resources, cpuQuotaUs: Math.min(cpuQuotaUs, most) }, cgroup.version);
}

/** The writes that apply `resources`, in the order in which a new cgroup takes them. Zero means "not given". */
export function planCgroupWrites(resources: Resources, version: 1 | 2): CgroupSetting[] {
  const { cpuShares, cpuQuotaUs, memoryLimitBytes: memory, pidsLimit, cpusetCpus, cpusetMems } = resources;
  const period = resources.cpuPeriodUs || DEFAULT_PERIOD_US;
  // As under kubelet, a container with a memory limit gets no swap unless it is given some.
  const withSwap = resources.memorySwapLimitBytes || memory || 0;
  const settings: CgroupSetting[] = [];
  const set = (controller: Controller, file: string, value: string | number, optional?: boolean): void => {
    settings.push({ controller, file, value, optional });
  };
  const orMax = (value: number): string | number => (value < 0 ? 'max' : value);

  if (version === 1) {
    if (memory) set('memory', 'memory.limit_in_bytes', memory);
    if (memory) set('memory', 'memory.memsw.limit_in_bytes', withSwap, true);
    if (cpuShares) set('cpu', 'cpu.shares', cpuShares);
    if (cpuQuotaUs && period !== DEFAULT_PERIOD_US) set('cpu', 'cpu.cfs_period_us', period);
    if (cpuQuotaUs) set('cpu', 'cpu.cfs_quota_us', cpuQuotaUs);
  } else {
    if (memory) set('memory', 'memory.max', orMax(memory));
    if (memory) set('memory', 'memory.swap.max', withSwap < 0 ? 'max' : Math.max(0, withSwap - memory), true);
    if (cpuShares) set('cpu', 'cpu.weight', sharesToWeight(cpuShares));
    if (cpuQuotaUs) set('cpu', 'cpu.max', `${orMax(cpuQuotaUs)} ${period}`);
  }
  if (pidsLimit) set('pids', 'pids.max', orMax(pidsLimit));
  if (cpusetCpus) set('cpuset', 'cpuset.cpus', cpusetCpus);
  if (cpusetMems) set('cpuset', 'cpuset.mems', cpusetMems);
  return settings;
}

/** Maps version 1's range of shares onto version 2's weights, 1 to 10,000, as kubelet does. */
export function sharesToWeight(shares: number): number {
  const bounded = Math.min(Math.max(shares, MIN_SHARES), MAX_SHARES);
  return 1 + Math.floor(((bounded - MIN_SHARES) * 9999) / (MAX_SHARES - MIN_SHARES));
}
