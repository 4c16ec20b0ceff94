import { once } from 'node:events';
import { Readable, type Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createGunzip, type ZlibOptions } from 'node:zlib';
import { errorMessage, hasCode, UserError } from '../../errors/errors.js';
import { spawn } from '../../host/children.js';
import type { Compression } from '../catalog/records.js';

/** Each piece costs a trip to zlib's thread and back, so pieces are large. */
export const PIECE_BYTES = 2 ** 20;

const UNSUPPORTED = { xz: /^fd377a585a00/, bzip2: /^425a683.314159265359/, zip: /^504b0304/ };
const MAGIC_BYTES = 10;

type Bytes = AsyncIterable<Buffer>;

/** Tells the compression by the bytes, since names and media types lie. Errors of `source` pass through unchanged. */
export async function decompress(source: Bytes): Promise<{ compression: Compression; content: Bytes }> {
  const { head, whole } = await peek(source);
  const magic = head.toString('hex', 0, MAGIC_BYTES);
  if (magic.startsWith('1f8b08')) return { compression: 'gzip', content: gunzip(whole) };
  // A zstd stream starts with its magic number, or with that of a skippable frame.
  if (/^(?:28b52ffd|5.2a4d18)/.test(magic)) return { compression: 'zstd', content: unzstd(whole) };
  const [format] = Object.entries(UNSUPPORTED).find(([, pattern]) => pattern.test(magic)) ?? [];
  if (format) throw new UserError(`it is compressed with ${format}; decompress it, or use gzip or zstd`);
  return { compression: 'none', content: whole };
}

async function peek(source: Bytes): Promise<{ head: Buffer; whole: Bytes }> {
  const iterator = source[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  while (head.length < MAGIC_BYTES) {
    const next = await iterator.next();
    if (next.done) break;
    head = Buffer.concat([head, next.value]);
  }
  async function* whole(): Bytes {
    try {
      yield head;
      yield* { [Symbol.asyncIterator]: () => iterator };
    } finally {
      await iterator.return?.();
    }
  }
  return { head, whole: whole() };
}

async function* gunzip(source: Bytes): Bytes {
  // The room on both sides lets zlib's thread go on while this one computes digests.
  const stream = createGunzip({ chunkSize: PIECE_BYTES, highWaterMark: 4 * PIECE_BYTES } as ZlibOptions);
  const feeding = feed(source, stream);
  try {
    yield* stream;
  } catch (error) {
    throw hasCode(error, 'Z_DATA_ERROR', 'Z_BUF_ERROR') ? damagedError('gzip', errorMessage(error)) : error;
  }
  await feeding;
}

/** The zstd program is five times as fast as the library, which serves where the program is missing. */
async function* unzstd(source: Bytes): Bytes {
  const child = spawn('zstd', ['--decompress', '--stdout', '--quiet', '--long=31']);
  try {
    await once(child, 'spawn');
  } catch {
    return yield* unzstdInProcess(source);
  }
  const ended = Promise.all([child.stderr.toArray(), once(child, 'close')]);
  const feeding = feed(source, child.stdin);
  try {
    yield* child.stdout;
    const fault = await feeding;
    if (fault && !hasCode(fault, 'EPIPE', 'ECONNRESET', 'ERR_STREAM_PREMATURE_CLOSE')) throw fault;
    const [complaint, [code]] = await ended;
    if (code !== 0) throw damagedError('zstd', complaint.join('').replace(/^.*: /s, '').trim());
  } finally {
    child.kill();
  }
}

async function* unzstdInProcess(source: Bytes): Bytes {
  const { Decompress } = await import('fzstd');
  const output: Buffer[] = [];
  const decoder = new Decompress((piece) => output.push(Buffer.from(piece)));
  const decode = (piece: Buffer, isLast: boolean): Buffer[] => {
    try {
      decoder.push(piece, isLast);
    } catch (error) {
      throw damagedError('zstd', errorMessage(error));
    }
    return output.splice(0);
  };
  // Four bytes can stand for 128 KiB, so only small slices keep the output small.
  const slice = 2048;
  for await (const chunk of source) {
    for (let at = 0; at < chunk.length; at += slice) yield* decode(chunk.subarray(at, at + slice), false);
  }
  yield* decode(Buffer.alloc(0), true);
}

/** Resolves with the error, if any, which has then ended `sink` too. */
function feed(source: Bytes, sink: Writable): Promise<unknown> {
  return pipeline(Readable.from(source, { highWaterMark: 1 }), sink).catch((error: unknown) => error);
}

function damagedError(format: string, cause: string): UserError {
  return new UserError(`its ${format} data is damaged or cut short (${cause})`);
}
