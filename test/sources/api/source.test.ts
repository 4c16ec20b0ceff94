import type { ExecutionContext } from 'ava';
import { pino } from 'pino';
import { KubeClient } from '../../../src/kube/client.js';
import { apiPath } from '../../../src/kube/paths.js';
import type { Pod, PodStatus } from '../../../src/kube/types.js';
import { ApiSource, type ApiSourceOptions } from '../../../src/sources/api/source.js';
import { type ControlPlane, startControlPlane } from '../../support/control-plane.js';
import { type Call, startGateway } from '../../support/gateway.js';
import { controlPlane, suite } from '../../support/suite.js';
import { waitFor, waitForValue } from '../../support/wait.js';

const test = suite(...controlPlane);
let plane: ControlPlane;
test.before(async () => {
  plane = await startControlPlane();
});
test.after.always(() => plane?.close());

const since = '2030-01-01T00:00:00Z';
const container = { name: 'main', image: 'app:1', imageID: '', restartCount: 0 };
const waiting: PodStatus = {
  phase: 'Pending',
  reason: 'Slow',
  message: 'not yet',
  podIP: '203.0.113.1',
  podIPs: [{ ip: '203.0.113.1' }],
  conditions: [
    { type: 'Ready', status: 'False', reason: 'ContainersNotReady', message: 'main', lastTransitionTime: since },
    { type: 'PodResizePending', status: 'True', lastTransitionTime: since },
  ],
  containerStatuses: [{ ...container, ready: false, state: { waiting: { reason: 'ContainerCreating' } } }],
};
const running: PodStatus = {
  phase: 'Running',
  podIP: '203.0.113.2',
  podIPs: [{ ip: '203.0.113.2' }],
  conditions: [{ type: 'Ready', status: 'True', lastTransitionTime: since }],
  initContainerStatuses: [],
  containerStatuses: [{ ...container, ready: true, state: { running: { startedAt: since } } }],
};

const isStatusWrite = (call: Call) => call.method === 'PATCH' && call.path.endsWith('/status');

/** A source for a node of its own, with that node's identity, behind a gateway. Node and namespace share a name. */
async function open(t: ExecutionContext, options: Partial<ApiSourceOptions> = {}) {
  const namespace = await plane.namespace();
  const gateway = await startGateway(plane.node(namespace));
  const client = new KubeClient({ server: gateway.url });
  const source = new ApiSource({ client, nodeName: namespace, log: pino({ level: 'silent' }), ...options });
  const pods = new Map<string, Pod>();
  const put = (pod: Pod) => pods.set(pod.metadata.uid, pod);
  const controller = new AbortController();
  const replace = (all: Pod[]) => {
    pods.clear();
    all.forEach(put);
  };
  const following = source.follow({ replace, put, drop: (uid) => pods.delete(uid) }, controller.signal);
  const close = () => {
    controller.abort();
    return following;
  };
  t.teardown(() => close().then(() => gateway.close()));
  await source.listed;

  const path = (resource: string, ...names: string[]) => apiPath('v1', resource, namespace, ...names);
  const submit = (name: string, spec = {}) =>
    plane.client.create<Pod>(path('pods'), {
      metadata: { name },
      spec: { nodeName: namespace, containers: [{ name: 'main', image: 'app:1' }], ...spec },
    });
  return {
    namespace,
    gateway,
    source,
    pods,
    close,
    path,
    submit,
    create: async (name: string, spec = {}) => {
      const { metadata } = await submit(name, spec);
      return waitFor(`pod ${name}`, () => pods.get(metadata.uid));
    },
    statusOf: async (name: string) => (await plane.client.get<Pod>(path('pods', name))).status ?? {},
    seenAs: (pod: Pod, phase: string) => waitForValue(() => pods.get(pod.metadata.uid)?.status?.phase, phase),
    events: async () => (await plane.client.get<{ items: any[] }>(path('events'))).items,
  };
}

