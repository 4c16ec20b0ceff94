import { type IncomingMessage, request as plainRequest } from 'node:http';
import { request as tlsRequest } from 'node:https';
import type { IHTTPGetAction } from 'kubernetes-models/v1';
import { hostAndPort } from '../setup/service-links.js';
import { connectionFault, MAX_OUTPUT_BYTES, portOf, type Target, USER_AGENT_VERSION } from './target.js';

const MAX_REQUESTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];

export interface HttpCall {
  url: URL;
  headers: Record<string, string | string[]>;
}

export interface HttpAnswer {
  status: number;
  body: string;
  location?: string;
}

export function httpCallOf(action: IHTTPGetAction, target: Target, caller: 'probe' | 'lifecycle'): HttpCall {
  const address = hostAndPort(action.host || target.host, portOf(action.port, target.container));
  // Only the path and query count, even where a whole URL was written.
  const path = (action.path ?? '').replace(/^https?:\/\/[^/?]*/i, '').replace(/^\/?/, '/');
  const url = new URL(`${action.scheme === 'HTTPS' ? 'https' : 'http'}://${address}${path}`);

  const given = new Map<string, string[]>();
  for (const { name, value } of action.httpHeaders ?? []) {
    const canonical = name.toLowerCase().replace(/(^|-)[a-z]/g, (start) => start.toUpperCase());
    // Node.js sends one byte for each character.
    given.set(canonical, [...(given.get(canonical) ?? []), Buffer.from(value).toString('latin1')]);
  }
  // The pod replaces one of these by giving it, and removes it by giving it empty.
  for (const [name, value] of Object.entries({ 'User-Agent': `kube-${caller}/${USER_AGENT_VERSION}`, Accept: '*/*' })) {
    if (!given.has(name)) given.set(name, [value]);
    else if (!given.get(name)?.[0]) given.delete(name);
  }
  return { url, headers: { ...Object.fromEntries(given), Host: given.get('Host')?.[0] || address } };
}

/** Follows redirects within the same host. One that leads elsewhere is returned as it is. */
export async function httpGet(call: HttpCall, signal: AbortSignal): Promise<HttpAnswer> {
  let { url, headers } = call;
  try {
    for (let requests = 1; requests <= MAX_REQUESTS; requests++) {
      const answer = await exchange({ url, headers }, signal);
      if (!answer.location || !REDIRECTS.includes(answer.status)) return answer;
      const next = new URL(answer.location, url);
      if (next.hostname !== url.hostname) return answer;
      if (URL.canParse(answer.location)) headers = { ...headers, Host: next.host };
      url = next;
    }
    throw new Error(`stopped after ${MAX_REQUESTS} redirects`);
  } catch (error) {
    const cause = signal.aborted ? 'context deadline exceeded' : connectionFault(url.host, error);
    throw new Error(`Get "${url.href}": ${cause}`, { cause: error });
  }
}

/** A connection of its own each time, and no check of the certificate: a pod's is rarely made for its address. */
async function exchange({ url, headers }: HttpCall, signal: AbortSignal): Promise<HttpAnswer> {
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    const request = url.protocol === 'https:' ? tlsRequest : plainRequest;
    request(url, { headers, signal, agent: false, rejectUnauthorized: false, insecureHTTPParser: true }, resolve)
      .on('error', reject)
      .on('close', () => reject(new Error('the connection ended without an HTTP answer')))
      .end();
  });
  let body = Buffer.alloc(0);
  for await (const chunk of response) {
    body = Buffer.concat([body, chunk]);
    if (body.length >= MAX_OUTPUT_BYTES) break;
  }
  const { statusCode: status = 0, headers: received } = response;
  return { status, body: body.toString('utf8', 0, MAX_OUTPUT_BYTES), location: received.location };
}
