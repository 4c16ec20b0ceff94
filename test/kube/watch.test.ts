import type { ExecutionContext } from 'ava';
import { KubeClient } from '../../src/kube/client.js';
import { apiPath } from '../../src/kube/paths.js';
import type { ConfigMap } from '../../src/kube/types.js';
import { count, list, listAndWatch, type WatchOptions } from '../../src/kube/watch.js';
import { Semaphore } from '../../src/time/semaphore.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { type Call, startGateway } from '../support/gateway.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite(...controlPlane);
let plane: ControlPlane;
test.before(async () => {
  plane = await startControlPlane();
});
test.after.always(() => plane?.close());

const isWatch = (call: Call) => call.query.has('watch');

/** Follows the ConfigMaps of a new namespace, which holds `old`, through a gateway. */
async function follow(t: ExecutionContext, options: Partial<WatchOptions> = {}) {
  const path = apiPath('v1', 'configmaps', await plane.namespace());
  const create = (name: string) => plane.client.create(path, { metadata: { name } });
  await create('old');
  const gateway = await startGateway(plane.admin);
  const client = new KubeClient({ server: gateway.url });
  const known = new Map<string, ConfigMap>();
  const failures: string[] = [];
  const controller = new AbortController();
  let connections = 0;
  const put = (object: ConfigMap) => known.set(object.metadata.name, object);
  const watching = listAndWatch<ConfigMap>(
    client,
    path,
    {
      replace(objects) {
        known.clear();
        objects.forEach(put);
      },
      put,
      drop: (object) => known.delete(object.metadata.name),
      connected: () => connections++,
      failed: (error) => failures.push(String(error)),
    },
    { signal: controller.signal, ...options },
  );
  t.teardown(async () => {
    controller.abort();
    await watching;
    client.close();
    gateway.close();
  });
  await waitFor('the watch', () => connections > 0);
  const holds = (...names: string[]) => waitForValue(() => [...known.keys()].sort(), names);
  const lists = () => gateway.calls.filter((call) => !isWatch(call)).length;
  return { path, create, gateway, client, known, failures, holds, lists };
}

test('objects arrive with their kind and without managed fields, and deletions follow', async (t) => {
  const { path, create, known, holds, failures } = await follow(t);
  await create('new');
  await holds('new', 'old');
  for (const object of known.values()) t.like(object, { kind: 'ConfigMap', metadata: { managedFields: undefined } });
  await plane.client.delete(`${path}/old`);
  await holds('new');
  t.deepEqual(failures, []);
});

test('a connection that falls silent is replaced, and the watch resumes without a list', async (t) => {
  const { path, create, client, gateway, holds, failures, lists } = await follow(t, { periodSeconds: 1 });
  gateway.freeze();
  await create('new');
  await holds('new', 'old');
  t.regex(failures[0] ?? '', /fell silent/);
  t.is(lists(), 1);
  await client.get(path);
  const [before, after] = gateway.calls.filter((call) => !isWatch(call));
  t.not(after?.clientPort, before?.clientPort, 'idle connections are not trusted either');
});

test('a watch outlasts the silence that means a dead connection only once it has had a bookmark', async (t) => {
  const { gateway } = await follow(t, { periodSeconds: 300 });
  const listTimeouts = () => gateway.calls.filter(isWatch).map(({ query }) => Number(query.get('timeoutSeconds')));
  t.true(listTimeouts()[0] < 90);
  gateway.intercept = async ({ query }, response) => {
    gateway.intercept = undefined;
    const object = { metadata: { resourceVersion: query.get('resourceVersion') } };
    response.writeHead(200).end(`${JSON.stringify({ type: 'BOOKMARK', object })}\n`);
    return true;
  };
  gateway.cut();
  await waitFor('a long watch', () => listTimeouts().some((seconds) => seconds >= 300));
});

test('a connection that a gateway cuts is resumed without a list', async (t) => {
  const { create, gateway, holds, lists } = await follow(t);
  gateway.cut();
  await create('new');
  await holds('new', 'old');
  t.is(lists(), 1);
});

const expired = { kind: 'Status', code: 410, reason: 'Expired', message: 'too old resource version' };
for (const [form, status, body] of [
  ['an event', 200, { type: 'ERROR', object: expired }],
  ['an HTTP status', 410, expired],
] as const) {
  test(`after an expiry told by ${form}, a deletion in the gap is noticed`, async (t) => {
    const { path, gateway, holds, lists } = await follow(t);
    gateway.intercept = async (_, response) => {
      gateway.intercept = undefined;
      await plane.client.delete(`${path}/old`);
      response.writeHead(status).end(`${JSON.stringify(body)}\n`);
      return true;
    };
    gateway.cut();
    await holds();
    t.is(lists(), 2);
  });
}

test('watches that end at once are tried ever more slowly', async (t) => {
  const { create, gateway, holds } = await follow(t, { backoff: { initialMs: 20, maxMs: 5000 } });
  const times: number[] = [];
  gateway.intercept = (_, response) => {
    if (times.push(performance.now()) === 5) gateway.intercept = undefined;
    response.end();
    return true;
  };
  gateway.cut();
  await create('new');
  await holds('new', 'old');
  t.true((times[4] ?? 0) - (times[0] ?? 0) > 250);
});

test('a new address is taken up at once', async (t) => {
  const { create, gateway, client, holds } = await follow(t, { periodSeconds: 600 });
  gateway.freeze();
  await create('new');
  client.retarget(plane.admin.endpoint);
  await holds('new', 'old');
  t.is(gateway.calls.length, 2);
});

test('a long list is read in pages, starts over if they expire, and is counted without being read', async (t) => {
  const total = Number(process.env.SKIFF_TEST_PODS ?? 520);
  const path = apiPath('v1', 'pods', await plane.namespace());
  const writers = new Semaphore(8);
  const spec = { containers: [{ name: 'main', image: 'app' }] };
  const create = (n: number) => writers.take(() => plane.client.create(path, { metadata: { name: `p${n}` }, spec }));
  await Promise.all(Array.from({ length: total }, (_, n) => create(n)));
  const gateway = await startGateway(plane.admin);
  const client = new KubeClient({ server: gateway.url });
  t.teardown(() => [client.close(), gateway.close()]);
  const limits = () => gateway.calls.splice(0).map(({ query }) => query.get('limit'));

  const { items } = await list(client, path);
  t.deepEqual([items.length, new Set(items.map(({ metadata }) => metadata.name)).size], [total, total]);
  t.deepEqual(limits(), Array(Math.ceil(total / 500)).fill('500'));
  t.is(await count(client, path, new AbortController().signal), total);
  t.deepEqual(limits(), ['1']);

  gateway.intercept = ({ query }, response) => query.has('continue') && Boolean(response.writeHead(410).end());
  t.is((await list(client, path)).items.length, total);
  t.deepEqual(limits(), ['500', '500', null]);
});

test('a watch that is refused with 429 resumes without a list', async (t) => {
  const { create, gateway, holds, failures, lists } = await follow(t);
  gateway.intercept = (_, response) => Boolean(response.writeHead(429).end());
  gateway.cut();
  await waitFor('a refusal', () => failures.some((failure) => failure.includes('429')));
  gateway.intercept = undefined;
  await create('new');
  await holds('new', 'old');
  t.is(lists(), 1);
});
