import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import type { KubeClient } from '../../kube/client.js';
import type { KubeObject } from '../../kube/types.js';
import { list, listAndWatch, type WatchListener } from '../../kube/watch.js';
import { sleep } from '../../time/timers.js';
import { retryUntilAuthorized } from './authorizer.js';

export interface ListSpec {
  path: string;
  fieldSelector?: string;
  /** How long it is still watched after its last reader has left. */
  lingerMs?: number;
}

/** A watch costs a connection and a handshake, so it opens only after the pod's start. A short job never opens one. */
const WATCH_AFTER_MS = 500;
/** A node may hold hundreds of these watches, so they are renewed and retried slowly. */
const WATCH_PACE = { periodSeconds: 480, backoff: { initialMs: 200, maxMs: 15_000, jitter: 0.25 } };

/** The lists that pods read, each fetched and watched once however many read it. */
export class SharedLists {
  readonly #client: KubeClient;
  readonly #log: Logger;
  readonly #lists = new Map<string, SharedList>();
  #closed = false;

  constructor(client: KubeClient, log: Logger) {
    this.#client = client;
    this.#log = log;
  }

  open(spec: ListSpec): SharedList {
    if (this.#closed) throw new Error('the connection to the API server is closed');
    const key = `${spec.path}?${spec.fieldSelector}`;
    const shared = this.#lists.get(key) ?? new SharedList(this.#client, spec, this.#log, () => this.#lists.delete(key));
    this.#lists.set(key, shared);
    return shared;
  }

  close(): void {
    this.#closed = true;
    for (const shared of this.#lists.values()) shared.close();
  }
}

export interface Reader {
  onChange?(): void;
}

export class SharedList {
  readonly #client: KubeClient;
  readonly #spec: ListSpec;
  readonly #log: Logger;
  readonly #onClosed: () => void;
  readonly #readers = new Set<Reader>();
  /** By name. Absent until the API server has answered once. */
  #objects: Map<string, KubeObject> | undefined;
  #fetching: Promise<void> | undefined;
  #watch = new AbortController();
  #isWatched = false;
  /** Counted from the first reader, or a stream of new pods would put the watch off for ever. */
  readonly #watchFrom: number;
  #linger: NodeJS.Timeout | undefined;

  constructor(client: KubeClient, spec: ListSpec, log: Logger, onClosed: () => void) {
    this.#client = client;
    this.#spec = spec;
    this.#log = log;
    this.#onClosed = onClosed;
    this.#watchFrom = performance.now() + (spec.lingerMs ? 0 : WATCH_AFTER_MS);
  }

  /**
   * A new reader is answered from memory only while a watch keeps that current. A missing object is always fetched
   * again, since it is usually made just before its pod. With the API server away, the last known list is used.
   */
  async read(reader: Reader): Promise<KubeObject[]> {
    clearTimeout(this.#linger);
    const isKeptCurrent = this.#isWatched && (this.#objects?.size !== 0 || !this.#spec.fieldSelector);
    const isCurrent = this.#objects && (isKeptCurrent || this.#readers.has(reader));
    this.#readers.add(reader);
    if (!isCurrent) {
      this.#fetching ??= this.#fetch();
      await this.#fetching;
    }
    return [...(this.#objects?.values() ?? [])];
  }

  leave(reader: Reader): void {
    if (!this.#readers.delete(reader) || this.#readers.size > 0) return;
    if (this.#spec.lingerMs) this.#linger = setTimeout(() => this.close(), this.#spec.lingerMs);
    else this.close();
  }

  close(): void {
    clearTimeout(this.#linger);
    this.#readers.clear();
    this.#watch.abort();
    this.#onClosed();
  }

  async #fetch(): Promise<void> {
    const { path, fieldSelector } = this.#spec;
    this.#watch.abort();
    this.#watch = new AbortController();
    this.#isWatched = false;
    const { signal } = this.#watch;
    let resourceVersion: string | undefined;
    try {
      const listed = await retryUntilAuthorized(() =>
        list(this.#client, path, { fieldSelector, signal, timeoutMs: 10_000 }),
      );
      resourceVersion = listed.resourceVersion;
      if (this.#objects) this.#replace(listed.items);
      else this.#objects = byName(listed.items);
    } catch (error) {
      if (!this.#objects) throw error;
    } finally {
      this.#fetching = undefined;
      void this.#follow(resourceVersion, signal);
    }
  }

  async #follow(resourceVersion: string | undefined, signal: AbortSignal): Promise<void> {
    const { path, fieldSelector } = this.#spec;
    const listener: WatchListener<KubeObject> = {
      replace: (objects) => this.#replace(objects),
      put: (object) => {
        this.#objects?.set(object.metadata.name, object);
        this.#announce();
      },
      drop: (object) => {
        this.#objects?.delete(object.metadata.name);
        this.#announce();
      },
      connected: () => {
        this.#isWatched = true;
      },
      failed: (error) => {
        this.#isWatched = false;
        this.#log.debug(`cannot watch for changes at present: ${errorMessage(error)}`);
      },
    };
    // A pod may be waiting for what is missing.
    if (this.#objects?.size !== 0) await sleep(this.#watchFrom - performance.now(), signal);
    await listAndWatch(this.#client, path, listener, { ...WATCH_PACE, fieldSelector, resourceVersion, signal });
  }

  #replace(objects: KubeObject[]): void {
    const before = this.#objects;
    this.#objects = byName(objects);
    const isKnown = ({ metadata }: KubeObject): boolean =>
      before?.get(metadata.name)?.metadata.resourceVersion === metadata.resourceVersion;
    if (before?.size !== objects.length || !objects.every(isKnown)) this.#announce();
  }

  #announce(): void {
    for (const reader of this.#readers) reader.onChange?.();
  }
}

function byName(objects: KubeObject[]): Map<string, KubeObject> {
  return new Map(objects.map((object) => [object.metadata.name, object]));
}
