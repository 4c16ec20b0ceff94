import { randomUUID } from 'node:crypto';
import { renameSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { flush } from '../../host/files.js';
import { bootId } from '../../host/processes.js';
import type { Catalog } from '../catalog/catalog.js';
import { type ImageRecord, listBlobs, listLayerStack, putImage } from '../catalog/records.js';
import { discard, type Staging } from '../catalog/staging.js';
import { syncFileSystem } from '../catalog/upkeep.js';
import type { PullOptions } from '../contract.js';
import { computeDigest } from '../oci/digest.js';
import type { Job, LayerJob, UnpackedLayer } from './job.js';
import type { PlannedImage, PlannedLayer } from './plan.js';
import { runInWorker } from './worker.js';

export const DEFAULT_MAX_LAYER_BYTES = 64 * 2 ** 30;

export interface InstallOptions extends Pick<PullOptions, 'signal' | 'onProgress'> {
  repository?: Job['repository'];
  maxLayerBytes?: number;
  /**
   * The images whose layers need not be read again; any other layer that the store has is read and verified. With none,
   * an archive is checked whole, so that a damaged one does not pass here and then fail on the next machine.
   */
  reuseFrom?: (image: ImageRecord) => boolean;
}

export interface StagedLayer extends UnpackedLayer {
  name: string;
  parent?: string;
  target: NonNullable<LayerJob['target']>;
}

/** Fetches, verifies and unpacks the layers that the store lacks. The store itself does not change. */
export async function stageLayers(
  catalog: Catalog,
  staging: Staging,
  images: PlannedImage[],
  { repository, maxLayerBytes = DEFAULT_MAX_LAYER_BYTES, reuseFrom = () => false, signal, onProgress }: InstallOptions,
): Promise<StagedLayer[]> {
  const layers = [...new Map(images.flatMap((image) => image.layers).map((layer) => [layer.name, layer])).values()];
  await staging.keep(layers.map(({ name }) => name));
  const { records } = catalog.read();
  const present = records.layers;
  const getFolder = (name: string): string =>
    name in present ? catalog.folders.layer(name) : join(staging.folder, name);
  const toLayerJob = ({ name, source, diffId, lowers }: PlannedLayer): LayerJob => ({
    source,
    diffId,
    lowers: lowers.map(getFolder),
    target: name in present ? undefined : { folder: getFolder(name), blob: `${getFolder(name)}.blob` },
  });
  const reusable = new Set(
    records.images.filter(reuseFrom).flatMap(({ top }) => listLayerStack(records, top).map(({ name }) => name)),
  );
  const wanted = layers.filter(({ name }) => !reusable.has(name));
  if (wanted.length === 0) return [];

  const tasks = wanted.map(toLayerJob);
  const totalBytes = wanted.reduce((sum, { source }) => sum + source.size, 0);
  const progress = (doneBytes: number): void => onProgress?.({ doneBytes, totalBytes });
  progress(0);
  const results = await runInWorker({ tasks, repository, maxLayerBytes }, progress, signal);
  progress(totalBytes);
  return wanted.flatMap(({ name, lowers }, index) => {
    const [target, result] = [tasks[index]?.target, results[index]];
    return target && result ? { ...result, name, parent: lowers.at(-1), target } : [];
  });
}

/**
 * Moves staged layers into the store, and makes all the images appear in one step. Unless that is to be `durable`, it
 * does not wait for the disk: it marks what it adds, and a later boot forgets whatever is still marked.
 */
export async function commit(
  catalog: Catalog,
  images: PlannedImage[],
  staged: StagedLayer[],
  { durable = false } = {},
): Promise<void> {
  const { folders } = catalog;
  const unsynced = durable ? undefined : `${bootId()}/${randomUUID()}`;
  if (durable && staged.length > 0) await syncFileSystem(folders);
  await catalog.exclusively(async (records, save) => {
    // A blob that is in use is never replaced: it may be synced already, and the new copy is not.
    const blobs = listBlobs(records);
    for (const { name, target, ...layer } of staged) {
      if (name in records.layers) continue;
      discard(folders, folders.layer(name));
      renameSync(target.folder, folders.layer(name));
      if (!blobs.has(layer.blob.digest)) renameSync(target.blob, folders.blob(layer.blob.digest));
      records.layers[name] = { ...layer, unsynced };
    }
    for (const { record, documents } of images) {
      for (const document of documents) {
        const digest = computeDigest(document);
        if (!blobs.has(digest)) await writeFile(folders.blob(digest), document, { mode: 0o600, flush: durable });
      }
      putImage(records, { ...record, unsynced });
    }
    if (durable) await Promise.all([folders.layers, folders.blobs].map(flush));
    await save();
  });
}
