// Which proxy a URL is reached through, by the rules of Go's programs.
import { BlockList, isIP } from 'node:net';
import { UserError } from '../errors/errors.js';

/** A proxy's address is unusable, or the proxy refused. The message never holds its password. */
export class ProxyError extends UserError {
  override readonly name = 'ProxyError';
}

const DEFAULT_PORTS: Record<string, number> = { 'http:': 80, 'https:': 443, 'socks5:': 1080, 'socks5h:': 1080 };
const LOOPBACK = ['127.0.0.0/8', '::1'];

/**
 * The proxy that `configured`, or else `HTTPS_PROXY` or `HTTP_PROXY`, names for `url`.
 * There is none for loopback, nor for what `NO_PROXY` lists.
 */
export function findProxy(url: URL, configured?: string, env = process.env): URL | undefined {
  const readVariable = (name: string): string | undefined => env[name] || env[name.toLowerCase()];
  const variable = url.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';
  const address = configured || readVariable(variable);
  if (!address || url.hostname === 'localhost') return undefined;
  const exemptions = [...LOOPBACK, ...(readVariable('NO_PROXY') ?? '').toLowerCase().split(/[\s,]+/)];
  if (exemptions.some((entry) => exempts(entry, url))) return undefined;
  return parseProxy(address, configured ? 'the configured proxy' : variable);
}

/** `HOST:PORT` alone is an HTTP proxy. `origin` names the setting, for messages. */
export function parseProxy(address: string, origin: string): URL {
  const text = address.includes('://') ? address : `http://${address}`;
  const proxy = URL.canParse(text) ? new URL(text) : undefined;
  if (proxy?.hostname && proxy.protocol in DEFAULT_PORTS) return proxy;
  throw new ProxyError(`${origin} is not an http://, https:// or socks5:// URL; write it as http://HOST:PORT`);
}

export function isSocks(proxy: URL): boolean {
  return proxy.protocol.startsWith('socks');
}

export function splitHostPort(url: URL): { host: string; port: number } {
  return { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || DEFAULT_PORTS[url.protocol]) };
}

function exempts(entry: string, url: URL): boolean {
  if (entry === '*') return true;
  const { host, port } = splitHostPort(url);
  const [, name = entry, onlyPort] = /^\[(.+)\](?::(\d+))?$/.exec(entry) ?? /^([^:]+):(\d+)$/.exec(entry) ?? [];
  if (!name || (onlyPort && Number(onlyPort) !== port)) return false;
  if (isIP(host)) return isInNetwork(host, name);
  const domain = name.replace(/^\*\./, '.');
  return domain.startsWith('.') ? host.endsWith(domain) : host === domain || host.endsWith(`.${domain}`);
}

/** `network` is an address, with or without a prefix length. */
function isInNetwork(address: string, network: string): boolean {
  const [first = '', prefix] = network.split('/');
  const family = (ip: string): 'ipv4' | 'ipv6' => (isIP(ip) === 4 ? 'ipv4' : 'ipv6');
  const width = family(first) === 'ipv4' ? 32 : 128;
  const bits = prefix ?? String(width);
  if (!isIP(first) || !/^\d+$/.test(bits) || Number(bits) > width) return false;
  const list = new BlockList();
  list.addSubnet(first, Number(bits), family(first));
  return list.check(address, family(address));
}
