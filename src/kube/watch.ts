import type { IncomingMessage } from 'node:http';
import { type Backoff, delayAfter } from '../time/backoff.js';
import { sleep } from '../time/timers.js';
import type { KubeClient, RequestOptions } from './client.js';
import { type FailureStatus, hasStatus, KubeError } from './errors.js';
import { MAX_ANSWER_BYTES } from './exchange.js';
import type { KubeObject } from './types.js';

export interface WatchListener<T> {
  /** The whole collection, first and after any gap. What is not in it has been deleted; compare by UID. */
  replace(objects: T[]): void;
  put(object: T): void;
  drop(object: T): void;
  /** A watch is open, so changes arrive as they happen. Called for each new one. */
  connected?(): void;
  /** Changes do not arrive for now. It is tried again; `failures` counts from 1 in each outage. */
  failed?(error: unknown, failures: number): void;
  /** Ends the watch for good after this failure. */
  givesUpOn?(error: unknown): boolean;
}

export interface Selectors {
  fieldSelector?: string;
  labelSelector?: string;
}

export interface WatchOptions extends Selectors {
  signal: AbortSignal;
  /** The version of a list that the caller already has. The first list is then left out. */
  resourceVersion?: string;
  /** The server ends each watch after about this long, which proves the connection alive; 30 unless given. */
  periodSeconds?: number;
  backoff?: Backoff;
}

interface Page<T> {
  apiVersion: string;
  kind: string;
  metadata: { resourceVersion: string; continue?: string; remainingItemCount?: number };
  items: T[] | null;
}

