// Everything between asking for a container and asking the spawner for its keeper.
import { mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Cgroup } from '../../host/cgroups.js';
import type { UnpackedImage } from '../../images/contract.js';
import type { ContainerConfig } from '../config.js';
import { cgroupDirectives } from './cgroups.js';
import type { RuntimeDeps } from './deps.js';
import { MOUNT_POINT, makeOpenFolder, SCAFFOLD } from './folders.js';
import type { Directive } from './keeper/wire.js';
import { commandDirectives } from './plan/command.js';
import { pidDirectives, privilegeDirectives } from './plan/confinement.js';
import { landlockDirectives } from './plan/landlock.js';
import { listMounts, watchDirectives } from './plan/mounts.js';
import { prootDirectives } from './plan/proot.js';
import { ROOT_FOLDER, type RootPlan, rootDirectives, usesOverlay } from './plan/root.js';
import type { ProcessSandbox } from './sandbox.js';

export interface ContainerPlan {
  config: ContainerConfig;
  unpacked: UnpackedImage;
  sandbox: ProcessSandbox;
  folder: string;
  logPath: string;
  cgroup?: Cgroup;
  /** Empty unless the image is a builtin one. */
  givenFiles: string[];
}

/** Where an overlay keeps what its container has written. The keeper knows this name too. */
export const UPPER_FOLDER = 'upper';

/** Makes the folders that the keeper expects. */
export async function makeFolders(
  { isolation, layers }: RuntimeDeps,
  { unpacked, folder, logPath }: ContainerPlan,
): Promise<void> {
  if (logPath) mkdirSync(dirname(logPath), { recursive: true });
  if (usesOverlay(isolation, unpacked)) {
    makeOpenFolder(join(folder, UPPER_FOLDER));
    mkdirSync(join(folder, 'work'));
  } else if (unpacked.layers.length > 0) {
    await layers.copyTo(unpacked, join(folder, ROOT_FOLDER));
  } else {
    makeOpenFolder(join(folder, ROOT_FOLDER));
  }
}

export function keeperDirectives(deps: RuntimeDeps, plan: ContainerPlan): Directive[] {
  const { isolation, logRotation } = deps;
  const { config, unpacked, sandbox, folder, logPath, cgroup } = plan;
  const root: RootPlan = {
    config,
    unpacked,
    mounts: listMounts(config, sandbox.folder),
    sandbox: { folder: sandbox.folder, namespaces: sandbox.record.namespaces },
    cgroupView: (cgroup && deps.cgroups?.mountCgroupView(cgroup, config.security.privileged)) ?? [],
    scaffold: join(deps.folder, SCAFFOLD),
    mountPoint: join(deps.folder, MOUNT_POINT),
    hidden: { root: deps.root, given: plan.givenFiles },
  };
  // Sockets go by relative paths, which are short enough wherever the root folder is.
  const target = typeof config.pidNamespace === 'object' ? `../${config.pidNamespace.target}/socket` : undefined;
  return [
    ['folder', folder],
    ['sandbox', `../../sandboxes/${sandbox.record.id}/socket`],
    ...(sandbox.record.overlayFolder ? [['overlays', sandbox.record.overlayFolder] as const] : []),
    ...(logPath ? [['log', logPath, logRotation.maxBytes, logRotation.maxFiles] as const] : []),
    ...(cgroup ? cgroupDirectives(cgroup, config) : []),
    ...pidDirectives(config, isolation, target),
    ...privilegeDirectives(config, isolation, cgroup?.folders.devices !== undefined),
    ...(isolation.name === 'proot' ? prootDirectives(root, isolation, folder) : rootDirectives(root, isolation)),
    ...(config.security.landlock ? landlockDirectives(root, isolation, folder) : []),
    ...(isolation.name === 'namespaces' ? watchDirectives(config.opensFile, root.mounts) : []),
    ...commandDirectives(config, unpacked.image.config, sandbox.record.hostname),
  ];
}
