import type { Config } from '../../config/config.js';
import { UserError } from '../../errors/errors.js';
import type { Image } from '../../images/contract.js';
import { getDigestHex } from '../../images/oci/digest.js';
import { applyDefaultRegistry, tryParseReference } from '../../images/reference.js';
import { describeMissing } from '../../images/similar.js';
import type { ImageBackend } from './backend.js';

/** The name that a pod on this node would pull for `text`. */
export function resolvePullName(text: string, config: Config): string {
  return applyDefaultRegistry(text, config.images.defaultRegistry);
}

/** Finds what a user typed as a pod would, or as the start of an ID. `reference` is the name or ID that matched. */
export async function findImage(
  backend: ImageBackend,
  text: string,
  config: Config,
): Promise<{ reference: string; image: Image }> {
  const images = await backend.list();
  const wanted = resolvePullName(text, config);
  for (const reference of [wanted, text].flatMap((name) => tryParseReference(name)?.full ?? [])) {
    const image = images.find(({ tags, digests }) => tags.includes(reference) || digests.includes(reference));
    if (image) return { reference, image };
  }
  const [, start] = /^(?:sha256:)?([a-f\d]{4,64})$/.exec(text) ?? [];
  const [image, another] = images.filter(({ id }) => start && getDigestHex(id).startsWith(start));
  if (another) throw new UserError(`${text} is the start of several images' IDs; give more of it`);
  if (image) return { reference: image.id, image };
  throw new UserError(describeMissing(start ? text : wanted, images));
}
