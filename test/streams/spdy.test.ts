import { Duplex } from 'node:stream';
import { constants, createDeflate, deflateSync, inflateSync } from 'node:zlib';
import test from 'ava';
import fc from 'fast-check';
import { ProtocolError } from '../../src/streams/errors.js';
import { FrameCodec } from '../../src/streams/spdy/frames.js';
import { DICTIONARY, HeaderCodec } from '../../src/streams/spdy/headers.js';
import { SpdySession } from '../../src/streams/spdy/session.js';
import { untilAborted } from '../../src/time/timers.js';

const zlibOptions = { dictionary: DICTIONARY, finishFlush: constants.Z_SYNC_FLUSH };
const plainBlock = (value) =>
  Buffer.from(`\0\0\0\x01\0\0\0\x0astreamtype\0\0\0${String.fromCharCode(value.length)}${value}`);

const id = fc.integer({ min: 1, max: 2 ** 31 - 1 });
const headers = fc
  .dictionary(fc.stringMatching(/^[a-z]{1,9}$/), fc.string({ unit: 'grapheme' }))
  .map((object) => new Map(Object.entries(object)));
const frames = fc.array(
  fc.oneof(
    fc.record({ is: fc.constantFrom('open', 'reply'), id, headers, fin: fc.boolean() }),
    fc.record({
      is: fc.constant('data'),
      id,
      data: fc.uint8Array().map((bytes) => Buffer.from(bytes)),
      fin: fc.boolean(),
    }),
    fc.record({ is: fc.constant('reset'), id, status: fc.nat(11) }),
    fc.record({ is: fc.constant('ping'), id }),
  ),
);

function encodeAll(list) {
  const codec = new FrameCodec();
  return Buffer.concat(list.map((frame) => codec.encode(frame)));
}

test('the dictionary is that of the specification', (t) => {
  t.is(DICTIONARY.length, 1423);
  t.is(deflateSync('', zlibOptions).toString('hex', 2, 6), 'e3c6a7c2');
});

test('header blocks are one zlib stream, in both directions', async (t) => {
  const [codec, deflate, values] = [new HeaderCodec(), createDeflate(zlibOptions), ['stdin', 'stdout', 'stdin']];
  for (const value of values) {
    deflate.write(plainBlock(value));
    await new Promise((resolve) => deflate.flush(constants.Z_SYNC_FLUSH, resolve));
    t.deepEqual(codec.decode(deflate.read()), new Map([['streamtype', value]]));
  }
  const sent = Buffer.concat(values.map((value) => codec.encode(new Map([['streamtype', value]]))));
  t.deepEqual(inflateSync(sent, zlibOptions), Buffer.concat(values.map(plainBlock)));
});

test('frames survive being cut anywhere', (t) => {
  // Data comes out in pieces, so it is compared byte by byte.
  const atoms = (list) =>
    list.flatMap((frame) =>
      frame.is === 'data'
        ? [...frame.data, ...(frame.fin ? ['fin'] : [])].map((byte) => [frame.id, byte])
        : [{ ...frame }],
    );
  const roundTrip = (sent, size) => {
    const [bytes, codec, received] = [encodeAll(sent), new FrameCodec(), []];
    for (let at = 0; at < bytes.length; at += size) received.push(...codec.decode(bytes.subarray(at, at + size)));
    t.deepEqual(atoms(received), atoms(sent));
  };
  fc.assert(fc.property(frames, fc.integer({ min: 1, max: 40 }), roundTrip), { seed: 1 });
});

test('damaged frames fail only with a protocol error', (t) => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1 });
  const survives = (sent, changes) => {
    const bytes = encodeAll(sent);
    for (const [at, value] of changes) bytes[at % (bytes.length || 1)] = value;
    try {
      return Array.from(new FrameCodec().decode(bytes)).every((frame) => frame.is);
    } catch (error) {
      return error instanceof ProtocolError;
    }
  };
  t.notThrows(() => fc.assert(fc.property(frames, damage, survives), { seed: 1, numRuns: 1000 }));
});

test('oversized control frames and header blocks are refused at once', (t) => {
  const decode = (bytes) => Array.from(new FrameCodec().decode(bytes));
  t.throws(() => decode(Buffer.from('8003000100ffffff', 'hex')), { message: /exceeds 16384 bytes/ });
  const swollen = encodeAll([{ is: 'open', id: 1, headers: new Map([['a', 'x'.repeat(1 << 20)]]) }]);
  t.throws(() => decode(swollen), { message: /larger than 16384 bytes/ });
});

test('a peer that pings without reading is dropped', async (t) => {
  const socket = new Duplex({ read() {}, write() {} });
  const session = new SpdySession(socket, () => undefined);
  socket.push(encodeAll(Array(10_000).fill({ is: 'ping', id: 1 })));
  await untilAborted(session.closed);
  t.regex(session.closed.reason.message, /does not read/);
});

test('whatever a client sends, every stream is cut off when it leaves', async (t) => {
  const cutsOff = async (sent) => {
    const socket = new Duplex({ read() {}, write: (_, __, done) => done() });
    const channels = [];
    const session = new SpdySession(socket, () => (channel) => channels.push(channel));
    socket.push(encodeAll(sent.map((frame) => ({ ...frame, id: frame.id % 8 }))));
    socket.push(null);
    await untilAborted(session.closed);
    return socket.destroyed && channels.every((channel) => channel.isCutOff);
  };
  await t.notThrowsAsync(fc.assert(fc.asyncProperty(frames, cutsOff), { seed: 1, numRuns: 300 }));
});
