import { closeSync, createReadStream, openSync } from 'node:fs';
import type { LayerRecord } from '../catalog/records.js';
import { PIECE_BYTES } from '../install/decompress.js';
import { checkDigest, computeDigest, Digester } from '../oci/digest.js';
import { type Descriptor, MEDIA_TYPES, parseManifest } from '../oci/documents.js';
import type { Platform } from '../oci/platform.js';
import { FULL_NAME, getBlobPath, REF_NAME } from './layout.js';

const BLOCK = 512;

export interface SavedImage {
  tags: string[];
  config: Buffer;
  /** The manifest that it came with. */
  manifest?: Buffer;
  /** For the index, since the configuration may name another. */
  platform?: Platform;
  layers: (LayerRecord['blob'] & { path: string })[];
}

/** A tar archive that is both an OCI layout and what `docker load` reads. Layers stay as they arrived. */
export async function* writeArchive(images: SavedImage[]): AsyncGenerator<Buffer> {
  const layers = new Map(images.flatMap((image) => image.layers).map((layer) => [layer.digest, layer]));
  const files = new Map<string, number>();
  try {
    // Open files can be read to their end even if the image is removed meanwhile.
    for (const { digest, path } of layers.values()) files.set(digest, openSync(path, 'r'));
    for (const [name, content] of buildDocuments(images)) yield* writeEntry(name, content.length, [content]);
    for (const { digest, size, path } of layers.values()) {
      const content = createReadStream(path, { fd: files.get(digest), highWaterMark: PIECE_BYTES });
      files.delete(digest);
      yield* writeEntry(getBlobPath(digest), size, verifyStream(content, digest));
    }
    yield Buffer.alloc(2 * BLOCK);
  } finally {
    for (const fd of files.values()) closeSync(fd);
  }
}

function buildDocuments(images: SavedImage[]): Map<string, Buffer> {
  const blobs = new Map<string, Buffer>();
  const add = (mediaType: string, content: Buffer): Descriptor => {
    blobs.set(getBlobPath(computeDigest(content)), content);
    return { mediaType, digest: computeDigest(content), size: content.length };
  };
  const manifests = images.flatMap((image): Descriptor[] => {
    const manifest = add(MEDIA_TYPES.manifest, buildManifest(image, add(MEDIA_TYPES.config, image.config)));
    const descriptor = image.platform?.architecture ? { ...manifest, platform: image.platform } : manifest;
    const named = image.tags.map((tag) => ({ ...descriptor, annotations: { [FULL_NAME]: tag, [REF_NAME]: tag } }));
    return named.length > 0 ? named : [descriptor];
  });
  const forDocker = images.map(({ tags, config, layers }) => ({
    Config: getBlobPath(computeDigest(config)),
    RepoTags: tags,
    Layers: layers.map(({ digest }) => getBlobPath(digest)),
  }));
  return new Map([
    ['oci-layout', encodeJson({ imageLayoutVersion: '1.0.0' })],
    ['index.json', encodeJson({ schemaVersion: 2, mediaType: MEDIA_TYPES.index, manifests })],
    ['manifest.json', encodeJson(forDocker)],
    ...blobs,
  ]);
}

/** Reuses the original manifest, which keeps the image's digest, if it is in OCI's format and lists the same blobs. */
function buildManifest({ manifest, layers }: SavedImage, config: Descriptor): Buffer {
  const descriptors = layers.map(({ digest, size, compression }) => ({
    mediaType: compression === 'none' ? MEDIA_TYPES.layer : `${MEDIA_TYPES.layer}+${compression}`,
    digest,
    size,
  }));
  const summarize = (list: Descriptor[]): string => list.map((each) => `${each.mediaType} ${each.digest}`).join();
  const original = manifest && parseManifest(manifest);
  if (original && 'layers' in original && original.mediaType === MEDIA_TYPES.manifest) {
    if (summarize(original.layers) === summarize(descriptors)) return manifest;
  }
  return encodeJson({ schemaVersion: 2, mediaType: MEDIA_TYPES.manifest, config, layers: descriptors });
}

async function* writeEntry(
  path: string,
  size: number,
  content: AsyncIterable<Buffer> | Buffer[],
): AsyncGenerator<Buffer> {
  const { Header } = await import('tar/header');
  const { Pax } = await import('tar/pax');
  const header = Buffer.alloc(BLOCK);
  const needsPax = new Header({ path, size, type: 'File', mode: 0o644, uid: 0, gid: 0, mtime: new Date(0) }).encode(
    header,
  );
  if (needsPax) yield new Pax({ path, size }).encode();
  yield header;
  yield* content;
  yield Buffer.alloc((BLOCK - (size % BLOCK)) % BLOCK);
}

async function* verifyStream(content: AsyncIterable<Buffer>, digest: string): AsyncGenerator<Buffer> {
  const digester = new Digester(digest);
  for await (const piece of content) {
    digester.add(piece);
    yield piece;
  }
  checkDigest('a stored layer', digester.finish(), digest);
}

function encodeJson(value: unknown): Buffer {
  return Buffer.from(JSON.stringify(value));
}
