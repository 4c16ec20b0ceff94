// Plugins that were built with an older grpc-go send the socket's path as their `:authority`. HTTP/2 forbids that, and
// Node.js resets the stream with no way to allow it. kubelet.sock has one method, so its headers need not be read at all.
import type { Socket } from 'node:net';
import { Duplex, Readable } from 'node:stream';

const PREFACE_BYTES = 24;
const FRAME_HEADER_BYTES = 9;
const FRAME_TYPE = { headers: 1, continuation: 9 };
const FLAG = { endStream: 1, endHeaders: 4 };
/** HTTP/2's default, which the server does not raise. */
const MAX_PAYLOAD_BYTES = 16_384;

/** A connection on which every request has the headers of a gRPC call to `path`, whatever the client sent. */
export function withFixedHeaders(socket: Socket, path: string): Duplex {
  const connection = Duplex.from({
    readable: Readable.from(replaceHeaders(socket, path), { objectMode: false }),
    writable: socket,
  });
  return connection.on('error', () => {}).on('close', () => socket.destroy());
}

/** Takes a client's bytes, and gives them with each block of headers replaced. */
export async function* replaceHeaders(input: AsyncIterable<Buffer>, path: string): AsyncGenerator<Buffer> {
  const block = encodeHeaders(path);
  let pending = Buffer.alloc(0);
  let hasPreface = false;
  for await (const chunk of input) {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= FRAME_HEADER_BYTES) {
      const size = hasPreface ? FRAME_HEADER_BYTES + pending.readUIntBE(0, 3) : PREFACE_BYTES;
      if (size > FRAME_HEADER_BYTES + MAX_PAYLOAD_BYTES) throw new Error('an HTTP/2 frame is too large');
      if (pending.length < size) break;
      const frame = pending.subarray(0, size);
      pending = pending.subarray(size);
      const type = hasPreface ? frame.readUInt8(3) : undefined;
      hasPreface = true;
      if (type === FRAME_TYPE.headers) yield replacePayload(frame, block);
      else if (type !== FRAME_TYPE.continuation) yield frame;
    }
  }
}

function replacePayload(frame: Buffer, block: Buffer): Buffer {
  const replaced = Buffer.concat([frame.subarray(0, FRAME_HEADER_BYTES), block]);
  replaced.writeUIntBE(block.length, 0, 3);
  replaced.writeUInt8((frame.readUInt8(4) & FLAG.endStream) | FLAG.endHeaders, 4);
  return replaced;
}

/** As HPACK literals without indexing. Each text must be shorter than 127 bytes. */
function encodeHeaders(path: string): Buffer {
  const headers = {
    ':method': 'POST',
    ':scheme': 'http',
    ':path': path,
    ':authority': 'localhost',
    'content-type': 'application/grpc',
    te: 'trailers',
  };
  const encode = (text: string): number[] => [text.length, ...Buffer.from(text)];
  return Buffer.from(Object.entries(headers).flatMap(([name, value]) => [0, ...encode(name), ...encode(value)]));
}
