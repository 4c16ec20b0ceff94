import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { type IncomingMessage, request } from 'node:http';
import net from 'node:net';
import tls from 'node:tls';
import { messageOf } from '../../errors/errors.js';
import { readIfPresent } from '../../host/files.js';
import { RegistryError } from './faults.js';
import { addressOf, proxyHeaders } from './proxy.js';
import type { RegistrySettings } from './settings.js';

/** Where Debian, Red Hat and SUSE keep the authorities that the machine's owner trusts. */
const SYSTEM_BUNDLES = [
  '/etc/ssl/certs/ca-certificates.crt',
  '/etc/pki/tls/certs/ca-bundle.crt',
  '/etc/ssl/ca-bundle.pem',
];

export interface Route {
  url: URL;
  proxy?: URL;
  settings?: RegistrySettings;
}

/** Parsing the machine's authorities takes tens of milliseconds, and nearly every node has one registry. */
let lastContext: { key: string; context: tls.SecureContext } | undefined;

/** Opens a connection that is ready for HTTP. A plain URL's requests go to its proxy whole; HTTPS tunnels through. */
export async function connect(route: Route, signal: AbortSignal): Promise<net.Socket> {
  const { url, proxy } = route;
  const sockets: net.Socket[] = [];
  const ready = async (socket: net.Socket, event: string): Promise<net.Socket> => {
    sockets.push(socket);
    await once(socket, event, { signal });
    return socket;
  };
  const secure = (socket: net.Socket, server: URL): Promise<net.Socket> =>
    ready(tls.connect({ socket, ...tlsOptions(server, route.settings) }), 'secureConnect');
  try {
    let socket = await ready(net.connect({ ...addressOf(proxy ?? url), noDelay: true }), 'connect');
    if (proxy?.protocol === 'https:') socket = await secure(socket, proxy);
    if (url.protocol === 'http:') return socket;
    if (proxy) await tunnel(socket, url, proxy, signal);
    return await secure(socket, url);
  } catch (error) {
    for (const socket of sockets) socket.destroy();
    throw error;
  }
}

async function tunnel(socket: net.Socket, url: URL, proxy: URL, signal: AbortSignal): Promise<void> {
  const path = `${url.hostname}:${addressOf(url).port}`;
  const headers = { host: path, ...proxyHeaders(proxy) };
  const asking = request({ method: 'CONNECT', path, headers, createConnection: () => socket });
  asking.on('error', () => {}).end();
  const [{ statusCode }] = (await once(asking, 'connect', { signal })) as [IncomingMessage];
  if (statusCode === 200) return;
  const remedy = statusCode === 407 ? "put a valid user and password in the proxy's URL" : 'check it, or set NO_PROXY';
  throw new RegistryError(`the proxy ${proxy.host} answered HTTP ${statusCode} when asked for ${path}; ${remedy}`);
}

function tlsOptions(server: URL, settings: RegistrySettings | undefined): tls.ConnectionOptions {
  const { host } = addressOf(server);
  return {
    host,
    servername: net.isIP(host) ? undefined : host,
    secureContext: contextFor(settings),
    rejectUnauthorized: !settings?.skipVerify,
  };
}

function contextFor(settings: RegistrySettings | undefined): tls.SecureContext {
  try {
    const [ca, cert, key] = [settings?.caFile, settings?.certFile, settings?.keyFile].map(
      (path) => path && readFileSync(path, 'utf8'),
    );
    if (ca !== undefined && !ca.includes('-----BEGIN')) throw new Error('the caFile holds no PEM certificate');
    const identity = JSON.stringify([ca, cert, key]);
    if (lastContext?.key !== identity) {
      const context = tls.createSecureContext({ ca: [...machineAuthorities(), ...(ca ? [ca] : [])], cert, key });
      lastContext = { key: identity, context };
    }
    return lastContext.context;
  } catch (error) {
    const remedy = 'mend its entry in images.registries';
    throw new RegistryError(`cannot use the certificates for ${settings?.host}: ${messageOf(error)}; ${remedy}`);
  }
}

function machineAuthorities(): string[] {
  const { SSL_CERT_FILE, NODE_EXTRA_CA_CERTS } = process.env;
  const read = (path: string | undefined): string[] => [(path && readIfPresent(path)) || []].flat();
  const [system] = [SSL_CERT_FILE, ...SYSTEM_BUNDLES].flatMap(read);
  return [...(system ? [system] : tls.rootCertificates), ...read(NODE_EXTRA_CA_CERTS)];
}
