import test from 'ava';
import { RecreateBackoff } from '../../../src/sources/manifests/recreate-backoff.js';

const failed = (restartPolicy, status, uid = '1') => ({
  metadata: { uid },
  spec: { restartPolicy },
  status: { phase: 'Failed', ...status },
});
const started = { initContainerStatuses: [{ containerID: 'skiff://1' }] };

for (const [what, pod, isReplaced] of [
  ['an evicted service', failed('Always', { reason: 'Evicted', ...started }), true],
  ['a refused job', failed('Never', { reason: 'Forbidden' }), true],
  ['a job that was refused after a part of it ran', failed('Never', { reason: 'Forbidden', ...started }), false],
  ['an evicted job', failed('Never', { reason: 'Evicted' }), false],
  ['a job that failed', failed('Never', {}), false],
  ['a pod past its deadline', failed('Always', { reason: 'DeadlineExceeded' }), false],
] as const) {
  test(`${what} is ${isReplaced ? 'replaced' : 'left alone'}`, (t) => {
    t.is(new RecreateBackoff().isDue('key', pod, 0), isReplaced);
  });
}

test('each refusal in a row doubles the wait', (t) => {
  const chances = new RecreateBackoff();
  for (const wait of [30_000, 60_000]) {
    const pod = failed('Always', { reason: 'OutOfcpu' }, `uid-${wait}`);
    chances.note('key', pod, 0);
    t.deepEqual([chances.isDue('key', pod, wait - 1), chances.isDue('key', pod, wait)], [false, true]);
  }
});
