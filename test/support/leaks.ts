import { readdirSync, readlinkSync } from 'node:fs';
import { ownCgroup } from '../../src/host/cgroups.js';
import { listIfPresent, readIfPresent } from '../../src/host/files.js';
import { createLayout } from '../../src/host/layout.js';
import { readMounts } from '../../src/host/mounts.js';
import { listProcesses } from '../../src/host/processes.js';
import { listFolders } from '../../src/runtime/cgroup-delegation.js';
import { getTreeName } from '../../src/runtime/process/cgroups.js';

/** The keepers (`skiff-keeper`) or holders (`skiff-pod`) of the process runtime under a root folder. */
export function nativeProcesses(root: string, name: string): { pid: number; folder: string }[] {
  return listProcesses().flatMap(({ pid }) => {
    try {
      if (readIfPresent(`/proc/${pid}/comm`)?.trim() !== name) return [];
      // A holder has left its folder, but still has its journal open.
      const open = readdirSync(`/proc/${pid}/fd`).map((fd) => readlinkSync(`/proc/${pid}/fd/${fd}`));
      const journal = open.find((path) => path.startsWith(root) && path.includes('/journal'));
      return journal ? { pid, folder: journal.slice(0, journal.lastIndexOf('/')) } : [];
    } catch {
      return [];
    }
  });
}

/** What pods have left behind under a root folder. With no pods it is {@link NOTHING_LEFT}. */
export function leftovers(root: string) {
  const layout = createLayout(root);
  const pods = ownCgroup()?.child(`${getTreeName(root)}/pods`);
  const cgroupsIn = (folder: string) => listIfPresent(folder).filter((name) => /^[0-9a-f]{32}$/.test(name));
  return {
    processes: ['skiff-keeper', 'skiff-pod'].flatMap((name) => nativeProcesses(root, name)),
    mounts: readMounts().flatMap(({ mountPoint }) =>
      mountPoint.startsWith(layout.pods) || mountPoint.startsWith(layout.runtime) ? mountPoint : [],
    ),
    cgroups: (pods ? listFolders(pods) : []).flatMap(cgroupsIn),
    folders: [
      layout.pods,
      `${layout.runtime}/containers`,
      `${layout.runtime}/sandboxes`,
      `${layout.state}/memory`,
    ].flatMap((folder) => listIfPresent(folder).map((name) => `${folder}/${name}`)),
  };
}

export const NOTHING_LEFT = { processes: [], mounts: [], cgroups: [], folders: [] };
