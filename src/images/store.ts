import { mkdirSync } from 'node:fs';
import { resolve } from 'node:path';
import type { Logger } from 'pino';
import { messageOf, UserError } from '../errors/errors.js';
import { runNative } from '../host/native.js';
import { nativeProgram } from '../host/package.js';
import { asNamespaceRoot } from '../host/user-namespace.js';
import { type BuiltinImage, builtinRecord } from './builtin.js';
import { Catalog, type Entry, type Snapshot } from './catalog/catalog.js';
import { StoreFolders } from './catalog/folders.js';
import { dropLease, takeLease } from './catalog/leases.js';
import { putImage, removeName } from './catalog/records.js';
import { hasLeftovers, makeDurable, sweep, unsyncedIn } from './catalog/upkeep.js';
import type { DiskUsage, Image, LayerStore, PullOptions, UnpackedImage } from './contract.js';
import { SharedWork } from './install/shared-work.js';
import { imageIdIn, parseReference, parseTagged } from './reference.js';
import type { NetworkSettings } from './registry/settings.js';
import { describeMissing } from './similar.js';

/** A sync straight after a pull would compete with the start of the pod that waited for it. */
const SYNC_DELAY_MS = 10_000;

export interface ImageStoreOptions extends NetworkSettings {
  folder: string;
  /** Registered on opening. */
  builtin?: BuiltinImage[];
  /** What one layer may unpack to; 64 GiB unless given. */
  maxLayerBytes?: number;
  log: Logger;
}

export async function openImageStore(options: ImageStoreOptions): Promise<ImageStore> {
  const folders = new StoreFolders(resolve(options.folder));
  mkdirSync(resolve(folders.root, '..'), { recursive: true });
  // Layers hold set-user-ID programs and devices, which the machine's other users must not reach.
  for (const folder of folders.all) mkdirSync(folder, { recursive: true, mode: 0o700 });
  const store = new ImageStore(new Catalog(folders), options);
  for (const image of options.builtin ?? []) await store.addBuiltin(image);
  return store;
}

/** Images on disk, unpacked and ready to mount. Any number of processes may use one store at once. */
export class ImageStore implements LayerStore {
  readonly #catalog: Catalog;
  readonly #options: ImageStoreOptions;
  readonly #pulls = new SharedWork<string>();
  #upkeep: Promise<void> = Promise.resolve();
  #syncTimer: NodeJS.Timeout | undefined;

  constructor(catalog: Catalog, options: ImageStoreOptions) {
    this.#catalog = catalog;
    this.#options = options;
    if (hasLeftovers(catalog)) this.#inBackground(sweep);
    this.#syncSoon();
  }

  async inspect(reference: string): Promise<Image | undefined> {
    return find(this.#catalog.read(), reference)?.image;
  }

  async list(): Promise<Image[]> {
    return this.#catalog.read().entries.map(({ image }) => image);
  }

  async pull(text: string, options: PullOptions = {}): Promise<Image> {
    const local = find(this.#catalog.read(), text);
    if (local && (local.layers.length === 0 || imageIdIn(text))) return local.image;
    const reference = parseReference(text);
    const { registries, proxy, stallMs, maxLayerBytes, log } = this.#options;
    const { login } = options;
    // Callers share a pull only if they share a login: another's access proves nothing about theirs.
    const id = await this.#pulls.join(JSON.stringify([reference.full, login]), options, async (shared) => {
      const { pullImage } = await import('./install/pull.js');
      const network = { registries, proxy, stallMs };
      return pullImage({ catalog: this.#catalog, reference, network, maxLayerBytes, login, log, ...shared }).catch(
        (error: unknown) => {
          throw shared.signal.aborted ? error : this.#failure(`pull ${reference.full}`, error);
        },
      );
    });
    this.#syncSoon();
    return this.#require(this.#catalog.read(), id).image;
  }

  async addBuiltin(image: BuiltinImage): Promise<Image> {
    const record = builtinRecord(image);
    if (find(this.#catalog.read(), image.name)?.image.id !== record.id) {
      await this.#catalog.update((records) => putImage(records, record));
    }
    return this.#require(this.#catalog.read(), record.id).image;
  }

  /** Gives an image another name. No registry knows it by that name, so the image is pinned. */
  async tag(source: string, target: string): Promise<void> {
    const tags = [parseTagged(target).full];
    await this.#catalog.update((records) => {
      const { record } = this.#require(this.#catalog.read(), source);
      putImage(records, { ...record, tags, digests: [], pinned: true });
    });
  }

