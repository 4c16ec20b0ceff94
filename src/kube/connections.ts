import http from 'node:http';
import https from 'node:https';
import { isIP } from 'node:net';
import { checkServerIdentity, createSecureContext } from 'node:tls';
import { type Address, addressOf, type Credential, type Endpoint } from './endpoint.js';

/** `call` is a short exchange. A `stream` may last for ever, so streams never count against the limit on calls. */
export type Use = 'call' | 'stream';

const TCP_KEEP_ALIVE_MS = 30_000;

/** Kept-alive connections to one endpoint under one client certificate. */
export class Connections {
  readonly cert: string | undefined;
  readonly #address: Address;
  readonly #agents: Record<Use, http.Agent>;

  constructor(endpoint: Endpoint, credential: Credential, maxCalls: number) {
    this.cert = credential.cert;
    this.#address = addressOf(endpoint);
    const { secure, hostname } = this.#address;
    const Agent = secure ? https.Agent : http.Agent;
    const options = {
      keepAlive: true,
      keepAliveMsecs: TCP_KEEP_ALIVE_MS,
      ...(secure && tlsOptions(endpoint, credential, endpoint.serverName ?? hostname)),
    };
    this.#agents = {
      call: new Agent({ ...options, maxSockets: maxCalls }),
      stream: new Agent({ ...options, maxFreeSockets: 2 }),
    };
  }

  request(use: Use, method: string, path: string, headers: http.OutgoingHttpHeaders): http.ClientRequest {
    const { secure, host, port, hostHeader, pathPrefix } = this.#address;
    headers.host = hostHeader;
    const options = { agent: this.#agents[use], host, port, method, path: pathPrefix + path, headers };
    const request = (secure ? https : http).request(options);
    request.setNoDelay(true);
    return request;
  }

  dropIdle(): void {
    for (const agent of Object.values(this.#agents)) {
      for (const socket of Object.values(agent.freeSockets).flat()) socket?.destroy();
    }
  }

  /** Breaks off streams, so that they resume elsewhere. Calls that are under way may finish. */
  retire(): void {
    this.dropIdle();
    this.#agents.call.maxFreeSockets = 0;
    this.#agents.stream.destroy();
  }

  close(): void {
    for (const agent of Object.values(this.#agents)) agent.destroy();
  }
}

function tlsOptions({ ca, skipVerification }: Endpoint, { cert, key }: Credential, name: string): https.AgentOptions {
  return {
    // Made once: otherwise every connection parses the certificates again, and keeps a copy.
    secureContext: createSecureContext({ ca, cert, key }),
    rejectUnauthorized: !skipVerification,
    servername: isIP(name) ? '' : name,
    checkServerIdentity: (_host, certificate) => checkServerIdentity(name, certificate),
  };
}
