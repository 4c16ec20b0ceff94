import { connect } from 'node:http2';
import type { Duplex, Readable } from 'node:stream';
import { type HttpRequest, type HttpResponse, MAX_HEADER_BYTES } from './http-message.js';
import { MAX_OUTPUT_BYTES } from './target.js';

/** HTTP/2 forbids them. */
const CONNECTION_HEADERS = /^(?:connection|proxy-connection|keep-alive|upgrade|http2-settings|te)$/;

/** One exchange on a connection that has agreed on HTTP/2. The session ends with the socket. */
export function sendHttp2(socket: Duplex, { target, authority, headers }: HttpRequest): Promise<HttpResponse> {
  const fields = new Map([
    [':authority', authority],
    [':path', target],
  ]);
  for (const [written, text] of headers) {
    const name = written.toLowerCase();
    if (CONNECTION_HEADERS.test(name)) continue;
    // Node.js sends one byte for each character, and refuses a list for many names.
    const value = Buffer.from(text).toString('latin1');
    fields.set(name, fields.has(name) ? `${fields.get(name)}${name === 'cookie' ? ';' : ','} ${value}` : value);
  }
  return new Promise((resolve, reject) => {
    const session = connect('https://pod', {
      createConnection: () => socket,
      maxHeaderListPairs: MAX_HEADER_BYTES / 32,
      settings: { enablePush: false, maxHeaderListSize: MAX_HEADER_BYTES },
    });
    const stream = session.on('error', reject).request(Object.fromEntries(fields));
    stream
      .on('error', reject)
      .on('close', () => reject(new Error('unexpected EOF')))
      .on('response', ({ ':status': status = 0, location }) =>
        resolve({ status, location, readBody: () => readStart(stream) }),
      );
  });
}

async function readStart(stream: Readable): Promise<Buffer> {
  let body = Buffer.alloc(0);
  for await (const chunk of stream) {
    body = Buffer.concat([body, chunk]);
    if (body.length >= MAX_OUTPUT_BYTES) break;
  }
  return body;
}
