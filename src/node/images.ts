import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import type { Image, ImageService } from '../images/contract.js';

export interface NodeImage {
  names: string[];
  sizeBytes: number;
}

/** kubelet's bound. */
const MAX_NAMES = 5;
/** A load or a removal is not announced, and shows after this long. */
const MAX_AGE_MS = 60_000;

/** The images that the Node's status lists, so that the scheduler can prefer a node that has a pod's. */
export class NodeImages {
  readonly #service: Pick<ImageService, 'list'>;
  readonly #max: number;
  readonly #log: Logger;
  #images: NodeImage[] | undefined;
  #readAt = Number.NEGATIVE_INFINITY;
  #isReading = false;

  constructor(service: Pick<ImageService, 'list'>, max: number, log: Logger) {
    this.#service = service;
    this.#max = max;
    this.#log = log;
  }

  /** Says that an image may have been pulled. */
  invalidate(): void {
    this.#readAt = Number.NEGATIVE_INFINITY;
  }

  /** The last list, if there is one yet. Reads the next in the background, so a slow runtime holds up no report. */
  list(): NodeImage[] | undefined {
    if (!this.#isReading && performance.now() - this.#readAt >= MAX_AGE_MS) void this.#read();
    return this.#images;
  }

  async #read(): Promise<void> {
    this.#isReading = true;
    this.#readAt = performance.now();
    try {
      this.#images = selectImages(await this.#service.list(), this.#max);
    } catch (error) {
      this.#log.debug(`cannot list the images: ${errorMessage(error)}`);
    }
    this.#isReading = false;
  }
}

/** The largest first, in an order that does not depend on the runtime's. */
function selectImages(images: Image[], max: number): NodeImage[] {
  return images
    .toSorted((a, b) => b.sizeBytes - a.sizeBytes || a.id.localeCompare(b.id))
    .map(({ digests, tags, sizeBytes }) => ({ names: selectNames(digests.toSorted(), tags.toSorted()), sizeBytes }))
    .filter(({ names }) => names.length > 0)
    .slice(0, max);
}

/** Lists digests before tags, as kubelet does. Past the limit, digests are dropped first, since pods mostly name tags. */
function selectNames(digests: string[], tags: string[]): string[] {
  return [...digests.slice(0, Math.max(0, MAX_NAMES - tags.length)), ...tags.slice(0, MAX_NAMES)];
}
