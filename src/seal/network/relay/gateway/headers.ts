// Which headers and trailers cross the relay.
import type { IncomingHttpHeaders } from 'node:http';

export type Headers = Record<string, string | string[]>;

/** These belong to one connection or frame one message (RFC 9110, section 7.6.1), so each side makes its own. */
const HOP_BY_HOP =
  /^(:.*|connection|content-length|expect|host|http2-settings|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade)$/;

/**
 * Kuscia's gateway takes the route, the caller's identity and whether to log bodies from `kuscia-*`, and from
 * `x-interconn-protocol` which other header names the caller. Envoy obeys `x-envoy-*` from a private address.
 */
const STEERING = /^(kuscia-.*|x-interconn-protocol|x-envoy-.*|x-forwarded-.*|forwarded|b3|x-b3-(sampled|flags))$/;

/** The gateway sends each request's URL and user agent to the master as a trace, unless the request opts out. */
export const UNTRACED = { 'x-b3-sampled': '0' };

export function filterRequestHeaders(headers: IncomingHttpHeaders | NodeJS.Dict<string[]>): Headers {
  // Some servers read an underscore as a hyphen.
  return copyEndToEnd(headers, (name) => !STEERING.test(name.replaceAll('_', '-')));
}

export function filterResponseHeaders(headers: IncomingHttpHeaders | NodeJS.Dict<string[]>): Headers {
  return copyEndToEnd(headers, () => true);
}

/** The size of names and values, for the pod's counters: headers can carry data as well as a body can. */
export function measureHeaders(headers: Headers): number {
  let bytes = 0;
  for (const name in headers) bytes += name.length + String(headers[name]).length;
  return bytes;
}

function copyEndToEnd(headers: NodeJS.Dict<string | string[]>, passes: (name: string) => boolean): Headers {
  const named: string[] =
    String(headers.connection ?? '')
      .toLowerCase()
      .match(/[^\s,]+/g) ?? [];
  const copy = Object.create(null) as Headers;
  for (const name in headers) {
    const value = headers[name];
    if (value !== undefined && !HOP_BY_HOP.test(name) && !named.includes(name) && passes(name)) copy[name] = value;
  }
  return copy;
}
