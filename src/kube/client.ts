import type { IncomingHttpHeaders, IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import type { Duplex } from 'node:stream';
import { hasCode } from '../errors/errors.js';
import { publishActivity, secondsSince } from '../log/activity.js';
import { sleep } from '../time/timers.js';
import { Connections, type Use } from './connections.js';
import { type Credential, checkEndpoint, type Endpoint } from './endpoint.js';
import { createNoAnswerError, isNotFound, parseRefusal } from './errors.js';
import { type Answer, exchange, isSuccess } from './exchange.js';
import { type Query, withQuery } from './paths.js';
import { escapeForYaml } from './plain-data.js';

export interface ClientOptions {
  /** How many calls may be under way at once, each on a connection of its own; 16 unless given. Others wait. */
  connections?: number;
  /** For a whole call, its wait for a connection included, or for a stream's headers; 30 s unless given. */
  timeoutMs?: number;
}

export interface RequestOptions {
  query?: Query;
  headers?: OutgoingHttpHeaders;
  signal?: AbortSignal;
  timeoutMs?: number;
}

export interface Upgrade {
  socket: Duplex;
  /** Bytes of the new protocol that came with the answer. */
  head: Buffer;
  headers: IncomingHttpHeaders;
}

const PATCH_TYPES = {
  strategic: 'application/strategic-merge-patch+json',
  merge: 'application/merge-patch+json',
  /** Server-side apply, which needs `query: { fieldManager }`. */
  apply: 'application/apply-patch+yaml',
};

/** Retry-After is obeyed up to this long. An API server asks for a few seconds. */
const MAX_RETRY_AFTER_MS = 60_000;
/** With less time than this, a repeat would turn a plain refusal into a timeout, whose outcome is unknown. */
const MIN_RETRY_TIME_MS = 1000;

/**
 * A thin client of the Kubernetes API, by path (see `apiPath`) and in JSON. A failure is a `KubeError`, or the reason
 * of the caller's own signal. Whether to try again is the caller's decision, except after a 429 with Retry-After: that
 * call waits as long as it is told to, and is repeated if its time is not up. A body that is a Buffer is sent as it is.
 */
export class KubeClient {
  readonly #options: ClientOptions;
  /** One for each call that waits after a 429. */
  readonly #pauses = new Set<AbortController>();
  /** Shared with every lane. */
  #target: { endpoint: Endpoint; pools: Map<KubeClient, Connections> };

  constructor(endpoint: Endpoint, options: ClientOptions = {}) {
    checkEndpoint(endpoint);
    this.#options = options;
    this.#target = { endpoint, pools: new Map() };
  }

  get endpoint(): Endpoint {
    return this.#target.endpoint;
  }

  /** A client of the same server with connections of its own, so that its calls and these never wait for each other. */
  lane(options: ClientOptions): KubeClient {
    const lane = new KubeClient(this.endpoint, options);
    lane.#target = this.#target;
    return lane;
  }

  /** Takes up a new address or credential, in every lane. Streams are broken off; watches then list afresh. */
  retarget(endpoint: Endpoint): void {
    checkEndpoint(endpoint);
    this.#target.endpoint = endpoint;
    for (const pool of this.#target.pools.values()) pool.retire();
    this.#target.pools.clear();
  }

  get<T>(path: string, options?: RequestOptions): Promise<T> {
    return this.#call('GET', path, undefined, options);
  }

  /** Like `get`, but answers undefined if the API server says that there is no such thing. */
  async find<T>(path: string, options?: RequestOptions): Promise<T | undefined> {
    try {
      return await this.get<T>(path, options);
    } catch (error) {
      if (isNotFound(error)) return undefined;
      throw error;
    }
  }

  create<T>(path: string, object: object, options?: RequestOptions): Promise<T> {
    return this.#call('POST', path, object, options);
  }

  update<T>(path: string, object: object, options?: RequestOptions): Promise<T> {
    return this.#call('PUT', path, object, options);
  }

  patch<T>(path: string, type: keyof typeof PATCH_TYPES, patch: object, options?: RequestOptions): Promise<T> {
    const headers = { 'content-type': PATCH_TYPES[type], ...options?.headers };
    const body = type === 'apply' ? Buffer.from(escapeForYaml(String(encode(patch)))) : patch;
    return this.#call('PATCH', path, body, { ...options, headers });
  }

  /** `deleteOptions` is the API's own, such as `{ gracePeriodSeconds: 0, preconditions: { uid } }`. */
  async delete(path: string, deleteOptions?: object, options?: RequestOptions): Promise<void> {
    await this.#send('call', 'DELETE', path, encode(deleteOptions), options);
  }

  /** Opens a watch or a log. The answer runs until it ends, is destroyed, or `options.signal` aborts. */
  async stream(path: string, options?: RequestOptions): Promise<IncomingMessage> {
    return (await this.#send('stream', 'GET', path, undefined, options)).response;
  }

  /** Switches to the protocol in `headers.upgrade`, for exec, attach or port-forward. The caller owns the socket. */
  async upgrade(path: string, options: RequestOptions): Promise<Upgrade> {
    const headers = { connection: 'Upgrade', ...options.headers };
    const { response, upgraded } = await this.#send('upgrade', 'POST', path, undefined, { ...options, headers });
    if (upgraded) return { ...upgraded, headers: response.headers };
    response.destroy();
    throw parseRefusal(`POST ${path}`, response.statusCode ?? 0, 'the connection was not upgraded');
  }

  /** Call it when a connection has died silently: the idle ones usually have too, and each would cost a timeout. */
  dropIdleConnections(): void {
    for (const pool of this.#target.pools.values()) pool.dropIdle();
  }

  /** Closes this lane's connections, in use or not. A later call opens new ones. */
  close(): void {
    for (const pause of this.#pauses) pause.abort();
    this.#target.pools.get(this)?.close();
    this.#target.pools.delete(this);
  }

  async #call<T>(method: string, path: string, object: object | undefined, options?: RequestOptions): Promise<T> {
    const { text } = await this.#send('call', method, path, encode(object), options);
    try {
      return JSON.parse(text);
    } catch {
      throw createNoAnswerError(
        `${method} ${path}`,
        this.endpoint.server,
        'what came back is not JSON; is it an API server?',
      );
    }
  }

  async #send(
    use: Use,
    method: string,
    path: string,
    body?: string | Buffer,
    options: RequestOptions = {},
  ): Promise<Answer> {
    const { signal, timeoutMs = this.#options.timeoutMs ?? 30_000 } = options;
    const deadline = performance.now() + timeoutMs;
    const { credentials, server } = this.endpoint;
    const asked = credentials?.current() ?? {};
    const credential = asked instanceof Promise ? await asked : asked;
    signal?.throwIfAborted();

    const headers: OutgoingHttpHeaders = { accept: 'application/json, */*', 'user-agent': 'skiff' };
    if (credential.authorization) headers.authorization = credential.authorization;
    if (body !== undefined) {
      headers['content-type'] = 'application/json';
      headers['content-length'] = Buffer.byteLength(body);
    }
    const pool = this.#getPool(credential);
    const request = pool.request(use, method, withQuery(path, options.query), { ...headers, ...options.headers });

    const began = performance.now();
    const publish = (code = 0): void =>
      publishActivity({ kind: 'request', method, server, code, seconds: secondsSince(began) });
    let answer: Answer;
    try {
      answer = await exchange(request, { body, streaming: use !== 'call', timeoutMs, signal });
      publish(answer.response.statusCode);
    } catch (error) {
      signal?.throwIfAborted();
      publish();
      if (hasCode(error, 'ETIMEDOUT')) this.dropIdleConnections();
      else pool.dropIdle();
      // The server may close an idle connection just as it is used again. Only a POST is unsafe to repeat.
      const wasStale = request.reusedSocket && hasCode(error, 'ECONNRESET', 'EPIPE');
      const isOpen = this.#target.pools.get(this) === pool;
      if (wasStale && isOpen && method !== 'POST') return this.#send(use, method, path, body, options);
      throw createNoAnswerError(
        `${method} ${path}`,
        pool.proxy ? `${server} through the proxy ${pool.proxy.host}` : server,
        error,
      );
    }
    if (answer.upgraded || isSuccess(answer.response)) return answer;
    if (answer.response.statusCode === 401) credentials?.refused?.();
    const retryAfterMs = readRetryAfter(answer.response);
    // Wait even if no time will be left, or the caller's own retry would come too soon.
    if (retryAfterMs && (await this.#pause(retryAfterMs, signal))) {
      const leftMs = Math.floor(deadline - performance.now());
      if (leftMs >= MIN_RETRY_TIME_MS) return this.#send(use, method, path, body, { ...options, timeoutMs: leftMs });
    }
    throw parseRefusal(`${method} ${path}`, answer.response.statusCode ?? 0, answer.text);
  }

  /** Answers false if the lane was closed meanwhile. */
  async #pause(ms: number, signal: AbortSignal | undefined): Promise<boolean> {
    const pause = new AbortController();
    this.#pauses.add(pause);
    const abort = (): void => pause.abort();
    signal?.addEventListener('abort', abort);
    await sleep(ms, pause.signal);
    signal?.removeEventListener('abort', abort);
    this.#pauses.delete(pause);
    signal?.throwIfAborted();
    return !pause.signal.aborted;
  }

  #getPool(credential: Credential): Connections {
    const known = this.#target.pools.get(this);
    if (known && known.cert === credential.cert) return known;
    const pool = new Connections(this.endpoint, credential, this.#options.connections ?? 16);
    known?.retire();
    this.#target.pools.set(this, pool);
    return pool;
  }
}

function encode(body: object | undefined): string | Buffer | undefined {
  return body === undefined || Buffer.isBuffer(body) ? body : JSON.stringify(body);
}

/** How long a 429 asks the client to wait, in milliseconds. The header holds seconds or, from some gateways, a date. */
function readRetryAfter({ statusCode, headers }: IncomingMessage): number | undefined {
  const text = headers['retry-after'];
  if (statusCode !== 429 || !text) return undefined;
  const ms = /^\d+$/.test(text) ? Number(text) * 1000 : Date.parse(text) - Date.now();
  return Math.min(Math.max(ms || 0, 1000), MAX_RETRY_AFTER_MS);
}
