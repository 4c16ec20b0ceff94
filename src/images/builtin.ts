import type { ImageRecord } from './catalog/records.js';
import type { ImageConfig } from './contract.js';
import { computeDigest } from './oci/digest.js';
import { ARCHITECTURE } from './oci/platform.js';
import { parseTagged } from './reference.js';

/** An image with no layers, whose program is on the machine already. */
export interface BuiltinImage {
  name: string;
  config?: ImageConfig;
}

/** The ID follows from the name and the configuration, so it is the same on every machine. */
export function builtinRecord({ name, config = {} }: BuiltinImage): ImageRecord {
  const tag = parseTagged(name).full;
  const id = computeDigest(JSON.stringify({ builtin: tag, config }));
  return { id, tags: [tag], digests: [], config, architecture: ARCHITECTURE, pinned: true };
}
