// Images into and out of a store, as archives.
import { readFileSync } from 'node:fs';
import { UserError } from '../../errors/errors.js';
import type { Catalog } from '../catalog/catalog.js';
import { type ImageRecord, listLayerStack } from '../catalog/records.js';
import { Staging } from '../catalog/staging.js';
import { makeDurable } from '../catalog/upkeep.js';
import { commit, DEFAULT_MAX_LAYER_BYTES, type InstallOptions, stageLayers } from '../install/install.js';
import { type PlannedImage, planImage } from '../install/plan.js';
import { runInWorker } from '../install/worker.js';
import { parseConfiguration } from '../oci/documents.js';
import { isHostPlatform } from '../oci/platform.js';
import { getImageKey } from '../reference.js';
import { withProgress } from './progress.js';
import { type ArchiveSource, readArchive } from './read.js';
import { type SavedImage, writeArchive } from './write.js';

type LoadOptions = Omit<InstallOptions, 'repository'>;

/** An image of an archive, with the names that the archive gives it. */
export type LoadedImage = Pick<ImageRecord, 'id' | 'tags'>;

/** Adds all of an archive's images, or none. They could not be fetched again, so they are on disk when it returns. */
export function loadArchive(catalog: Catalog, source: ArchiveSource, options: LoadOptions): Promise<LoadedImage[]> {
  return Staging.during(catalog, async (staging) => {
    const offered = await readArchive(source, { ...options, scratch: staging.folder });
    const images = offered.map((image) => planImage(image, true));
    await commit(catalog, images, await stageLayers(catalog, staging, images, options), { durable: true });
    // They may stand on layers of a recent pull.
    await makeDurable(catalog);
    return toLoadedImages(images);
  });
}

/** Verifies an archive of any format, and hands it on as a plain OCI archive. The store holds only temporary files. */
export function repackArchive(
  catalog: Catalog,
  source: ArchiveSource,
  options: LoadOptions,
  consume: (archive: AsyncIterable<Buffer>) => Promise<unknown>,
): Promise<LoadedImage[]> {
  const { signal, maxLayerBytes = DEFAULT_MAX_LAYER_BYTES } = options;
  return Staging.during(catalog, async (staging) => {
    const offered = await readArchive(source, { ...options, scratch: staging.folder });
    const images = offered.map((image) => planImage(image, true));
    const saved: SavedImage[] = [];
    for (const [index, image] of offered.entries()) {
      const tasks = images[index]?.layers.map(({ source, diffId }) => ({ source, diffId, lowers: [] })) ?? [];
      const results = await runInWorker({ tasks, maxLayerBytes }, () => {}, signal);
      const layers = image.layers.flatMap((file, at) =>
        results[at] && 'path' in file ? { ...file, ...results[at].blob } : [],
      );
      saved.push({ ...image, layers });
    }
    await consume(writeArchive(saved));
    return toLoadedImages(images);
  });
}

/** An image that is named by a tag is saved with that tag alone. */
export function saveArchive(
  catalog: Catalog,
  references: string[],
  listener: Pick<LoadOptions, 'onProgress'>,
): AsyncIterable<Buffer> {
  const chosen = new Map<string, ImageRecord>();
  for (const key of references.map(getImageKey)) {
    const { record } = catalog.require(key);
    const tags = record.tags.includes(key) ? [key] : record.tags;
    chosen.set(record.id, { ...record, tags: [...new Set([...(chosen.get(record.id)?.tags ?? []), ...tags])] });
  }
  const { folders } = catalog;
  const { records } = catalog.read();
  const images = [...chosen.values()].map(({ id, tags, top, manifest, architecture }) => {
    if (!top)
      throw new UserError(`${tags[0]} is a builtin image, which has no files; register it on the other machine`);
    const config = readFileSync(folders.blob(id));
    return {
      tags,
      config,
      platform: isHostPlatform(parseConfiguration(config)) ? undefined : { os: 'linux', architecture },
      manifest: manifest ? readFileSync(folders.blob(manifest)) : undefined,
      layers: listLayerStack(records, top).map(({ blob }) => ({ ...blob, path: folders.blob(blob.digest) })),
    };
  });
  const sizes = new Map(images.flatMap(({ layers }) => layers.map(({ digest, size }) => [digest, size])));
  const totalBytes = [...sizes.values()].reduce((sum, size) => sum + size, 0);
  return withProgress(writeArchive(images), totalBytes, listener);
}

function toLoadedImages(images: PlannedImage[]): LoadedImage[] {
  const tagsById = new Map<string, string[]>();
  for (const { record } of images)
    tagsById.set(record.id, [...new Set([...(tagsById.get(record.id) ?? []), ...record.tags])]);
  return [...tagsById].map(([id, tags]) => ({ id, tags }));
}
