// SPDY/3.1 frames, as far as Kubernetes uses them: it has no settings, priorities or flow-control windows.
import { ProtocolError } from '../errors.js';
import { HeaderCodec, type Headers, MAX_HEADER_BYTES, uint32 } from './headers.js';

export type Frame =
  | { is: 'open' | 'reply'; id: number; headers: Headers; fin: boolean }
  | { is: 'data'; id: number; data: Buffer; fin: boolean }
  | { is: 'reset'; id: number; status: number }
  | { is: 'ping'; id: number }
  | { is: 'goaway' };

export const RESET_STATUS = { refused: 3, cancel: 5 };

const TYPE = { open: 1, reply: 2, reset: 3, ping: 6, goaway: 7, headers: 8 };
const CONTROL_V3 = 0x8003;
const FIN = 0x01;
const HEAD_BYTES = 8;
const MAX_CONTROL_BYTES = MAX_HEADER_BYTES;
const EMPTY: Buffer = Buffer.alloc(0);

/** Turns frames into bytes and back, for one connection. */
export class FrameCodec {
  readonly #headers = new HeaderCodec();
  #heldBack = EMPTY;
  /** The data frame whose payload is arriving. */
  #data: { id: number; fin: boolean; bytesLeft: number } | undefined;

  encode(frame: Frame): Buffer {
    switch (frame.is) {
      case 'data':
        return buildFrame(frame.id, frame.fin, frame.data);
      case 'open':
        return buildControlFrame(
          TYPE.open,
          frame.fin,
          uint32(frame.id),
          Buffer.alloc(6),
          this.#headers.encode(frame.headers),
        );
      case 'reply':
        return buildControlFrame(TYPE.reply, frame.fin, uint32(frame.id), this.#headers.encode(frame.headers));
      case 'reset':
        return buildControlFrame(TYPE.reset, false, uint32(frame.id), uint32(frame.status));
      case 'ping':
        return buildControlFrame(TYPE.ping, false, uint32(frame.id));
      case 'goaway':
        return buildControlFrame(TYPE.goaway, false, Buffer.alloc(8));
    }
  }

  /** Takes bytes cut anywhere. A data frame comes out in pieces as it arrives, so its size costs no memory. */
  *decode(chunk: Buffer): Generator<Frame> {
    let input = this.#heldBack.length > 0 ? Buffer.concat([this.#heldBack, chunk]) : chunk;
    for (;;) {
      if (this.#data) {
        const { id, fin, bytesLeft } = this.#data;
        if (bytesLeft > 0 && input.length === 0) break;
        const data = input.subarray(0, bytesLeft);
        input = input.subarray(data.length);
        this.#data = data.length < bytesLeft ? { id, fin, bytesLeft: bytesLeft - data.length } : undefined;
        yield { is: 'data', id, data, fin: fin && !this.#data };
        continue;
      }
      if (input.length < HEAD_BYTES) break;
      const [fin, length] = [(input.readUInt8(4) & FIN) !== 0, input.readUIntBE(5, 3)];
      if (input.readInt8(0) >= 0) {
        this.#data = { id: input.readUInt32BE(0), fin, bytesLeft: length };
        input = input.subarray(HEAD_BYTES);
        continue;
      }
      if (input.readUInt16BE(0) !== CONTROL_V3) throw new ProtocolError('a frame is not of SPDY version 3');
      if (length > MAX_CONTROL_BYTES)
        throw new ProtocolError(`a SPDY control frame exceeds ${MAX_CONTROL_BYTES} bytes`);
      if (input.length < HEAD_BYTES + length) break;
      const frame = this.#decodeControl(input.readUInt16BE(2), fin, input.subarray(HEAD_BYTES, HEAD_BYTES + length));
      input = input.subarray(HEAD_BYTES + length);
      if (frame) yield frame;
    }
    this.#heldBack = input;
  }

  #decodeControl(type: number, fin: boolean, body: Buffer): Frame | undefined {
    const word = (offset: number): number => {
      if (body.length < offset + 4) throw new ProtocolError(`a SPDY control frame of type ${type} is too short`);
      return body.readUInt32BE(offset);
    };
    switch (type) {
      case TYPE.open:
        return { is: 'open', id: toStreamId(word(0)), headers: this.#headers.decode(body.subarray(10)), fin };
      case TYPE.reply:
        return { is: 'reply', id: toStreamId(word(0)), headers: this.#headers.decode(body.subarray(4)), fin };
      case TYPE.headers:
        this.#headers.decode(body.subarray(4));
        return { is: 'data', id: toStreamId(word(0)), data: EMPTY, fin };
      case TYPE.reset:
        return { is: 'reset', id: toStreamId(word(0)), status: word(4) };
      case TYPE.ping:
        return { is: 'ping', id: word(0) };
      case TYPE.goaway:
        return { is: 'goaway' };
      default:
        return undefined;
    }
  }
}

function toStreamId(word: number): number {
  return word & 0x7fffffff;
}

function buildControlFrame(type: number, fin: boolean, ...body: Buffer[]): Buffer {
  return buildFrame(CONTROL_V3 * 0x10000 + type, fin, ...body);
}

function buildFrame(firstWord: number, fin: boolean, ...body: Buffer[]): Buffer {
  const frame = Buffer.concat([uint32(firstWord), uint32(0), ...body]);
  frame.writeUInt8(fin ? FIN : 0, 4);
  frame.writeUIntBE(frame.length - HEAD_BYTES, 5, 3);
  return frame;
}
