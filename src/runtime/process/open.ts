import type { Logger } from 'pino';
import { UserError } from '../../errors/errors.js';
import type { Layout } from '../../host/layout.js';
import type { LayerStore } from '../../images/contract.js';
import type { LogRotation } from '../contract.js';
import { CgroupTree } from './cgroups.js';
import { type DetectionDeps, detectIsolation } from './detect-isolation.js';
import { makeRuntimeFolder } from './folders.js';
import { type IsolationName, type Limitation, listLimitations } from './isolation.js';
import { Spawner } from './keeper/spawner.js';
import type { PodNetwork } from './network.js';
import { ProcessRuntime } from './runtime.js';

export interface ProcessRuntimeOptions {
  layout: Layout;
  images: LayerStore;
  isolation: IsolationName | 'auto';
  /** A cgroup's path from the top of each hierarchy; the agent's own cgroup unless given. */
  cgroupParent?: string;
  network?: PodNetwork;
  /** What a builtin image must not show, besides the root folder. */
  listGivenFiles?: () => Promise<string[]>;
  /** A `maxBytes` of 0 leaves rotation to the caller. */
  logRotation: LogRotation;
  log: Logger;
}

/** Chooses an isolation, and adopts whatever earlier agents left under the root folder, whose lock the caller holds. */
export async function openProcessRuntime(options: ProcessRuntimeOptions): Promise<ProcessRuntime> {
  const { images, network, listGivenFiles, log } = options;
  const parts = assembleParts(options);
  try {
    const isolation = await detectIsolation(parts, options.isolation);
    if (network && isolation.name !== 'namespaces') {
      throw new UserError(
        `Pod networks need root, and the isolation here is ${isolation.name}. Remove --cni-conf-dir.`,
      );
    }
    const limitations = [...listLimitations(isolation), cgroupLimitation(parts.cgroups)].flatMap((each) =>
      each ? `${each.lack} ${each.remedy}` : [],
    );
    log.info({ isolation: isolation.name }, 'containers run as isolated processes');
    for (const limitation of limitations) log.warn(limitation);

    const runtime = new ProcessRuntime({ ...parts, isolation, network, listGivenFiles }, images, limitations);
    await runtime.recover();
    return runtime;
  } catch (error) {
    await releaseParts(parts);
    throw error;
  }
}

/** Makes the runtime's folders and cgroups: all that is needed to try an isolation. */
export function assembleParts({
  layout,
  cgroupParent,
  logRotation,
}: Pick<ProcessRuntimeOptions, 'layout' | 'cgroupParent' | 'logRotation'>): DetectionDeps {
  const folder = layout.runtime;
  makeRuntimeFolder(folder);
  const cgroups = CgroupTree.claim(layout.root, cgroupParent);
  if (cgroupParent && !cgroups) {
    throw new UserError(
      `Cannot make cgroups under ${cgroupParent}. Give --cgroup-parent one that this user may write to.`,
    );
  }
  return { folder, root: layout.root, cgroups, logRotation, spawner: new Spawner(folder, cgroups?.keepers ?? []) };
}

export async function releaseParts({ spawner, cgroups }: DetectionDeps): Promise<void> {
  await spawner.close();
  cgroups?.release();
}

export function cgroupLimitation(cgroups: CgroupTree | undefined): Limitation | undefined {
  const lacking = (['memory', 'cpu', 'pids'] as const).filter((controller) => !cgroups?.pods.folders[controller]);
  if (lacking.length === 0) return undefined;
  return {
    lack: `No ${lacking.join(', ')} limits are enforced, since the agent has no delegated cgroup.`,
    remedy: "Start the agent alone in a delegated cgroup (systemd's Delegate=yes), or give --cgroup-parent.",
  };
}
