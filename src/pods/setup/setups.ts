import { join } from 'node:path';
import { removeTree } from '../../host/mounts.js';
import type { Pod } from '../../kube/types.js';
import type { PodEvent, PodObjects } from '../source.js';
import { MemoryArea } from '../volumes/memory-area.js';
import { PodVolumes } from '../volumes/volumes.js';
import { containerConfigOf, type PodParts } from './container.js';
import type { PodSetup } from './contract.js';
import { PodFiles } from './pod-files.js';
import { pullLoginsOf } from './pull-secrets.js';
import { sandboxConfigOf } from './sandbox.js';
import type { SetupOptions } from './settings.js';

export type { SetupSettings } from './settings.js';

export interface PodSetups {
  /** Makes nothing yet. Keep the result for the pod's life: it remembers what is up to date. */
  for(pod: Pod, objects: PodObjects, record: (event: PodEvent) => void): PodSetup;
  /** Gives back the memory for secrets, unless pods still use it. */
  close(): Promise<void>;
}

export function createPodSetups(options: SetupOptions): PodSetups {
  const { layout, policy, log } = options;
  const memory = new MemoryArea(join(layout.state, 'memory'), log);
  return {
    for({ metadata: { uid } }, objects, record) {
      const files = new PodFiles(join(layout.pods, uid));
      const { allowedHostPaths } = policy;
      const volumes = new PodVolumes({
        uid,
        folder: files.volumesFolder,
        memory,
        allowedHostPaths,
        objects,
        record,
        log,
      });
      return podSetup(uid, { options, objects, record, files, volumes, memory });
    },
    close: () => memory.close(),
  };
}

function podSetup(uid: string, parts: PodParts): PodSetup {
  const { options, objects, record, files, volumes, memory } = parts;
  return {
    syncVolumes: (pod, podIPs) => volumes.sync({ pod, podIPs, node: options.node() }),
    sandboxConfig: (pod, attempt) =>
      sandboxConfigOf(pod, attempt, { layout: options.layout, dns: options, objects, record }),
    containerConfig: (pod, container, launch) => containerConfigOf(pod, container, launch, parts),
    pullLogins: (pod, image) => pullLoginsOf(pod, image, objects, record),
    terminationMessage: ({ name, attempt }) => files.terminationMessage(name, attempt),
    async remove() {
      volumes.forget();
      const inMemory = memory.existingFolderOf(uid);
      await Promise.all([files.remove(), inMemory && removeTree(inMemory)]);
    },
  };
}
