import test from 'ava';
import fc from 'fast-check';
import {
  formatBytes,
  formatCores,
  isQuantity,
  milliValue,
  parseQuantity,
  wholeValue,
} from '../../src/kube/quantity.js';

const seeded = { seed: 1, numRuns: 300 };

test('every form has its exact value, rounded up to thousandths and to units', (t) => {
  const cases: [string | number, number, number, number][] = [
    ['1.1', 1.1, 1100, 2],
    [0.07, 0.07, 70, 1],
    ['100m', 0.1, 100, 1],
    ['1500u', 0.0015, 2, 1],
    ['0.1n', 1e-9, 1, 1],
    ['.5Ki', 512, 512_000, 512],
    ['1.1Gi', 1_181_116_006.4, 1_181_116_006_400, 1_181_116_007],
    ['+2k', 2000, 2e6, 2000],
    ['12E2', 1200, 1.2e6, 1200],
    ['1E', 1e18, 1e21, 1e18],
    ['5.', 5, 5000, 5],
    ['-1500m', -1.5, -1500, -2],
    ['0e999999999', 0, 0, 0],
    ['1e-999999999', 1e-9, 1, 1],
    ['1e999999999', 2 ** 63, 2 ** 63 * 1000, 2 ** 63],
  ];
  for (const [text, ...values] of cases) {
    t.deepEqual([parseQuantity(text), milliValue(text), wholeValue(text)], values, String(text));
  }
});

test('what Kubernetes would refuse is refused, with an example', (t) => {
  for (const text of ['', '.', 'Mi', '1K', '1mi', '1 Gi', '1GB', '1,5', '0x10', '1e', '1.2.3', '9'.repeat(1e6)]) {
    t.false(isQuantity(text), text.slice(0, 9));
  }
  t.throws(() => parseQuantity('1GB'), { name: 'UserError', message: /"1GB" is not a quantity.*64Mi/ });
});

test('formatting loses nothing', (t) => {
  t.deepEqual([0, 1001, 1025 * 1024, 2 ** 29].map(formatBytes), ['0', '1001', '1025Ki', '512Mi']);
  t.deepEqual([2, 0.07, 1.5].map(formatCores), ['2', '70m', '1500m']);
  const bytes = fc.tuple(fc.nat(4096), fc.nat(40)).map(([count, shift]) => count * 2 ** shift);
  fc.assert(
    fc.property(bytes, (amount) => wholeValue(formatBytes(amount)) === amount),
    seeded,
  );
  fc.assert(
    fc.property(
      fc.nat(),
      (millis) => milliValue(formatCores(millis / 1000)) === millis && milliValue(millis / 1000) === millis,
    ),
    seeded,
  );
});

test('any text is a finite number or is refused', (t) => {
  const text = fc.string({ unit: fc.constantFrom(...'0123456789.+-eEmnukKMGi '.split('')), maxLength: 8 });
  t.notThrows(() =>
    fc.assert(
      fc.property(text, (each) => !isQuantity(each) || Number.isFinite(parseQuantity(each))),
      seeded,
    ),
  );
});
