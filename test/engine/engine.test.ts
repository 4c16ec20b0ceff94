import FakeTimers from '@sinonjs/fake-timers';
import ava, { type TestFn } from 'ava';
import { pino } from 'pino';
import { Engine } from '../../src/engine/engine.js';
import { Fatal, Terminate, Uninstall } from '../../src/engine/outcomes.js';

const test = (ava as TestFn<Rig>).serial;

/** An engine on a fake clock, with modules that the test ends by hand. */
class Rig {
  readonly clock = FakeTimers.install({ toFake: ['setTimeout', 'clearTimeout', 'Date'] });
  readonly logged: { level: number; msg: string }[] = [];
  readonly events: string[] = [];
  readonly engine = new Engine<Record<string, unknown>>(
    pino({}, { write: (line) => this.logged.push(JSON.parse(line)) }),
  );
  readonly #enders = new Map<string, (error?: unknown) => void>();

  async add(name: string, inputs: string[] = [], { errorAtStop = undefined as unknown } = {}) {
    this.engine.install({
      name,
      inputs,
      start: (given, signal) => {
        const used = inputs.map((input) => given.get(input));
        this.events.push(`start ${name}`);
        const done = new Promise<void>((resolve, reject) => {
          const end = (error?: unknown) => (error ? reject(error) : resolve());
          this.#enders.set(name, end);
          signal.addEventListener('abort', () => end(errorAtStop));
        });
        return { output: `${name}(${used.join()})`, done, close: () => void this.events.push(`close ${name}`) };
      },
    });
    await this.clock.tickAsync(0);
  }

  async end(name: string, error?: unknown) {
    this.#enders.get(name)?.(error);
    await this.clock.tickAsync(0);
  }

  /** Ends a module, and measures the wait until its next start. */
  async delayAfter(name: string, error: unknown) {
    await this.end(name, error);
    const before = this.clock.now;
    await this.clock.nextAsync();
    return this.clock.now - before;
  }

  of(name: string) {
    return this.engine.report().find((module) => module.name === name);
  }
}

const isNear = (actual: number, expected: number) => Math.abs(actual - expected) <= expected * 0.1 + 1;

test.beforeEach((t) => {
  t.context = new Rig();
});
test.afterEach.always((t) => t.context.clock.uninstall());

test('modules start as their inputs appear, in whatever order they were installed', async (t) => {
  const rig = t.context;
  await rig.add('c', ['b']);
  await rig.add('b', ['a']);
  t.like(rig.of('c'), { state: 'stopped', error: 'waiting for b', startCount: 0, inputs: ['b'] });
  t.is(rig.clock.countTimers(), 0);
  await rig.add('a');
  t.deepEqual(rig.events, ['start a', 'start b', 'start c']);
  t.is(rig.engine.output('c'), 'c(b(a()))');
  t.like(rig.of('c'), { state: 'started', error: undefined, startCount: 1, startedAt: '1970-01-01T00:00:00Z' });
});

test('an input that starts just as a module finds it missing is not overlooked', async (t) => {
  const rig = t.context;
  await Promise.all([rig.add('b', ['a']), rig.add('a'), rig.add('c', ['a', 'b'])]);
  await rig.clock.tickAsync(100);
  t.is(rig.engine.output('c'), 'c(a(),b(a()))');
});

test('a module is not started before an input that it needs only for the order', async (t) => {
  const rig = t.context;
  const start = () => ({ output: rig.events.push('start late') });
  rig.engine.install({ name: 'late', inputs: ['early'], start });
  await rig.add('early');
  await rig.clock.tickAsync(100);
  t.deepEqual(rig.events, ['start early', 'start late']);
});

test('a duplicate, a cycle and a late arrival are refused', async (t) => {
  const rig = t.context;
  await rig.add('a', ['b']);
  await rig.add('b', ['c']);
  await t.throwsAsync(rig.add('a'), { message: /name is taken/ });
  await t.throwsAsync(rig.add('c', ['a']), { message: /cycle/ });
  await t.throwsAsync(rig.add('d', ['d']), { message: /cycle/ });
  rig.engine.stop();
  await t.throwsAsync(rig.add('e'), { message: /stopping/ });
});

test('a module sees only what it declared', async (t) => {
  const rig = t.context;
  await rig.add('undeclared');
  rig.engine.install({ name: 'user', inputs: [], start: (inputs) => ({ output: inputs.get('undeclared') }) });
  await rig.clock.tickAsync(0);
  t.like(rig.of('user'), { startCount: 0, error: "undeclared is not among the module's inputs" });
});

test('a failure stops those that depend on it, the outermost first, and no other', async (t) => {
  const rig = t.context;
  for (const [name, ...inputs] of [['a'], ['b', 'a'], ['c', 'b'], ['other']]) await rig.add(name, inputs);
  rig.events.length = 0;
  await rig.end('a', new Error('broken'));
  t.deepEqual(rig.events, ['close c', 'close b', 'close a']);
  t.like(rig.of('a'), { state: 'starting', error: 'broken', startedAt: undefined });
  t.is(rig.engine.output('a'), undefined);
  await rig.clock.tickAsync(3300);
  t.deepEqual(
    rig.engine.report().map(({ state, startCount }) => `${state} ${startCount}`),
    ['started 2', 'started 2', 'started 2', 'started 1'],
  );
});

