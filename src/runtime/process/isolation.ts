import { readFile } from 'node:fs/promises';
import { queryNative } from '../../host/native.js';
import { nativeProgram } from '../../host/package.js';
import { findProgram } from '../../host/programs.js';
import { type IdMapping, idMapping, isRoot } from '../../host/user-namespace.js';
import type { IsolationGaps } from '../contract.js';

/** The best first. */
export const ISOLATIONS = ['namespaces', 'userns', 'proot'] as const;
export type IsolationName = (typeof ISOLATIONS)[number];

export type NamespaceIsolation = ({ name: 'namespaces' } | { name: 'userns'; mapping: IdMapping }) & {
  /** Whether layers are mounted; otherwise each container gets a copy. */
  overlay: boolean;
  /** Whether a new /proc can be mounted. A user namespace may not where the node's own is partly covered. */
  freshProc: boolean;
};

export interface ProotIsolation {
  name: 'proot';
  program: string;
  /** Whether proot may use seccomp to stop only at the calls that it translates. Some kernels break that. */
  accelerated: boolean;
  overlay?: false;
}

/** One way of confining containers, in enough detail to be tried. */
export type Isolation = NamespaceIsolation | ProotIsolation;

/** The forms of an isolation to try, the best first; or, as a sentence, why there are none. */
export function listIsolationForms(name: IsolationName): Isolation[] | string {
  switch (name) {
    case 'namespaces':
      return isRoot() ? [true, false].map((overlay) => ({ name, overlay, freshProc: true })) : 'the agent is not root';
    case 'userns': {
      const mapping = isRoot() ? { uids: '', gids: '', size: 1 } : idMapping();
      if (!mapping) return 'this user may not make user namespaces';
      // Root's layers are marked with attributes that a user namespace cannot read.
      const overlays = isRoot() ? [false] : [true, false];
      return overlays.flatMap((overlay) => [true, false].map((freshProc) => ({ name, mapping, overlay, freshProc })));
    }
    case 'proot': {
      const program = findProgram('proot');
      return program ? [true, false].map((accelerated) => ({ name, program, accelerated })) : 'proot is not installed';
    }
  }
}

/** The versions of Landlock that confine signals (Linux 6.12), and Unix sockets such as the agent's own. */
const LANDLOCK_ABI = { signals: 6, sockets: 9 };

export async function findGaps(isolation: Isolation): Promise<IsolationGaps> {
  const overlays = isolation.overlay ? undefined : 'overlayfs cannot be mounted here';
  if (isolation.name !== 'proot' && isolation.freshProc) return { overlays };
  const abi = await queryNative([nativeProgram('keeper'), 'landlock-abi']);
  const seesProcesses = "see the names and arguments of the node's processes";
  if (isolation.name !== 'proot') {
    if (abi >= LANDLOCK_ABI.signals) return { overlays, underLandlock: seesProcesses };
    return {
      overlays,
      confinement: '/proc is partly covered, and this kernel has no Landlock for signals (Linux 6.12)',
    };
  }
  const network = 'containers run under proot, which has no network namespaces';
  const unconfined = (cause: string): IsolationGaps => ({
    overlays,
    network,
    confinement: `containers run under proot, and ${cause}`,
  });
  if (abi < LANDLOCK_ABI.sockets) return unconfined("this kernel's Landlock is too old to help");
  // proot 5.1.0 keeps its files in the machine's /tmp, which Landlock must close.
  if (!(await readFile(isolation.program)).includes('PROOT_TMP_DIR'))
    return unconfined('this proot is too old for Landlock; install one that takes PROOT_TMP_DIR');
  return { overlays, network, underLandlock: `${seesProcesses}, and list or change the modes of this user's files` };
}

/** Something that cannot be done on this machine, and what would allow it, each as a sentence. */
export interface Limitation {
  lack: string;
  remedy: string;
}

export function listLimitations(isolation: Isolation): Limitation[] {
  const limitations: Limitation[] = [];
  const add = (lack: string, remedy: string): number => limitations.push({ lack, remedy });
  const copies = 'Each container gets a copy of its image, which is slow for a large one.';
  if (isolation.name === 'proot') {
    const remedy = 'Allow user namespaces, or run the agent as root.';
    add(copies, remedy);
    add(
      "proot only redirects paths: containers share the node's processes, host name and IPC, have no supplementary " +
        'groups, can write to read-only mounts, and are no barrier to a hostile workload.',
      remedy,
    );
    if (!isolation.accelerated) add("proot's acceleration does not work here, so every system call is slow.", remedy);
    return limitations;
  }
  if (!isolation.overlay) {
    add(
      copies,
      'Put the root folder on ext4 or XFS, not on an overlay or NFS; without root, Linux 5.11 is needed too.',
    );
  }
  if (!isolation.freshProc) {
    add(
      "Containers see and can signal the node's processes, since /proc is partly covered and cannot be mounted afresh.",
      "Leave /proc uncovered in the agent's container (Docker's --security-opt systempaths=unconfined).",
    );
  }
  if (isolation.name === 'userns' && isolation.mapping.size === 1) {
    add(
      'All files and processes of a container have one owner, since this user has no subordinate IDs.',
      'Install newuidmap and give the user a range in /etc/subuid and /etc/subgid.',
    );
  }
  return limitations;
}
