import { generateKeyPair } from 'node:crypto';
import { availableParallelism } from 'node:os';
import { promisify } from 'node:util';

export interface KeyPair {
  /** PKCS#1, in PEM. */
  privatePem: string;
  /** SubjectPublicKeyInfo, in DER. */
  publicKey: Buffer;
}

/** While most of the pool is left, refilling waits this long for a run of pod starts to end. */
const QUIET_MS = 500;
/** One key for each core, but leave a thread of Node.js's pool free for files and name lookups. */
const MAX_AT_ONCE = Math.max(1, Math.min(availableParallelism(), (Number(process.env.UV_THREADPOOL_SIZE) || 4) - 1));

export async function generateRsaKey(): Promise<KeyPair> {
  const { privateKey, publicKey } = await promisify(generateKeyPair)('rsa', {
    modulusLength: 2048,
    privateKeyEncoding: { type: 'pkcs1', format: 'pem' },
    publicKeyEncoding: { type: 'spki', format: 'der' },
  });
  return { privatePem: privateKey, publicKey };
}

/**
 * Keeps keys ready, since making one takes longer than starting a pod. Each is handed out once, and none is stored.
 * Spares are made one at a time, so that the other cores stay free. While a pod waits, `maxAtOnce` are.
 */
export class KeyPool {
  readonly #size: number;
  readonly #signal: AbortSignal;
  readonly #generate: () => Promise<KeyPair>;
  readonly #maxAtOnce: number;
  readonly #ready: KeyPair[] = [];
  readonly #waiting: { resolve(key: KeyPair): void; reject(error: unknown): void }[] = [];
  readonly #quiet = setTimeout(() => this.#resume(), QUIET_MS).unref();
  #paused = false;
  #generating = 0;

  /** Spares are made until `signal` aborts. */
  constructor(size: number, signal: AbortSignal, { generate = generateRsaKey, maxAtOnce = MAX_AT_ONCE } = {}) {
    this.#size = size;
    this.#signal = signal;
    this.#generate = generate;
    this.#maxAtOnce = maxAtOnce;
    this.#fill();
  }

  take(): Promise<KeyPair> {
    const spare = this.#ready.pop();
    const key = spare ?? new Promise<KeyPair>((resolve, reject) => this.#waiting.push({ resolve, reject }));
    this.#paused = this.#ready.length > this.#size / 2;
    this.#quiet.refresh();
    this.#fill();
    return Promise.resolve(key);
  }

  #resume(): void {
    this.#paused = false;
    this.#fill();
  }

  #fill(): void {
    const spares = this.#paused || this.#signal.aborted ? 0 : this.#size - this.#ready.length;
    const wanted = Math.min(this.#waiting.length + spares, this.#waiting.length > 0 ? this.#maxAtOnce : 1);
    while (this.#generating < wanted) {
      this.#generating += 1;
      this.#generate().then(
        (key) => {
          this.#generating -= 1;
          const waiter = this.#waiting.shift();
          if (waiter) waiter.resolve(key);
          else this.#ready.push(key);
          this.#fill();
        },
        (error) => {
          this.#generating -= 1;
          for (const waiter of this.#waiting.splice(0)) waiter.reject(error);
        },
      );
    }
  }
}
