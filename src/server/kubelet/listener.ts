// The kubelet API's port: TLS, and what a caller may hold before it is known.
import { once } from 'node:events';
import type { Server as HttpServer } from 'node:http';
import type { AddressInfo, Socket } from 'node:net';
import { createServer, type Server, type TLSSocket } from 'node:tls';
import type { Logger } from 'pino';
import { errorMessage, hasCode, UserError } from '../../errors/errors.js';
import { ConnectionLimit } from '../../net/connection-limit.js';
import { refuseUpgrade } from '../../streams/handshake.js';
import { authenticate } from './access.js';
import type { TlsFiles } from './tls-files.js';

const HANDSHAKE_TIMEOUT_MS = 10_000;
/** Longer than the reviews of a token and of its rights may take. */
const UNKNOWN_CALLER_TIMEOUT_MS = 45_000;
const TCP_KEEP_ALIVE_MS = 90_000;

/** Where connections go after the handshake. */
export interface HttpServers {
  withCertificate: HttpServer;
  /** Absent where bearer tokens are not accepted. Nothing that such callers send is parsed then. */
  withoutCertificate?: HttpServer;
}

/**
 * Passes TLS connections to HTTP servers. Callers with no certificate and those with one but no right are limited
 * apart, so that neither kind crowds out the next.
 */
export class TlsListener {
  readonly #server: Server;
  readonly #log: Logger;
  readonly #sockets = new Set<Socket>();
  readonly #unauthenticated = new ConnectionLimit();
  readonly #unauthorized = new ConnectionLimit();

  constructor(files: TlsFiles, { withCertificate, withoutCertificate }: HttpServers, log: Logger) {
    this.#log = log;
    this.#server = createServer({
      ...files.readIfChanged(),
      requestCert: true,
      rejectUnauthorized: false,
      handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
      ALPNProtocols: ['http/1.1'],
      noDelay: true,
      keepAlive: true,
      keepAliveInitialDelay: TCP_KEEP_ALIVE_MS,
    })
      .prependListener('connection', (socket: Socket) => {
        this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket)));
        this.#unauthenticated.add(socket);
        this.#reload(files);
      })
      .on('tlsClientError', (_, socket) => socket.destroy())
      .on('secureConnection', (socket) => {
        if (authenticate(socket)) {
          this.#unauthenticated.exempt(socket);
          this.#unauthorized.add(socket);
          withCertificate.emit('connection', socket);
        } else if (withoutCertificate) {
          withoutCertificate.emit('connection', socket.setTimeout(UNKNOWN_CALLER_TIMEOUT_MS));
        } else {
          refuse(socket);
        }
      });
  }

  /** Resolves with the port. */
  async listen(port: number, address: string | undefined): Promise<number> {
    try {
      await once(this.#server.listen(port, address), 'listening');
    } catch (cause) {
      const why = hasCode(cause, 'EADDRINUSE') ? 'another program, perhaps a kubelet, has it' : errorMessage(cause);
      throw new UserError(`the kubelet API cannot use port ${port}: ${why}; choose another with --port`, { cause });
    }
    this.#server.on('error', (error) => this.#log.warn(`the kubelet API could not accept a caller: ${error.message}`));
    return (this.#server.address() as AddressInfo).port;
  }

  /** From now on, no other connection can displace this one. */
  markAuthorized(socket: Socket): void {
    this.#unauthenticated.exempt(socket);
    this.#unauthorized.exempt(socket.setTimeout(0));
  }

  async close(): Promise<void> {
    const closed = once(this.#server.close(), 'close');
    for (const socket of this.#sockets) socket.destroy();
    await closed;
  }

  #reload(files: TlsFiles): void {
    try {
      const replaced = files.readIfChanged();
      if (replaced) this.#server.setSecureContext(replaced);
    } catch (error) {
      this.#log.warn(`${errorMessage(error)}; going on with the files as they were`);
    }
  }
}

/** A 401 tells the caller more than a failed handshake would. */
function refuse(socket: TLSSocket): void {
  const hangUp = (): void => void socket.destroy();
  socket.on('error', hangUp).setTimeout(HANDSHAKE_TIMEOUT_MS, hangUp);
  socket.once('data', () => refuseUpgrade(socket, 401, 'Unauthorized'));
}
