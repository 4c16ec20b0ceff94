import { errorMessage, UserError } from '../errors/errors.js';
import { sameContent } from '../kube/compare.js';
import type { KubeObject } from '../kube/types.js';
import { sleep } from '../time/timers.js';

export interface ReadOptions {
  /** Asks the source first, however fresh the copy is. */
  bypassCache?: boolean;
}

export interface Reading<T> {
  /** The caller's own copy. */
  value: T;
  /** Why the last refresh failed, if it did. The value is then the one from before. */
  stale?: string;
}

export interface Fetcher<T> {
  /** Fails only if the source has never answered. */
  read(options?: ReadOptions): Promise<Reading<T>>;
}

/** The failure of a source that is itself a cache, with the copy that it still has. */
export class Outdated extends Error {
  override readonly name = 'Outdated';
  readonly value: unknown;

  constructor(message: string, value: unknown) {
    super(message);
    this.value = value;
  }
}

/** A copy that is refreshed when it is read and has aged. A failure is cached too, so a failing source is not asked more often. */
export class Cached<T> implements Fetcher<T> {
  readonly #fetch: () => Promise<T>;
  readonly #ttlMs: number;
  #value: T | undefined;
  #failure: unknown;
  #expiresAt = Number.NEGATIVE_INFINITY;
  #running: Promise<void> | undefined;
  #queued: Promise<void> | undefined;

  /** `known` serves as the stale copy until the source has answered. */
  constructor(fetch: () => Promise<T>, ttlMs: number, known?: T) {
    this.#fetch = fetch;
    this.#ttlMs = ttlMs;
    this.#value = known;
  }

  async read({ bypassCache }: ReadOptions = {}): Promise<Reading<T>> {
    if (bypassCache && this.#running) {
      // The answer that is on its way may be from before this call.
      await (this.#queued ??= this.#running.then(() => {
        this.#queued = undefined;
        return this.#refresh();
      }));
    } else if (bypassCache || performance.now() >= this.#expiresAt) {
      await this.#refresh();
    }
    if (this.#value === undefined) throw this.#failure;
    const value = structuredClone(this.#value);
    return this.#failure === undefined ? { value } : { value, stale: errorMessage(this.#failure) };
  }

  /** Called after each refresh that succeeds. */
  protected refreshed?(before: T | undefined, now: T): void;

  #refresh(): Promise<void> {
    return (this.#running ??= this.#ask().finally(() => {
      this.#running = undefined;
    }));
  }

  async #ask(): Promise<void> {
    const before = this.#value;
    try {
      this.#value = await this.#fetch();
      this.#failure = undefined;
    } catch (error) {
      this.#failure = error;
      if (error instanceof Outdated) this.#value = error.value as T;
      return;
    } finally {
      this.#expiresAt = performance.now() + this.#ttlMs;
    }
    this.refreshed?.(before, this.#value);
  }
}

export interface CustomResource extends KubeObject {
  spec?: Record<string, unknown>;
  status?: Record<string, unknown>;
}

/** Each callback also gets the first version that is fetched. */
export interface ResourceListener {
  /** Anything in the object has changed. */
  onChange?(resource: CustomResource): void;
  onStatusChange?(resource: CustomResource): void;
}

export interface ResourceFetcher extends Fetcher<CustomResource> {
  /** Fails if the name is taken. */
  addListener(name: string, listener: ResourceListener): void;
  /** Fails if the name is unknown. */
  removeListener(name: string): void;
  /** Keeps listeners informed until `signal` aborts. */
  run?(signal: AbortSignal): Promise<void>;
}

/** A cached object with listeners. It is fetched unasked only while it has some. */
export class CachedResource extends Cached<CustomResource> implements ResourceFetcher {
  readonly #listeners = new Map<string, ResourceListener>();
  readonly #ttlMs: number;
  readonly #onError: (error: unknown) => void;

  /** `onError` gets what a listener throws. */
  constructor(fetch: () => Promise<CustomResource>, ttlMs: number, onError: (error: unknown) => void) {
    super(fetch, ttlMs);
    this.#ttlMs = ttlMs;
    this.#onError = onError;
  }

  addListener(name: string, listener: ResourceListener): void {
    if (this.#listeners.has(name)) throw new UserError(`there is a listener named ${name} already`);
    this.#listeners.set(name, listener);
  }

  removeListener(name: string): void {
    if (!this.#listeners.delete(name)) throw new UserError(`there is no listener named ${name}`);
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      if (this.#listeners.size > 0) await this.read({ bypassCache: true }).catch(this.#onError);
      await sleep(this.#ttlMs, signal);
    }
  }

  protected override refreshed(before: CustomResource | undefined, now: CustomResource): void {
    if (before && sameContent(before, now)) return;
    const hasNewStatus = !before || !sameContent(before.status, now.status);
    for (const listener of this.#listeners.values()) {
      try {
        listener.onChange?.(structuredClone(now));
        if (hasNewStatus) listener.onStatusChange?.(structuredClone(now));
      } catch (error) {
        this.#onError(error);
      }
    }
  }
}
