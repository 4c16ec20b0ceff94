import test from 'ava';
import fc from 'fast-check';
import { createExpander } from '../../src/pod-api/expand.js';

const values = new Map([
  ['A', '1'],
  ['REF', '$(A)'],
  ['EMPTY', ''],
]);
const expand = (text) => createExpander((name) => values.get(name))(text);

for (const [text, expected] of [
  ['x$(A)y$(A)', 'x1y1'],
  ['$$(A)', '$(A)'],
  ['$$$(A)', '$1'],
  ['$$$$', '$$'],
  ['$(NONE)', '$(NONE)'],
  ['$(REF)', '$(A)'],
  ['[$(EMPTY)]', '[]'],
  ['$A ${A} $', '$A ${A} $'],
  ['$(A $$', '$(A $'],
  ['$($(A))', '$($(A))'],
  ['$()', '$()'],
] as const) {
  test(`${text} expands to ${expected}`, (t) => t.is(expand(text), expected));
}

test('doubling each dollar protects any text', (t) => {
  const texts = fc.string({ unit: fc.constantFrom('$', '(', ')', 'A', '$(A)', ' ') });
  fc.assert(
    fc.property(texts, (text) => t.is(expand(text.split('$').join('$$')), text)),
    { seed: 1 },
  );
});

test('values that double each other are refused before they fill the memory', (t) => {
  let value = 'x';
  const grow = createExpander(() => value);
  const double = () => {
    for (let line = 0; line < 64; line++) value = grow('$(V)$(V)');
  };
  t.throws(double, { name: 'ConfigError', message: /6 MiB/ });
});
