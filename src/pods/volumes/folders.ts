// Where a pod's files are: in the agent's state or, on a node in kubelet's place, where kubelet looks for them.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { listIfPresent } from '../../host/files.js';
import type { Layout } from '../../host/layout.js';
import { removeTree } from '../../host/mounts.js';
import type { Volume } from '../../kube/types.js';
import { removeIfEmpty } from '../../node-plugins/folders.js';

/** kubelet's folder for each type of volume whose files belong to the node. */
const PLUGINS = {
  configMap: 'kubernetes.io~configmap',
  secret: 'kubernetes.io~secret',
  downwardAPI: 'kubernetes.io~downward-api',
  projected: 'kubernetes.io~projected',
  emptyDir: 'kubernetes.io~empty-dir',
};
/** kubelet binds a local volume here. Removal detaches the mount, and leaves its files. */
const LOCAL_VOLUMES = 'kubernetes.io~local-volume';

export function getPodFolder(layout: Layout, uid: string): string {
  return join(layout.asKubelet ? layout.kubelet.pods : layout.pods, uid);
}

/** The folder that holds an emptyDir or a projected volume, under the volume's name. */
export function getVolumeParent(layout: Layout, uid: string, volume: Partial<Volume>): string {
  const folder = join(getPodFolder(layout, uid), 'volumes');
  if (!layout.asKubelet) return folder;
  const [, plugin = PLUGINS.emptyDir] = Object.entries(PLUGINS).find(([type]) => type in volume) ?? [];
  return join(folder, plugin);
}

/** Without this mark, a kubelet that returns would reset the mode and owner of an emptyDir that is in use. */
export function markEmptyDirReady(layout: Layout, uid: string, name: string): void {
  if (!layout.asKubelet) return;
  const folder = join(getPodFolder(layout, uid), 'plugins', PLUGINS.emptyDir, name);
  mkdirSync(folder, { recursive: true, mode: 0o750 });
  writeFileSync(join(folder, 'ready'), '');
}

/** Removes a pod's folder of kubelet's kind. The volumes of drivers are theirs to take down, and keep it in place. */
export async function removeKubeletPodFolder(folder: string): Promise<void> {
  const volumes = join(folder, 'volumes');
  const own = [...Object.values(PLUGINS), LOCAL_VOLUMES];
  const others = listIfPresent(volumes).filter((name) => !own.includes(name) && !removeIfEmpty(join(volumes, name)));
  if (others.length === 0 && listIfPresent(join(folder, 'volumeDevices')).length === 0) return removeTree(folder);
  await removeTree(join(folder, 'volume-subpaths'));
  for (const plugin of own) await removeTree(join(volumes, plugin));
}
