import { Semaphore } from '../time/semaphore.js';

type Work = () => Promise<void>;

/**
 * Works on up to `width` keys at once, and on each key one item at a time. An item that still waits is replaced by the
 * next of its key, so the queue never holds more than there are keys.
 */
export class WorkQueue {
  readonly #slots: Semaphore;
  readonly #onError: (error: unknown, key: string) => void;
  readonly #waiting = new Map<string, Work>();
  readonly #active = new Map<string, Promise<void>>();

  constructor(width: number, onError: (error: unknown, key: string) => void) {
    this.#slots = new Semaphore(width);
    this.#onError = onError;
  }

  add(key: string, work: Work): void {
    this.#waiting.set(key, work);
    if (!this.#active.has(key)) this.#active.set(key, this.#drain(key));
  }

  /** Drops what waits, and resolves when the rest has ended. */
  async close(): Promise<void> {
    this.#waiting.clear();
    await Promise.all(this.#active.values());
  }

  async #drain(key: string): Promise<void> {
    const runLatest = async (): Promise<void> => {
      const work = this.#waiting.get(key);
      this.#waiting.delete(key);
      await work?.();
    };
    while (this.#waiting.has(key)) await this.#slots.take(runLatest).catch((error) => this.#onError(error, key));
    this.#active.delete(key);
  }
}