test("a change is one PATCH, which removes what has gone and keeps others' conditions", async (t) => {
  const { source, gateway, create, path, statusOf, seenAs, close } = await open(t);
  const pod = await create('a');
  const gate = { type: 'example.com/gate', status: 'True' };
  await plane.client.patch(path('pods', 'a', 'status'), 'strategic', { status: { conditions: [gate] } });
  source.report(pod, waiting);
  await waitFor('the first status', async () => (await statusOf('a')).reason === 'Slow');
  source.report(pod, { ...running, conditions: [...(running.conditions ?? []), { ...gate, status: 'False' }] });
  await seenAs(pod, 'Running');
  source.report(pod, structuredClone(running));
  await close();

  const status = await statusOf('a');
  t.like(status, { reason: undefined, message: undefined, qosClass: 'BestEffort' });
  t.deepEqual(status.podIPs, running.podIPs);
  t.deepEqual(status.containerStatuses?.[0]?.state, { running: { startedAt: since } });
  t.deepEqual(status.conditions?.map(({ type, status, reason }) => [type, status, reason].join()).sort(), [
    'Ready,True,',
    'example.com/gate,True,',
  ]);
  t.deepEqual(
    gateway.calls.filter((call) => call.path.includes('/pods/')).map((call) => call.method),
    ['PATCH', 'PATCH'],
  );
});

test('changes during a write merge into one, and other pods do not wait', async (t) => {
  const { source, gateway, create, seenAs, statusOf } = await open(t);
  const [slow, quick] = [await create('slow'), await create('quick')];
  gateway.intercept = (call) => call.path.includes('/slow/') && seenAs(quick, 'Running');
  source.report(slow, { ...waiting, message: 'step 0' });
  await waitFor('the first write', () => gateway.calls.some(isStatusWrite));
  for (let i = 1; i < 10; i++) source.report(slow, { ...waiting, message: `step ${i}` });
  source.report(quick, running);
  await waitForValue(async () => (await statusOf('slow')).message, 'step 9');
  t.is(gateway.calls.filter(isStatusWrite).length, 3);
});

test('a status that a controller overwrote is put right, and one that the server trims is not sent for ever', async (t) => {
  const { source, gateway, create, path, seenAs, statusOf, close } = await open(t);
  const pod = await create('a');
  source.report(pod, { ...running, containerStatuses: [{ ...running.containerStatuses?.[0], future: 1 } as never] });
  await seenAs(pod, 'Running');
  const conditions = [{ type: 'Ready', status: 'False' }];
  await plane.client.patch(path('pods', 'a', 'status'), 'strategic', { status: { conditions } });
  await waitForValue(async () => (await statusOf('a')).conditions?.[0]?.status, 'True');
  await close();
  t.is(gateway.calls.filter(isStatusWrite).length, 2);
});

test('a deletion is sent again if the server cannot find a pod that the watch still has', async (t) => {
  const { source, gateway, create, path, pods } = await open(t);
  const pod = await create('a');
  await plane.client.delete(path('pods', 'a'));
  const deletions = () => gateway.calls.filter(({ method }) => method === 'DELETE').length;
  gateway.intercept = ({ method }, response) =>
    method === 'DELETE' &&
    deletions() === 1 &&
    Boolean(response.writeHead(404).end(JSON.stringify({ kind: 'Status', reason: 'NotFound' })));
  source.finishDeletion(pod);
  await waitFor('the deletion', () => pods.size === 0);
  t.is(deletions(), 2);
});

test('the last status and then the deletion are delivered after an outage', async (t) => {
  const { source, gateway, create, path, pods } = await open(t);
  const pod = await create('a');
  await plane.client.delete(path('pods', 'a'));
  gateway.intercept = (_, response) => Boolean(response.writeHead(404).end('no route'));
  gateway.cut();
  source.report(pod, { phase: 'Succeeded' });
  source.finishDeletion(pod);
  await waitFor('failed writes', () => gateway.calls.filter(isStatusWrite).length > 1);
  await waitFor('the cause to show', () => source.problem()?.includes('no route'));
  gateway.intercept = undefined;
  await waitFor('the deletion', () => pods.size === 0 && !source.problem());
  const accepted = gateway.calls.filter((call) => call.method !== 'GET' && call.status === 200);
  t.deepEqual(
    accepted.map((call) => call.method),
    ['PATCH', 'DELETE'],
  );
});

test("neither an old pod's status nor its deletion touches a new pod of the same name", async (t) => {
  const { source, gateway, create, submit, path, statusOf, close } = await open(t);
  const olds = [await create('a'), await create('b')] as const;
  gateway.freeze();
  for (const name of ['a', 'b']) {
    await plane.client.delete(path('pods', name), { gracePeriodSeconds: 0 });
    await submit(name);
  }
  source.report(olds[0], running);
  source.finishDeletion(olds[1]);
  const writes = () => gateway.calls.filter((call) => call.method !== 'GET');
  await waitFor('both refusals', () => writes().filter((call) => call.status).length >= 2);
  await close();
  t.is(writes().length, 2);
  t.deepEqual([(await statusOf('a')).phase, (await statusOf('b')).phase], ['Pending', 'Pending']);
});

