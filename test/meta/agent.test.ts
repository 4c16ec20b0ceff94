import { install } from '@sinonjs/fake-timers';
import test from 'ava';
import { MetaAgent } from '../../src/meta/agent.js';
import { Cached } from '../../src/meta/cached.js';
import { twoSockets } from './kernel.js';

const clock = install({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
const folders = twoSockets();

/** A source that gives, or throws, whatever `answer` is. */
function sourceOf(answer: unknown) {
  const source = {
    answer,
    calls: 0,
    fetch: async () => {
      source.calls++;
      if (source.answer instanceof Error) throw source.answer;
      return source.answer;
    },
  };
  return source;
}

test.serial('a copy is kept for its time, and served stale when the source fails', async (t) => {
  const source = sourceOf(new Error('away'));
  const cached = new Cached(source.fetch, 15_000);
  await t.throwsAsync(cached.read(), { message: 'away' });
  source.answer = { n: 1 };
  (await cached.read({ bypassCache: true })).value.n = 99;
  t.deepEqual([await cached.read(), source.calls], [{ value: { n: 1 } }, 2]);
  source.answer = new Error('away again');
  await clock.tickAsync(15_000);
  await Promise.all([cached.read(), cached.read()]);
  t.deepEqual([await cached.read(), source.calls], [{ value: { n: 1 }, stale: 'away again' }, 3]);
});

test.serial('a bypass does not settle for an answer that was already on its way', async (t) => {
  const source = sourceOf('old');
  const cached = new Cached(source.fetch, 15_000);
  const first = cached.read();
  source.answer = 'new';
  const later = await Promise.all([cached.read({ bypassCache: true }), cached.read({ bypassCache: true })]);
  t.deepEqual([await first, ...later, source.calls], [{ value: 'old' }, { value: 'new' }, { value: 'new' }, 2]);
});

test.serial('a node with no pods is no failure, and a new pod is found at once', async (t) => {
  const source = sourceOf([]);
  const { pods } = new MetaAgent({ pods: source.fetch }, { folders });
  t.deepEqual(await pods.list(), []);
  const status = { containerStatuses: [{ name: 'main', containerID: 'skiff://abc' }] };
  source.answer = [{ metadata: { uid: 'u', name: 'p' }, spec: { containers: [{ name: 'main' }] }, status }];
  t.deepEqual(await pods.list(), []);
  t.is(await pods.containerId('u', 'main'), 'abc');
  t.deepEqual(await pods.containerSpec('u', 'main'), { name: 'main' });
  t.deepEqual(await pods.list({ filter: ({ metadata }) => metadata.name !== 'p' }), []);
  await t.throwsAsync(pods.get('other'), { message: /no pod with the UID other/ });
  await t.throwsAsync(pods.containerSpec('u', 'side'), { message: /no container side/ });
});

test.serial('listeners hear of changes only, and one that throws harms no other', async (t) => {
  const [cnr, cnc] = [sourceOf({ spec: 1, status: 1 }), sourceOf({})];
  const heard = [];
  const meta = new MetaAgent({ cnr: cnr.fetch, cnc: cnc.fetch }, { folders, onError: () => heard.push('error') });
  meta.cnr.addListener('rude', { onStatusChange: () => JSON.parse('') });
  meta.cnr.addListener('a', { onChange: () => heard.push('object'), onStatusChange: () => heard.push('status') });
  t.throws(() => meta.cnr.addListener('a', {}), { message: /already/ });
  t.throws(() => meta.cnr.removeListener('b'), { message: /no listener/ });
  const stop = new AbortController();
  const running = meta.run(stop.signal);
  await clock.tickAsync(40_000);
  cnr.answer = { spec: 2, status: 1 };
  await clock.tickAsync(15_000);
  t.deepEqual([heard, cnc.calls], [['error', 'object', 'status', 'object'], 0]);
  stop.abort();
  await running;
});

test.serial('fetchers can be replaced only before it runs, and a second run returns at once', async (t) => {
  const meta = new MetaAgent({}, { folders });
  const fixed = (value) => ({ read: async () => ({ value }) });
  const metrics = { sample: async (name) => [{ name, value: 5 }] };
  t.true(meta.replace({ node: fixed('mine'), pods: fixed(['pod']), metrics }));
  const stop = new AbortController();
  const running = meta.run(stop.signal);
  await meta.run(stop.signal);
  t.false(meta.replace({ node: fixed('late') }));
  t.deepEqual(
    [await meta.node.read(), await meta.pods.list(), (await meta.metrics.get({ name: 'x' })).value],
    [{ value: 'mine' }, ['pod'], 5],
  );
  stop.abort();
  await running;
});
