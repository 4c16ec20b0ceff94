// HTTP/1 to the gateway. Each request is parsed, checked and written afresh, so the gateway reads what was checked.
import {
  Agent,
  type ClientRequest,
  createServer,
  type IncomingMessage,
  type OutgoingMessage,
  type ServerResponse,
  STATUS_CODES,
  request as sendRequest,
} from 'node:http';
import type { Socket } from 'node:net';
import { errorMessage, hasCode } from '../../../../errors/errors.js';
import { splice } from '../../../../relay/splice.js';
import { LIMITS } from '../../limits.js';
import { describeFailure, type Gateway, type LocalReply, type RequestHead, type Route } from './gateway.js';
import { filterRequestHeaders, filterResponseHeaders, type Headers, measureHeaders, UNTRACED } from './headers.js';
import { reportProgress } from './progress.js';

/** After an upgrade to one of these, the gateway itself would read further requests from bytes that nobody checks. */
const UNCHECKED_UPGRADE = /^(h2|http|tls|connect)|[^\w./-]/i;
/** A client that has stopped sending may be waiting for its answers, or gone. Silence for this long means gone. */
const HALF_CLOSED_MS = 10_000;

const connections = new WeakMap<object, Http1Connection>();

const server = createServer({
  maxHeaderSize: LIMITS.headerBytes,
  headersTimeout: LIMITS.headersTimeoutMs,
  connectionsCheckingInterval: LIMITS.headersTimeoutMs / 2,
  requestTimeout: 0,
  keepAliveTimeout: 0,
})
  .on('request', (request, response) => connections.get(request.socket)?.enqueue(request, response))
  .on('upgrade', (request, socket, rest) => connections.get(socket)?.upgrade(request, rest))
  .on('connect', (request, socket, rest) => connections.get(socket)?.upgrade(request, rest))
  .on('clientError', (error, socket) => connections.get(socket)?.refuseMalformed(error));
// Past its own count, Node.js drops headers silently, even one that frames the body.
Object.assign(server, { maxHeadersCount: 0, httpAllowHalfOpen: true });
// This starts the check of `headersTimeout`, which a server that is handed its connections would not have.
server.emit('listening');

export function serveHttp1(socket: Socket, host: string, gateway: Gateway): void {
  connections.set(socket, new Http1Connection(socket, host, gateway));
  socket.allowHalfOpen = true;
  parse(socket);
}

function parse(socket: Socket): void {
  const ignore = (): void => {};
  server.emit('connection', socket);
  // A listener makes the parser read through the stream. Left to read the descriptor itself, it loses back-pressure
  // on a socket that had bytes put back.
  socket.on('data', ignore).off('data', ignore).resume();
}

class Http1Connection {
  readonly #socket: Socket;
  readonly #host: string;
  readonly #gateway: Gateway;
  /** Pipelined requests are sent on in order, one at a time. The first is under way. */
  readonly #queue: (() => void)[] = [];
  #upstream: { authority: string; agent: Agent } | undefined;
  readonly #awaitSilence = (): unknown => this.#socket.setTimeout(HALF_CLOSED_MS);

  constructor(socket: Socket, host: string, gateway: Gateway) {
    this.#socket = socket;
    this.#host = host;
    this.#gateway = gateway;
    socket.once('end', this.#awaitSilence).once('close', () => {
      gateway.quota.release('requests', this.#queue.splice(0).length);
      this.#upstream?.agent.destroy();
    });
  }

