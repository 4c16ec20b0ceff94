import type { ICSIPersistentVolumeSource, ICSIVolumeSource } from 'kubernetes-models/v1';
import { runProgram } from '../../host/children.js';
import { packageFile } from '../../host/package.js';
import { sha256 } from '../../host/sha256.js';
import { isRoot } from '../../host/user-namespace.js';
import type { PersistentVolume, Pod } from '../../kube/types.js';
import type { CsiRequest } from '../../node-plugins/csi/requests.js';
import { getPublishPath } from '../../node-plugins/folders.js';
import { MountedVolume, type Mounter } from './mounted.js';
import type { SetUpVolume, VolumeSources } from './volume.js';

export function inlineCsiVolume(name: string, source: ICSIVolumeSource, pod: Pod, sources: VolumeSources): SetUpVolume {
  const { driver, fsType, volumeAttributes, nodePublishSecretRef, readOnly = false } = source;
  const { uid, namespace } = pod.metadata;
  return csiVolume(name, sources, {
    name,
    lifecycle: 'Ephemeral',
    driverName: driver,
    volumeHandle: `csi-${sha256(uid + name)}`,
    readOnly,
    fsType,
    attributes: volumeAttributes,
    publishSecret: { name: nodePublishSecretRef?.name, namespace },
  });
}

/** As under kubelet, `readOnly` is the pod's choice. The volume's own field of that name is for the attacher. */
export function persistentCsiVolume(
  name: string,
  { metadata, spec }: PersistentVolume,
  source: ICSIPersistentVolumeSource,
  readOnly: boolean,
  sources: VolumeSources,
): SetUpVolume {
  return csiVolume(name, sources, {
    name: metadata.name,
    lifecycle: 'Persistent',
    driverName: source.driver,
    volumeHandle: source.volumeHandle,
    readOnly,
    fsType: source.fsType,
    attributes: source.volumeAttributes,
    accessModes: spec?.accessModes,
    mountOptions: spec?.mountOptions,
    stageSecret: source.nodeStageSecretRef,
    publishSecret: source.nodePublishSecretRef,
  });
}

function csiVolume(name: string, sources: VolumeSources, request: Omit<CsiRequest, 'pod' | 'objects'>): SetUpVolume {
  const { nodePlugins, objects, uid } = sources;
  const target = getPublishPath(nodePlugins.folders, uid, request.name);
  const mounter: Mounter = {
    folderName: request.name,
    target,
    readOnly: request.readOnly,
    async mount({ pod }, { onStep, signal, isRenewal }) {
      const csi = await nodePlugins.loadCsi();
      const { appliesFsGroup, requiresRepublish } = await csi.publish({ ...request, pod, objects }, onStep, signal);
      const { fsGroup, fsGroupChangePolicy = 'Always' } = pod.spec.securityContext ?? {};
      // Doing it again would undo the modes that running containers have set.
      if (appliesFsGroup && fsGroup !== undefined && isRoot() && !isRenewal) {
        onStep("the volume's files to be given to fsGroup; fsGroupChangePolicy OnRootMismatch does that only once");
        await applyFsGroup(target, fsGroup, fsGroupChangePolicy, signal);
      }
      return requiresRepublish;
    },
  };
  return new MountedVolume(name, mounter, sources).setUp;
}

/** In another process, since the file system may be slow, or hang. */
async function applyFsGroup(path: string, fsGroup: number, policy: string, signal: AbortSignal): Promise<void> {
  const args = [packageFile('dist/fs-group.js'), path, String(fsGroup), policy];
  const { error, stderr } = await runProgram(process.execPath, args, { signal });
  if (error) throw new Error(`fsGroup could not be applied: ${stderr.trim() || error.message}`, { cause: error });
}
