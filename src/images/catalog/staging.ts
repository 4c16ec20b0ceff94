import { randomUUID } from 'node:crypto';
import { mkdirSync, renameSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { hasCode } from '../../errors/errors.js';
import { listIfPresent, readIfPresent } from '../../host/files.js';
import { type Lock, tryLock, waitForLock } from '../../host/locks.js';
import { removeTree } from '../../host/mounts.js';
import type { Catalog } from './catalog.js';
import type { StoreFolders } from './folders.js';

/** Locked while the folder's owner lives. It lists the layers that the owner relies on. */
const OWNER_FILE = 'owner';

/** A private folder on the store's file system for work in progress. It is swept away if its process dies. */
export class Staging {
  readonly folder: string;
  readonly #catalog: Catalog;
  readonly #lock: Lock;

  private constructor(catalog: Catalog, folder: string, lock: Lock) {
    this.#catalog = catalog;
    this.folder = folder;
    this.#lock = lock;
  }

  static async during<T>(catalog: Catalog, work: (staging: Staging) => Promise<T>): Promise<T> {
    const staging = await catalog.exclusively(async () => {
      const folder = join(catalog.folders.staging, randomUUID());
      mkdirSync(folder);
      return new Staging(catalog, folder, await waitForLock(join(folder, OWNER_FILE)));
    });
    try {
      return await work(staging);
    } finally {
      // A sweep may be taking it away too, once its owner file is gone; what stays is left to the next one.
      await removeTree(staging.folder).catch(() => {});
      staging.#lock.release();
    }
  }

  /** Shields layers from sweeps, whether they are in the store yet or not. */
  keep(layers: string[]): Promise<void> {
    return this.#catalog.exclusively(async () => void writeSync(this.#lock.fd, `${layers.join('\n')}\n`));
  }
}

/** Under the catalog's lock: discards the folders of dead processes, and returns the layers that the others keep. */
export async function sweepStaging(folders: StoreFolders): Promise<string[]> {
  const kept: string[] = [];
  for (const name of listIfPresent(folders.staging)) {
    const owner = join(folders.staging, name, OWNER_FILE);
    const layers = readIfPresent(owner);
    const lock = layers === undefined ? undefined : await tryLock(owner).catch(() => undefined);
    lock?.release();
    if (layers === undefined || lock) discard(folders, join(folders.staging, name));
    else kept.push(...layers.split('\n'));
  }
  return kept;
}

/** Moves a tree to the trash. Deleting it can take long, and is left to the next sweep. */
export function discard(folders: StoreFolders, path: string): void {
  try {
    renameSync(path, join(folders.trash, randomUUID()));
  } catch (error) {
    if (!hasCode(error, 'ENOENT')) throw error;
  }
}
