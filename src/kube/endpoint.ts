import { UserError } from '../errors/errors.js';
import { findProxy, parseProxy, splitHostPort } from '../net/proxy.js';

/** Where an API server is, and how to prove each side to the other. A bare `{ server }` is enough for a gateway. */
export interface Endpoint {
  /** An `http:` or `https:` URL, with or without a path prefix. */
  server: string;
  /** `HOST` or `HOST:PORT` to connect to instead. The `Host` header still names `server`, for a gateway to route on. */
  gateway?: string;
  /** A proxy's URL, used whatever the proxy variables say. */
  proxyUrl?: string;
  /** PEM. Without it the system's authorities are trusted. */
  ca?: string;
  /** The name that the server's certificate must have, if not the one in `server`. */
  serverName?: string;
  skipVerification?: boolean;
  credentials?: Credentials;
  /** The namespace of the kubeconfig's context, or of the pod that this process runs in. */
  namespace?: string;
}

export interface Credential {
  /** The value of the `Authorization` header. */
  authorization?: string;
  /** A client certificate and its key, in PEM. */
  cert?: string;
  key?: string;
  /** Where its successors are kept, if it is the node's own and comes from files. */
  certDir?: string;
}

export interface Credentials {
  /** Asked before every request, so it answers from memory when it can. */
  current(): Credential | Promise<Credential>;
  /** The server refused the current credential: look for a newer one. */
  refused?(): void;
}

export interface Address {
  secure: boolean;
  /** What to connect to. */
  url: URL;
  host: string;
  port: number;
  /** The server's own name, without a port. */
  hostname: string;
  hostHeader: string;
  pathPrefix: string;
}

export function getAddress({ server, gateway }: Endpoint): Address {
  // kubectl takes a server with no scheme for HTTPS.
  const url = parseUrl(server.includes('://') ? server : `https://${server}`, 'API server', 'https://HOST:6443');
  const via = gateway
    ? parseUrl(gateway.includes('://') ? gateway : `${url.protocol}//${gateway}`, 'gateway', 'HOST:PORT')
    : url;
  const secure = url.protocol === 'https:';
  const target = new URL(`${url.protocol}//${via.host}`);
  return {
    secure,
    url: target,
    ...splitHostPort(target),
    hostname: splitHostPort(url).host,
    hostHeader: url.host,
    pathPrefix: url.pathname.replace(/\/+$/, ''),
  };
}

/** As in client-go: the kubeconfig's proxy for every address, or else the one that the environment names for this one. */
export function chooseProxy(endpoint: Endpoint): URL | undefined {
  return endpoint.proxyUrl ? parseProxy(endpoint.proxyUrl, 'proxy-url') : findProxy(getAddress(endpoint).url);
}

/** Fails with a {@link UserError} if the endpoint's address or proxy is malformed. */
export function checkEndpoint(endpoint: Endpoint): void {
  getAddress(endpoint);
  chooseProxy(endpoint);
}

function parseUrl(text: string, what: string, form: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.username || url?.password) {
    throw new UserError(`the address of the ${what} holds a user or password; put credentials in a kubeconfig`);
  }
  if (url?.protocol === 'https:' || url?.protocol === 'http:') return url;
  throw new UserError(`${JSON.stringify(text)} is not an address for the ${what}; write it as ${form}`);
}
