import { appendFileSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import FakeTimers from '@sinonjs/fake-timers';
import test, { type ExecutionContext } from 'ava';
import { pino } from 'pino';
import { RuntimeError } from '../../src/runtime/contract.js';
import { LogRotator } from '../../src/runtime/log-rotator.js';
import { temporaryFolder } from '../support/folders.js';

const MAX_BYTES = 10_000;

function watch(
  t: ExecutionContext,
  files: Record<string, string>,
  reopen = async (path: string) => appendFileSync(path, ''),
) {
  const clock = FakeTimers.install({
    now: Date.UTC(2030, 0, 2, 3, 4, 5),
    toFake: ['Date', 'setTimeout', 'clearTimeout'],
  });
  t.teardown(() => clock.uninstall());
  const folder = temporaryFolder(files);
  const path = join(folder, '0.log');
  const rotator = new LogRotator({ maxBytes: MAX_BYTES, maxFiles: 3 }, reopen, pino({ enabled: false }));
  rotator.track({ id: path, logPath: path, state: { is: 'running', startedAt: Date.now() } });
  return { clock, folder, path, names: () => readdirSync(folder).sort() };
}

test.serial('a log that fills ten times a second overshoots by little, and its names only grow', async (t) => {
  const { clock, folder, path, names } = watch(t, { '0.log': '' });
  const everSeen = new Set<string>();
  let largest = 0;
  for (let step = 0; step < 300; step++) {
    appendFileSync(path, 'x'.repeat(MAX_BYTES / 10));
    await clock.tickAsync(10);
    for (const name of names()) everSeen.add(name);
    largest = Math.max(largest, ...names().map((name) => statSync(join(folder, name)).size));
  }
  t.true(largest <= 1.3 * MAX_BYTES, `${largest}`);
  t.true(everSeen.size > 20);
  t.deepEqual([...everSeen], [...everSeen].sort());
  t.deepEqual(names(), ['0.log', ...[...everSeen].slice(-2)]);
});

test.serial('a quiet log is looked at every two seconds', async (t) => {
  const { clock } = watch(t, { '0.log': '' });
  await clock.tickAsync(10_000);
  t.is(-(await clock.nextAsync()) + (await clock.nextAsync()), 2000);
});

test.serial('a rotation that a crash cut short is finished', async (t) => {
  const { clock, names } = watch(t, { '0.log.20300102-030400': 'full' });
  await clock.tickAsync(100);
  t.deepEqual(names(), ['0.log', '0.log.20300102-030400']);
});

test.serial('a log whose container has just exited keeps its name, and is looked at no more', async (t) => {
  const exited = () => Promise.reject(new RuntimeError('WrongState', 'container is not running'));
  const { clock, names } = watch(t, { '0.log': 'x'.repeat(MAX_BYTES) }, exited);
  await clock.tickAsync(5000);
  t.deepEqual([names(), clock.countTimers()], [['0.log'], 0]);
});
