import test from 'ava';
import { computeMaxEventDelay } from '../../src/kube/events.js';

test('routine events wait longer in a burst, and never until some are dropped', (t) => {
  t.deepEqual([1, 300, 600, 2000, 2001].map(computeMaxEventDelay), [3000, 3000, 6000, 10_000, 0]);
});
