/** Lets `width` callers work at once. The others wait, in the order in which they came. */
export class Semaphore {
  readonly #waiting: (() => void)[] = [];
  #width: number;
  #working = 0;

  constructor(width: number) {
    this.#width = width;
  }

  get idle(): boolean {
    return this.#working === 0;
  }

  resize(width: number): void {
    this.#width = width;
    this.#admit();
  }

  async take<T>(work: () => Promise<T>): Promise<T> {
    await new Promise<void>((resolve) => {
      this.#waiting.push(resolve);
      this.#admit();
    });
    try {
      return await work();
    } finally {
      this.#working -= 1;
      this.#admit();
    }
  }

  #admit(): void {
    while (this.#working < this.#width && this.#waiting.length > 0) {
      this.#working += 1;
      this.#waiting.shift()?.();
    }
  }
}

/** Lets one caller at a time work on each key. */
export class KeyedLock {
  readonly #locks = new Map<string, Semaphore>();

  async hold<T>(key: string, work: () => Promise<T>): Promise<T> {
    const lock = this.#locks.get(key) ?? new Semaphore(1);
    this.#locks.set(key, lock);
    try {
      return await lock.take(work);
    } finally {
      if (lock.idle && this.#locks.get(key) === lock) this.#locks.delete(key);
    }
  }
}
