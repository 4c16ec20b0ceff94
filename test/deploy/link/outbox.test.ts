import test from 'ava';
import { pino } from 'pino';
import { Outbox, PacketTooLongError } from '../../../src/deploy/link/outbox.js';
import { decodeCommand, encodePacket, parseKeyNamespace } from '../../../src/deploy/link/packet.js';

const create = () => new Outbox({ maxPacketBytes: 1024, log: pino({ enabled: false }) });

async function drained(outbox: Outbox): Promise<any[]> {
  const packets: unknown[] = [];
  const stopper = new AbortController();
  await outbox.drain(async (frame) => {
    packets.push(JSON.parse(frame.toString()));
    if (outbox.length === 1) stopper.abort();
  }, stopper.signal);
  return packets;
}

test('packets leave out what is empty, and commands come out of their envelope', (t) => {
  t.is(encodePacket({ type: 'a', key: '' }), '{"type":"a"}');
  t.is(
    encodePacket({ type: 'a', key: 'k', payload: { id: 2n ** 60n } }),
    '{"key":"k","type":"a","payload":"{\\"id\\":1152921504606846976}"}',
  );
  t.deepEqual(decodeCommand('{"type":"x","message":"{\\"type\\":\\"a\\",\\"key\\":null}"}'), {
    type: 'a',
    key: '',
    payload: '',
  });
  t.throws(() => decodeCommand('{"message":"password"}'), { message: "the envelope's message is not a JSON object" });
  t.deepEqual(['env:a.release:b', 'cluster:1.env:a.envId:2', 'cluster:1.release:env'].map(parseKeyNamespace), [
    'a',
    'a',
    '',
  ]);
});

test('a packet whose write failed is the first to be sent again', async (t) => {
  const outbox = create();
  for (const type of ['a', 'b']) outbox.put({ type, key: '' });
  await t.throwsAsync(outbox.drain(() => Promise.reject(new Error('lost')), new AbortController().signal));
  t.deepEqual(await drained(outbox), [{ type: 'a' }, { type: 'b' }]);
});

test('a full queue drops its oldest, and holds reporters until it has room', async (t) => {
  const outbox = create();
  for (let count = 0; count < 1200; count += 1) outbox.put({ type: 'a', key: String(count) });
  const lengthAtRoom = outbox.waitForRoom(new AbortController().signal).then(() => outbox.length);
  const packets = await drained(outbox);
  t.deepEqual([packets.length, packets[0].key], [1000, '200']);
  t.true((await lengthAtRoom) <= 500);
});

test('the limit counts bytes; a long report becomes an error, and a long error is cut', async (t) => {
  const outbox = create();
  const ofBytes = (bytes: number) => ({ type: 'a', key: '', payload: `é${'x'.repeat(bytes - 27)}` });
  t.is(outbox.encode(ofBytes(1023)).length, 1023);
  t.throws(() => outbox.put(ofBytes(1024)), { instanceOf: PacketTooLongError });
  outbox.putReport({ type: 'resource_update', key: 'env:a', payload: 'x'.repeat(2000) });
  outbox.putFailure({ type: 'b_failed', key: '', payload: `cause ${'\0'.repeat(2000)}` });
  const [report, failure] = await drained(outbox);
  t.like(report, { type: 'resource_update_failed', key: 'env:a' });
  t.regex(report.payload, /too long to send: 2053 bytes/);
  t.regex(failure.payload, /^cause/);
});
