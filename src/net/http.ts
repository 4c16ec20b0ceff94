// HTTP requests over a route.
import { once } from 'node:events';
import {
  Agent,
  type AgentOptions,
  type ClientRequest,
  type IncomingMessage,
  type OutgoingHttpHeaders,
  type RequestOptions,
  request,
} from 'node:http';
import { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { urlToHttpOptions } from 'node:url';
import { withTimeout } from '../time/timers.js';
import { connect, getRequestTarget, type Route } from './connect.js';

const CONNECT_TIMEOUT_MS = 15_000;

/** A pool of connections to one server. It does its own TLS, so it is an `http.Agent` for `https:` URLs too. */
export class RouteAgent extends Agent {
  readonly #route: Route;
  /** One for each connection that is being opened. */
  readonly #connecting = new Set<AbortController>();

  constructor(route: Route, options?: AgentOptions) {
    super(options);
    this.#route = route;
  }

  request(options: Omit<RequestOptions, 'headers'> & { path: string; headers: OutgoingHttpHeaders }): ClientRequest {
    const target = getRequestTarget(this.#route, options.path);
    const headers = { host: this.#route.url.host, ...options.headers, ...target.headers };
    return request({ ...options, agent: this, path: target.path, headers });
  }

  /** Posts `body` to the route's URL, with the login that it holds. Fails unless the answer is a success. */
  async post(contentType: string, body: string, signal: AbortSignal): Promise<void> {
    const { path, auth } = urlToHttpOptions(this.#route.url);
    const headers = { 'content-type': contentType };
    const posting = this.request({ method: 'POST', path: path ?? '/', auth, headers, signal });
    posting.on('error', () => {}).end(body);
    const [response] = (await once(posting, 'response', { signal })) as [IncomingMessage];
    response.resume();
    if (Number(response.statusCode) >= 300) throw new Error(`it answered HTTP ${response.statusCode}`);
  }

  /** Called by `Agent`, which counts a connection against `maxSockets` only once it is open. */
  override createConnection(_: unknown, done?: (error: null, socket: Duplex) => void): undefined {
    const attempt = new AbortController();
    this.#connecting.add(attempt);
    this.maxSockets -= 1;
    const handOver = (socket: Socket): Socket => {
      this.#connecting.delete(attempt);
      this.maxSockets += 1;
      done?.(null, socket);
      return socket;
    };
    withTimeout(CONNECT_TIMEOUT_MS, attempt.signal, (signal) => connect(this.#route, signal)).then(
      handOver,
      // `Agent` serves its queue when a socket closes, and not when an error is passed to `done`.
      (error) => handOver(new Socket().on('error', () => {})).destroy(error),
    );
  }

  override destroy(): void {
    for (const attempt of this.#connecting) attempt.abort();
    super.destroy();
  }
}
