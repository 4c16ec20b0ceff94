import { getEventListeners } from 'node:events';
import test from 'ava';
import { delayAfter } from '../../src/time/backoff.js';
import { sleep, sleepUntil, untilAborted, withTimeout } from '../../src/time/timers.js';

test('an abort ends a sleep, however long', async (t) => {
  const controller = new AbortController();
  let woke = false;
  const sleeping = sleep(2 ** 40, controller.signal).then(() => {
    woke = true;
  });
  await sleep(20);
  t.false(woke);
  controller.abort();
  await sleeping;
  t.true(woke);
});

test('a sleep until a moment never ends before it', async (t) => {
  for (let round = 0; round < 50; round++) {
    const time = performance.now() + 1.9;
    await sleepUntil(time);
    t.true(performance.now() >= time);
  }
});

test('a timeout aborts the work and leaves no listener on the parent', async (t) => {
  const parent = new AbortController().signal;
  const reason = await withTimeout(5, parent, (signal) => untilAborted(signal).then(() => signal.reason));
  t.is(reason.name, 'TimeoutError');
  t.is(getEventListeners(parent, 'abort').length, 0);
});

test('a back-off doubles up to its cap', (t) => {
  const delays = [1, 2, 3, 6, 5000].map((failures) => delayAfter(failures, { initialMs: 10, maxMs: 300 }));
  t.deepEqual(delays, [10, 20, 40, 300, 300]);
});
