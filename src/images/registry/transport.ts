import { Agent, type IncomingHttpHeaders, type IncomingMessage, request } from 'node:http';
import type { Duplex } from 'node:stream';
import { getRequestTarget } from '../../net/connect.js';
import { withTimeout } from '../../time/timers.js';
import { MAX_DOCUMENT_BYTES } from '../oci/documents.js';
import { tooLargeError } from '../oci/resolve.js';
import { chooseProxy, connect, type Route } from './connect.js';
import { DownloadRate } from './download-rate.js';
import { connectionError, RegistryError, stallError } from './faults.js';
import { findRegistrySettings, type NetworkSettings } from './settings.js';

const DEFAULT_STALL_MS = 30_000;
const MAX_REDIRECTS = 10;

export interface RegistryRequest {
  method?: string;
  headers?: Record<string, string>;
  /** Sent to the URL's own origin, and never to one that it redirects to. */
  authorization?: string;
  body?: string;
  /** The caller checks the answer against a digest, so it may come over plain HTTP. */
  isVerified?: boolean;
  /** Given where several calls make up one download. */
  rate?: DownloadRate;
}

export interface Reply {
  /** Who answered, after any redirects. */
  url: URL;
  status: number;
  headers: IncomingHttpHeaders;
  body: AsyncIterable<Buffer>;
  /** Stops the body, if it has not been read. */
  discard(): void;
}

/** HTTP for one pull: proxies, certificates, redirects and limits on slowness. Its faults are `RegistryError`s. */
export class Transport {
  readonly #registry: string;
  readonly #network: NetworkSettings;
  readonly #signal: AbortSignal;
  readonly #stallMs: number;
  readonly #agents = new Map<string, Agent>();

  constructor(registry: string, network: NetworkSettings, signal: AbortSignal) {
    this.#registry = registry;
    this.#network = network;
    this.#signal = signal;
    this.#stallMs = network.stallMs ?? DEFAULT_STALL_MS;
  }

  async send(first: URL, call: RegistryRequest): Promise<Reply> {
    let url = first;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const reply = await this.#exchange(url, url.origin === first.origin ? call : withoutSecrets(call));
      const { location } = reply.headers;
      if (![301, 302, 303, 307, 308].includes(reply.status) || !location) return reply;
      reply.discard();
      const next = URL.canParse(location, url.href) ? new URL(location, url) : undefined;
      const mayBePlain = call.isVerified || url.protocol === 'http:';
      if (next?.protocol !== 'https:' && !(next?.protocol === 'http:' && mayBePlain)) {
        throw new RegistryError(`${url.host} redirects to an address that is not HTTPS; correct its external URL`);
      }
      url = next;
    }
    throw new RegistryError(`${first.host} redirects more than ${MAX_REDIRECTS} times; correct its external URL`);
  }

  close(): void {
    for (const agent of this.#agents.values()) agent.destroy();
  }

  async #exchange(url: URL, { method, headers, authorization, body, rate }: RegistryRequest): Promise<Reply> {
    const route = this.#chooseRoute(url);
    const target = getRequestTarget(route, url.pathname + url.search);
    const options = {
      agent: this.#getAgent(route),
      method,
      path: target.path,
      headers: {
        host: url.host,
        'user-agent': 'skiff',
        'accept-encoding': 'identity',
        ...headers,
        ...(authorization && { authorization }),
        ...target.headers,
      },
    };
    const response = await this.#withStallTimeout(route, (signal) => {
      return new Promise<IncomingMessage>((resolve, reject) => {
        request({ ...options, signal }, resolve)
          .on('error', reject)
          .end(body);
      });
    });
    return {
      url,
      status: response.statusCode ?? 0,
      headers: response.headers,
      body: this.#read(route, response, rate ?? new DownloadRate()),
      discard: () => (response.complete ? response.resume() : response.destroy()),
    };
  }

  /** Only time spent waiting for the server counts as silence, not time that the reader takes. */
  async *#read(route: Route, response: IncomingMessage, rate: DownloadRate): AsyncGenerator<Buffer> {
    let isWaiting = true;
    const giveUp = (): void => void response.destroy(stallError(route.url.host, this.#stallMs));
    const timer = setTimeout(() => isWaiting && giveUp(), this.#stallMs);
    this.#signal.addEventListener('abort', giveUp);
    try {
      this.#signal.throwIfAborted();
      for await (const chunk of response) {
        isWaiting = false;
        rate.count(chunk.length, route.url.host, this.#stallMs);
        const yieldedAt = performance.now();
        yield chunk;
        rate.exclude(performance.now() - yieldedAt);
        isWaiting = true;
        timer.refresh();
      }
    } catch (error) {
      this.#signal.throwIfAborted();
      throw connectionError(error, route.url, route.proxy);
    } finally {
      clearTimeout(timer);
      this.#signal.removeEventListener('abort', giveUp);
    }
  }

  #withStallTimeout<T>({ url, proxy }: Route, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    return withTimeout(this.#stallMs, this.#signal, (signal) =>
      work(signal).catch((error: unknown) => {
        this.#signal.throwIfAborted();
        throw signal.aborted ? stallError(url.host, this.#stallMs) : connectionError(error, url, proxy);
      }),
    );
  }

  /** A registry's token service and storage are usually under its own authority, so they inherit its settings. */
  #chooseRoute(url: URL): Route {
    const settings =
      findRegistrySettings(url.host, this.#network) ?? findRegistrySettings(this.#registry, this.#network);
    return { url, proxy: chooseProxy(url, this.#network.proxy), settings };
  }

  #getAgent(route: Route): Agent {
    const agent =
      this.#agents.get(route.url.origin) ??
      Object.assign(new Agent({ keepAlive: true }), {
        createConnection: (_: unknown, done: (error: unknown, socket?: Duplex) => void): void => {
          this.#withStallTimeout(route, (signal) => connect(route, signal)).then((socket) => done(null, socket), done);
        },
      });
    this.#agents.set(route.url.origin, agent);
    return agent;
  }
}

/** The whole of a small answer. */
export async function readDocument({ body, url }: Reply): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of body) {
    size += chunk.length;
    if (size > MAX_DOCUMENT_BYTES) throw tooLargeError(`the answer of ${url.host}`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function withoutSecrets(call: RegistryRequest): RegistryRequest {
  return { ...call, authorization: undefined, body: undefined };
}
