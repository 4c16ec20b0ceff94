import test from 'ava';
import fc from 'fast-check';
import { NameServer } from '../../../src/seal/network/relay/dns.js';

function makeServer() {
  const refused: string[] = [];
  const names: [string, string][] = [
    ['db.shop', '198.18.0.1'],
    ['web.bob.svc.cluster.local', '198.18.0.2'],
  ];
  const searches = ['bob.svc.cluster.local', 'svc.cluster.local'];
  return { refused, server: new NameServer({ names, searches }, (name) => refused.push(name)) };
}

function encodeQuery(name: string | string[], type = 1): Buffer {
  const labels = (Array.isArray(name) ? name : name.split('.')).flatMap((it) => [it.length, ...Buffer.from(it)]);
  return Buffer.from([0x12, 0x34, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, ...labels, 0, 0, type, 0, 1]);
}

/** The reply's code, and its address if it has one. */
function summarize(reply?: Buffer): string {
  return reply ? `${reply[3] & 15} ${reply[7] ? reply.subarray(-4).join('.') : ''}`.trim() : 'silence';
}

test('granted names are answered in any case and with any search domain, and others are refused once', (t) => {
  const { server, refused } = makeServer();
  const ask = (name: string | string[], type?: number) => summarize(server.answer(encodeQuery(name, type)));
  t.is(ask('DB.Shop'), '0 198.18.0.1');
  t.is(ask('db.shop.svc.cluster.local'), '0 198.18.0.1');
  t.is(ask('db.shop', 28), '0');
  t.is(ask('web.bob.bob.svc.cluster.local'), '3');
  t.is(ask('web.bob.svc.cluster.local'), '0 198.18.0.2');
  t.is(ask('1.0.0.10.in-addr.arpa', 12), '3');
  t.deepEqual(refused, []);
  t.deepEqual(
    [ask('row.db.shop'), ask('x.org.bob.svc.cluster.local'), ask(['db.shop']), ask('a\x1b')],
    Array(4).fill('3'),
  );
  t.deepEqual(refused, ['row.db.shop', 'x.org', 'db\\046shop', 'a\\027']);
});

test('malformed queries get a format error, and replies get nothing', (t) => {
  const { server } = makeServer();
  const good = encodeQuery('db.shop');
  const change = (at: number, ...bytes: number[]) => Buffer.from(good).fill(Buffer.from(bytes), at, at + bytes.length);
  const tooLong = encodeQuery(Array(4).fill('x'.repeat(63)));
  for (const query of [change(12, 0xc0, 12), change(5, 2), change(5, 0), good.subarray(0, -1), tooLong]) {
    t.is(summarize(server.answer(query)), '1');
  }
  t.is(summarize(server.answer(change(2, 0x28))), '4');
  t.is(summarize(server.answer(change(2, 0x81))), 'silence');
  t.is(summarize(server.answer(good.subarray(0, 11))), 'silence');
});

test('any datagram gets a short reply or none, and only a granted name gets an address', (t) => {
  const good = encodeQuery('db.shop');
  const mutated = fc.tuple(fc.array(fc.tuple(fc.nat(good.length - 1), fc.nat(255)), { maxLength: 3 }), fc.nat(40));
  const datagram = fc.oneof(
    fc.uint8Array({ maxLength: 600, size: 'max' }).map((bytes) => Buffer.from(bytes)),
    fc.uint8Array({ maxLength: 400, max: 70, size: 'max' }).map((it) => Buffer.concat([good.subarray(0, 12), it])),
    mutated.map(([edits, length]) => {
      const query = Buffer.from(good);
      for (const [at, byte] of edits) query[at] = byte;
      return query.subarray(0, length);
    }),
  );
  const outcomes = new Set<string>();
  const property = fc.property(datagram, (query) => {
    const { server, refused } = makeServer();
    const reply = server.answer(query);
    outcomes.add(summarize(reply));
    if (!reply) return true;
    const isGranted = query.toString('latin1', 12, 21).toLowerCase() === '\x02db\x04shop\0';
    return (
      reply.length <= Math.min(512, query.length + 16) &&
      reply.readUInt16BE() === query.readUInt16BE() &&
      (isGranted || reply[7] === 0) &&
      refused.every((name) => /^[\w.\\-]*$/.test(name))
    );
  });
  fc.assert(property, { seed: 1, numRuns: 10_000 });
  t.deepEqual([...outcomes].sort(), ['0', '0 198.18.0.1', '1', '3', '4', 'silence']);
});
