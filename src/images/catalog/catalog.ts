import { randomBytes } from 'node:crypto';
import { closeSync, existsSync, fstatSync, openSync, readFileSync, rmSync, statSync } from 'node:fs';
import { rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode, refuseNewerFormat, UserError } from '../../errors/errors.js';
import { flush } from '../../host/files.js';
import { waitForLock } from '../../host/locks.js';
import { bootId } from '../../host/processes.js';
import type { Image } from '../contract.js';
import { getImageKey } from '../reference.js';
import { describeMissing } from '../similar.js';
import { type StoreFolders } from './folders.js';
import {
  CATALOG_VERSION,
  createEmptyRecords,
  dropUnsynced,
  type ImageRecord,
  listLayerStack,
  type Records,
} from './records.js';

/** Reserved space that is freed on a full disk, so that removing an image can still write the new catalog. */
const RESERVE_BYTES = 2 ** 18;

export interface Entry {
  record: ImageRecord;
  image: Image;
  /** The layers' folders, the lowest first. */
  layers: string[];
}

/** One version of the catalog. It must not be changed. */
interface Snapshot {
  records: Records;
  entries: Entry[];
  /** By ID and by every full name. */
  byName: Map<string, Entry>;
}

/** Saves the records that came with it. */
type Save = () => Promise<void>;

/** The one file that says what a store holds. Any process reads it with no lock; writers take turns and replace it. */
export class Catalog {
  readonly folders: StoreFolders;
  #snapshot: Snapshot;
  /** The snapshot's file is kept open, so that no later one can have its inode number. */
  #file: { fd: number; inode: bigint } | undefined;
  #turn: Promise<unknown> = Promise.resolve();

  constructor(folders: StoreFolders) {
    this.folders = folders;
    this.#snapshot = this.#buildSnapshot(createEmptyRecords());
  }

  /** Costs one `stat` unless the catalog has changed, and then returns a new object. */
  read(): Snapshot {
    const inode = statSync(this.folders.catalog, { bigint: true, throwIfNoEntry: false })?.ino;
    if (inode === this.#file?.inode) return this.#snapshot;
    this.close();
    if (inode === undefined) return this.#snapshot;
    const fd = openSync(this.folders.catalog, 'r');
    try {
      this.#snapshot = this.#buildSnapshot(this.#parse(readFileSync(fd, 'utf8')));
      this.#file = { fd, inode: fstatSync(fd, { bigint: true }).ino };
      return this.#snapshot;
    } catch (error) {
      closeSync(fd);
      throw error;
    }
  }

  find(reference: string): Entry | undefined {
    const { byName } = this.read();
    return byName.get(reference) ?? byName.get(getImageKey(reference));
  }

  require(reference: string): Entry {
    const entry = this.find(reference);
    if (!entry) throw new UserError(describeMissing(reference, this.read().records.images));
    return entry;
  }

  /** Changes the records in one step. */
  update(change: (records: Records) => void): Promise<void> {
    return this.exclusively((records, save) => {
      change(records);
      return save();
    });
  }

  /** Runs `work` on a copy of the records, while no other writer in any process runs. */
  exclusively<T>(work: (records: Records, save: Save) => Promise<T>): Promise<T> {
    const result = this.#turn.then(async () => {
      this.checkOwner();
      const lock = await waitForLock(join(this.folders.locks, 'catalog'));
      try {
        const before = JSON.stringify(this.read().records);
        const records: Records = JSON.parse(before);
        return await work(records, async () => {
          const after = JSON.stringify(records);
          if (after !== before) await this.#write(after);
        });
      } finally {
        lock.release();
      }
    });
    this.#turn = result.catch(() => {});
    return result;
  }

  close(): void {
    if (this.#file) closeSync(this.#file.fd);
    this.#file = undefined;
    this.#snapshot = this.#buildSnapshot(createEmptyRecords());
  }

  /** Layers are written for one user's containers, and another user's files would lock the agent out. */
  checkOwner(): void {
    const { uid } = statSync(this.folders.root);
    if (uid === process.geteuid?.()) return;
    throw new UserError(`the image store ${this.folders.root} belongs to user ${uid}; run this as that user`);
  }

  async #write(text: string): Promise<void> {
    const reserve = join(this.folders.root, 'reserve');
    try {
      await this.#publish(text);
    } catch (error) {
      if (!hasCode(error, 'ENOSPC', 'EDQUOT')) throw error;
      rmSync(reserve, { force: true });
      return this.#publish(text);
    }
    if (existsSync(reserve)) return;
    // Random, or a compressing file system would set nothing aside.
    await writeFile(reserve, randomBytes(RESERVE_BYTES + text.length)).catch(() => rmSync(reserve, { force: true }));
  }

  /** Asynchronous, unlike other state files: just after a large pull, a sync can take long enough to hold up pods. */
  async #publish(text: string): Promise<void> {
    const draft = `${this.folders.catalog}.draft`;
    await writeFile(draft, text, { mode: 0o600, flush: true });
    await rename(draft, this.folders.catalog);
    await flush(this.folders.root);
  }

  #parse(text: string): Records {
    // Read outside the `try`, so that its failure is not taken for damage to the catalog.
    const boot = bootId();
    let records: Records;
    try {
      records = JSON.parse(text);
      if (records.version === CATALOG_VERSION) dropUnsynced(records, boot);
    } catch {
      const remedy = 'restore it from a backup, or remove it and load the images again';
      throw new UserError(`${this.folders.catalog} is damaged; ${remedy}`);
    }
    refuseNewerFormat(this.folders.catalog, records.version, CATALOG_VERSION);
    return records;
  }

  #buildSnapshot(records: Records): Snapshot {
    const entries = records.images.map((record) => {
      const { id, tags, digests, config, architecture, pinned, kept } = record;
      const stack = listLayerStack(records, record.top);
      const sizeBytes = stack.reduce((sum, layer) => sum + layer.unpackedBytes, 0);
      const layers = stack.map(({ name }) => this.folders.layer(name));
      const image = { id, tags, digests, sizeBytes, config, architecture, pinned, ...(kept && { kept }) };
      return { record, image, layers };
    });
    const names = entries.flatMap((entry) => {
      const { id, tags, digests } = entry.image;
      return [id, ...tags, ...digests].map((name) => [name, entry] as const);
    });
    return { records, entries, byName: new Map(names) };
  }
}
