import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import { sha256 } from '../../host/sha256.js';
import type { Image } from '../../images/contract.js';
import { isDigest } from '../../images/reference.js';
import { type Plugin, PodRefusal } from '../../pod-api/plugin.js';
import { ANNOTATION } from '../names.js';

/**
 * Refuses a pod whose image is not the one that its AppImage pins. It looks at the image that each container is about
 * to be made from, so neither a pull nor a moved tag gets past it. `kusciaStore` is the OCI layout of Kuscia's runp.
 */
export function imageSecurity(kusciaStore: string): Plugin {
  return {
    name: 'image-security',
    amendContainer({ container, image }, { pod }) {
      const pinned = pod.metadata.annotations?.[ANNOTATION.imageId];
      const isRegular = pod.spec.containers.some(({ name }) => name === container.name);
      if (!pinned?.startsWith('sha256:') || !isRegular || isKnownAs(image, pinned, kusciaStore)) return;
      // Kuscia's words, which its users search for.
      throw new PodRefusal(
        'Reject',
        'terminate operation by plugin hook.image-security, detail-> ' +
          `image "${container.image}" ID mismatch, expected "${image.id}", actual "${pinned}"`,
      );
    },
  };
}

/** Kuscia's runc reports the digest of an image's configuration; its runp, that of a manifest which names it. */
function isKnownAs(image: Image, id: string, kusciaStore: string): boolean {
  if (image.id === id || image.digests.some((name) => name.endsWith(`@${id}`))) return true;
  if (!isDigest(id)) return false;
  try {
    const manifest = readFileSync(join(kusciaStore, 'blobs', ...id.split(':')));
    const digest = `sha256:${sha256(manifest)}`;
    return digest === id && JSON.parse(manifest.toString()).config.digest === image.id;
  } catch (error) {
    rethrowIfExhausted(error);
    return false;
  }
}
