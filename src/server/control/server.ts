import { once } from 'node:events';
import { chmodSync, rmSync } from 'node:fs';
import { createServer, type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import type { Logger } from 'pino';
import { messageOf, UserError } from '../../errors/errors.js';
import type { Layout } from '../../host/layout.js';
import { shortSocketPath } from '../../host/socket-path.js';
import { type Call, controlSocketOf, type Route } from './route.js';

export interface ControlOptions {
  /** The caller holds its lock, and only the owner can enter its state folder. */
  layout: Layout;
  /** Asked at each call, so that a node that nobody asks never loads them. */
  routes: () => Promise<Route[]>;
  log: Logger;
}

/** Serves HTTP on the node's control socket. */
export async function serveControl({ layout, routes, log }: ControlOptions): Promise<{ close(): Promise<void> }> {
  const failure = (error: unknown): { status: number; body: string } => {
    if (!(error instanceof UserError)) log.error({ err: error }, 'a call on the control socket failed');
    return { status: error instanceof UserError ? 400 : 500, body: JSON.stringify({ message: messageOf(error) }) };
  };

  const answer = async (request: IncomingMessage, response: ServerResponse): Promise<void> => {
    const { path, call } = callOf(request, response);
    try {
      const route = (await routes()).find((it) => 'method' in it && it.method === request.method && it.path === path);
      if (!route || !('handle' in route)) throw unknownRoute(request, path);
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
    const { path, call } = callOf(request, socket);
    upgraded.add(socket);
    socket.on('error', () => socket.destroy()).once('close', () => upgraded.delete(socket));
    try {
      const route = (await routes()).find((it) => 'upgrade' in it && it.path === path);
      if (!route || !('upgrade' in route)) throw unknownRoute(request, path);
      await route.upgrade({ ...call, socket, head });
    } catch (error) {
      if (request.socket.bytesWritten > 0) return void socket.destroy();
      const { status, body } = failure(error);
      socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nconnection: close\r\n\r\n${body}`);
    }
  };

  // With no interval, nothing wakes an idle agent to look for slow callers; only the owner can be one.
  const server = createServer({ connectionsCheckingInterval: 2 ** 31 - 1 })
    .on('request', (request, response) => void answer(request, response))
    .on('upgrade', (request, socket, head) => void upgrade(request, socket, head));
  const file = controlSocketOf(layout);
  rmSync(file, { force: true });
  const { path, release } = shortSocketPath(file);
  const close = async (): Promise<void> => {
    const closed = new Promise((done) => server.close(done));
    server.closeAllConnections();
    for (const socket of upgraded) socket.destroy();
    await closed;
    release();
  };
  try {
    await once(server.listen(path), 'listening');
    chmodSync(file, 0o600);
  } catch (error) {
    await close();
    throw error;
  }
  server.on('error', (error) => log.warn(`the control socket could not accept a caller: ${error.message}`));
  return { close };
}

const JSON_TYPE = { 'content-type': 'application/json' };

function callOf(request: IncomingMessage, connection: ServerResponse | Duplex): { path: string; call: Call } {
  const gone = new AbortController();
  connection.once('close', () => gone.abort());
  const [path = '', ...search] = (request.url ?? '').split('?');
  return { path, call: { request, query: new URLSearchParams(search.join('?')), signal: gone.signal } };
}

function unknownRoute(request: IncomingMessage, path: string): UserError {
  return new UserError(`the running agent has no ${request.method} ${path}; it may be older than this command`);
}
