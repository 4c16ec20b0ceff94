import { createReadStream, statSync } from 'node:fs';
import { basename, resolve } from 'node:path';
import { UserError } from '../../errors/errors.js';
import type { PullOptions } from '../contract.js';
import { PIECE_BYTES } from '../install/decompress.js';
import type { OfferedImage } from '../install/plan.js';
import { computeDigest, getDigestHex } from '../oci/digest.js';
import { parseConfiguration, parseJson } from '../oci/documents.js';
import { isHostPlatform } from '../oci/platform.js';
import { tryParseReference } from '../reference.js';
import { readDockerImages, readLegacyImages } from './docker.js';
import { type ArchiveFiles, openFolderFiles, spoolFiles } from './files.js';
import { readLayoutImage, readLayoutImages } from './layout.js';
import { withProgress } from './progress.js';

/** The path of a file or a folder, or a stream. */
export type ArchiveSource = string | AsyncIterable<Buffer>;

export interface ReadOptions extends Pick<PullOptions, 'signal' | 'onProgress'> {
  /** Where a stream's files are kept. */
  scratch: string;
}

/** Finds the images of an archive in any format. Their layers are not verified yet. */
export async function readArchive(source: ArchiveSource, options: ReadOptions): Promise<OfferedImage[]> {
  const fileName = typeof source === 'string' ? nameAfterFile(source) : undefined;
  const images = await readImages(await openFiles(source, options), fileName);
  const [first] = images;
  if (!first) throw new UserError('it holds no image');
  // Like Kuscia, name a lone image that has no name after its file.
  const isNameless = images.length === 1 && first.tags.length === 0 && first.digests.length === 0;
  return isNameless && fileName ? [{ ...first, tags: [`${fileName}:latest`] }] : images;
}

async function openFiles(source: ArchiveSource, options: ReadOptions): Promise<ArchiveFiles> {
  const { scratch, signal } = options;
  if (typeof source !== 'string') return spoolFiles(source, scratch);
  const status = statSync(source, { throwIfNoEntry: false });
  if (!status) throw new UserError('there is no such file or folder');
  if (status.isDirectory()) return openFolderFiles(resolve(source));
  const content = createReadStream(source, { highWaterMark: PIECE_BYTES, signal });
  return spoolFiles(status.isFile() ? withProgress(content, status.size, options) : content, scratch);
}

async function readImages(files: ArchiveFiles, fileName: string | undefined): Promise<OfferedImage[]> {
  const manifest = files.has('manifest.json') ? files.read('manifest.json') : undefined;
  const entries = manifest && parseJson(manifest, 'its manifest.json');
  const listed = Array.isArray(entries) ? readDockerImages(files, entries) : [];
  if (files.has('index.json')) return mergeImages(await readLayoutImages(files, fileName), listed);
  if (Array.isArray(entries)) return listed;
  // skopeo's `dir:` has an image's own manifest, and its blobs beside it.
  if (manifest) {
    const entry = { digest: computeDigest(manifest), size: manifest.length };
    return [
      await readLayoutImage(files, entry, undefined, (digest) =>
        digest === entry.digest ? 'manifest.json' : getDigestHex(digest),
      ),
    ];
  }
  if (files.has('repositories')) return readLegacyImages(files);
  throw new UserError(
    'it has no manifest.json or index.json; it is cut short, or came from "docker export" and not "docker save"',
  );
}

/**
 * Docker and containerd describe each image in both formats. Only the index has its digest, but the list may have more
 * tags, and is what `docker load` goes by for the order of the layers.
 */
function mergeImages(indexed: OfferedImage[], listed: OfferedImage[]): OfferedImage[] {
  if (indexed.length === 0) return listed;
  const indexedIds = new Set(indexed.map(({ config }) => computeDigest(config)));
  const listedById = new Map(listed.map((image) => [computeDigest(image.config), image]));
  return [
    ...indexed.map((image) => {
      const { tags, layers } = listedById.get(computeDigest(image.config)) ?? image;
      return { ...image, tags: [...new Set([...image.tags, ...tags])], layers };
    }),
    ...listed.filter(
      ({ config }) => !indexedIds.has(computeDigest(config)) && isHostPlatform(parseConfiguration(config)),
    ),
  ];
}

function nameAfterFile(path: string): string | undefined {
  if (/^\/(?:dev|proc)\/(?:.*\/)?(?:fd\/\d+|stdin)$/.test(path)) return undefined;
  const stem = basename(resolve(path)).replace(/(?:\.(?:tar|t?gz|t?zst|oci))+$/i, '');
  return tryParseReference(stem.toLowerCase().replace(/[^a-z\d._-]+/g, '-'))?.name;
}
