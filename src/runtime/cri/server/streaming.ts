import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { Duplex } from 'node:stream';
import { ConnectionLimit } from '../../../net/connection-limit.js';
import { refuseUpgrade } from '../../../streams/handshake.js';
import { RuntimeError } from '../../contract.js';

/** Takes over an upgraded connection. */
export type Session = (request: IncomingMessage, socket: Duplex, head: Buffer) => Promise<void>;

const TOKEN_LIFE_MS = 60_000;
const MAX_UNUSED_TOKENS = 1000;

/**
 * Where exec, attach and port-forward connect. Any user of the machine can reach loopback, so a URL is its own
 * credential: it cannot be guessed, works once, and lapses within a minute.
 */
export class StreamingServer {
  readonly #http = createServer((_, response) => response.writeHead(404).end());
  readonly #offers = new Map<string, { session: Session; lapse: NodeJS.Timeout }>();
  readonly #sockets = new Set<Duplex>();
  readonly #withoutToken = new ConnectionLimit();

  async listen(): Promise<void> {
    this.#http.on('connection', (socket) => this.#withoutToken.add(socket));
    this.#http.on('upgrade', (request, socket, head) => this.#accept(request, socket, head));
    await once(this.#http.listen(0, '127.0.0.1'), 'listening');
  }

  /** Returns the URL at which `session` waits. */
  offer(kind: string, session: Session): string {
    if (this.#offers.size >= MAX_UNUSED_TOKENS) {
      throw new RuntimeError(
        'Unavailable',
        `${MAX_UNUSED_TOKENS} streams are waiting for their clients; try again later`,
      );
    }
    const path = `/${kind}/${randomBytes(24).toString('base64url')}`;
    this.#offers.set(path, { session, lapse: setTimeout(() => this.#offers.delete(path), TOKEN_LIFE_MS) });
    return `http://127.0.0.1:${(this.#http.address() as AddressInfo).port}${path}`;
  }

  close(): void {
    for (const { lapse } of this.#offers.values()) clearTimeout(lapse);
    for (const socket of this.#sockets) socket.destroy();
    this.#http.close().closeAllConnections();
  }

  #accept(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    const [path = ''] = (request.url ?? '').split('?');
    const offer = this.#offers.get(path);
    if (!offer) return refuseUpgrade(socket, 404, 'this URL is unknown, used or more than a minute old');
    this.#offers.delete(path);
    clearTimeout(offer.lapse);
    this.#withoutToken.exempt(request.socket);
    this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket)));
    offer.session(request, socket, head).catch(() => socket.destroy());
  }
}
