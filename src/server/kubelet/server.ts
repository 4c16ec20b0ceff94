import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo, Socket } from 'node:net';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { hasCode, messageOf, UserError } from '../../errors/errors.js';
import type { AccessOptions } from './access.js';
import { keepServingCertificate } from './certificate.js';
import type { KubeletApi } from './dispatch.js';
import type { ServedNode } from './route.js';
import { TlsFiles } from './tls-files.js';

const MAX_CONNECTIONS = 1024;
const HANDSHAKE_TIMEOUT_MS = 10_000;
const KEEP_ALIVE_MS = 90_000;

export interface KubeletApiOptions extends ServedNode, Omit<AccessOptions, 'nodeName'> {
  /** Every address of the machine unless given. */
  address?: string;
  port: number;
  clientCaFile: string;
  /** The serving certificate, and its key if that is in another file. Without one, the node makes its own. */
  certFile?: string;
  keyFile?: string;
}

/** Serves the kubelet API over TLS. What answers requests is loaded at the first one. */
export async function serveKubeletApi(options: KubeletApiOptions): Promise<{ port: number; close(): Promise<void> }> {
  const { address, port, clientCaFile, log } = options;
  const certFile = options.certFile ?? join(options.layout.state, 'kubelet-api.pem');
  if (!options.certFile) await keepServingCertificate(certFile, options.node);
  const files = new TlsFiles({ clientCaFile, certFile, keyFile: options.keyFile ?? certFile });

  // A caller with no good certificate gets as far as a 401, which tells it more than a failed handshake would.
  const server = createServer({
    ...files.readIfChanged(),
    requestCert: true,
    rejectUnauthorized: false,
    handshakeTimeout: HANDSHAKE_TIMEOUT_MS,
  });
  server.maxConnections = MAX_CONNECTIONS;
  server.keepAliveTimeout = KEEP_ALIVE_MS;

  const sockets = new Set<Socket>();
  server.prependListener('connection', (socket: Socket) => {
    sockets.add(socket.setKeepAlive(true, KEEP_ALIVE_MS).once('close', () => sockets.delete(socket)));
    try {
      const replaced = files.readIfChanged();
      if (replaced) server.setSecureContext(replaced);
    } catch (error) {
      log.warn(`${messageOf(error)}; going on with the files as they were`);
    }
  });

  let api: Promise<KubeletApi> | undefined;
  const withApi = (connection: ServerResponse | Duplex, use: (api: KubeletApi) => Promise<void>): void => {
    api ??= import('./dispatch.js').then(({ KubeletApi }) => new KubeletApi(options));
    api.then(use).catch((error: unknown) => {
      log.error({ err: error }, 'a call of the kubelet API failed');
      connection.destroy();
    });
  };
  server.on('request', (request, response) => withApi(response, (it) => it.answer(request, response)));
  server.on('upgrade', (request: IncomingMessage, socket: Duplex, head: Buffer) => {
    socket.on('error', () => socket.destroy());
    withApi(socket, (it) => it.upgrade(request, socket, head));
  });

  try {
    await once(server.listen(port, address), 'listening');
  } catch (cause) {
    const why = hasCode(cause, 'EADDRINUSE') ? 'another program, perhaps a kubelet, has it' : messageOf(cause);
    throw new UserError(`the kubelet API cannot use port ${port}: ${why}; choose another with --port`, { cause });
  }
  server.on('error', (error) => log.warn(`the kubelet API could not accept a caller: ${error.message}`));
  return {
    port: (server.address() as AddressInfo).port,
    async close(): Promise<void> {
      const closed = once(server.close(), 'close');
      for (const socket of sockets) socket.destroy();
      await closed;
    },
  };
}
