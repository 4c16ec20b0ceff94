import FakeTimers from '@sinonjs/fake-timers';
import ava from 'ava';
import { Prober } from '../../../src/pods/probes/prober.js';
import { RuntimeError } from '../../../src/runtime/contract.js';

const test = ava.serial;
const probe = (name, more) => ({ exec: { command: [name] }, periodSeconds: 10, failureThreshold: 3, ...more });

/** Probes a container that starts at time 0, and whose probes each pass while `passes(name, now)` says so. */
function proberOf(t, container, passes, options = {}) {
  const clock = FakeTimers.install({ toFake: ['setTimeout', 'clearTimeout', 'Date', 'performance'] });
  const seen = { tries: [], events: [], changes: [] };
  const run = async (_, [name]) => {
    seen.tries.push([name, clock.now]);
    return { exitCode: passes(name, clock.now) ? 0 : 1, stdout: Buffer.from('out '), stderr: Buffer.from('err') };
  };
  const prober = new Prober({
    container: { name: 'c', ...container },
    containerId: 'id',
    startedAt: 0,
    host: '127.0.0.1',
    runtime: { run },
    record: (event) => seen.events.push(event),
    onChange: () =>
      seen.changes.push({ at: clock.now, started: prober.started, ready: prober.ready, failed: prober.failed?.probe }),
    ...options,
  });
  t.teardown(() => {
    prober.stop();
    clock.uninstall();
  });
  return { prober, clock, ...seen };
}

test('a container without probes is ready, and costs no timer', (t) => {
  const { prober, clock } = proberOf(t, {}, () => true);
  t.deepEqual([prober.started, prober.ready, clock.countTimers()], [true, true, 0]);
});

test('the first probe comes at once, and then one each period', async (t) => {
  const { clock, tries, changes } = proberOf(t, { readinessProbe: probe('r') }, () => true);
  await clock.tickAsync(25_000);
  t.deepEqual(
    tries.map(([, at]) => at),
    [0, 10_000, 20_000],
  );
  t.deepEqual(changes, [{ at: 0, started: true, ready: true, failed: undefined }]);
});

test('nothing is tried during the initial delay, and the first try after it counts', async (t) => {
  const { clock, tries, changes } = proberOf(
    t,
    { livenessProbe: probe('l', { initialDelaySeconds: 4, failureThreshold: 1 }) },
    () => false,
  );
  await clock.tickAsync(60_000);
  t.deepEqual(tries, [['l', 4000]]);
  t.like(changes, [{ at: 4000, failed: 'liveness' }]);
});

test('a container that comes up between two periods is seen soon, without an event', async (t) => {
  const { clock, changes, events } = proberOf(t, { readinessProbe: probe('r') }, (_, now) => now >= 300);
  await clock.tickAsync(401);
  t.like(changes, [{ ready: true }]);
  t.deepEqual(events, []);
});

test('one that never comes up says why early, and is soon tried only once a period', async (t) => {
  const { clock, tries, events } = proberOf(t, { readinessProbe: probe('r') }, () => false);
  await clock.tickAsync(2000);
  t.deepEqual(events, [
    { type: 'Warning', reason: 'Unhealthy', message: 'Readiness probe failed: out err', container: 'c' },
  ]);
  await clock.tickAsync(98_000);
  t.deepEqual(
    tries.slice(-4).map(([, at]) => at),
    [70_000, 80_000, 90_000, 100_000],
  );
  t.true(tries.length < 40);
});

test('early tries take nothing from the time that a startup probe allows', async (t) => {
  const { clock, prober, changes } = proberOf(
    t,
    { startupProbe: probe('s', { terminationGracePeriodSeconds: 7 }) },
    () => false,
  );
  await clock.tickAsync(60_000);
  t.deepEqual(changes, [{ at: 30_000, started: false, ready: false, failed: 'startup' }]);
  t.deepEqual([prober.failed, clock.countTimers()], [{ probe: 'startup', graceSeconds: 7 }, 0]);
});

test('a strict liveness probe does not kill a server in its first period', async (t) => {
  const { clock, changes } = proberOf(
    t,
    { livenessProbe: probe('l', { failureThreshold: 1 }) },
    (_, now) => now > 9000,
  );
  await clock.tickAsync(60_000);
  t.deepEqual(changes, []);
});

test('the other probes wait for the startup probe, which then ends', async (t) => {
  const container = { startupProbe: probe('s'), livenessProbe: probe('l'), readinessProbe: probe('r') };
  const { clock, tries, changes } = proberOf(t, container, (_, now) => now >= 1000);
  await clock.tickAsync(15_000);
  t.regex(tries.map(([name]) => name).join(''), /^s+lrlr$/);
  t.like(changes, [
    { started: true, ready: false },
    { at: changes[0].at, ready: true },
  ]);
});

test('only unbroken runs reach a threshold', async (t) => {
  const results = 'PPFFPFFFPFPP';
  const { clock, changes } = proberOf(
    t,
    { readinessProbe: probe('r', { successThreshold: 2 }) },
    (_, now) => results[now / 10_000] === 'P',
  );
  await clock.tickAsync(110_000);
  t.deepEqual(
    changes.map(({ at, ready }) => [at / 10_000, ready]),
    [
      [1, true],
      [7, false],
      [11, true],
    ],
  );
});

for (const ready of [true, false]) {
  test(`an adopted container stays ${ready ? 'ready' : 'unready'} until its probe says otherwise`, async (t) => {
    const container = { startupProbe: probe('s'), readinessProbe: probe('r', { successThreshold: 3 }) };
    const options = { startedAt: -3600_000, seed: { started: true, ready } };
    const { clock, prober, tries, changes } = proberOf(t, container, () => !ready, options);
    await clock.tickAsync(19_000);
    t.deepEqual(
      [prober.started, prober.ready, changes, tries],
      [
        true,
        ready,
        [],
        [
          ['r', 0],
          ['r', 10_000],
        ],
      ],
    );
    await clock.tickAsync(1000);
    t.is(prober.ready, !ready);
  });
}

test('a container that is being stopped is still probed for readiness alone', async (t) => {
  const { clock, prober, changes } = proberOf(
    t,
    { livenessProbe: probe('l'), readinessProbe: probe('r') },
    (_, now) => now === 0,
  );
  await clock.tickAsync(1);
  prober.stopLiveness();
  await clock.tickAsync(60_000);
  t.deepEqual(
    changes.map(({ ready, failed }) => [ready, failed]),
    [
      [true, undefined],
      [false, undefined],
    ],
  );
});

for (const [code, failed, message] of [
  ['Timeout', 'liveness', 'Liveness probe failed: command timed out: "l" timed out after 1s'],
  ['Unavailable', undefined, 'Liveness probe errored and resulted in unknown state: cause'],
  ['WrongState', undefined, undefined],
] as const) {
  test(`${code} from the runtime ${failed ? 'is' : 'is not'} a failure`, async (t) => {
    const { clock, prober, events } = proberOf(t, { livenessProbe: probe('l') }, () => {
      throw new RuntimeError(code, 'cause');
    });
    await clock.tickAsync(60_000);
    t.deepEqual([prober.failed?.probe, events[0]?.message], [failed, message]);
  });
}
