// Opens a connection to an HTTP server, directly or through an HTTP, HTTPS or SOCKS5 proxy.
import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import net from 'node:net';
import { unescape as percentDecode } from 'node:querystring';
import tls from 'node:tls';
import { errorMessage } from '../errors/errors.js';
import { isSocks, ProxyError, splitHostPort } from './proxy.js';
import { requestSocksTunnel } from './socks.js';
import { trustMachine } from './trust.js';

export interface Route {
  url: URL;
  proxy?: URL;
  /** Asks an HTTP proxy for a tunnel even to a plain URL, as an upgrade needs. */
  alwaysTunnel?: boolean;
  /** For an `https:` server, and for an `https:` proxy. Both are checked against the machine's authorities unless given. */
  tls?: tls.ConnectionOptions;
  proxyTls?: tls.ConnectionOptions;
}

/** Resolves with a connection that is ready for HTTP. Address each request on it with {@link getRequestTarget}. */
export async function connect(route: Route, signal: AbortSignal): Promise<net.Socket> {
  const { url, proxy } = route;
  signal.throwIfAborted();
  let socket = net.connect({ ...splitHostPort(proxy ?? url), noDelay: true });
  const startTls = async (peer: URL, options: tls.ConnectionOptions | undefined): Promise<void> => {
    const { host } = splitHostPort(peer);
    const servername = net.isIP(host) ? undefined : host;
    const secureContext = options?.secureContext ?? trustMachine();
    socket = tls.connect({ socket, host, servername, ...options, secureContext });
    await once(socket, 'secureConnect', { signal });
  };
  try {
    await once(socket, 'connect', { signal });
    if (proxy?.protocol === 'https:') await startTls(proxy, route.proxyTls);
    if (proxy && isSocks(proxy)) await openSocksTunnel(socket, url, proxy, signal);
    else if (proxy && !isForwarded(route)) await openHttpTunnel(socket, url, proxy, signal);
    if (url.protocol === 'https:') await startTls(url, route.tls);
    return socket;
  } catch (error) {
    socket.destroy();
    signal.throwIfAborted();
    throw error;
  }
}

/** What a request for `path` must say. A proxy that forwards it needs the whole URL, and its own login. */
export function getRequestTarget(route: Route, path: string): { path: string; headers: Record<string, string> } {
  if (!route.proxy || !isForwarded(route)) return { path, headers: {} };
  return { path: route.url.origin + path, headers: buildLoginHeaders(route.proxy) };
}

function isForwarded({ url, proxy, alwaysTunnel }: Route): boolean {
  return proxy !== undefined && !isSocks(proxy) && url.protocol === 'http:' && !alwaysTunnel;
}

async function openHttpTunnel(socket: net.Socket, url: URL, proxy: URL, signal: AbortSignal): Promise<void> {
  const path = `${url.hostname}:${splitHostPort(url).port}`;
  const headers = { host: path, ...buildLoginHeaders(proxy) };
  const asking = request({ method: 'CONNECT', path, headers, createConnection: () => socket });
  asking.on('error', () => {}).end();
  const [{ statusCode }] = (await once(asking, 'connect', { signal })) as [IncomingMessage];
  if (statusCode === 200) return;
  const remedy = statusCode === 407 ? "put a valid user and password in the proxy's URL" : 'check it, or set NO_PROXY';
  throw new ProxyError(`the proxy ${proxy.host} answered HTTP ${statusCode} when asked for ${path}; ${remedy}`);
}

async function openSocksTunnel(socket: net.Socket, url: URL, proxy: URL, signal: AbortSignal): Promise<void> {
  const hangUp = (): void => void socket.destroy();
  signal.addEventListener('abort', hangUp);
  try {
    await requestSocksTunnel(socket, splitHostPort(url), readLogin(proxy));
  } catch (error) {
    const remedy = 'check it and the user and password in its URL, or set NO_PROXY';
    throw new ProxyError(`the proxy ${proxy.host} did not connect to ${url.host}: ${errorMessage(error)}; ${remedy}`);
  } finally {
    signal.removeEventListener('abort', hangUp);
  }
}

function buildLoginHeaders(proxy: URL): Record<string, string> {
  const login = readLogin(proxy);
  if (!login) return {};
  return { 'proxy-authorization': `Basic ${Buffer.from(`${login.user}:${login.password}`).toString('base64')}` };
}

function readLogin({ username, password }: URL): { user: string; password: string } | undefined {
  return username ? { user: percentDecode(username), password: percentDecode(password) } : undefined;
}
