import type { Logger } from 'pino';
import { messageOf } from '../../errors/errors.js';
import { untilAborted, withTimeout } from '../../time/timers.js';
import type { Catalog } from './catalog.js';
import { hasLeftovers, makeDurable, sweep, unsyncedIn } from './upkeep.js';

/** A sync straight after a pull would compete with the start of the pod that waited for it. */
const SYNC_DELAY_MS = 10_000;
const CLOSE_PATIENCE_MS = 750;

/** The upkeep that nobody waits for. It begins with whatever an earlier process left undone. */
export class Background {
  readonly #catalog: Catalog;
  readonly #log: Logger;
  #tasks: Promise<void> = Promise.resolve();
  #syncTimer: NodeJS.Timeout | undefined;

  constructor(catalog: Catalog, log: Logger) {
    this.#catalog = catalog;
    this.#log = log;
    if (hasLeftovers(catalog)) this.sweep();
    this.syncSoon();
  }

  sweep(): void {
    this.#queue(sweep);
  }

  syncSoon(): void {
    if (this.#syncTimer || unsyncedIn(this.#catalog.read().records).length === 0) return;
    this.#syncTimer = setTimeout(() => this.#sync(), SYNC_DELAY_MS).unref();
  }

  /** Gives the rest a moment. It is safe to cut short, and the next process to open the store takes it up. */
  async close(): Promise<void> {
    if (this.#syncTimer) this.#sync();
    await withTimeout(CLOSE_PATIENCE_MS, undefined, (signal) => Promise.race([this.#tasks, untilAborted(signal)]));
  }

  #sync(): void {
    clearTimeout(this.#syncTimer);
    this.#syncTimer = undefined;
    this.#queue(makeDurable);
  }

  #queue(task: (catalog: Catalog) => Promise<void>): void {
    this.#tasks = this.#tasks
      .then(() => task(this.#catalog))
      .catch((error: unknown) => this.#log.warn(`cannot tidy the image store: ${messageOf(error)}`));
  }
}
