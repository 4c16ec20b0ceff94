// The request that kubelet makes of an `httpGet`, and what is needed of the response.
import type { IHTTPGetAction } from 'kubernetes-models/v1';
import { hostAndPort } from '../../net/address.js';
import { resolvePort, type Target, USER_AGENT_VERSION } from './target.js';

export interface HttpRequest {
  scheme: 'http' | 'https';
  host: string;
  port: number;
  /** The path and query, as they are sent. */
  target: string;
  /** The `Host` header. */
  authority: string;
  headers: [name: string, value: string][];
}

export interface HttpResponse {
  status: number;
  /** With one character for each byte. */
  location?: string;
  /** Reads as much of the body as is kept, or a little more. */
  readBody(): Promise<Buffer>;
}

/** Go's limit. */
export const MAX_HEADER_BYTES = 10 << 20;

/** The client writes these itself. */
const RESERVED_HEADERS = ['Host', 'Content-Length', 'Transfer-Encoding', 'Trailer'];

export function buildRequest(action: IHTTPGetAction, target: Target, caller: 'probe' | 'lifecycle'): HttpRequest {
  const host = action.host || target.host;
  const port = resolvePort(action.port, target.container);
  const given = new Map<string, string[]>();
  for (const { name, value } of action.httpHeaders ?? []) {
    if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name) || /[^\t -~\x80-\uffff]/.test(value)) {
      throw new Error(`invalid header field ${JSON.stringify(name)}`);
    }
    const canonical = name.toLowerCase().replace(/(^|-)[a-z]/g, (start) => start.toUpperCase());
    given.set(canonical, [...(given.get(canonical) ?? []), value.trim()]);
  }
  // The pod replaces one of these by giving it, and removes it by giving it empty.
  for (const [name, value] of Object.entries({ 'User-Agent': `kube-${caller}/${USER_AGENT_VERSION}`, Accept: '*/*' })) {
    if (!given.has(name)) given.set(name, [value]);
    else if (!given.get(name)?.[0]) given.delete(name);
  }
  return {
    scheme: action.scheme === 'HTTPS' ? 'https' : 'http',
    host,
    port,
    target: encodeTarget(action.path ?? ''),
    authority: given.get('Host')?.[0] || hostAndPort(host, port),
    headers: [...given]
      .filter(([name]) => !RESERVED_HEADERS.includes(name))
      .flatMap(([name, values]) => values.map((value): [string, string] => [name, value])),
  };
}

/** The request that a redirect asks for; undefined if it leads to another host. */
export function followRedirect(request: HttpRequest, location: string): HttpRequest | undefined {
  const from = new URL(formatUrl(request));
  const to = new URL(Buffer.from(location, 'latin1').toString(), from);
  if (to.hostname !== from.hostname) return undefined;
  const scheme = to.protocol.slice(0, -1);
  if (scheme !== 'http' && scheme !== 'https') throw new Error(`unsupported protocol scheme "${scheme}"`);
  const headers = request.headers.filter(([name]) => name !== 'Referer');
  if (scheme === 'https' || request.scheme === 'http') headers.push(['Referer', from.href]);
  if (to.username && !headers.some(([name]) => name === 'Authorization')) {
    const login = Buffer.from(decodeURIComponent(`${to.username}:${to.password}`));
    headers.push(['Authorization', `Basic ${login.toString('base64')}`]);
  }
  return {
    scheme,
    host: request.host,
    port: Number(to.port) || (scheme === 'https' ? 443 : 80),
    target: to.pathname + to.search,
    authority: URL.canParse(location) ? to.host : request.authority,
    headers,
  };
}

export function formatUrl({ scheme, host, port, target }: HttpRequest): string {
  return `${scheme}://${hostAndPort(host, port)}${target}`;
}

/** As Go does it. Unlike `URL`, that leaves `..` in the path and quotes in the query, and escapes a backslash. */
function encodeTarget(written: string): string {
  // Only the path and query count, even where a whole URL was written.
  const [, path = '', query = ''] = /^(?:(?:[a-z][a-z\d+.-]*:)?\/\/[^/?#]*)?([^?#]*)(\?[^#]*)?/i.exec(written) ?? [];
  const isUrl = !/%(?![\da-f]{2})/i.test(path);
  const target = isUrl
    ? path.replace(/[^\w.~!$&'()*+,;=:@/[\]%-]+/g, percentEncode) + query.replace(/[^!-~]+/g, percentEncode)
    : written.replace(/[^\w.~$&+,;=:@/-]+/g, percentEncode);
  return target.replace(/^\/?/, '/');
}

function percentEncode(text: string): string {
  return Buffer.from(text).toString('hex').toUpperCase().replace(/../g, '%$&');
}