  enqueue(request: IncomingMessage, response: ServerResponse): void {
    if (this.#socket.destroyed) return;
    // An answer could only follow those before it, and the pod would go on sending meanwhile.
    if (!this.#gateway.quota.take('requests')) return void this.#socket.destroy();
    response.once('finish', () => {
      if (this.#queue.shift()) this.#gateway.quota.release('requests');
      this.#queue[0]?.();
    });
    if (this.#queue.push(() => this.#handle(request, response)) === 1) this.#queue[0]?.();
  }

  refuseMalformed(error: Error): void {
    const { code = '' } = error as NodeJS.ErrnoException;
    const isLate = code === 'ERR_HTTP_REQUEST_TIMEOUT';
    if (!this.#socket.writable || !(isLate || code.startsWith('HPE_'))) {
      // Once it is answered, the parser repeats its complaint for whatever else the pod had sent.
      if (!this.#socket.writableEnded) this.#socket.destroy();
      return;
    }
    const status = hasCode(error, 'HPE_HEADER_OVERFLOW') ? 431 : 400;
    const reason = `the request is not plain, well-formed HTTP (${code})`;
    const reply = this.#gateway.refuse(isLate ? 408 : status, { host: this.#host }, reason);
    if (this.#queue.length > 0) this.#socket.destroy();
    else this.#replyAndClose(reply);
  }

  /** Node.js has given up the socket here. `rest` is what followed the headers. */
  upgrade(request: IncomingMessage, rest: Buffer): void {
    const socket = this.#socket;
    if (this.#queue.length > 0) return void socket.destroy();
    socket.pause().unshift(rest);
    const protocol = request.headers.upgrade ?? '';
    const hasBody = Object.keys(readFraming(request)).length > 0 && request.headers['content-length'] !== '0';
    if (request.method !== 'CONNECT' && (UNCHECKED_UPGRADE.test(protocol) || hasBody)) return this.#decline(request);

    const checked = this.#check(request);
    if ('status' in checked) return this.#replyAndClose(checked);
    const { head, route } = checked;
    if (route.destination.protocol === 'progress') return this.#decline(request);
    const upstream = this.#send(route, head, { connection: 'upgrade', upgrade: protocol });
    upstream.on('error', (error) => this.#replyAndClose(describeFailure(route, errorMessage(error))));
    upstream.on('upgrade', (answer, tunnel, early) => {
      const headers = { ...filterResponseHeaders(answer.headersDistinct), connection: 'upgrade', upgrade: protocol };
      route.meter.received(measureHeaders(headers));
      socket.off('end', this.#awaitSilence).write(formatResponseHead(101, headers), 'latin1');
      tunnel.unshift(early);
      void splice(socket, tunnel, route.meter);
    });
    // The upgrade was declined. What else the pod has sent is dropped.
    upstream.on('response', (answer) => {
      const headers = { ...filterResponseHeaders(answer.headersDistinct), connection: 'close' };
      route.meter.received(measureHeaders(headers));
      socket.resume().write(formatResponseHead(answer.statusCode ?? 502, headers), 'latin1');
      answer.on('data', (chunk: Buffer) => route.meter.received(chunk.length));
      answer.on('error', () => socket.destroy()).pipe(socket);
    });
    upstream.end();
  }

  /** Serves a request as though it had not offered to upgrade, as any server may. */
  #decline({ method, url, httpVersion, headersDistinct }: IncomingMessage): void {
    const head = formatHead(`${method} ${url} HTTP/${httpVersion}`, { ...headersDistinct, upgrade: [] });
    this.#socket.unshift(Buffer.from(head, 'latin1'));
    // The parser that found the upgrade is still on the stack.
    setImmediate(() => this.#socket.destroyed || parse(this.#socket));
  }

  #check(request: IncomingMessage): { head: RequestHead; route: Route } | LocalReply {
    const { method = '', url = '', headersDistinct, rawHeaders } = request;
    const refuse = (status: number, why: string): LocalReply => this.#gateway.refuse(status, { host: this.#host }, why);
    if (rawHeaders.length > 2 * LIMITS.headers) return refuse(431, `more than ${LIMITS.headers} headers`);
    if (!/^chunked$/i.test(request.headers['transfer-encoding'] ?? 'chunked')) {
      return refuse(501, 'a transfer encoding other than chunked');
    }
    const [host = this.#host, secondHost] = headersDistinct.host ?? [];
    if (secondHost !== undefined) return refuse(400, 'two Host headers');
    // A whole URL as the target outranks the Host header.
    const [, authority = host, path = url] = /^http:\/\/([^/]*)(.*)$/i.exec(url) ?? [];
    const head = {
      method,
      authority: method === 'CONNECT' ? url : authority,
      path: path || '/',
      headers: filterRequestHeaders(headersDistinct),
    };
    const route = this.#gateway.check(this.#socket, head);
    return 'status' in route ? route : { head, route };
  }

  #handle(request: IncomingMessage, response: ServerResponse): void {
    const reply = ({ status, message }: LocalReply): void => {
      request.unpipe().resume();
      response.statusCode = status;
      response.setHeader('content-type', status === 200 ? 'application/json' : 'text/plain').end(`${message}\n`);
    };
    const checked = this.#check(request);
    if ('status' in checked) return reply(checked);
    const { head, route } = checked;
    const { destination, meter } = route;
    if (destination.protocol === 'progress') {
      return void reportProgress(this.#gateway, route, destination.taskId, head, request).then(reply);
    }

    const upstream = this.#send(route, head, readFraming(request));
    forwardBody(request, upstream, filterRequestHeaders, meter.sent);
    upstream.on('error', (error) => {
      if (response.writableEnded) return;
      // A kept-alive connection that the gateway has just closed is something that clients know to retry.
      if (response.headersSent || upstream.reusedSocket) this.#socket.destroy();
      else reply(describeFailure(route, errorMessage(error)));
    });
    upstream.on('upgrade', (_answer, tunnel) => {
      tunnel.destroy();
      reply(describeFailure(route, 'it switched protocols unasked'));
    });
    upstream.on('response', (answer) => {
      const { statusCode = 0 } = answer;
      const length = answer.headers['content-length'];
      if (statusCode < 200) return void this.#socket.destroy();
      const headers = filterResponseHeaders(answer.headersDistinct);
      if (length !== undefined) headers['content-length'] = length;
      meter.received(measureHeaders(headers));
      response.writeHead(statusCode, headers);
      if (length === undefined) response.flushHeaders();
      answer.on('error', () => this.#socket.destroy());
      forwardBody(answer, response, filterResponseHeaders, meter.received);
      answer.once('end', () => {
        if (request.readableEnded) return;
        // The answer came early, so the rest of the request has nowhere to go.
        request.unpipe().removeAllListeners('data').resume();
        upstream.destroy();
      });
    });
  }

  #send(route: Route, { method, path, headers }: RequestHead, framing: Headers): ClientRequest {
    const { authority, destination, meter } = route;
    if (this.#upstream?.authority !== authority) {
      this.#upstream?.agent.destroy();
      this.#upstream = { authority, agent: new Agent({ keepAlive: true, maxSockets: 1 }) };
    }
    const agent = Object.assign(this.#upstream.agent, { createConnection: () => this.#gateway.dial(destination) });
    const all = { host: authority, ...headers, ...framing, ...UNTRACED };
    meter.sent(method.length + path.length + measureHeaders(all));
    const request = sendRequest({ agent, method, path, headers: all, maxHeaderSize: LIMITS.headerBytes });
    if ('transfer-encoding' in framing) request.flushHeaders();
    return request;
  }

  #replyAndClose({ status, message }: LocalReply): void {
    const headers = { 'content-type': 'text/plain', connection: 'close' };
    // Closing with bytes unread would reset the connection, and the pod might never see the answer.
    this.#socket.resume().end(`${formatResponseHead(status, headers)}${message}\n`);
    setTimeout(() => this.#socket.destroy(), 1000);
  }
}

/** The header that framed a request's body as it was parsed, whatever `Connection` says to drop. */
function readFraming({ headers }: IncomingMessage): Headers {
  if (headers['transfer-encoding'] !== undefined) return { 'transfer-encoding': 'chunked' };
  return headers['content-length'] === undefined ? {} : { 'content-length': headers['content-length'] };
}

function forwardBody(
  from: IncomingMessage,
  to: OutgoingMessage,
  filter: typeof filterRequestHeaders,
  count: (bytes: number) => void,
): void {
  from.on('data', (chunk: Buffer) => count(chunk.length));
  from.once('end', () => {
    if (from.rawTrailers.length > 0) {
      const trailers = filter(from.trailers);
      count(measureHeaders(trailers));
      to.addTrailers(trailers);
    }
    to.end();
  });
  from.pipe(to, { end: false });
}

function formatResponseHead(status: number, headers: Headers): string {
  return formatHead(`HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}`, headers);
}

/** Every name and value here has been through the parser, so none holds a line break. */
function formatHead(firstLine: string, headers: NodeJS.Dict<string | string[]>): string {
  const lines = Object.entries(headers).flatMap(([name, values = []]) => [values].flat().map((it) => `${name}: ${it}`));
  return [firstLine, ...lines, '', ''].join('\r\n');
}
