// What the catalog's file holds. Every later release reads this format: add fields, and never change one's meaning.
import { type ImageAccess, mergeAccess } from '../access.js';
import type { Image } from '../contract.js';
import { computeDigest, getDigestHex } from '../oci/digest.js';

export const CATALOG_VERSION = 1;

export type Compression = 'none' | 'gzip' | 'zstd';

export interface Unsynced {
  /** Set while the files may exist only in memory: the ID of the boot that wrote them, a slash, and a unique word. */
  unsynced?: string;
}

export interface LayerRecord extends Unsynced {
  parent?: string;
  blob: { digest: string; size: number; compression: Compression };
  unpackedBytes: number;
  entries: number;
}

export interface ImageRecord extends Omit<Image, 'sizeBytes'>, Unsynced {
  /** The name of the highest layer. A builtin image has none, and no blobs either. */
  top?: string;
  /** The digest of the manifest that it came with, if any. */
  manifest?: string;
  /** Absent unless the image first came by a pull. */
  access?: ImageAccess;
  /** What its layers were unpacked under; see `describePrivilege`. Absent where that was not recorded. */
  privilege?: string;
  /** Its `top` under the privilege before, which containers may still run from. */
  formerTop?: string;
}

export interface Records {
  version: number;
  images: ImageRecord[];
  layers: Record<string, LayerRecord>;
  /** The images of a Kuscia store that were removed here, as `name@digest`. */
  dismissed: string[];
}

export type Names = Pick<Image, 'tags' | 'digests'>;

export function createEmptyRecords(): Records {
  return { version: CATALOG_VERSION, images: [], layers: {}, dismissed: [] };
}

/**
 * The names of an image's layers, the lowest first. What a layer's folder holds depends on those below it and on who
 * unpacked it, so its name is a digest of OCI's chain ID and the privilege: 96 bits, which lets 128 names fit into the
 * options of one mount.
 */
export function nameLayers(diffIds: string[], privilege: string): string[] {
  let chainId = '';
  return diffIds.map((diffId) => {
    chainId = chainId ? computeDigest(`${chainId} ${diffId}`) : diffId;
    return getDigestHex(computeDigest(`${chainId} ${privilege}`)).slice(0, 24);
  });
}

/** The layers from the lowest up to `top`. */
export function listLayerStack({ layers }: Records, top: string | undefined): (LayerRecord & { name: string })[] {
  const stack = [];
  for (let name = top; name; name = layers[name]?.parent) {
    const layer = layers[name];
    if (layer) stack.push({ ...layer, name });
  }
  return stack.reverse();
}

/** The digests of the blobs that the records need. */
export function listBlobs({ images, layers }: Records): Set<string> {
  const documents = images.flatMap(({ id, manifest }) => (manifest ? [id, manifest] : [id]));
  return new Set([...documents, ...Object.values(layers).map(({ blob }) => blob.digest)]);
}

/** Adds an image, or only its names, its pin and its access if it is there already. The names leave any other image. */
export function putImage(records: Records, added: ImageRecord): void {
  const known = records.images.find(({ id }) => id === added.id);
  for (const other of records.images) {
    if (other !== known) dropNames(other, [...added.tags, ...added.digests]);
  }
  if (known) {
    known.tags = [...new Set([...known.tags, ...added.tags])];
    known.digests = [...new Set([...known.digests, ...added.digests])];
    known.pinned ||= added.pinned;
    known.kept ??= added.kept;
    known.access &&= mergeAccess(known.access, added.access ?? {});
  } else records.images.push(added);
  // A builtin image is nothing but its names.
  records.images = records.images.filter(({ top, tags }) => top || tags.length > 0);
}

/** Removes an image by its ID, or one of its names. An image goes with its last tag. */
export function removeName(records: Records, key: string): void {
  const image = records.images.find(({ id, tags, digests }) => [id, ...tags, ...digests].includes(key));
  if (!image) return;
  dropNames(image, [key]);
  if (key === image.id || image.tags.length === 0) records.images = records.images.filter((other) => other !== image);
}

/** Forgets the records that an earlier boot left unsynced, and the layers and images that depend on them. */
export function dropUnsynced(records: Records, bootId: string): void {
  const isSafe = ({ unsynced }: Unsynced): boolean => !unsynced || unsynced.startsWith(`${bootId}/`);
  const safe = Object.entries(records.layers).filter(([name]) => listLayerStack(records, name).every(isSafe));
  records.layers = Object.fromEntries(safe);
  records.images = records.images.filter((image) => isSafe(image) && (!image.top || image.top in records.layers));
}

function dropNames(image: Names, names: string[]): void {
  image.tags = image.tags.filter((name) => !names.includes(name));
  image.digests = image.digests.filter((name) => !names.includes(name));
}
