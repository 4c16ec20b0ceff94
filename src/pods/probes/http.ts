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

/** A header that the pod gives replaces the default of its name, and an empty `Accept` or `User-Agent` is left out. */
export function httpCallOf(action: IHTTPGetAction, target: Target, caller: 'probe' | 'lifecycle'): HttpCall {
  const address = hostAndPort(action.host || target.host, portOf(action.port, target.container));
  // Only the path and query count, even where a whole URL was written.
  const path = (action.path ?? '').replace(/^https?:\/\/[^/?]*/i, '').replace(/^\/?/, '/');
  const url = new URL(`${action.scheme === 'HTTPS' ? 'https' : 'http'}://${address}${path}`);

  const given = new Map<string, [name: string, values: string[]]>();
  for (const { name, value } of action.httpHeaders ?? []) {
    given.set(name.toLowerCase(), [name, [...(given.get(name.toLowerCase())?.[1] ?? []), value]]);
  }
  const headers: HttpCall['headers'] = { Host: given.get('host')?.[1][0] || address };
  given.delete('host');
  for (const [name, value] of Object.entries({ 'User-Agent': `kube-${caller}/${USER_AGENT_VERSION}`, Accept: '*/*' })) {
    const own = given.get(name.toLowerCase());
    if (!own) headers[name] = value;
    else if (!own[1][0]) given.delete(name.toLowerCase());
  }
  return { url, headers: { ...headers, ...Object.fromEntries(given.values()) } };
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
