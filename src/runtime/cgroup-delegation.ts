// Finds out which cgroup controllers the agent may use beneath its own cgroup, by using them.

import { accessSync, constants, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { rethrowIfExhausted } from '../errors/exhaustion.js';
import { AGENT_LEAF, Cgroup, type CgroupFolders, type Controller } from '../host/cgroups.js';
import { readIfPresent } from '../host/files.js';
import { isRoot } from '../host/user-namespace.js';

/** Version 1's cpuset is left out: joining one would cost every start a copy of its parent's settings. */
const V1_CONTROLLERS: Controller[] = ['memory', 'cpu', 'cpuacct', 'pids', 'devices'];
const V2_CONTROLLERS: Controller[] = ['memory', 'cpu', 'cpuset', 'pids'];

/**
 * Makes the child `name` of `base`, and returns `base` with only the controllers that work there; undefined if none.
 * In version 2 `cpuacct` stands for the cgroup itself, which can count and kill with no controller at all.
 */
export function claimCgroup(base: Cgroup, name: string): Cgroup | undefined {
  const usable =
    base.version === 1
      ? V1_CONTROLLERS.filter((controller) => tryMakeChild(base.folders[controller], name))
      : claimUnified(base, name);
  const folders: CgroupFolders = {};
  // Only real root may filter devices.
  for (const controller of usable)
    if (controller !== 'devices' || isRoot()) folders[controller] = base.folders[controller];
  return Object.keys(folders).length > 0 ? new Cgroup(base.version, folders) : undefined;
}

/** Makes the cgroup at `path` below `base`, so that containers' cgroups can be made in it with every controller. */
export function makeParent(base: Cgroup, path: string): Cgroup {
  const parent = base.child(path);
  for (const folder of listFolders(parent)) mkdirSync(folder, { recursive: true });
  if (base.version === 2) {
    const controllers = V2_CONTROLLERS.filter((controller) => base.folders[controller]);
    let folder = base.folders.cpuacct ?? '';
    for (const step of path.split('/').filter(Boolean)) {
      folder = join(folder, step);
      delegate(folder, controllers);
    }
  }
  return parent;
}

/** Each of its folders once, since controllers may share a hierarchy. */
export function listFolders(cgroup: Cgroup): string[] {
  return [...new Set(Object.values(cgroup.folders))];
}

function claimUnified(base: Cgroup, name: string): Controller[] {
  const folder = base.folders.cpuacct ?? '';
  if (!tryMakeChild(folder, name)) return [];
  const listed = (file: string): string[] => (readIfPresent(join(folder, file)) ?? '').split(/\s+/).filter(Boolean);
  const offered = V2_CONTROLLERS.filter((controller) => listed('cgroup.controllers').includes(controller));
  try {
    // Only the machine's topmost cgroup, which has no type, may both hold processes and limit its children.
    const members = existsSync(join(folder, 'cgroup.type')) ? listed('cgroup.procs') : [];
    const isAlone = members.every((pid) => pid === String(process.pid));
    if (isAlone && members.length > 0 && tryMakeChild(folder, AGENT_LEAF))
      writeFileSync(join(folder, AGENT_LEAF, 'cgroup.procs'), '0');
    if (isAlone) delegate(folder, offered);
  } catch (error) {
    rethrowIfExhausted(error);
    // Whatever could be enabled shows below, and the rest is reported as a limitation.
  }
  return [
    'cpuacct',
    'devices',
    ...offered.filter((controller) => listed('cgroup.subtree_control').includes(controller)),
  ];
}

/** In version 2, lets the children of a cgroup use these controllers. */
export function delegate(folder: string, controllers: Controller[]): void {
  if (controllers.length > 0)
    writeFileSync(join(folder, 'cgroup.subtree_control'), controllers.map((name) => `+${name}`).join(' '));
}

function tryMakeChild(folder: string | undefined, name: string): boolean {
  if (!folder) return false;
  try {
    mkdirSync(join(folder, name), { recursive: true });
    accessSync(join(folder, name), constants.W_OK);
    return true;
  } catch {
    return false;
  }
}
