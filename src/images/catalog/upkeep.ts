import { join } from 'node:path';
import { listIfPresent } from '../../host/files.js';
import { waitForLock } from '../../host/locks.js';
import { removeTree } from '../../host/mounts.js';
import { runNative } from '../../host/native.js';
import { nativeProgram } from '../../host/package.js';
import { getDigestHex } from '../oci/digest.js';
import type { Catalog } from './catalog.js';
import type { StoreFolders } from './folders.js';
import { listLeasedLayers } from './leases.js';
import { listBlobs, listLayerStack, type Records, type Unsynced } from './records.js';
import { discard, sweepStaging } from './staging.js';

/**
 * Deletes what no image, lease or running installation needs.
 *
 * Leases are taken with no lock. That is safe because a taker writes its lease and then reads the catalog again, while
 * a sweep reads the catalog and then the leases: if an image has gone, at least one of the two sees the other.
 */
export async function sweep(catalog: Catalog): Promise<void> {
  const { folders } = catalog;
  await catalog.exclusively(async (records, save) => {
    const tops = [
      ...records.images.map(({ top }) => top),
      ...listLeasedLayers(folders),
      ...(await sweepStaging(folders)),
    ];
    const needed = new Set(tops.flatMap((top) => [top, ...listLayerStack(records, top).map(({ name }) => name)]));
    records.layers = Object.fromEntries(Object.entries(records.layers).filter(([name]) => needed.has(name)));
    await save();

    const blobs = new Set([...listBlobs(records)].map(getDigestHex));
    for (const name of listIfPresent(folders.blobs)) if (!blobs.has(name)) discard(folders, join(folders.blobs, name));
    for (const name of listIfPresent(folders.layers)) if (!needed.has(name)) discard(folders, folders.layer(name));
  });
  await emptyTrash(folders);
}

/** Whether a crash or a power cut may have left something for a sweep. */
export function hasLeftovers(catalog: Catalog): boolean {
  const { staging, trash, layers } = catalog.folders;
  const used = new Set(catalog.read().entries.flatMap((entry) => entry.layers));
  const strays = listIfPresent(layers).filter((name) => !used.has(catalog.folders.layer(name)));
  return [...listIfPresent(staging), ...listIfPresent(trash), ...strays].length > 0;
}

/** Waits for the disk, and then records that everything so far would survive a power cut. */
export async function makeDurable(catalog: Catalog): Promise<void> {
  const marks = new Set(listUnsynced(catalog.read().records).map(({ unsynced }) => unsynced));
  if (marks.size === 0) return;
  await syncFileSystem(catalog.folders);
  await catalog.update((records) => {
    for (const record of listUnsynced(records)) if (marks.has(record.unsynced)) delete record.unsynced;
  });
}

export function listUnsynced({ images, layers }: Records): Unsynced[] {
  return [...images, ...Object.values(layers)].filter(({ unsynced }) => unsynced);
}

export async function syncFileSystem(folders: StoreFolders): Promise<void> {
  await runNative([nativeProgram('unpack'), 'sync', folders.root]);
}

async function emptyTrash({ trash, locks }: StoreFolders): Promise<void> {
  if (listIfPresent(trash).length === 0) return;
  const lock = await waitForLock(join(locks, 'trash'));
  try {
    for (const name of listIfPresent(trash)) await removeTree(join(trash, name));
  } finally {
    lock.release();
  }
}
