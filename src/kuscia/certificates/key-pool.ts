import { generateRsaKey, type KeyPair } from './rsa.js';

/** While most of the pool is left, refilling waits this long for a run of pod starts to end. */
const QUIET_MS = 500;

/**
 * Keeps keys ready, since making one takes longer than starting a pod. Each is handed out once, and none is stored.
 * Spares are made one at a time, so that the other cores and Node.js's other threads stay free.
 */
export class KeyPool {
  readonly #size: number;
  readonly #signal: AbortSignal;
  readonly #generate: () => Promise<KeyPair>;
  readonly #ready: KeyPair[] = [];
  readonly #waiting: { resolve(key: KeyPair): void; reject(error: unknown): void }[] = [];
  readonly #quiet = setTimeout(() => this.#resume(), QUIET_MS).unref();
  #paused = false;
  #working = false;

  /** Spares are made until `signal` aborts. */
  constructor(size: number, signal: AbortSignal, generate: () => Promise<KeyPair> = generateRsaKey) {
    this.#size = size;
    this.#signal = signal;
    this.#generate = generate;
    void this.#work();
  }

  take(): Promise<KeyPair> {
    const spare = this.#ready.pop();
    const key = spare ?? new Promise<KeyPair>((resolve, reject) => this.#waiting.push({ resolve, reject }));
    this.#paused = this.#ready.length > this.#size / 2;
    this.#quiet.refresh();
    void this.#work();
    return Promise.resolve(key);
  }

  #resume(): void {
    this.#paused = false;
    void this.#work();
  }

  #needsKey(): boolean {
    return this.#waiting.length > 0 || (this.#ready.length < this.#size && !this.#paused && !this.#signal.aborted);
  }

  async #work(): Promise<void> {
    if (this.#working) return;
    this.#working = true;
    try {
      while (this.#needsKey()) {
        const key = await this.#generate();
        const waiter = this.#waiting.shift();
        if (waiter) waiter.resolve(key);
        else this.#ready.push(key);
      }
    } catch (error) {
      for (const waiter of this.#waiting.splice(0)) waiter.reject(error);
    } finally {
      this.#working = false;
    }
  }
}
