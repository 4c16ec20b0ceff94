import test from 'ava';
import { ProbeFailures } from '../../../src/pods/worker/probe-failures.js';

const UNREADY = { started: true, ready: false };

function fail(failures: ProbeFailures, message: string, state = UNREADY) {
  failures.note({ type: 'Warning', reason: 'Unhealthy', message });
  return failures.getShown(state);
}

test('a probe whose output always differs changes the status five times in a thousand tries', (t) => {
  const failures = new ProbeFailures();
  const shown = Array.from({ length: 1000 }, (_, n) => fail(failures, `Readiness probe failed: ${n + 1}\n`));
  t.deepEqual(
    [...new Set(shown)],
    [1, 4, 16, 64, 256].map((n) => `Readiness probe failed: ${n}`),
  );
});

test('a new complaint after many equal ones shows at once', (t) => {
  const failures = new ProbeFailures();
  for (let n = 0; n < 100; n++) fail(failures, 'Readiness probe failed: refused');
  t.is(fail(failures, 'Readiness probe failed: 503'), 'Readiness probe failed: 503');
});

test('nothing shows of a probe that has passed since, or that does not decide readiness', (t) => {
  const failures = new ProbeFailures();
  t.is(
    fail(failures, 'Startup probe failed: loading', { started: false, ready: false }),
    'Startup probe failed: loading',
  );
  t.is(fail(failures, 'Liveness probe failed: slow'), undefined);
  t.is(fail(failures, 'Readiness probe failed: once', { started: true, ready: true }), undefined);
  t.is(failures.getShown(UNREADY), 'Readiness probe failed: once');
});

test("an earlier agent's finding stands until the probe speaks", (t) => {
  t.is(new ProbeFailures('Readiness probe failed: old').getShown(UNREADY), 'Readiness probe failed: old');
});
