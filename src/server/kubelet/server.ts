import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import { onActivity } from '../../log/activity.js';
import { MAX_REQUEST_HEAD_BYTES } from '../../streams/limits.js';
import { type AccessOptions, acceptsTokens } from './access.js';
import { ActivityCounters } from './activity-counters.js';
import { ensureServingCertificate } from './certificate.js';
import type { KubeletApi } from './dispatch.js';
import { TlsListener } from './listener.js';
import type { ServedNode } from './route.js';
import { TlsFiles, type TlsPolicy } from './tls-files.js';

const KEEP_ALIVE_MS = 90_000;
/** Anyone may send a request without a certificate, so it may hold little memory. */
const MAX_TOKEN_REQUEST_HEAD_BYTES = 32 * 1024;

export interface KubeletApiOptions extends Omit<ServedNode, 'activity'>, TlsPolicy, Omit<AccessOptions, 'nodeName'> {
  /** Every address of the machine unless given. */
  address?: string;
  port: number;
  clientCaFile: string;
  /** The serving certificate, and its key if that is in another file. Without one, the node makes its own. */
  certFile?: string;
  keyFile?: string;
  /** The certificate that the control plane has signed, or will. */
  issuedFile?: string;
}

/** Serves the kubelet API over TLS. What answers requests is loaded at the first one. */
export async function serveKubeletApi(options: KubeletApiOptions): Promise<{ port: number; close(): Promise<void> }> {
  const { address, port, clientCaFile, issuedFile, log } = options;
  const certFile = options.certFile ?? join(options.layout.state, 'kubelet-api.pem');
  if (!options.certFile) await ensureServingCertificate(certFile, options.node);
  const files = new TlsFiles({ clientCaFile, certFile, keyFile: options.keyFile ?? certFile, issuedFile }, options);

  const activity = new ActivityCounters(() => listPodUids(options));
  let api: Promise<KubeletApi> | undefined;
  const withApi = (connection: ServerResponse | Duplex, use: (api: KubeletApi) => Promise<void>): void => {
    api ??= import('./dispatch.js').then(
      ({ KubeletApi }) => new KubeletApi({ ...options, activity }, (socket) => listener.markAuthorized(socket)),
    );
    api.then(use).catch((error: unknown) => {
      log.error({ err: error }, 'a call of the kubelet API failed');
      connection.destroy();
    });
  };
  const createHttpServer = (maxHeaderSize: number): Server =>
    createServer({ maxHeaderSize, keepAliveTimeout: KEEP_ALIVE_MS })
      .on('request', (request, response) => withApi(response, (it) => it.answer(request, response)))
      .on('upgrade', (request: IncomingMessage, socket: Duplex, head: Buffer) => {
        socket.on('error', () => socket.destroy());
        withApi(socket, (it) => it.upgrade(request, socket, head));
      });
  const withCertificate = createHttpServer(MAX_REQUEST_HEAD_BYTES);
  const withoutCertificate = acceptsTokens(options) ? createHttpServer(MAX_TOKEN_REQUEST_HEAD_BYTES) : undefined;
  const listener = new TlsListener(files, { withCertificate, withoutCertificate }, log);

  const boundPort = await listener.listen(port, address);
  const stopCounting = onActivity((each) => activity.record(each));
  return { port: boundPort, close: () => listener.close().finally(stopCounting) };
}

function listPodUids({ pods }: Pick<ServedNode, 'pods'>): string[] | undefined {
  try {
    return pods()
      .list()
      .map(({ pod }) => pod.metadata.uid);
  } catch {
    return undefined;
  }
}
