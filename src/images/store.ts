import { existsSync, mkdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { Logger } from 'pino';
import { withCause } from '../errors/causes.js';
import { errorMessage, UserError } from '../errors/errors.js';
import { runNative } from '../host/native.js';
import { nativeProgram } from '../host/package.js';
import { asNamespaceRoot } from '../host/user-namespace.js';
import { hasAccess } from './access.js';
import type { KusciaStore } from './archive/kuscia.js';
import type { ArchiveSource } from './archive/read.js';
import type { LoadedImage } from './archive/transfer.js';
import { Background } from './catalog/background.js';
import { Catalog, type Entry } from './catalog/catalog.js';
import { StoreFolders } from './catalog/folders.js';
import { dropLease, listLeasedLayers, takeLease } from './catalog/leases.js';
import { type ImageRecord, putImage, removeName } from './catalog/records.js';
import { Staging } from './catalog/staging.js';
import { makeDurable, sweep } from './catalog/upkeep.js';
import type { DiskUsage, Image, ImageConfig, LayerStore, PullOptions, UnpackedImage } from './contract.js';
import { describePrivilege } from './install/privilege.js';
import { SharedWork } from './install/shared-work.js';
import { computeDigest } from './oci/digest.js';
import { ARCHITECTURE } from './oci/platform.js';
import { getImageKey, parseImageId, parseReference, parseTagged } from './reference.js';
import type { NetworkSettings } from './registry/settings.js';

export interface ImageStoreOptions extends NetworkSettings {
  folder: string;
  /** Where a Kuscia keeps, or kept, its own images. They are usable here. */
  kusciaFolder?: string;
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
  readonly #takeOvers = new SharedWork<void>();
  readonly #unpackings = new SharedWork<void>();
  readonly #background: Background;

  constructor(catalog: Catalog, options: ImageStoreOptions) {
    this.#catalog = catalog;
    this.#options = options;
    this.#background = new Background(catalog, options.log);
  }

  async inspect(reference: string): Promise<Image | undefined> {
    return (this.#catalog.find(reference) ?? (await this.#takeOver(reference)))?.image;
  }

  mayUse({ id }: Image, reference: string, credentialIds: string[]): boolean {
    const record = this.#catalog.find(id)?.record;
    return record !== undefined && (record.pinned || hasAccess(record.access, reference, credentialIds));
  }

  async list(): Promise<Image[]> {
    return (await this.#openKusciaStore())?.listBoth() ?? this.#catalog.read().entries.map(({ image }) => image);
  }

  async pull(text: string, options: PullOptions = {}): Promise<Image> {
    const local = this.#catalog.find(text) ?? (await this.#takeOver(text));
    if (local && (local.layers.length === 0 || parseImageId(text))) return local.image;
    const reference = parseReference(text);
    const { registries, proxy, stallMs, maxLayerBytes, log } = this.#options;
    const { login, credentialIds, kept } = options;
    const caller = { login, credentialIds, kept };
    // Callers share a pull only if they share a login: another's access proves nothing about theirs.
    const id = await this.#pulls.join(JSON.stringify([reference.full, caller]), options, async (shared) => {
      const { pullImage } = await import('./install/pull.js');
      const network = { registries, proxy, stallMs };
      const request = { catalog: this.#catalog, reference, network, maxLayerBytes, log, ...caller, ...shared };
      // The error leaves the image's name out, since every caller adds it.
      return this.#explainFailure(this.#background.syncAfter(() => pullImage(request)));
    });
    return this.#catalog.require(id).image;
  }

  /** Adds all the images of an archive, pinned, or fails and changes nothing. */
  async load(source: ArchiveSource, options: Omit<PullOptions, 'login'> = {}): Promise<LoadedImage[]> {
    const { loadArchive } = await import('./archive/transfer.js');
    const { maxLayerBytes } = this.#options;
    return this.#explainFailure(
      loadArchive(this.#catalog, source, { ...options, maxLayerBytes }),
      describeLoad(source),
    );
  }

  /** Verifies an archive and hands it to `consume` as a plain OCI archive, for another runtime. Nothing is stored. */
  async repack(
    source: ArchiveSource,
    consume: (archive: AsyncIterable<Buffer>) => Promise<unknown>,
    options: Omit<PullOptions, 'login'> = {},
  ): Promise<LoadedImage[]> {
    const { repackArchive } = await import('./archive/transfer.js');
    const { maxLayerBytes } = this.#options;
    return this.#explainFailure(
      repackArchive(this.#catalog, source, { ...options, maxLayerBytes }, consume),
      describeLoad(source),
    );
  }

  /** An archive of the images. One that is named by a tag is saved with that tag alone. */
  async save(references: string[], listener: Pick<PullOptions, 'onProgress'> = {}): Promise<AsyncIterable<Buffer>> {
    const { saveArchive } = await import('./archive/transfer.js');
    for (const reference of references) await this.inspect(reference);
    return saveArchive(this.#catalog, references, listener);
  }

  async addBuiltin(image: BuiltinImage): Promise<Image> {
    const record = createBuiltinRecord(image);
    if (this.#catalog.find(image.name)?.image.id !== record.id) {
      await this.#catalog.update((records) => putImage(records, record));
    }
    return this.#catalog.require(record.id).image;
  }

  /** Gives an image another name. No registry knows it by that name, so the image is pinned. */
  async tag(source: string, target: string): Promise<void> {
    const tags = [parseTagged(target).full];
    await this.inspect(source);
    await this.#catalog.update((records) => {
      const { record } = this.#catalog.require(source);
      putImage(records, { ...record, tags, digests: [], pinned: true });
    });
    await this.flush();
  }

  /** Removes an image by its ID, or one name of it. The image goes with its last tag. */
  async remove(reference: string): Promise<void> {
    await (await this.#openKusciaStore())?.dismiss(getImageKey(reference));
    await this.#catalog.update((records) => removeName(records, getImageKey(reference)));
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
    if (!this.#catalog.find(reference)) await this.#takeOver(reference);
    await this.#matchPrivilege(reference);
    for (;;) {
      const snapshot = this.#catalog.read();
      const { record, image, layers } = this.#catalog.require(reference);
      if (record.top) takeLease(this.#catalog.folders, holder, record.top);
      // See `sweep` for why looking again is enough.
      if (this.#catalog.read() === snapshot) return { image, layers };
      await this.release(holder);
    }
  }

  async release(holder: string): Promise<void> {
    const top = dropLease(this.#catalog.folders, holder);
    if (top && !this.#catalog.read().records.images.some((image) => image.top === top)) this.#background.sweep();
  }

  /** The IDs of the images whose layers are leased. */
  async inUse(): Promise<string[]> {
    const leased = listLeasedLayers(this.#catalog.folders);
    const { images } = this.#catalog.read().records;
    return images.flatMap(({ id, top = '', formerTop = '' }) => (leased.has(top) || leased.has(formerTop) ? id : []));
  }

  async copyTo({ image, layers }: UnpackedImage, target: string): Promise<void> {
    const copying = runNative(asNamespaceRoot([nativeProgram('unpack'), 'merge', target, ...layers]));
    await this.#explainFailure(copying, `copy ${image.tags[0] ?? image.id} to ${target}`);
  }

  /** Like `copyTo`, for a caller with no container: its hold on the layers ends with its process, however that ends. */
  async copyImage(reference: string, target: string): Promise<void> {
    await this.inspect(reference);
    await this.#matchPrivilege(reference);
    const { id, top } = this.#catalog.require(reference).record;
    await Staging.during(this.#catalog, async (staging) => {
      if (top) await staging.keep([top]);
      await this.copyTo(this.#catalog.require(id), target);
    });
  }

  /** Waits until every image would survive a power cut. Otherwise that happens some seconds after a pull. */
  flush(): Promise<void> {
    return makeDurable(this.#catalog);
  }

  /** Stops the pulls. */
  async close(): Promise<void> {
    await Promise.all([this.#pulls.stop(), this.#takeOvers.stop(), this.#unpackings.stop()]);
    await this.#background.close();
    this.#catalog.close();
  }

  async #openKusciaStore(): Promise<KusciaStore | undefined> {
    const { kusciaFolder, log } = this.#options;
    const layout = kusciaFolder && join(kusciaFolder, 'repositories');
    if (!layout || !existsSync(join(layout, 'index.json'))) return undefined;
    return new (await import('./archive/kuscia.js')).KusciaStore(resolve(layout), this.#catalog, log);
  }

  async #takeOver(reference: string): Promise<Entry | undefined> {
    const kuscia = await this.#openKusciaStore();
    if (!kuscia) return undefined;
    const { maxLayerBytes } = this.#options;
    const key = getImageKey(reference);
    const taking = this.#takeOvers.join(key, {}, ({ signal }) =>
      this.#background.syncAfter(() => kuscia.takeOver(key, { signal, maxLayerBytes })),
    );
    await this.#explainFailure(taking, `take ${key} from Kuscia's store ("agent image rm" makes the node ignore it)`);
    return this.#catalog.find(key);
  }

  /** Layers that another privilege unpacked would show wrong owners, and files that the image has removed. */
  async #matchPrivilege(reference: string): Promise<void> {
    const { id, tags, top, privilege } = this.#catalog.require(reference).record;
    if (!top || privilege === describePrivilege()) return;
    this.#catalog.checkOwner();
    const { maxLayerBytes, log } = this.#options;
    const name = tags[0] ?? id;
    const unpacking = this.#unpackings.join(id, {}, async ({ signal }) => {
      log.info(`unpacking ${name} again, for this process's privileges`);
      const { unpackAgain } = await import('./install/unpack-again.js');
      await unpackAgain(this.#catalog, id, { signal, maxLayerBytes });
      this.#background.sweep();
    });
    try {
      await this.#explainFailure(unpacking, `unpack ${name} again for this process's privileges`);
    } catch (error) {
      if (privilege) throw error;
      // An image with no recorded privilege most likely had this one, and a full disk must not stop what ran before.
      log.warn(`${errorMessage(error)}; using its layers as they are`);
    }
  }

  async #explainFailure<T>(work: Promise<T>, action?: string): Promise<T> {
    try {
      return await work;
    } catch (error) {
      const cause = errorMessage(error);
      const isFull = /no space left|quota exceeded|ENOSPC|EDQUOT/i.test(cause);
      const remedy = isFull ? `; free some space for ${this.#catalog.folders.root}, as with "agent image prune"` : '';
      const failure = new UserError(`${action ? `cannot ${action}: ` : ''}${cause}${remedy}`, { cause: error });
      throw isFull ? withCause(failure, 'disk-full') : failure;
    }
  }
}

function describeLoad(source: ArchiveSource): string {
  return `load ${typeof source === 'string' ? source : 'the archive'}`;
}

/** An image with no layers, whose program is on the machine already. */
export interface BuiltinImage {
  name: string;
  config?: ImageConfig;
}

/** The ID follows from the name and the configuration, so it is the same on every machine. */
function createBuiltinRecord({ name, config = {} }: BuiltinImage): ImageRecord {
  const tag = parseTagged(name).full;
  const id = computeDigest(JSON.stringify({ builtin: tag, config }));
  return { id, tags: [tag], digests: [], config, architecture: ARCHITECTURE, pinned: true };
}
