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
