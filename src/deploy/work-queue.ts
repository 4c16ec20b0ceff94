type Task = () => Promise<void>;

/**
 * Runs up to `width` tasks at once, and one per key at a time. A task that still waits is replaced by the next of its
 * key, so the queue never holds more than there are keys.
 */
export class WorkQueue {
  readonly #width: number;
  readonly #onError: (error: unknown, key: string) => void;
  readonly #waiting = new Map<string, Task>();
  readonly #running = new Map<string, Promise<void>>();

  constructor(width: number, onError: (error: unknown, key: string) => void) {
    this.#width = width;
    this.#onError = onError;
  }

  add(key: string, task: Task): void {
    this.#waiting.set(key, task);
    this.#advance();
  }

  /** Drops what waits, and resolves when the rest has ended. */
  async close(): Promise<void> {
    this.#waiting.clear();
    await Promise.all(this.#running.values());
  }

  #advance(): void {
    for (const [key, task] of this.#waiting) {
      if (this.#running.size >= this.#width) return;
      if (this.#running.has(key)) continue;
      this.#waiting.delete(key);
      this.#running.set(key, this.#run(key, task));
    }
  }

  async #run(key: string, task: Task): Promise<void> {
    await Promise.resolve()
      .then(task)
      .catch((error) => this.#onError(error, key));
    this.#running.delete(key);
    this.#advance();
  }
}
