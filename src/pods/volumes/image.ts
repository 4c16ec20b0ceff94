import { existsSync, mkdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import type { IImageVolumeSource } from 'kubernetes-models/v1';
import { readMachineIdentity } from '../../host/machine.js';
import { removeTree } from '../../host/mounts.js';
import type { ReadyVolume, VolumeSources } from './volume.js';

/**
 * An image's files, copied when the first container that mounts them starts, and kept through its restarts. The copy is
 * not flushed to the disk, so it is made again after a reboot.
 */
export function setUpImage(
  name: string,
  { reference, pullPolicy }: IImageVolumeSource,
  sources: VolumeSources,
): ReadyVolume {
  const folder = join(sources.folder, name);
  const hostPath = join(folder, `boot-${readMachineIdentity().bootID}`);
  return {
    hostPath,
    readOnly: true,
    async prepare(copyImage) {
      if (existsSync(hostPath)) return;
      const draft = join(folder, 'draft');
      await removeTree(folder);
      mkdirSync(folder, { recursive: true, mode: 0o700 });
      await copyImage({ image: reference, imagePullPolicy: pullPolicy }, draft);
      renameSync(draft, hostPath);
    },
  };
}
