// Makes cgroups in the way that the runtime does: by writing files, or by asking systemd for slices.
import { rmdirSync } from 'node:fs';
import { join } from 'node:path';
import { hasCode } from '../../errors/errors.js';
import { Cgroup, ownCgroup } from '../../host/cgroups.js';
import { runProgram } from '../../host/children.js';
import { readMounts } from '../../host/mounts.js';
import { delegate, makeParent } from '../cgroup-delegation.js';
import { applyResources, DEFAULT_PERIOD_US, sharesToWeight } from '../cgroup-limits.js';
import type { Resources } from '../config.js';
import { RuntimeError } from '../contract.js';

/** Paths are from the top of the hierarchy and in cgroupfs's form, such as `/kubepods/burstable`. */
export interface CgroupDriver {
  name: 'cgroupfs' | 'systemd';
  /** Where the cgroup is, if it exists. Undefined if no hierarchy is mounted. */
  locate(path: string): Cgroup | undefined;
  /** The path as CRI's `cgroup_parent` takes it. */
  toCriParent(path: string): string;
  /** Makes the cgroup if need be, and sets the limits that are given. */
  apply(path: string, resources: Resources): Promise<void>;
  /** The cgroup must be empty. */
  remove(path: string): Promise<void>;
}

const SYSTEMD_TIMEOUT_MS = 30_000;
const SYSTEMD = ['org.freedesktop.systemd1', '/org/freedesktop/systemd1', 'org.freedesktop.systemd1.Manager'];

export function createCgroupDriver(isSystemd: boolean): CgroupDriver {
  const top = ownCgroup('/');
  return isSystemd ? createSystemdDriver(top) : createCgroupfsDriver(top);
}

function createCgroupfsDriver(top: Cgroup | undefined): CgroupDriver {
  return {
    name: 'cgroupfs',
    locate: (path) => top?.child(path),
    toCriParent: (path) => path,
    async apply(path, resources) {
      if (!top) throw new RuntimeError('Failed', 'no cgroup hierarchy is mounted');
      applyResources(makeParent(enableLimits(top), path), resources);
    },
    remove: async (path) => removeFolders(path),
  };
}

/** systemd puts a slice's files back as it has recorded them, so limits must go through it. */
function createSystemdDriver(top: Cgroup | undefined): CgroupDriver {
  return {
    name: 'systemd',
    locate: (path) => top?.child(toSlices(path).join('/')),
    toCriParent: toSliceName,
    async apply(path, resources) {
      const properties = toProperties(resources, top?.version ?? 2);
      const list = [String(properties.length), ...properties.flatMap(([name, value]) => [name, 't', String(value)])];
      const name = toSliceName(path);
      await callSystemd('StartTransientUnit', 'ssa(sv)a(sa(sv))', name, 'replace', ...list, '0').catch(
        (error: unknown) => {
          if (!hasCode(error, 'AlreadyExists')) throw error;
          return callSystemd('SetUnitProperties', 'sba(sv)', name, 'true', ...list);
        },
      );
    },
    async remove(path) {
      await callSystemd('StopUnit', 'ss', toSliceName(path), 'replace');
      removeFolders(toSlices(path).join('/'));
    },
  };
}

/** The controllers that a pod's limits need, of those that the machine has. */
function enableLimits(top: Cgroup): Cgroup {
  const offered = top.version === 2 ? (top.read('cpuacct', 'cgroup.controllers')?.split(' ') ?? []) : undefined;
  const controllers = (['memory', 'cpu', 'pids'] as const).filter(
    (name) => top.folders[name] && (offered?.includes(name) ?? true),
  );
  if (offered) delegate(top.folders.cpuacct ?? '', controllers);
  return new Cgroup(
    top.version,
    Object.fromEntries(
      [...controllers, 'cpuacct' as const].flatMap((name) => (top.folders[name] ? [[name, top.folders[name]]] : [])),
    ),
  );
}

/** In version 1 the runtime has made the cgroup in every other hierarchy too. */
function removeFolders(path: string): void {
  for (const { mountPoint, type } of readMounts()) {
    try {
      if (type === 'cgroup' || type === 'cgroup2') rmdirSync(join(mountPoint, path));
    } catch (error) {
      if (!hasCode(error, 'ENOENT', 'EROFS')) throw error;
    }
  }
}

/** `/a/b-c` is in `a.slice`, and is itself `a-b_c.slice`. */
function toSlices(path: string): string[] {
  const steps = path.replaceAll('-', '_').split('/').filter(Boolean);
  return steps.map((_, index) => `${steps.slice(0, index + 1).join('-')}.slice`);
}

function toSliceName(path: string): string {
  return toSlices(path).at(-1) ?? '-.slice';
}

function toProperties(resources: Resources, version: 1 | 2): [name: string, value: number][] {
  const { cpuShares, cpuQuotaUs, cpuPeriodUs = DEFAULT_PERIOD_US, memoryLimitBytes, pidsLimit } = resources;
  const properties = {
    ...(version === 1
      ? { MemoryLimit: memoryLimitBytes, CPUShares: cpuShares }
      : { MemoryMax: memoryLimitBytes, CPUWeight: cpuShares && sharesToWeight(cpuShares) }),
    // systemd stores whole percents, and would round down.
    CPUQuotaPerSecUSec: cpuQuotaUs && Math.ceil((100 * cpuQuotaUs) / cpuPeriodUs) * 10_000,
    TasksMax: pidsLimit,
  };
  return Object.entries(properties).flatMap(([name, value]) => (value && value > 0 ? [[name, value]] : []));
}

async function callSystemd(method: string, ...args: string[]): Promise<void> {
  const { error, stderr } = await runProgram('busctl', ['call', '--', ...SYSTEMD, method, ...args], {
    timeoutMs: SYSTEMD_TIMEOUT_MS,
  });
  if (!error) return;
  const code = /already (exists|loaded)/.test(stderr) ? 'AlreadyExists' : 'Failed';
  throw new RuntimeError(code, `systemd's ${method} of ${args[1]}: ${stderr.trim() || `busctl ${error.message}`}`);
}