test('events follow the status on a connection of their own, and repeats are counted', async (t) => {
  const { source, gateway, create, events } = await open(t);
  const pod = await create('a', { initContainers: [{ name: 'first', image: 'app:1' }] });
  const started = {
    type: 'Normal',
    reason: 'Started',
    message: 'Started container first',
    container: 'first',
  } as const;
  source.record(pod, started);
  source.report(pod, running);
  await waitForValue(async () => (await events())[0]?.count, 1);
  source.record(pod, started);
  source.record(pod, started);
  await waitForValue(async () => (await events()).map((event) => event.count), [3]);
  const involvedObject = { kind: 'Pod', uid: pod.metadata.uid, fieldPath: 'spec.initContainers{first}' };
  t.like((await events())[0], { involvedObject, source: { component: 'kubelet' } });
  const [status, ...rest] = gateway.calls.filter((call) => call.method !== 'GET');
  t.true(status && isStatusWrite(status));
  t.deepEqual(
    rest.map((call) => call.clientPort === status?.clientPort),
    [false, false],
  );
});

test('an event survives an outage, and is made again after it has expired', async (t) => {
  const { source, gateway, create, events, path } = await open(t);
  const pod = await create('a');
  gateway.intercept = (_, response) => {
    gateway.intercept = undefined;
    return Boolean(response.writeHead(503).end());
  };
  const warning = { type: 'Warning', reason: 'BackOff', message: 'again' } as const;
  source.record(pod, warning);
  await waitForValue(async () => (await events()).length, 1);
  await plane.client.delete(path('events'));
  source.record(pod, warning);
  t.like(await waitFor('the event', async () => (await events())[0]), { reason: 'BackOff', count: 2 });
});

test('pods share one watch of a ConfigMap, which reports its arrival and changes, and ends with them', async (t) => {
  const { source, gateway, create, path } = await open(t);
  const volumes = [{ name: 'settings', configMap: { name: 'settings' } }];
  let changes = 0;
  const first = source.openObjects(await create('a', { volumes }), () => changes++);
  t.is(await first.configMap('settings'), undefined);
  await plane.client.create(path('configmaps'), { metadata: { name: 'settings' }, data: { level: '1' } });
  await waitFor('the arrival', () => changes === 1);
  const second = source.openObjects(await create('b', { volumes }), () => changes++);
  t.like(await second.configMap('settings'), { data: { level: '1' } });
  await plane.client.patch(path('configmaps', 'settings'), 'merge', { data: { level: '2' } });
  await waitFor('the change', () => changes === 3);
  t.like(await first.configMap('settings'), { data: { level: '2' } });
  const reads = () => gateway.calls.filter((call) => call.path.endsWith('/configmaps') && call.status === 200);
  t.deepEqual(
    reads().map((call) => call.query.has('watch')),
    [false, true],
  );

  first.close();
  second.close();
  await source.openObjects(await create('c', { volumes }), () => {}).configMap('settings');
  t.is(reads().length, 3);
});

test('a new pod never gets a Secret older than itself', async (t) => {
  const { source, create, path, gateway } = await open(t);
  const volumes = [{ name: 'key', secret: { secretName: 'key' } }];
  await plane.client.create(path('secrets'), { metadata: { name: 'key' }, stringData: { key: 'old' } });
  gateway.intercept = (call) => call.query.has('watch');
  await source.openObjects(await create('a', { volumes }), () => {}).secret('key');
  await plane.client.patch(path('secrets', 'key'), 'merge', { stringData: { key: 'new' } });
  const secret = await source.openObjects(await create('b', { volumes }), () => {}).secret('key');
  t.is(atob(secret?.data?.key ?? ''), 'new');
});

test('a refusal is retried while the authorizer catches up, and never means that the object is missing', async (t) => {
  const { source, create, path } = await open(t);
  await plane.client.create(path('secrets'), { metadata: { name: 'late' } });
  const objects = source.openObjects(await create('a'), () => {});
  const early = objects.secret('late');
  await create('b', { volumes: [{ name: 'late', secret: { secretName: 'late' } }] });
  t.truthy(await early);
  await t.throwsAsync(objects.secret('foreign'), { message: /forbidden/ });
});

