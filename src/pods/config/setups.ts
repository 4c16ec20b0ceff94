import { join } from 'node:path';
import { checkPolicy } from '../../admission/admit.js';
import { checkNames } from '../../admission/names.js';
import type { AdmissionPolicy } from '../../admission/policy.js';
import { removeTree } from '../../host/mounts.js';
import type { Container, Pod } from '../../kube/types.js';
import type { PodEvent, PodObjects } from '../../pod-api/source.js';
import { getPodFolder, removeKubeletPodFolder } from '../volumes/folders.js';
import { MemoryArea } from '../volumes/memory-area.js';
import { StateGuard } from '../volumes/state-guard.js';
import { PodVolumes } from '../volumes/volumes.js';
import { generateContainerConfig, type PodParts } from './container.js';
import type { PodSetup } from './contract.js';
import { startsContainersLater, withObjectCache } from './object-cache.js';
import { PodFiles } from './pod-files.js';
import { readNodeLogins, readPullLogins } from './pull-secrets.js';
import { generateSandboxConfig } from './sandbox.js';
import type { SetupOptions } from './settings.js';

export interface PodSetups {
  /** Makes nothing yet. Keep the result for the pod's life: it remembers what is up to date. */
  for(pod: Pod, objects: PodObjects, record: (event: PodEvent) => void): PodSetup;
  /** Gives back the memory for secrets, unless pods still use it. */
  close(): Promise<void>;
}

export function createPodSetups(options: SetupOptions): PodSetups {
  const memory = new MemoryArea(join(options.layout.state, 'memory'), options.log);
  return {
    for: (pod, objects, record) => podSetup(pod, objects, record, options, memory),
    close: () => memory.close(),
  };
}

function podSetup(
  first: Pod,
  live: PodObjects,
  record: (event: PodEvent) => void,
  options: SetupOptions,
  memory: MemoryArea,
): PodSetup {
  const { layout, policy, log } = options;
  const { uid } = first.metadata;
  const onDisk = join(layout.pods, uid);
  const folders = { onDisk, inMemory: () => memory.ensureFolder(uid) };
  const objects = startsContainersLater(first) ? withObjectCache(live, folders, record) : live;
  const files = new PodFiles(getPodFolder(layout, uid));
  const guard = new StateGuard(layout.state, memory, policy.allowedHostPaths);
  const volumes = new PodVolumes({
    uid,
    layout,
    folder: join(onDisk, 'volumes'),
    memory,
    allowedHostPaths: policy.allowedHostPaths,
    guard,
    // A projected volume's own files are what is left of its sources.
    objects: live,
    claimedVolume: (name) => objects.claimedVolume(name),
    record,
    log,
  });
  const parts: PodParts = { options, objects, record, files, volumes, memory };
  return {
    async syncVolumes(pod, podIPs) {
      checkNames(pod);
      return volumes.sync({ pod, podIPs, node: options.node() });
    },
    async sandboxConfig(pod, attempt) {
      checkAgain(pod, policy);
      return generateSandboxConfig(pod, attempt, { layout, dns: options, objects, record });
    },
    async containerConfig(pod, container, launch) {
      checkAgain(pod, policy, container);
      const config = await generateContainerConfig(pod, container, launch, parts);
      config.mounts.push(...guard.cover(pod, config.mounts, join(onDisk, 'empty')));
      return config;
    },
    pullLogins: async (pod, image) => [
      ...(await readPullLogins(pod, image, live, record)),
      ...(await readNodeLogins(image, options, record)),
    ],
    terminationMessage: (container) => files.terminationMessage(container),
    async remove() {
      volumes.forget();
      const inMemory = memory.findFolder(uid);
      await Promise.all([new PodFiles(onDisk).remove(), inMemory && removeTree(inMemory)]);
      if (layout.asKubelet) await removeKubeletPodFolder(getPodFolder(layout, uid));
    },
  };
}

/**
 * Since admission the policy may have been tightened, or a dishonest API server may have changed the spec. Ephemeral
 * containers answer only for themselves.
 */
function checkAgain(pod: Pod, policy: AdmissionPolicy, starting?: Container): void {
  const ephemeralContainers = pod.spec.ephemeralContainers?.filter(({ name }) => name === starting?.name);
  checkPolicy({ ...pod, spec: { ...pod.spec, ephemeralContainers } }, policy);
}