  /** Removes an image by its ID, or one name of it. The image goes with its last tag. */
  async remove(reference: string): Promise<void> {
    await this.#catalog.update((records) => removeName(records, keyOf(reference)));
    await sweep(this.#catalog);
  }

  async usage(): Promise<DiskUsage> {
    const layers = Object.values(this.#catalog.read().records.layers);
    return {
      path: this.#catalog.folders.root,
      usedBytes: layers.reduce((sum, { unpackedBytes, blob }) => sum + unpackedBytes + blob.size, 0),
      usedInodes: layers.reduce((sum, { entries }) => sum + entries, 0),
    };
  }

  async lease(reference: string, holder: string): Promise<UnpackedImage> {
    for (;;) {
      const snapshot = this.#catalog.read();
      const { record, image, layers } = this.#require(snapshot, reference);
      if (record.top) takeLease(this.#catalog.folders, holder, record.top);
      // See `sweep` for why looking again is enough.
      if (this.#catalog.read() === snapshot) return { image, layers };
      await this.release(holder);
    }
  }

  async release(holder: string): Promise<void> {
    const top = dropLease(this.#catalog.folders, holder);
    if (top && !this.#catalog.read().records.images.some((image) => image.top === top)) this.#inBackground(sweep);
  }

  async copyTo({ image, layers }: UnpackedImage, target: string): Promise<void> {
    await runNative(asNamespaceRoot([nativeProgram('unpack'), 'merge', target, ...layers])).catch((error: unknown) => {
      throw this.#failure(`copy ${image.tags[0] ?? image.id} to ${target}`, error);
    });
  }

  /** Waits until every image would survive a power cut. Otherwise that happens some seconds after a pull. */
  flush(): Promise<void> {
    return makeDurable(this.#catalog);
  }

  /** Stops the pulls. What has not been flushed is flushed by the next process that opens the store. */
  async close(): Promise<void> {
    await this.#pulls.stop();
    await this.#upkeep;
    clearTimeout(this.#syncTimer);
    this.#catalog.close();
  }

  #require(snapshot: Snapshot, reference: string): Entry {
    const entry = find(snapshot, reference);
    if (entry) return entry;
    throw new UserError(describeMissing(reference, snapshot.records.images));
  }

  #failure(action: string, error: unknown): UserError {
    const cause = messageOf(error);
    const isFull = /no space left|quota exceeded|ENOSPC|EDQUOT/i.test(cause);
    const remedy = isFull ? `; free some space for ${this.#catalog.folders.root}, as with "agent image prune"` : '';
    return new UserError(`cannot ${action}: ${cause}${remedy}`, { cause: error });
  }

  #syncSoon(): void {
    if (this.#syncTimer || unsyncedIn(this.#catalog.read().records).length === 0) return;
    this.#syncTimer = setTimeout(() => {
      this.#syncTimer = undefined;
      this.#inBackground(makeDurable);
    }, SYNC_DELAY_MS).unref();
  }

  #inBackground(task: (catalog: Catalog) => Promise<void>): void {
    this.#upkeep = this.#upkeep
      .then(() => task(this.#catalog))
      .catch((error: unknown) => this.#options.log.warn(`cannot tidy the image store: ${messageOf(error)}`));
  }
}

function find({ byName }: Snapshot, reference: string): Entry | undefined {
  return byName.get(reference) ?? byName.get(keyOf(reference));
}

function keyOf(reference: string): string {
  return imageIdIn(reference) ?? parseReference(reference).full;
}
