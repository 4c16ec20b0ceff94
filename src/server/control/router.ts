import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import type { AddressInfo, ListenOptions } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Logger } from 'pino';
import { errorMessage, UserError } from '../../errors/errors.js';
import { ConnectionLimit } from '../../net/connection-limit.js';
import { MAX_REQUEST_HEAD_BYTES } from '../../streams/limits.js';
import type { ControlRequest, Route } from './route.js';

export interface RouterOptions {
  /** Asked at each call, so that a node that nobody asks never loads them. */
  routes: () => Promise<Route[]>;
  log: Logger;
}

export interface Router {
  address: AddressInfo | string | null;
  /** Breaks off the calls that are under way. */
  close(): Promise<void>;
}

/** Serves routes over plain HTTP, on a socket file or a port. */
export async function serveRoutes(where: ListenOptions, { routes, log }: RouterOptions): Promise<Router> {
  const failure = (error: unknown): { status: number; body: string } => {
    if (!(error instanceof UserError)) log.error({ err: error }, 'a call failed');
    return { status: toHttpStatus(error), body: JSON.stringify({ message: errorMessage(error) }) };
  };

  const answer = async (request: IncomingMessage, response: ServerResponse): Promise<void> => {
    const { path, call } = parseRequest(request, response);
    try {
      const method = request.method === 'HEAD' ? 'GET' : request.method;
      const route = (await routes()).find((it) => 'method' in it && it.method === method && it.path === path);
      if (!route || !('handle' in route)) throw new UnknownRoute(request, path);
      const result: unknown = await route.handle({ ...call, response });
      if (response.headersSent) response.end();
      else response.writeHead(200, JSON_TYPE).end(JSON.stringify(result ?? null));
    } catch (error) {
      if (response.headersSent || call.signal.aborted) return void response.destroy();
      const { status, body } = failure(error);
      response.writeHead(status, JSON_TYPE).end(body);
    }
  };

  const upgraded = new Set<Duplex>();
  const upgrade = async (request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> => {
    const { path, call } = parseRequest(request, socket);
    upgraded.add(socket);
    socket.on('error', () => socket.destroy()).once('close', () => upgraded.delete(socket));
    try {
      const route = (await routes()).find((it) => 'upgrade' in it && it.path === path);
      if (!route || !('upgrade' in route)) throw new UnknownRoute(request, path);
      await route.upgrade({ ...call, socket, head });
    } catch (error) {
      if (request.socket.bytesWritten > 0) return void socket.destroy();
      const { status, body } = failure(error);
      socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nconnection: close\r\n\r\n${body}`);
    }
  };

  // A socket file is its owner's alone, and carries exec. Anyone may reach a port.
  const server = createServer(where.path ? { maxHeaderSize: MAX_REQUEST_HEAD_BYTES } : {})
    .on('request', (request, response) => void answer(request, response))
    .on('upgrade', (request, socket, head) => void upgrade(request, socket, head));
  if (!where.path) {
    const limit = new ConnectionLimit();
    server.on('connection', (socket) => limit.add(socket));
  }
  await once(server.listen(where), 'listening');
  server.on('error', (error) => log.warn(`cannot accept a caller: ${error.message}`));
  return {
    address: server.address(),
    async close() {
      const closed = new Promise((done) => server.close(done));
      server.closeAllConnections();
      for (const socket of upgraded) socket.destroy();
      await closed;
    },
  };
}

const JSON_TYPE = { 'content-type': 'application/json' };

function parseRequest(
  request: IncomingMessage,
  connection: ServerResponse | Duplex,
): { path: string; call: ControlRequest } {
  const gone = new AbortController();
  connection.once('close', () => gone.abort());
  const [path = '', ...search] = (request.url ?? '').split('?');
  return { path, call: { request, query: new URLSearchParams(search.join('?')), signal: gone.signal } };
}

class UnknownRoute extends UserError {
  constructor(request: IncomingMessage, path: string) {
    super(`the running agent does not answer ${request.method} ${path}`);
  }
}

function toHttpStatus(error: unknown): number {
  if (error instanceof UnknownRoute) return 404;
  return error instanceof UserError ? 400 : 500;
}
