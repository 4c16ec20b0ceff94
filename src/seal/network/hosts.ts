// The forms of names and addresses, and what Kuscia means by some of them.
import { isIP, isIPv6, SocketAddress } from 'node:net';

export const GATEWAY_PORT = 80;
export const GATEWAY_TLS_PORT = 443;
export const REPORTER_HOST = 'reporter.master.svc';

/** Kuscia's gateway and DNS serve these under a domain's own name too, and not only under `master`. */
const KUSCIA_SERVICES = new Set([
  'apiserver',
  'confmanager',
  'datamesh',
  'dataproxy',
  'gateway',
  'interconn-scheduler',
  'kuscia-handshake',
  'kusciaapi',
  'kusciastorage',
  'receiver',
  'reporter',
  'transport',
]);

export interface HostPort {
  /** A name in lower case with no final dot, or an address in its shortest form. */
  host: string;
  port?: number;
}

/** Reads `HOST`, `HOST:PORT` or `[IPV6]:PORT`; undefined for anything else. */
export function parseHostPort(text: string): HostPort | undefined {
  const [, ipv6, name, digits] = /^(?:\[([\da-f:.]+)\]|([\w.-]{1,254}))(?::(\d{1,5}))?$/i.exec(text) ?? [];
  const port = digits === undefined ? undefined : Number(digits);
  if (port !== undefined && (port < 1 || port > 65_535)) return undefined;
  if (ipv6 && isIPv6(ipv6)) return { host: new SocketAddress({ address: ipv6, family: 'ipv6' }).address, port };
  const host = name?.toLowerCase().replace(/\.$/, '');
  return host && (isIP(host) || isHostName(host)) ? { host, port } : undefined;
}

/** A last label that is a number would be read as part of an address. */
function isHostName(text: string): boolean {
  return text.split('.').every((label) => /^\w[\w-]{0,62}$/.test(label)) && !/(^|\.)(\d+|0x[\da-f]*)$/.test(text);
}

export function formatHostPort({ host, port }: HostPort): string {
  return `${host.includes(':') ? `[${host}]` : host}${port === undefined ? '' : `:${port}`}`;
}

/** The domain in `SERVICE.DOMAIN.svc`. */
export function parseDomain(host: string): string | undefined {
  return /^[^.]+\.([^.]+)\.svc$/.exec(host)?.[1];
}

/** Whether a name is that of a part of Kuscia, and so never a task's endpoint. */
export function isKusciaService(host: string): boolean {
  const domain = parseDomain(host);
  if (domain === undefined) return KUSCIA_SERVICES.has(host);
  return domain === 'master' || KUSCIA_SERVICES.has(host.slice(0, host.indexOf('.')));
}
