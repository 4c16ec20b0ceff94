import test from 'ava';
import type { PodStatus } from '../../../src/kube/types.js';
import { StatusManager } from '../../../src/pods/worker/status-manager.js';

const pending: PodStatus = { phase: 'Pending' };

/** A pod that is starting beside `others`, and a way to publish its status some time after it was first seen. */
function starting(others: number) {
  const reported: PodStatus[] = [];
  const context = { deps: { unreportedPods: () => others + 1 }, checkpoint: { record: { pod: { metadata: {} } } } };
  const source = { report: (_, status) => reported.push(status) };
  const publisher = new StatusManager(context as never, source as never, pending);
  const seenAt = publisher.quietUntil(0) - 2000;
  const publish = (afterMs: number, status = pending, isStarting = true) =>
    publisher.publish(status, isStarting, seenAt + afterMs) - seenAt;
  return { reported, publish };
}

test('a start that takes more than two seconds is reported as pending', (t) => {
  const { reported, publish } = starting(0);
  t.deepEqual([publish(1999), reported], [2000, []]);
  publish(2000);
  t.deepEqual(reported, [pending]);
});

test('in a burst the wait is longer, once', (t) => {
  const { reported, publish } = starting(100);
  t.deepEqual([publish(2000), publish(4999), reported], [5000, 5000, []]);
  publish(5000);
  t.deepEqual(reported, [pending]);
});

test('in the largest burst a slow pod is still reported in time', (t) => {
  t.is(starting(5000).publish(2000), 12_000);
});

test('news is never held back, however many pods wait', (t) => {
  const [running, stuck] = [starting(100), starting(100)];
  running.publish(1, { phase: 'Running' });
  stuck.publish(1, pending, false);
  t.deepEqual([running.reported, stuck.reported], [[{ phase: 'Running' }], [pending]]);
});