test('services, tokens, claims and runtime classes are read', async (t) => {
  const { source, create, path, namespace } = await open(t);
  const { client } = plane;
  await client.create(path('services'), { metadata: { name: 'db' }, spec: { ports: [{ port: 80 }] } });
  await client.create(path('serviceaccounts'), { metadata: { name: 'app' } });
  await client.create(apiPath('v1', 'nodes'), { metadata: { name: namespace } });
  await client.create(apiPath('node.k8s.io/v1', 'runtimeclasses'), { metadata: { name: namespace }, handler: 'crun' });
  const accessModes = ['ReadWriteOnce'];
  const claim = await client.create<Pod>(path('persistentvolumeclaims'), {
    metadata: { name: 'data' },
    spec: { accessModes, volumeName: namespace, resources: { requests: { storage: '1Gi' } } },
  });
  const claimRef = { namespace, name: 'data', uid: claim.metadata.uid };
  await client.create(apiPath('v1', 'persistentvolumes'), {
    metadata: { name: namespace },
    spec: { accessModes, claimRef, capacity: { storage: '1Gi' }, hostPath: { path: '/data' } },
  });
  const volumes = [
    { name: 'data', persistentVolumeClaim: { claimName: 'data' } },
    { name: 'token', projected: { sources: [{ serviceAccountToken: { audience: 'vault', path: 'token' } }] } },
  ];
  const pod = await create('a', { serviceAccountName: 'app', volumes });
  const objects = source.openObjects(pod, () => {});

  t.deepEqual(
    (await objects.services()).map((service) => service.metadata.name),
    ['db', 'kubernetes'],
  );
  const askedAt = Date.now();
  const { token, expiresAt } = await objects.token({ audience: 'vault', expirationSeconds: 600 });
  const claims = JSON.parse(Buffer.from(token.split('.')[1] ?? '', 'base64url').toString());
  t.like(claims, { aud: ['vault'], 'kubernetes.io': { pod: { uid: pod.metadata.uid } } });
  // The server reads its clock once for the answer and again for the token, and drops the fraction of each.
  for (const expiry of [expiresAt, claims.exp * 1000]) {
    t.true(expiry > askedAt + 599_000 && expiry <= Date.now() + 600_000, `${expiry - askedAt} ms after the request`);
  }
  t.is(await objects.claimedVolume('data'), undefined);
  await client.patch(path('persistentvolumeclaims', 'data', 'status'), 'merge', { status: { phase: 'Bound' } });
  t.is((await objects.claimedVolume('data'))?.spec?.hostPath?.path, '/data');
  t.deepEqual([await objects.runtimeHandler(namespace), await objects.runtimeHandler('none')], ['crun', undefined]);
});

test('with rights in one namespace only, nothing outside it is asked for', async (t) => {
  const { source, gateway, create } = await open(t, { namespaceRightsOnly: true });
  t.deepEqual(await source.openObjects(await create('a'), () => {}).services(), []);
  t.false(gateway.calls.some((call) => call.path.includes('/default/')));
});

test('a source whose first requests fail has no problem left by the time it has listed', async (t) => {
  const gateway = await startGateway(plane.node('late'));
  gateway.intercept = (_, response) => gateway.calls.length < 3 && Boolean(response.writeHead(503).end());
  const client = new KubeClient({ server: gateway.url });
  const source = new ApiSource({ client, nodeName: 'late', log: pino({ level: 'silent' }) });
  const controller = new AbortController();
  const following = source.follow({ replace() {}, put() {}, drop() {} }, controller.signal);
  await source.listed;
  t.is(source.problem(), undefined);
  controller.abort();
  await following;
  gateway.close();
});

test('a steady stream of new pods does not put off the watch of what they share', async (t) => {
  const { source, gateway, create, path } = await open(t);
  await plane.client.create(path('configmaps'), { metadata: { name: 'shared' } });
  const pod = await create('a', { volumes: [{ name: 'shared', configMap: { name: 'shared' } }] });
  await waitFor('a read that asks the API server nothing', async () => {
    const before = gateway.calls.length;
    await source.openObjects(pod, () => {}).configMap('shared');
    return gateway.calls.length === before;
  });
  t.true(gateway.calls.some((call) => call.path.endsWith('/configmaps') && call.query.has('watch')));
});
