import test from 'ava';
import fc from 'fast-check';
import { parseExact, stringifyExact } from '../../src/deploy/exact-json.js';

test('integers beyond 2^53 survive, and digits in strings and fractions are left alone', (t) => {
  const text =
    '{"id":9223372036854775807,"low":-9007199254740993,"safe":9007199254740991,"text":"\\" 9007199254740993"}';
  t.deepEqual(parseExact(text), {
    id: 9223372036854775807n,
    low: -9007199254740993n,
    safe: 9007199254740991,
    text: '" 9007199254740993',
  });
  t.is(stringifyExact(parseExact(text)), text);
  t.deepEqual(parseExact('[0.12345678901234567890,1e21]'), JSON.parse('[0.12345678901234567890,1e21]'));
});

test('any JSON around a 64-bit ID makes the round trip', (t) => {
  const roundTrip = fc.property(fc.json(), fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), (json, id) => {
    const text = `{"before":${json},"id":${id}}`;
    t.is(stringifyExact(parseExact(text)), text);
  });
  fc.assert(roundTrip, { seed: 8 });
});

test('what is not JSON is refused', (t) => {
  for (const text of ['', '{"a":09007199254740993}', '"unclosed 9007199254740993', `"${'\\"'.repeat(200_000)}`]) {
    t.throws(() => parseExact(text), { instanceOf: SyntaxError });
  }
});
