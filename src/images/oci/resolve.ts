import { UserError } from '../../errors/errors.js';
import { checkDigest, computeDigest } from './digest.js';
import { type Descriptor, findForeignType, MAX_DOCUMENT_BYTES, parseManifest } from './documents.js';
import { choosePlatform, type Platform } from './platform.js';

const MAX_INDEX_DEPTH = 4;

/** Where documents are read: a registry's repository, or a layout of files. */
export interface DocumentSource {
  manifest(digest: string): Promise<Buffer>;
  config(digest: string): Promise<Buffer>;
}

export interface ResolvedImage {
  manifest: Buffer;
  config: Buffer;
  layers: Descriptor[];
  /** The platform that its index lists. It overrides the configuration's, which cross-builds get wrong. */
  platform?: Platform;
}

/** Follows a manifest or an index to this machine's image, and verifies each document on the way. */
export async function resolveImage(top: Buffer, source: DocumentSource): Promise<ResolvedImage> {
  let content = top;
  let platform: Platform | undefined;
  for (let depth = 0; depth <= MAX_INDEX_DEPTH; depth++) {
    const parsed = parseManifest(content);
    if ('manifests' in parsed) {
      const entry = choosePlatform(parsed.manifests);
      if (entry.platform?.architecture) platform = entry.platform;
      content = await readVerified(source, 'manifest', entry);
      continue;
    }
    const foreign = findForeignType(parsed);
    if (foreign) throw new UserError(`it is not a container image that can run: it holds ${foreign.slice(0, 200)}`);
    const config = await readVerified(source, 'config', parsed.config);
    return { manifest: content, config, layers: parsed.layers, platform };
  }
  throw new UserError(`its indexes are nested more than ${MAX_INDEX_DEPTH} deep`);
}

export async function readVerified(
  source: DocumentSource,
  kind: keyof DocumentSource,
  { digest, size }: Descriptor,
): Promise<Buffer> {
  const what = kind === 'config' ? "the image's configuration" : 'the manifest';
  if (size > MAX_DOCUMENT_BYTES) throw tooLargeError(what);
  const content = await source[kind](digest);
  checkDigest(what, computeDigest(content, digest), digest);
  return content;
}

export function tooLargeError(what: string): UserError {
  return new UserError(`${what} is larger than the limit of ${MAX_DOCUMENT_BYTES / 2 ** 20} MiB`);
}