test('after a clean end a module stays stopped until an input changes', async (t) => {
  const rig = t.context;
  await rig.add('a');
  await rig.add('b', ['a']);
  await rig.end('b');
  await rig.clock.tickAsync('01:00:00');
  t.like(rig.of('b'), { state: 'stopped', startCount: 1 });
  await rig.delayAfter('a', new Error('broken'));
  t.like(rig.of('b'), { state: 'started', startCount: 2 });
});

test('delays grow from 3 s by a fifth, up to 2 minutes, and a stable minute resets them', async (t) => {
  const rig = t.context;
  await rig.add('a');
  for (let failures = 1; failures <= 25; failures++) {
    const delay = await rig.delayAfter('a', new Error('broken'));
    t.true(isNear(delay, Math.min(3000 * 1.2 ** (failures - 1), 120_000)), `failure ${failures} waited ${delay} ms`);
  }
  await rig.clock.tickAsync(60_000);
  t.true(isNear(await rig.delayAfter('a', new Error('broken')), 3000));
});

test('whatever a module ends with after it was asked to stop is no failure', async (t) => {
  const rig = t.context;
  await rig.add('a');
  await rig.add('b', ['a'], { errorAtStop: new Error('aborted') });
  await rig.end('a', new Error('broken'));
  await rig.clock.tickAsync(3400);
  t.like(rig.of('b'), { state: 'started', startCount: 2 });
  t.false(rig.logged.some(({ msg }) => msg.includes('aborted')));
});

test('an uninstalled module leaves the report, and its name is free', async (t) => {
  const rig = t.context;
  await rig.add('a');
  await rig.end('a', new Uninstall());
  t.deepEqual(rig.engine.report(), []);
  await rig.add('a');
  t.is(rig.of('a')?.state, 'started');
});

test('failures are logged as errors, whatever they say', async (t) => {
  const rig = t.context;
  await rig.add('a');
  await rig.delayAfter('a', new Error('broken'));
  await rig.delayAfter('a', new Error('busy, try again'));
  t.like(rig.logged, [
    { level: 50, msg: 'a stopped: broken' },
    { level: 50, msg: 'a stopped: busy, try again' },
  ]);
});

test('a fatal error stops everything, and the first of several is the result', async (t) => {
  const rig = t.context;
  const first = new Error('first');
  const ending = t.throwsAsync(rig.engine.done, { is: first });
  await rig.add('a');
  await rig.add('b', [], { errorAtStop: new Fatal(new Error('second')) });
  await rig.add('waiting');
  await rig.end('waiting', new Error('broken'));
  await rig.end('a', new Fatal(first));
  await ending;
  t.true(rig.engine.report().every(({ state }) => state === 'stopped'));
  t.is(rig.clock.countTimers(), 0);
});

test('termination outranks a fatal error, and is no error', async (t) => {
  const rig = t.context;
  await rig.add('a');
  await rig.add('b', [], { errorAtStop: new Terminate() });
  await rig.end('a', new Fatal(new Error('first')));
  await t.notThrowsAsync(rig.engine.done);
});

test('a filter runs before an error is judged', async (t) => {
  const { engine } = t.context;
  const start = () => Promise.reject(new Error('broken'));
  engine.install({ name: 'a', inputs: [], start, filter: (error) => new Fatal(error) });
  await t.throwsAsync(engine.done, { message: 'broken' });
});

test('a start that is cut short by the stop is no fatal error, whatever the filter', async (t) => {
  const { engine } = t.context;
  engine.install({
    name: 'a',
    inputs: [],
    start: (_, signal) => new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason))),
    filter: (error) => new Fatal(error),
  });
  engine.stop();
  await t.notThrowsAsync(engine.done);
});

test('stopping waits for a start under way, whose worker is closed and never offered', async (t) => {
  const { engine, clock, events } = t.context;
  engine.install({
    name: 'slow',
    inputs: [],
    async start() {
      await new Promise((resolve) => setTimeout(resolve, 500));
      return { output: 1, close: () => void events.push('closed') };
    },
  });
  void engine.done.then(() => events.push('done'));
  t.is(t.context.of('slow')?.state, 'starting');
  engine.stop();
  await clock.tickAsync(499);
  t.is(t.context.of('slow')?.state, 'stopping');
  await clock.tickAsync(1);
  t.deepEqual(events, ['closed', 'done']);
  t.is(t.context.of('slow')?.startCount, 0);
});

test("a running module's problem and facts are in its report", async (t) => {
  const { engine, clock } = t.context;
  engine.install({ name: 'a', inputs: [], start: () => ({ problem: () => 'away', report: () => ({ pods: 3 }) }) });
  await clock.tickAsync(0);
  t.like(engine.report(), [{ state: 'started', error: 'away', report: { pods: 3 } }]);
});
