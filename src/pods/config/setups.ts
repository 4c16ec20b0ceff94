import { join } from 'node:path';
import { checkNames } from '../../admission/names.js';
import { removeTree } from '../../host/mounts.js';
import type { Pod } from '../../kube/types.js';
import { type CombinedHooks, combineHooks } from '../../pod-api/hooks.js';
import type { PodEvent, PodObjects } from '../../pod-api/source.js';
import { getPodFolder, removeKubeletPodFolder } from '../volumes/folders.js';
import { MemoryArea } from '../volumes/memory-area.js';
import { StateGuard } from '../volumes/state-guard.js';
import { PodVolumes } from '../volumes/volumes.js';
import { generateContainerConfig, type PodParts } from './container.js';
import type { PodSetup } from './contract.js';
import { PluginDevices } from './devices.js';
import { startsContainersLater, withObjectCache } from './object-cache.js';
import { PodFiles } from './pod-files.js';
import { readNodeLogins, readPullLogins } from './pull-secrets.js';
import { generateSandboxConfig } from './sandbox.js';
import type { SetupOptions } from './settings.js';

export interface PodSetups {
  /** Makes nothing yet. Keep the result for the pod's life: it remembers what is up to date. */
  for(pod: Pod, objects: PodObjects, record: (event: PodEvent) => void, hooks?: CombinedHooks): PodSetup;
  /** Gives back the memory for secrets, unless pods still use it. */
  close(): Promise<void>;
}

export function createPodSetups(options: SetupOptions): PodSetups {
  const memory = new MemoryArea(join(options.layout.state, 'memory'), options.log);
  return {
    for: (pod, objects, record, hooks = combineHooks([])) =>
      createPodSetup(pod, objects, record, hooks, options, memory),
    close: () => memory.close(),
  };
}

function createPodSetup(
  first: Pod,
  live: PodObjects,
  record: (event: PodEvent) => void,
  hooks: CombinedHooks,
  options: SetupOptions,
  memory: MemoryArea,
): PodSetup {
  const { layout, policy, nodePlugins, log } = options;
  const { uid } = first.metadata;
  const onDisk = join(layout.pods, uid);
  const folders = { onDisk, inMemory: () => memory.ensureFolder(uid) };
  const cached = startsContainersLater(first) ? withObjectCache(live, folders, record) : live;
  const objects = hooks.filterObjects(cached);
  const files = new PodFiles(getPodFolder(layout, uid));
  const guard = new StateGuard(layout.state, memory, policy.allowedHostPaths);
  const volumes = new PodVolumes({
    uid,
    layout,
    folder: join(onDisk, 'volumes'),
    memory,
    allowedHostPaths: policy.allowedHostPaths,
    allowedVolumePlugins: policy.allowedVolumePlugins,
    guard,
    nodePlugins,
    // A projected volume's own files are what is left of its sources.
    objects: hooks.filterObjects(live),
    claimedVolume: (name) => objects.claimedVolume(name),
    record,
    log,
  });
  const devices = new PluginDevices(nodePlugins, guard);
  const parts: PodParts = { options, objects, record, hooks, files, volumes, devices, memory };
  return {
    objects: cached,
    async syncVolumes(pod, podIPs) {
      checkNames(pod);
      return volumes.sync({ pod: hooks.filterPod(pod), podIPs, node: options.node() });
    },
    async sandboxConfig(pod, attempt) {
      const sources = { ...options, dns: options, objects, record };
      const config = await generateSandboxConfig(hooks.filterPod(pod), attempt, sources);
      await hooks.amendSandbox(config);
      return config;
    },
    async containerConfig(pod, container, launch) {
      const config = await generateContainerConfig(hooks.filterPod(pod), container, launch, parts);
      await hooks.amendContainer(config);
      config.mounts.push(...guard.cover(pod, config.mounts, join(onDisk, 'empty')));
      return config;
    },
    pullLogins: async (pod, image) => [
      ...(await readPullLogins(pod, image, live, record)),
      ...(await readNodeLogins(image, options, record)),
    ],
    terminationMessage: (container) => files.terminationMessage(container),
    async remove() {
      await volumes.release();
      const inMemory = memory.findFolder(uid);
      await Promise.all([new PodFiles(onDisk).remove(), inMemory && removeTree(inMemory)]);
      if (layout.asKubelet) await removeKubeletPodFolder(getPodFolder(layout, uid));
    },
  };
}
