import { statfs } from 'node:fs/promises';
import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import { sleep } from '../time/timers.js';
import type { Image, ImageService } from './contract.js';
import { parseImageId, tryParseReference } from './reference.js';

const PERIOD_MS = 300_000;

export interface CollectionPolicy {
  /** How full the images' file system may get before anything is removed. 100 turns that off. */
  highPercent: number;
  /** How full it may stay. */
  lowPercent: number;
  /** How long a new image is left alone, so that the pod that pulled it can start. */
  minAgeMs: number;
}

export interface CollectorOptions extends CollectionPolicy {
  images: Pick<ImageService, 'list' | 'usage' | 'remove'>;
  /** The IDs or names of the images that containers have, and that unfinished pods will need. */
  inUse(): Promise<string[]>;
  /** Whether the node's policy would let a pod pull the image of this full name. */
  mayPull(name: string): boolean;
  log: Logger;
}

/** Frees the disk of images that can be pulled again, the longest unused first. */
export class ImageCollector {
  readonly #options: CollectorOptions;
  /** By image ID. Those that were there at the start count as old. */
  #seen: Map<string, { firstAt: number; usedAt: number }> | undefined;

  constructor(options: CollectorOptions) {
    this.#options = options;
  }

  /** Keeps the disk below the high mark until `signal` aborts. */
  async run(signal: AbortSignal): Promise<void> {
    const { highPercent, lowPercent, log } = this.#options;
    while (!signal.aborted) {
      try {
        await this.#listRemovable();
        if (highPercent < 100 && (await this.#readPercentUsed()) >= highPercent) {
          const goal = Math.min(lowPercent, highPercent);
          await this.reclaim(async () => signal.aborted || (await this.#readPercentUsed()) <= goal);
        }
      } catch (error) {
        log.warn(`cannot collect unused images: ${errorMessage(error)}`);
      }
      await sleep(PERIOD_MS, signal);
    }
  }

  /** Removes images until `isEnough` says so. Returns whether it did. */
  async reclaim(isEnough: () => boolean | Promise<boolean>): Promise<boolean> {
    const { images, log } = this.#options;
    const tried = new Set<string>();
    while (!(await isEnough())) {
      // Asked afresh each time, since a removal takes long enough for a pod to arrive.
      const next = (await this.#listRemovable()).find(({ id }) => !tried.has(id));
      if (!next) return false;
      tried.add(next.id);
      const name = next.tags[0] ?? next.digests[0] ?? next.id;
      await images.remove(next.id).then(
        () => log.info(`removed the unused image ${name} to free disk space`),
        (error: unknown) => log.warn(`cannot remove the unused image ${name}: ${errorMessage(error)}`),
      );
    }
    return true;
  }

  /** Notes which images are in use, and returns those that may go. */
  async #listRemovable(): Promise<Image[]> {
    const all = await this.#options.images.list();
    const unused = new Set(filterUnused(all, await this.#options.inUse()));
    const now = Date.now();
    const earlier = this.#seen;
    const ages = all.map((image) => {
      const { firstAt, usedAt } = earlier?.get(image.id) ?? { firstAt: earlier ? now : 0, usedAt: earlier ? now : 0 };
      return { image, firstAt, usedAt: unused.has(image) ? usedAt : now };
    });
    this.#seen = new Map(ages.map(({ image, ...times }) => [image.id, times]));
    return ages
      .filter(({ image, firstAt }) => unused.has(image) && now - firstAt >= this.#options.minAgeMs)
      .filter(({ image }) => this.#canPullAgain(image))
      .sort((a, b) => a.usedAt - b.usedAt)
      .map(({ image }) => image);
  }

  #canPullAgain({ pinned, kept, tags, digests }: Image): boolean {
    return !pinned && !kept && (tags.length > 0 ? tags : digests).every((name) => this.#options.mayPull(name));
  }

  async #readPercentUsed(): Promise<number> {
    const { blocks, bavail } = await statfs((await this.#options.images.usage()).path);
    return 100 * (1 - bavail / blocks);
  }
}

/** `used` holds IDs, and names as users write them. */
export function filterUnused(images: Image[], used: string[]): Image[] {
  const keys = new Set(used.map((text) => parseImageId(text) ?? tryParseReference(text)?.full));
  return images.filter(({ id, tags, digests }) => ![id, ...tags, ...digests].some((key) => keys.has(key)));
}
