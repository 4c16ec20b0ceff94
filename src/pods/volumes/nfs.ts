import { join } from 'node:path';
import type { INFSVolumeSource } from 'kubernetes-models/v1';
import { getVolumesFolder } from '../../node-plugins/folders.js';
import { MountedVolume, type Mounter } from './mounted.js';
import type { SetUpVolume, VolumeSources } from './volume.js';

/** `source.name` is that of the PersistentVolume, if there is one. */
export function nfsVolume(
  volumeName: string,
  source: INFSVolumeSource & { name: string; mountOptions?: string[] },
  sources: VolumeSources,
): SetUpVolume {
  const { name, server, path, readOnly = false, mountOptions = [] } = source;
  const { nodePlugins, uid: podUid } = sources;
  const mounter: Mounter = {
    folderName: name,
    target: join(getVolumesFolder(nodePlugins.folders, podUid, 'nfs'), name),
    readOnly,
    async mount(_, { onStep, signal }) {
      const nfs = await nodePlugins.loadNfs();
      await nfs.mount({ podUid, name, server, path, readOnly, mountOptions }, onStep, signal);
      return false;
    },
  };
  return new MountedVolume(volumeName, mounter, sources).setUp;
}
