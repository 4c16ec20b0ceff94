import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import type { ExecutionContext } from 'ava';
import type { KeyPair } from './certificates.js';
import type { Blob, TestImage } from './images.js';

export interface Exchange {
  method: string;
  url: URL;
  headers: IncomingMessage['headers'];
  body: string;
  /** What the path's last part names, if anything. */
  blob?: Blob;
  response: ServerResponse;
}

/** Sees each request first. If it gives anything truthy, the request goes no further, answered or not. */
export type Intercept = (exchange: Exchange) => unknown;

/** A registry that can misbehave. Every path that ends in a digest gets that blob, and the tag `1` the first one. */
export async function startFakeRegistry(t: ExecutionContext, blobs: Blob[], intercept?: Intercept, tls?: KeyPair) {
  const exchanges: Exchange[] = [];
  async function serve(request: IncomingMessage, response: ServerResponse) {
    const { method = '', headers } = request;
    const url = new URL(request.url ?? '', `http://${headers.host}`);
    const last = url.pathname.split('/').at(-1);
    const blob = last === '1' ? blobs[0] : blobs.find(({ digest }) => digest === last);
    const exchange = { method, url, headers, body: await text(request), blob, response };
    exchanges.push(exchange);
    if (await intercept?.(exchange)) return;
    const from = Number(/\d+/.exec(headers.range ?? '') ?? 0);
    if (!blob) return void response.writeHead(404).end();
    const about = {
      'content-type': blob.mediaType,
      'content-length': blob.size - from,
      'docker-content-digest': blob.digest,
    };
    response.writeHead(from ? 206 : 200, about).end(blob.content.subarray(from));
  }
  const server = tls ? createTlsServer({ cert: tls.cert, key: tls.key }, serve) : createServer(serve);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
  const { port } = server.address() as AddressInfo;
  const host = `127.0.0.1:${port}`;
  const requestsFor = (wanted: Blob) =>
    exchanges.filter(({ blob, method }) => blob?.digest === wanted.digest && method === 'GET');
  return { server, port, host, name: `${host}/team/app:1`, exchanges, requestsFor };
}

export function blobsOf(...images: TestImage[]): Blob[] {
  return images.flatMap(({ manifest, config, layers }) => [manifest, config, ...layers]);
}