type WatchEvent<T> =
  { type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK'; object: T } | { type: 'ERROR'; object: FailureStatus };

/** As client-go's pager asks for. */
const PAGE_SIZE = 500;
const BACKOFF: Backoff = { initialMs: 100, maxMs: 5000, jitter: 0.25 };
/** A watch that lasts this long ends an outage. One that ends sooner counts as a failure, so that nothing can spin. */
const STEADY_MS = 1000;
/**
 * A longer silence means a dead connection. Most servers send a bookmark every minute, but some send none while a
 * collection does not change, so a watch asks for at most a minute until it has seen one.
 */
const LONGEST_SILENCE_MS = 90_000;
const BOOKMARK_EVERY_SECONDS = 60;

/**
 * Reads a collection, page by page. The objects get their `kind` and `apiVersion`, which the server leaves out of lists.
 *
 * It never asks for `resourceVersion=0`, as kubelet's first list does: a stale cache could show a finished pod as one
 * that has yet to run, and the server would ignore the page size.
 */
export async function list<T extends KubeObject>(
  client: KubeClient,
  path: string,
  { fieldSelector, labelSelector, ...options }: Selectors & Omit<RequestOptions, 'query'> = {},
): Promise<{ items: T[]; resourceVersion: string }> {
  let items: T[] = [];
  let paging: { limit?: number; continue?: string } = { limit: PAGE_SIZE };
  for (;;) {
    let page: Page<T>;
    try {
      page = await client.get(path, { ...options, query: { fieldSelector, labelSelector, ...paging } });
    } catch (error) {
      if (!paging.continue || !hasStatus(error, 410)) throw error;
      // The snapshot was compacted between pages, and might be again. Start over in one piece, as client-go does.
      [items, paging] = [[], {}];
      continue;
    }
    const type = { apiVersion: page.apiVersion, kind: page.kind.replace(/List$/, '') };
    for (const item of page.items ?? []) items.push(dropManagedFields({ ...type, ...item }));
    if (!page.metadata.continue) return { items, resourceVersion: page.metadata.resourceVersion };
    paging = { limit: PAGE_SIZE, continue: page.metadata.continue };
  }
}

/** The size of a collection. It is read only if the server does not say. */
export async function count(client: KubeClient, path: string, signal: AbortSignal): Promise<number> {
  const { items, metadata } = await client.get<Page<KubeObject>>(path, { query: { limit: 1 }, signal });
  const remaining = metadata.continue ? metadata.remainingItemCount : 0;
  return remaining === undefined
    ? (await list(client, path, { signal })).items.length
    : (items?.length ?? 0) + remaining;
}

/**
 * Follows a collection until `signal` aborts, and never rejects. A watch that ends, breaks or falls silent resumes from
 * the last version seen. After anything else, such as an expired version or an outage, it lists afresh.
 */
export async function listAndWatch<T extends KubeObject>(
  client: KubeClient,
  path: string,
  listener: WatchListener<T>,
  options: WatchOptions,
): Promise<void> {
  const { signal, fieldSelector, labelSelector, periodSeconds = 30, backoff = BACKOFF } = options;
  let { resourceVersion } = options;
  let endpoint = client.endpoint;
  let failures = 0;
  let getsBookmarks = false;

  const take = (event: WatchEvent<T>): void => {
    if (event.type === 'ERROR') throw new KubeError(`watch ${path}`, event.object);
    resourceVersion = event.object.metadata.resourceVersion;
    if (event.type === 'BOOKMARK') getsBookmarks = true;
    else if (event.type === 'DELETED') listener.drop(dropManagedFields(event.object));
    else listener.put(dropManagedFields(event.object));
  };

  while (!signal.aborted) {
    let openedAt = Number.POSITIVE_INFINITY;
    let failure: unknown;
    try {
      if (resourceVersion === undefined || endpoint !== client.endpoint) {
        [endpoint, resourceVersion] = [client.endpoint, undefined];
        const listed = await list<T>(client, path, { fieldSelector, labelSelector, signal });
        resourceVersion = listed.resourceVersion;
        listener.replace(listed.items);
      }
      const seconds = getsBookmarks ? periodSeconds : Math.min(periodSeconds, BOOKMARK_EVERY_SECONDS);
      const timeoutSeconds = Math.ceil(seconds * (1 + Math.random() / 4));
      const query = { watch: true, allowWatchBookmarks: true, fieldSelector, labelSelector, timeoutSeconds };
      const stream = await client.stream(path, { signal, query: { ...query, resourceVersion } });
      openedAt = performance.now();
      listener.connected?.();
      const silenceMs = Math.min(timeoutSeconds * 1200, LONGEST_SILENCE_MS);
      const ending = await readLines(stream, silenceMs, (line) => take(JSON.parse(line)));
      if (ending === 'silent') {
        getsBookmarks = false;
        client.dropIdleConnections();
        failure = new KubeError(`watch ${path}`, { code: 0, message: 'the connection fell silent' });
      }
    } catch (error) {
      // An overloaded server is spared a new list.
      if (!hasStatus(error, 429)) resourceVersion = undefined;
      // An expired version is routine, and no failure.
      if (!hasStatus(error, 410)) failure = error;
    }
    if (signal.aborted) return;
    if (performance.now() - openedAt >= STEADY_MS) failures = 0;
    else failure ??= new KubeError(`watch ${path}`, { code: 0, message: 'the watch ended as soon as it began' });
    if (failure === undefined) continue;
    failures += 1;
    listener.failed?.(failure, failures);
    if (listener.givesUpOn?.(failure)) return;
    await sleep(delayAfter(failures, backoff), signal);
  }
}

/** Hands over each whole line as it arrives. Rejects only if `onLine` throws or a line is too long. */
function readLines(
  stream: IncomingMessage,
  silenceMs: number,
  onLine: (line: string) => void,
): Promise<'ended' | 'silent'> {
  return new Promise((resolve, reject) => {
    const silence = setTimeout(() => {
      resolve('silent');
      stream.destroy();
    }, silenceMs);
    let partial = '';
    stream.setEncoding('utf8').on('data', (chunk: string) => {
      if (stream.destroyed) return;
      silence.refresh();
      try {
        const lines = chunk.split('\n');
        lines[0] = partial + lines[0];
        partial = lines.pop() ?? '';
        if (partial.length > MAX_ANSWER_BYTES)
          throw new Error(`a watch event is larger than ${MAX_ANSWER_BYTES} bytes`);
        for (const line of lines) if (line) onLine(line);
      } catch (error) {
        reject(error);
        stream.destroy();
      }
    });
    stream.once('close', () => {
      clearTimeout(silence);
      resolve('ended');
    });
  });
}

/** They are often half of an object, and no caller of a list or a watch reads them. */
function dropManagedFields<T extends KubeObject>(object: T): T {
  const { managedFields: _, ...metadata } = object.metadata;
  object.metadata = metadata;
  return object;
}
