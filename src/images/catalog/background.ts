import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { waitAtMost } from '../../time/timers.js';
import type { Catalog } from './catalog.js';
import { hasLeftovers, listUnsynced, makeDurable, sweep } from './upkeep.js';

/** A sync during a pull, or straight after it, would hold up the pods that wait for that pull. */
const SYNC_DELAY_MS = 10_000;
/** Bounds the delay, so that continuous pulls cannot postpone the sync for ever. */
const LONGEST_SYNC_DELAY_MS = 60_000;
const CLOSE_PATIENCE_MS = 750;

/** Sweeps and syncs the store in the background, starting with whatever an earlier process left undone. */
export class Background {
  readonly #catalog: Catalog;
  readonly #log: Logger;
  #tasks: Promise<void> = Promise.resolve();
  #pulls = 0;
  /** Set while a sync is owed. */
  #syncDeadline: number | undefined;
  #syncTimer: NodeJS.Timeout | undefined;

  constructor(catalog: Catalog, log: Logger) {
    this.#catalog = catalog;
    this.#log = log;
    if (hasLeftovers(catalog)) this.sweep();
    this.#noteUnsynced();
    this.#planSync();
  }

  sweep(): void {
    this.#queue(sweep);
  }

  /** Runs a pull. What it leaves unsynced, and what earlier ones did, is synced once pulls have paused. */
  async syncAfter<T>(pull: () => Promise<T>): Promise<T> {
    this.#pulls++;
    this.#planSync();
    try {
      const pulled = await pull();
      this.#noteUnsynced();
      return pulled;
    } finally {
      this.#pulls--;
      this.#planSync();
    }
  }

  /** Waits briefly for pending work. Cutting it short is safe: the next process to open the store resumes it. */
  async close(): Promise<void> {
    if (this.#syncDeadline !== undefined) this.#sync();
    await waitAtMost(CLOSE_PATIENCE_MS, undefined, this.#tasks);
  }

  #noteUnsynced(): void {
    if (listUnsynced(this.#catalog.read().records).length > 0)
      this.#syncDeadline ??= performance.now() + LONGEST_SYNC_DELAY_MS;
  }

  #planSync(): void {
    if (this.#syncDeadline === undefined) return;
    const leftMs = Math.max(0, this.#syncDeadline - performance.now());
    clearTimeout(this.#syncTimer);
    this.#syncTimer = setTimeout(
      () => this.#sync(),
      this.#pulls > 0 ? leftMs : Math.min(leftMs, SYNC_DELAY_MS),
    ).unref();
  }

  #sync(): void {
    clearTimeout(this.#syncTimer);
    this.#syncDeadline = undefined;
    this.#queue(makeDurable);
  }

  #queue(task: (catalog: Catalog) => Promise<void>): void {
    this.#tasks = this.#tasks
      .then(() => task(this.#catalog))
      .catch((error: unknown) => this.#log.warn(`cannot tidy the image store: ${errorMessage(error)}`));
  }
}
