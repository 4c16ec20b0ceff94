import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import type { Catalog } from '../catalog/catalog.js';
import { putImage } from '../catalog/records.js';
import { Staging } from '../catalog/staging.js';
import type { Image } from '../contract.js';
import { commit, type InstallOptions, stageLayers } from '../install/install.js';
import { type OfferedImage, planImage } from '../install/plan.js';
import { computeDigest } from '../oci/digest.js';
import { type Descriptor, parseConfiguration } from '../oci/documents.js';
import { IMPLIED_REGISTRY, tryParseReference } from '../reference.js';
import { type ArchiveFiles, openFolderFiles } from './files.js';
import { REF_NAME, readLayoutEntries, readLayoutImage } from './layout.js';

interface Offer {
  /** How the catalog remembers that it was removed. */
  key: string;
  image: Image;
  offered: OfferedImage;
}

/**
 * The store of a Kuscia that ran on this root folder, which is an OCI layout and is only ever read. Each of its images
 * is taken over when it is first needed, and a name that the node's own store has comes first.
 */
export class KusciaStore {
  readonly #files: ArchiveFiles;
  readonly #catalog: Catalog;
  readonly #log: Logger;

  constructor(layout: string, catalog: Catalog, log: Logger) {
    this.#files = openFolderFiles(layout);
    this.#catalog = catalog;
    this.#log = log;
  }

  /** The node's own images together with those that have not been taken over. */
  async listBoth(): Promise<Image[]> {
    const waiting = await this.#listNotTakenOver();
    const images = new Map(this.#catalog.read().entries.map(({ image }) => [image.id, image]));
    for (const { image } of waiting) {
      const same = images.get(image.id);
      images.set(image.id, same ? { ...same, tags: [...same.tags, ...image.tags] } : image);
    }
    return [...images.values()];
  }

  /** Does nothing if no image has this full name or ID. */
  async takeOver(name: string, options: InstallOptions): Promise<void> {
    const catalog = this.#catalog;
    const waiting = (await this.#listNotTakenOver()).filter(({ image }) => hasName(image, name));
    for (const { image, offered } of waiting) {
      if (offered.layers.length === 0) {
        const { sizeBytes: _, ...builtin } = image;
        await catalog.update((records) => putImage(records, builtin));
        continue;
      }
      const planned = [planImage(offered, true)];
      await Staging.during(catalog, async (staging) =>
        commit(catalog, planned, await stageLayers(catalog, staging, planned, options)),
      );
    }
  }

  /** Keeps an image that is being removed from being taken over afterwards. */
  async dismiss(name: string): Promise<void> {
    const keys = (await this.#listOffers()).filter(({ image }) => hasName(image, name)).map(({ key }) => key);
    await this.#catalog.update((records) => {
      records.dismissed = [...new Set([...records.dismissed, ...keys])];
    });
  }

  async #listNotTakenOver(): Promise<Offer[]> {
    const all = await this.#listOffers();
    const { records, byName } = this.#catalog.read();
    return all.filter(({ key, image }) => !records.dismissed.includes(key) && !byName.has(image.tags[0] ?? image.id));
  }

  /** A damaged entry is left out, so that it stops neither the others nor a pull. */
  async #listOffers(): Promise<Offer[]> {
    const skip = (error: unknown): never[] => {
      this.#log.warn(`ignoring a part of Kuscia's image store: ${errorMessage(error)}`);
      return [];
    };
    try {
      return (
        await Promise.all(readLayoutEntries(this.#files).map((entry) => this.#readOffers(entry).catch(skip)))
      ).flat();
    } catch (error) {
      return skip(error);
    }
  }

  async #readOffers(entry: Descriptor): Promise<Offer[]> {
    const written = entry.annotations?.[REF_NAME] ?? '';
    // Kuscia puts the implied registry before any host that has no dot, such as `localhost:5000`.
    const name = (tryParseReference(written) ?? tryParseReference(written.replace(`${IMPLIED_REGISTRY}/`, '')))?.full;
    if (!name) return [];
    const offered = await readLayoutImage(this.#files, entry, name);
    const { tags, digests, layers } = offered;
    const { config, architecture } = parseConfiguration(offered.config);
    const sizeBytes = layers.reduce((sum, { size }) => sum + size, 0);
    const image = { id: computeDigest(offered.config), tags, digests, sizeBytes, config, architecture, pinned: true };
    return [{ key: `${name}@${entry.digest}`, image, offered }];
  }
}

function hasName({ id, tags, digests }: Image, name: string): boolean {
  return [id, ...tags, ...digests].includes(name);
}
