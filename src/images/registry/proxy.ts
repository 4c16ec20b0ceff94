import { BlockList, isIP } from 'node:net';
import { RegistryError } from './faults.js';
import { isLoopback } from './settings.js';

/** The proxy for a URL, by the rules of Go's programs: never for loopback, nor for what `NO_PROXY` lists. */
export function proxyFor(url: URL, configured: string | undefined, env = process.env): URL | undefined {
  const variable = (name: string): string | undefined => env[name.toUpperCase()] || env[name];
  const address = configured || variable(url.protocol === 'https:' ? 'https_proxy' : 'http_proxy');
  const exemptions = (variable('no_proxy') ?? '').toLowerCase().split(/[\s,]+/);
  if (!address || isLoopback(url.host) || exemptions.some((entry) => exempts(entry, url))) return undefined;
  const full = address.includes('://') ? address : `http://${address}`;
  if (/^https?:/i.test(full) && URL.canParse(full)) return new URL(full);
  throw new RegistryError('the proxy is not an http:// or https:// URL; mend images.proxy or HTTPS_PROXY');
}

export function proxyHeaders({ username, password }: URL): Record<string, string> {
  if (!username) return {};
  const login = Buffer.from(`${decodeURIComponent(username)}:${decodeURIComponent(password)}`);
  return { 'proxy-authorization': `Basic ${login.toString('base64')}` };
}

export function addressOf(url: URL): { host: string; port: number } {
  return {
    host: url.hostname.replace(/^\[|\]$/g, ''),
    port: Number(url.port || (url.protocol === 'https:' ? 443 : 80)),
  };
}

function exempts(entry: string, url: URL): boolean {
  const { host, port } = addressOf(url);
  if (entry === '*' || entry === host) return true;
  if (entry.includes('/')) return inSubnet(host, entry);
  const [, dot, domain, onlyPort] = /^\*?(\.)?\[?(.+?)\]?(?::(\d+))?$/.exec(entry) ?? [];
  if (!domain || (onlyPort && Number(onlyPort) !== port)) return false;
  return host.endsWith(`.${domain}`) || (!dot && host === domain);
}

function inSubnet(host: string, subnet: string): boolean {
  const [network = '', bits = ''] = subnet.split('/');
  const version = isIP(host);
  if (!version || isIP(network) !== version || !/^\d+$/.test(bits)) return false;
  const family = version === 4 ? 'ipv4' : 'ipv6';
  const list = new BlockList();
  list.addSubnet(network, Math.min(Number(bits), version === 4 ? 32 : 128), family);
  return list.check(host, family);
}
