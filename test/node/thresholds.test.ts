import test from 'ava';
import { readPidCapacity } from '../../src/host/machine.js';
import type { Measurement } from '../../src/node/measure.js';
import { defaultThresholds, detectPressure } from '../../src/node/thresholds.js';

test('a threshold of 0 is not crossed, even when more is in use than the limit allows', (t) => {
  const overdrawn = { pids: readPidCapacity({ read: () => '100' } as any, 90) } as Measurement;
  t.is(detectPressure('pids', overdrawn, { ...defaultThresholds, pids: { share: 0 } }), undefined);
  t.like(detectPressure('pids', overdrawn, defaultThresholds), { of: 'pids', threshold: 1 });
});
