import http from 'node:http';
import https from 'node:https';
import { isIP } from 'node:net';
import { type ConnectionOptions, checkServerIdentity } from 'node:tls';
import { RouteAgent } from '../net/http.js';
import { trustMachine, trustOnly } from '../net/trust.js';
import { type Address, type Credential, chooseProxy, type Endpoint, getAddress } from './endpoint.js';

/** `call` is a short exchange. A `stream` or an `upgrade` may last for ever, so neither counts against the limit on calls. */
export type Use = 'call' | 'stream' | 'upgrade';

const TCP_KEEP_ALIVE_MS = 30_000;

/** Kept-alive connections to one endpoint under one client certificate. */
export class Connections {
  readonly cert: string | undefined;
  readonly proxy: URL | undefined;
  readonly #address: Address;
  readonly #agents: Record<Use, http.Agent>;

  constructor(endpoint: Endpoint, credential: Credential, maxCalls: number) {
    const proxy = chooseProxy(endpoint);
    this.cert = credential.cert;
    this.proxy = proxy;
    this.#address = getAddress(endpoint);
    const { secure, hostname, url } = this.#address;
    const tls = secure ? buildTlsOptions(endpoint, credential, endpoint.serverName ?? hostname) : undefined;
    const proxyTls = proxy?.protocol === 'https:' ? buildProxyTlsOptions(endpoint, credential) : undefined;
    const createAgent = (use: Use, limits: http.AgentOptions): http.Agent => {
      const options = { keepAlive: true, keepAliveMsecs: TCP_KEEP_ALIVE_MS, ...limits };
      if (!proxy) return secure ? new https.Agent({ ...options, ...tls }) : new http.Agent(options);
      // A proxy that forwards a request replaces its Host header, which a gateway routes on.
      const alwaysTunnel = use === 'upgrade' || Boolean(endpoint.gateway);
      return new RouteAgent({ url, proxy, alwaysTunnel, tls, proxyTls }, options);
    };
    this.#agents = {
      call: createAgent('call', { maxSockets: maxCalls }),
      stream: createAgent('stream', { maxFreeSockets: 2 }),
      upgrade: createAgent('upgrade', { maxFreeSockets: 1 }),
    };
  }

  request(use: Use, method: string, path: string, headers: http.OutgoingHttpHeaders): http.ClientRequest {
    const { secure, host, port, hostHeader, pathPrefix } = this.#address;
    const agent = this.#agents[use];
    headers.host = hostHeader;
    const options = { agent, host, port, method, path: pathPrefix + path, headers };
    const request = agent instanceof RouteAgent ? agent.request(options) : (secure ? https : http).request(options);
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
    this.#agents.upgrade.destroy();
  }

  close(): void {
    for (const agent of Object.values(this.#agents)) agent.destroy();
  }
}

function buildTlsOptions(
  { ca, skipVerification }: Endpoint,
  { cert, key }: Credential,
  name: string,
): ConnectionOptions {
  return {
    // Made once: otherwise every connection parses the certificates again, and keeps a copy.
    secureContext: ca || skipVerification ? trustOnly({ ca: ca ?? [], cert, key }) : trustMachine({ cert, key }),
    rejectUnauthorized: !skipVerification,
    servername: isIP(name) ? '' : name,
    checkServerIdentity: (_host, certificate) => checkServerIdentity(name, certificate),
  };
}

/** client-go meets a proxy with the cluster's TLS settings. The machine's authorities are trusted as well. */
function buildProxyTlsOptions({ ca, skipVerification }: Endpoint, { cert, key }: Credential): ConnectionOptions {
  return { secureContext: trustMachine({ ca, cert, key }), rejectUnauthorized: !skipVerification };
}
