// A GET as kubelet's client makes it: a connection of its own, HTTP/2 where TLS offers it, and redirects within the host.
import { constants } from 'node:crypto';
import { once } from 'node:events';
import { isIP, type Socket } from 'node:net';
import { connect, createSecureContext, type SecureContext, type TLSSocket } from 'node:tls';
import { errorMessage } from '../../errors/errors.js';
import { followRedirect, formatUrl, type HttpRequest, type HttpResponse } from './http-message.js';
import { sendHttp1 } from './http1.js';
import { dial, isInconclusive, type Target } from './target.js';

const MAX_REQUESTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];

let secureContext: SecureContext | undefined;

/** Gives the last response to `use`, and then closes its connection. A redirect to another host is such a response. */
export async function httpGet<T>(
  first: HttpRequest,
  target: Target,
  signal: AbortSignal,
  use: (response: HttpResponse) => Promise<T> | T,
): Promise<T> {
  let request = first;
  let socket: Socket | undefined;
  const hangUp = (): void => void socket?.destroy();
  const exchange = async (): Promise<HttpResponse> => {
    for (let requests = 1; requests <= MAX_REQUESTS; requests++) {
      hangUp();
      socket = await dial(target, request.host, request.port, signal);
      const secured = request.scheme === 'https' ? startTls(socket, request.host) : undefined;
      socket = secured ?? socket;
      if (secured) await once(secured, 'secureConnect', { signal });
      const send = secured?.alpnProtocol === 'h2' ? (await import('./http2.js')).sendHttp2 : sendHttp1;
      signal.throwIfAborted();
      const response = await send(socket, request);
      const next =
        REDIRECTS.includes(response.status) && response.location && followRedirect(request, response.location);
      if (!next) return response;
      request = next;
    }
    throw new Error(`stopped after ${MAX_REQUESTS} redirects`);
  };
  const explain = (error: unknown): never => {
    if (isInconclusive(error)) throw error;
    const cause = signal.aborted ? 'context deadline exceeded' : errorMessage(error);
    throw new RequestFailed(`Get "${formatUrl(request)}": ${cause}`, { cause: error });
  };

  signal.addEventListener('abort', hangUp);
  try {
    const response = await exchange().catch(explain);
    return await use(response);
  } finally {
    signal.removeEventListener('abort', hangUp);
    hangUp();
  }
}

/** No response came. */
export class RequestFailed extends Error {
  override readonly name = 'RequestFailed';
}

/** The certificate is not checked, since a pod's is rarely made for its address. So nothing is gained by being strict. */
function startTls(socket: Socket, host: string): TLSSocket {
  secureContext ??= createSecureContext({
    ca: [],
    ciphers: 'DEFAULT:@SECLEVEL=0',
    secureOptions: constants.SSL_OP_LEGACY_SERVER_CONNECT,
  });
  return connect({
    socket,
    secureContext,
    servername: isIP(host) ? undefined : host,
    rejectUnauthorized: false,
    ALPNProtocols: ['h2', 'http/1.1'],
  }).on('error', () => {});
}
