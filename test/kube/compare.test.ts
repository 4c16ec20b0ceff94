import test from 'ava';
import { sameContent } from '../../src/kube/compare.js';

test('empty equals absent, and nothing else does', (t) => {
  t.true(sameContent({ a: [], b: {}, c: '', d: 0, e: false, f: null, g: { h: [] } }, {}));
  t.true(sameContent({ a: 1, b: [{ c: 2 }] }, { b: [{ c: 2, d: undefined }], a: 1 }));
  for (const [left, right] of [
    [{ a: 1 }, {}],
    [[0], []],
    [
      [1, 2],
      [2, 1],
    ],
    ['1', 1],
    [{ a: {} }, { a: 'x' }],
  ]) {
    t.false(sameContent(left, right) || sameContent(right, left));
  }
});
