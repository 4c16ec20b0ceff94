import { createHash } from 'node:crypto';
import { mkdirSync, readdirSync, rmdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { hasCode } from '../../errors/errors.js';
import { type Cgroup, CONTROLLERS, ownCgroup } from '../../host/cgroups.js';
import { readIfPresent } from '../../host/files.js';
import { killIfAlive } from '../../host/processes.js';
import { sleep } from '../../time/timers.js';
import { claimCgroup, listFolders, makeParent } from '../cgroup-delegation.js';
import { applyResources, hasLimits, planCappedWrites, planCgroupWrites } from '../cgroup-limits.js';
import type { ContainerConfig, Resources, SandboxConfig } from '../config.js';
import { RuntimeError } from '../contract.js';
import type { Directive } from './keeper/wire.js';
import { flag } from './plan/command.js';
import { deviceRules } from './plan/devices.js';

const VIEW = '/sys/fs/cgroup';
const EMPTYING_TRIES = 250;
const EMPTYING_PAUSE_MS = 20;

/**
 * The runtime's part of the cgroup tree, beneath the agent's own cgroup or the parent that it was given:
 *
 *     skiff-<hash of the root folder>/pods/[<sandbox>/]<container>     what `limitPods` bounds
 *     skiff-<hash of the root folder>/keepers                          version 2: outside every pod's limit
 */
export class CgroupTree {
  readonly #own: Cgroup;
  readonly #base: Cgroup;
  readonly #name: string;
  readonly pods: Cgroup;
  /** The `cgroup.procs` files that the keepers' spawner is to enter. */
  readonly keepers: string[] = [];

  /** Undefined where no cgroup can be made. */
  static claim(rootFolder: string, parent?: string): CgroupTree | undefined {
    const name = getTreeName(rootFolder);
    const own = ownCgroup(parent);
    const base = own && claimCgroup(own, name);
    return own && base && new CgroupTree(own, base, name);
  }

  private constructor(own: Cgroup, base: Cgroup, name: string) {
    this.#own = own;
    this.#base = base;
    this.#name = name;
    this.pods = makeParent(base, `${name}/pods`);
    if (base.version === 2) {
      const [folder = ''] = listFolders(base.child(`${name}/keepers`));
      mkdirSync(folder, { recursive: true });
      this.keepers.push(join(folder, 'cgroup.procs'));
    }
  }

  /**
   * Where a sandbox's containers go. It has a cgroup of its own (`isOwn`) only if it has limits of its own.
   * Nothing is made before `make`, so that the caller can first record what is to be removed.
   */
  planParent(
    sandboxId: string,
    { cgroupParent, resources }: SandboxConfig,
  ): { cgroup: Cgroup; isOwn: boolean; make(): void } {
    const limits = !cgroupParent && hasLimits(resources) ? resources : undefined;
    if (!cgroupParent && !limits) return { cgroup: this.pods, isOwn: false, make() {} };
    const path = cgroupParent ? join('/', cgroupParent) : `${this.#name}/pods/${sandboxId}`;
    const make = (): void => applyResources(makeParent(this.#base, path), limits ?? {});
    return { cgroup: this.#base.child(path), isOwn: limits !== undefined, make };
  }

  /** What a container sees in /sys/fs/cgroup: its own cgroup, where language runtimes look for their limits. */
  mountCgroupView(cgroup: Cgroup, writable: boolean): Directive[] {
    const flags = writable ? '' : 'ro';
    if (cgroup.version === 2) return [['bind', VIEW, listFolders(cgroup)[0] ?? '', flags]];
    // Java ignores a container's limits unless it finds a cpuset, so it is shown the agent's.
    const folders = { cpuset: this.#own.folders.cpuset, ...cgroup.folders };
    return [
      ['mount', VIEW, 'tmpfs', 'nosuid nodev noexec', 'mode=755'],
      ...Object.entries(folders).flatMap(([controller, folder]): Directive[] =>
        folder ? [['bind', `${VIEW}/${controller}`, folder, flags]] : [],
      ),
      ['remount-ro', VIEW],
    ];
  }

  /** Removes the tree, unless containers or keepers are still in it. */
  release(): void {
    for (const top of listFolders(this.#own.child(this.#name))) {
      for (const folder of [join(top, 'pods'), join(top, 'keepers'), top]) tryRemoving(folder);
    }
  }
}

/** Agents on different root folders may share a cgroup, and so each has a tree of its own in it. */
export function getTreeName(rootFolder: string): string {
  return `skiff-${createHash('sha256').update(rootFolder).digest('hex').slice(0, 8)}`;
}

/** Has the keeper make the container's cgroup, and set its limits, before the workload exists. */
export function cgroupDirectives(cgroup: Cgroup, { resources, security, devices }: ContainerConfig): Directive[] {
  const { memory, devices: filtered } = cgroup.folders;
  const settings = planCappedWrites(cgroup, resources);
  // As kubelet has it on version 2: the death of one process by OOM is the death of the container.
  if (cgroup.version === 2) settings.push({ controller: 'memory', file: 'memory.oom.group', value: 1, optional: true });
  return [
    ...listFolders(cgroup).map((folder): Directive => ['cgroup', folder]),
    ...flag('cgroup-v2', cgroup.version === 2),
    ...flag('own-cgroup-view', !security.privileged),
    ...settings.flatMap(({ controller, file, value, optional }): Directive[] => {
      const folder = cgroup.folders[controller];
      return folder ? [['cgroup-set', join(folder, file), value, optional ? 'optional' : '']] : [];
    }),
    ...(memory ? [['memory-cgroup', memory] as const] : []),
    ...(filtered && !security.privileged ? [['filter-devices', filtered] as const, ...deviceRules(devices)] : []),
  ];
}

/** A sentence for each limit that `cgroup` has no controller for. */
export function unenforcedLimits(cgroup: Cgroup | undefined, resources: Resources): string[] {
  const asked = planCgroupWrites({ ...resources, cpuShares: undefined }, 2).map((setting) => setting.controller);
  return CONTROLLERS.filter((controller) => asked.includes(controller) && !cgroup?.folders[controller]).map(
    (controller) => `Its ${controller} limit is not enforced, since the agent has no ${controller} cgroup to use.`,
  );
}

/** Kills whatever is left in a cgroup, and removes it. */
export async function destroyCgroup(cgroup: Cgroup): Promise<void> {
  for (let tries = 0; !listFolders(cgroup).every(tryRemovingTree); tries++) {
    if (tries === EMPTYING_TRIES)
      throw new RuntimeError(
        'Unavailable',
        `the cgroup ${basename(listFolders(cgroup)[0] ?? '')} has processes that survive SIGKILL`,
      );
    await sleep(EMPTYING_PAUSE_MS);
  }
}

function tryRemovingTree(folder: string): boolean {
  if (tryRemoving(folder)) return true;
  for (const pid of (readIfPresent(join(folder, 'cgroup.procs')) ?? '').split('\n')) killIfAlive(Number(pid));
  // A privileged container may have made cgroups of its own.
  for (const entry of readdirSync(folder, { withFileTypes: true }))
    if (entry.isDirectory()) tryRemovingTree(join(folder, entry.name));
  return false;
}

function tryRemoving(folder: string): boolean {
  try {
    rmdirSync(folder);
    return true;
  } catch (error) {
    return hasCode(error, 'ENOENT');
  }
}
