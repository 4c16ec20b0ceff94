// One HTTP/1 exchange, read by the rules of Go's client. Node.js's parser, even when lenient, refuses answers that pass
// kubelet's probes: a repeated Content-Length, a space in a header's name, bytes after the body, an unknown version.
import type { Duplex } from 'node:stream';
import { type HttpRequest, type HttpResponse, MAX_HEADER_BYTES } from './http-message.js';
import { MAX_OUTPUT_BYTES } from './target.js';

const STATUS_LINE = /^HTTP\/(\d\.\d) +(\d{3})(?: |$)/;
const HEADER_LINE = /^([\w!#$%&'*+.^`|~ -]+):([\t -~\x80-\xff]*)$/;
const USED_HEADERS = ['content-length', 'location', 'transfer-encoding'];
const SWITCHING_PROTOCOLS = 101;

export async function sendHttp1(socket: Duplex, { target, authority, headers }: HttpRequest): Promise<HttpResponse> {
  const fields = [['Host', authority], ...headers, ['Connection', 'close']].map((field) => field.join(': '));
  socket.write([`GET ${target} HTTP/1.1`, ...fields, '', ''].join('\r\n'));

  const input = new Reader(socket);
  for (;;) {
    const [, version, code] = STATUS_LINE.exec(await input.readLine()) ?? [];
    if (!version) throw new Error('malformed HTTP response');
    const status = Number(code);
    const received = await readHeaders(input);
    if (status >= 100 && status < 200 && status !== SWITCHING_PROTOCOLS) continue;
    const length = findBodyLength(version, status, received);
    return {
      status,
      location: received.get('location')?.[0],
      readBody: async () =>
        Buffer.from(await (length === 'chunked' ? readChunks(input) : input.read(length)), 'latin1'),
    };
  }
}

async function readHeaders(input: Reader): Promise<Map<string, string[]>> {
  const headers = new Map(USED_HEADERS.map((name): [string, string[]] => [name, []]));
  let last: string[] | undefined;
  for (let line = await input.readLine(); line; line = await input.readLine()) {
    if (last && /^[ \t]/.test(line)) {
      last.push(`${last.pop()} ${line.trim()}`);
      continue;
    }
    const [, name, value = ''] = HEADER_LINE.exec(line) ?? [];
    if (!name) throw new Error('malformed MIME header line');
    last = headers.get(name.toLowerCase()) ?? [];
    last.push(value.replace(/^[ \t]+/, '').trimEnd());
  }
  return headers;
}

/** Undefined for a body that ends with the connection. */
function findBodyLength(
  version: string,
  status: number,
  headers: Map<string, string[]>,
): number | 'chunked' | undefined {
  const encoding = version >= '1.1' ? headers.get('transfer-encoding')?.join().toLowerCase() : '';
  if (encoding && encoding !== 'chunked') throw new Error('unsupported transfer encoding');
  const [length, ...others] = new Set(headers.get('content-length'));
  if (others.length > 0 || !/^\d+$/.test(length ?? '0')) throw new Error('bad Content-Length');
  if (status < 200 || status === 204 || status === 304) return 0;
  if (encoding) return 'chunked';
  return length === undefined ? undefined : Number(length);
}

async function readChunks(input: Reader): Promise<string> {
  let body = '';
  while (body.length < MAX_OUTPUT_BYTES) {
    const size = Number.parseInt(await input.readLine(), 16);
    if (size === 0) break;
    if (!(size > 0)) throw new Error('malformed chunked encoding');
    body += await input.read(size);
    if (body.length < MAX_OUTPUT_BYTES && (await input.readLine())) throw new Error('malformed chunked encoding');
  }
  return body;
}

/** Reads a stream as text with one character for each byte. */
class Reader {
  readonly #chunks: AsyncIterator<Buffer>;
  #buffered = '';
  #total = 0;

  constructor(stream: Duplex) {
    this.#chunks = stream[Symbol.asyncIterator]();
  }

  async readLine(): Promise<string> {
    let line = '';
    while (!this.#buffered.includes('\n')) {
      line += this.#take(this.#buffered.length);
      if (!(await this.#fill())) throw new Error('unexpected EOF');
    }
    line += this.#take(this.#buffered.indexOf('\n') + 1);
    return line.slice(0, line.endsWith('\r\n') ? -2 : -1);
  }

  /** Reads `length` bytes, or with none to the end, but never more than is kept of a body. */
  async read(length: number | undefined): Promise<string> {
    const wanted = Math.min(length ?? Number.POSITIVE_INFINITY, MAX_OUTPUT_BYTES);
    while (this.#buffered.length < wanted) {
      if (await this.#fill()) continue;
      if (length === undefined) break;
      throw new Error('unexpected EOF');
    }
    return this.#take(wanted);
  }

  #take(length: number): string {
    const taken = this.#buffered.slice(0, length);
    this.#buffered = this.#buffered.slice(length);
    return taken;
  }

  async #fill(): Promise<boolean> {
    if (this.#total > MAX_HEADER_BYTES) throw new Error(`server response headers exceeded ${MAX_HEADER_BYTES} bytes`);
    // A server that sends short lines without end must not keep the event loop.
    if (this.#total > MAX_OUTPUT_BYTES) await new Promise(setImmediate);
    const { done, value } = await this.#chunks.next();
    if (done) return false;
    this.#total += value.length;
    this.#buffered += value.toString('latin1');
    return true;
  }
}
