// The other cluster is a real API server with no node, whose part the tests play.

import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { PassThrough, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pino } from 'pino';
import { defaultPolicy } from '../../src/admission/policy.js';
import { whileLeader } from '../../src/forward/election.js';
import { ForwardingRunner } from '../../src/forward/runner.js';
import { sweep } from '../../src/forward/sweeper.js';
import { createLayout } from '../../src/host/layout.js';
import { KubeClient } from '../../src/kube/client.js';
import { apiPath } from '../../src/kube/paths.js';
import { serveRemoteCommand } from '../../src/streams/command-server.js';
import { servePortForward } from '../../src/streams/forward-server.js';
import { untilAborted } from '../../src/time/timers.js';
import { collector } from '../streams/serve.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { startGateway } from '../support/gateway.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite(...controlPlane);
const log = pino({ level: 'silent' });
const marks = { owner: { owner: 'alice' }, nodeLabel: 'node', podUidLabel: 'pod-uid', podNameAnnotation: 'pod-name' };
let plane: ControlPlane;

test.before(async () => {
  plane = await startControlPlane();
});
test.after.always(() => plane?.close());

function podOf(uid, spec = {}): any {
  const containers = [{ name: 'main', image: 'app:1' }];
  return { metadata: { name: 'job', namespace: 'alice', uid }, spec: { restartPolicy: 'Never', containers, ...spec } };
}

async function setUp(t, options = {}) {
  const namespace = await plane.namespace();
  const gateway = await startGateway(plane.admin);
  const client = new KubeClient({ server: gateway.url });
  const heard = { statuses: [], events: [], deleted: [] };
  const objects = { settings: { metadata: { name: 'settings' }, data: { a: 'YQ==' } } };
  const read = async (name) => objects[name];
  const source: any = {
    name: 'api',
    openObjects: () => ({ configMap: read, secret: read, close() {} }),
    report: (_, status) => heard.statuses.push(status),
    record: (_, event) => heard.events.push(event),
    finishDeletion: (pod) => heard.deleted.push(pod.metadata.uid),
  };
  const root = temporaryFolder();
  const runners = [];
  t.teardown(async () => {
    for (const runner of runners) await runner.close();
    client.close();
    gateway.close();
  });
  const start = async (folder = root) => {
    await runners.at(-1)?.close();
    const node: any = () => ({ name: 'n1', ip: '192.0.2.1' });
    const fixed = { client, namespace, servedNamespace: 'alice', marks, node, plugins: [], policy: defaultPolicy, log };
    const runner = new ForwardingRunner({ ...fixed, shape: {}, layout: createLayout(folder), ...options });
    runners.push(runner);
    await runner.open();
    return runner.connect(source);
  };
  const path = (resource, ...names) => apiPath('v1', resource, namespace, ...names);
  const backing = (uid) =>
    waitFor(`the backing pod of ${uid}`, async () => {
      const found = await plane.client.get<any>(path('pods', 'job'));
      return found.metadata.labels['pod-uid'] === uid && found;
    });
  const enter = async (uid, phase, state) => {
    await backing(uid);
    const ready = phase === 'Running';
    const containerStatuses = [{ name: 'main', image: 'app:1', imageID: 'x', ready, restartCount: 0, state }];
    const conditions = ['Ready', 'ContainersReady'].map((type) => ({ type, status: ready ? 'True' : 'False' }));
    const status = { phase, podIP: '10.1.1.1', conditions, containerStatuses };
    await plane.client.patch(path('pods', 'job', 'status'), 'merge', { status });
    await waitForValue(() => heard.statuses.at(-1)?.phase, phase);
  };
  return {
    namespace,
    root,
    gateway,
    heard,
    objects,
    start,
    path,
    backing,
    enter,
    runners,
    pods: await start(),
    run: (uid) => enter(uid, 'Running', { running: { startedAt: '2030-01-01T00:00:00Z' } }),
    names: async (resource) => (await plane.client.get<any>(path(resource))).items.map(({ metadata }) => metadata.name),
    waiting: (pattern) =>
      waitFor(`${pattern}`, () => pattern.test(heard.statuses.at(-1).containerStatuses[0].state.waiting.message)),
    creations: () => gateway.calls.filter(({ method, path }) => method === 'POST' && path.endsWith('/pods')).length,
  };
}

const volumes = [{ name: 'v', configMap: { name: 'settings' } }];

test('a pod goes with copies of what it refers to, its status comes back, and all is removed with it', async (t) => {
  const shape = { labels: { team: 'x', 'pod-uid': 'forged' }, dns: { policy: 'None', servers: [], searches: [] } };
  const { pods, backing, run, heard, names } = await setUp(t, {
    shape,
    imagePolicy: { resolve: (name) => `r.example/${name}` },
  });
  const envFrom = [{ secretRef: { name: 'settings' } }, { secretRef: { name: 'only-there' } }];
  const pod = podOf('u1', {
    nodeName: 'n1',
    priority: 7,
    volumes,
    containers: [{ name: 'main', image: 'app:1', envFrom }],
  });
  pods.put(pod);
  t.like(await backing('u1'), {
    metadata: { labels: { owner: 'alice', node: 'n1', team: 'x' } },
    spec: {
      nodeName: undefined,
      dnsConfig: { nameservers: ['192.0.2.1'] },
      volumes: [{ configMap: { name: 'job-settings' } }],
      containers: [{ image: 'r.example/app:1', envFrom: [{ secretRef: { name: 'job-settings' } }, envFrom[1]] }],
    },
  });
  t.deepEqual([await names('configmaps'), await names('secrets')], [['job-settings'], ['job-settings']]);
  await run('u1');
  t.like(heard.statuses.at(-1), {
    podIP: '10.1.1.1',
    hostIP: '192.0.2.1',
    conditions: [{ type: 'Initialized' }, { type: 'Ready', status: 'True' }],
  });

  pods.put({ ...pod, metadata: { ...pod.metadata, deletionTimestamp: '2030-01-01T00:00:00Z' } });
  await waitFor('the deletion', () => heard.deleted.length);
  t.deepEqual([await names('pods'), await names('configmaps'), await names('secrets')], [[], [], []]);
});

test('a restart adopts the backing pod, and news that changes nothing causes no report', async (t) => {
  const { pods, run, enter, start, heard, path, creations } = await setUp(t);
  pods.put(podOf('u1'));
  await run('u1');
  const reports = heard.statuses.length;
  (await start(temporaryFolder())).replace([{ ...podOf('u1'), status: heard.statuses.at(-1) }]);
  await plane.client.patch(path('pods', 'job'), 'merge', { metadata: { annotations: { touched: 'yes' } } });
  await enter('u1', 'Succeeded', { terminated: { exitCode: 0 } });
  t.deepEqual([creations(), heard.statuses.length], [1, reports + 1]);
});

test('a Never pod whose backing pod is lost fails with the reason, also after a restart', async (t) => {
  for (const whileAway of [false, true]) {
    const { pods, run, start, heard, path, creations } = await setUp(t);
    pods.put(podOf('u1'));
    await run('u1');
    const later = whileAway && (await start());
    await plane.client.delete(path('pods', 'job'));
    if (later) later.replace([podOf('u1')]);
    await waitForValue(() => heard.statuses.at(-1).phase, 'Failed');
    t.like(heard.statuses.at(-1), {
      reason: 'BackingPodLost',
      containerStatuses: [{ state: { terminated: { exitCode: 137 } } }],
    });
    t.is(creations(), 1);
  }
});

test('a pod that restarts gets a new backing pod', async (t) => {
  const { pods, run, backing, heard, path } = await setUp(t);
  pods.put(podOf('u1', { restartPolicy: 'Always' }));
  await run('u1');
  const first = await backing('u1');
  await plane.client.delete(path('pods', 'job'));
  await waitFor('another', async () => (await backing('u1')).metadata.uid !== first.metadata.uid);
  t.true(heard.events.some(({ reason }) => reason === 'BackingPodLost'));
  t.is(heard.statuses.at(-1).phase, 'Running');
});

test('an outcome that the source never heard survives the backing pod and the agent', async (t) => {
  const { pods, enter, start, heard, path, creations } = await setUp(t);
  pods.put(podOf('u1'));
  await enter('u1', 'Succeeded', { terminated: { exitCode: 0 } });
  await plane.client.delete(path('pods', 'job'));
  heard.statuses.length = 0;
  (await start()).replace([podOf('u1')]);
  t.like(heard.statuses, [{ phase: 'Succeeded' }]);
  t.is(creations(), 1);
});

test('a pod that is evicted while its backing pod is being created stays failed after a restart', async (t) => {
  const { pods, gateway, runners, start, heard } = await setUp(t);
  gateway.intercept = async ({ method }) => {
    if (method === 'POST') await runners[0].evict('u1', 'no room');
    return false;
  };
  const pod = podOf('u1', { restartPolicy: 'Always' });
  pods.put(pod);
  await waitFor('the creation', () => heard.events.some(({ reason }) => reason === 'Forwarded'));
  const restarted = await start();
  heard.statuses.length = 0;
  restarted.replace([pod]);
  t.like(heard.statuses, [{ phase: 'Failed', reason: 'Evicted' }]);
});

test('a finished pod that is deleted keeps its backing pod until a slow log has been copied', async (t) => {
  const { pods, gateway, enter, names, root } = await setUp(t, { collectLogs: { maxBytes: 1 << 20, maxFiles: 2 } });
  const logAnswers = [];
  gateway.intercept = ({ path }, response) => path.endsWith('/log') && logAnswers.push(response) > 0;
  pods.put(podOf('u1', { volumes }));
  await enter('u1', 'Succeeded', { terminated: { exitCode: 0 } });
  await waitForValue(() => names('configmaps'), []);
  pods.drop('u1');
  await waitFor('the request for the log', () => logAnswers[0]);
  logAnswers[0].writeHead(503).end();
  await waitFor('a second request', () => logAnswers[1]);
  t.deepEqual(await names('pods'), ['job']);

  logAnswers[1].end('2030-01-01T00:00:00.000000001Z done\n');
  await waitForValue(() => names('pods'), []);
  const collected = join(createLayout(root).podLogs, 'alice_job_u1/main/0.log');
  t.is(readFileSync(collected, 'utf8'), '2030-01-01T00:00:00.000000001Z stdout F done\n');
});

test('a failed pod says where its logs are, and leaves no secret there', async (t) => {
  const { pods, enter, heard, names, namespace } = await setUp(t);
  pods.put(podOf('u1', { volumes: [{ name: 'v', secret: { secretName: 'settings' } }] }));
  await enter('u1', 'Failed', { terminated: { exitCode: 3 } });
  await waitForValue(() => names('secrets'), []);
  t.deepEqual(await names('pods'), ['job']);
  t.true(heard.events.at(-1).message.includes(`pod ${namespace}/job`));
});

test("a refusal is passed on in the other cluster's words: a quota is waited out, a denial is final", async (t) => {
  const { pods, gateway, heard, waiting } = await setUp(t);
  let message = 'exceeded quota: compute';
  gateway.intercept = ({ method }, response) =>
    method === 'POST' && Boolean(response.writeHead(403).end(JSON.stringify({ kind: 'Status', message })));
  pods.put(podOf('u1'));
  await waiting(/exceeded quota: compute/);
  t.like(heard.statuses.at(-1), {
    phase: 'Pending',
    containerStatuses: [{ state: { waiting: { reason: 'ContainerCreating' } } }],
  });
  t.like(heard.events[0], { reason: 'FailedCreatePodSandBox' });
  message = 'admission webhook "guard" denied the request: no';
  await waitForValue(() => heard.statuses.at(-1).reason, 'Pod was denied by provider');
  t.like(heard.statuses.at(-1).containerStatuses[0].state.terminated, { exitCode: 125, reason: 'Error' });
});

test('a creation whose answer is lost is not repeated', async (t) => {
  const { pods, gateway, run, creations } = await setUp(t);
  gateway.intercept = async ({ method, path, body }, response) => {
    if (method !== 'POST') return false;
    await plane.client.create(path, JSON.parse(body));
    return Boolean(response.destroy());
  };
  pods.put(podOf('u1'));
  await run('u1');
  t.is(creations(), 1);
});

test("a stranger's pod of the same name is left alone, and a missing ConfigMap is waited for", async (t) => {
  const { pods, path, waiting, backing, objects } = await setUp(t);
  const stranger = await plane.client.create<any>(path('pods'), { metadata: { name: 'job' }, spec: podOf('').spec });
  pods.put(podOf('u1', { volumes: [{ name: 'v', configMap: { name: 'late' } }] }));
  await waiting(/configmap "late" not found/);
  Object.assign(objects, { late: objects.settings });
  await waiting(/was not made for this pod/);
  t.is((await plane.client.get<any>(path('pods', 'job'))).metadata.uid, stranger.metadata.uid);
  await plane.client.delete(path('pods', 'job'));
  await backing('u1');
});

test("a pod that reuses a name is not harmed by the old one's clean-up", async (t) => {
  const { pods, run, backing, path } = await setUp(t);
  pods.put(podOf('u1', { volumes }));
  await run('u1');
  pods.replace([podOf('u2', { volumes })]);
  await backing('u2');
  await run('u2');
  t.is((await plane.client.get<any>(path('configmaps', 'job-settings'))).metadata.labels['pod-uid'], 'u2');
});

test('what was dropped while the agent was away is removed', async (t) => {
  const { pods, backing, start, names } = await setUp(t);
  pods.put(podOf('u1', { volumes }));
  await backing('u1');
  (await start()).replace([]);
  await waitForValue(async () => [...(await names('pods')), ...(await names('configmaps'))], []);
  t.pass();
});

test("the leader removes a dead node's leftovers only once their pod is gone", async (t) => {
  const { pods, backing, names, namespace } = await setUp(t);
  const front = { client: plane.client, source: 'api', namespace: await plane.namespace() };
  const frontPods = apiPath('v1', 'pods', front.namespace);
  const { uid } = (await plane.client.create<any>(frontPods, { metadata: { name: 'job' }, spec: podOf('').spec }))
    .metadata;
  pods.put(podOf(uid, { volumes }));
  await backing(uid);
  const { signal } = new AbortController();
  const left = async () => {
    await sweep({ backing: { client: plane.client, namespace, marks }, front, log }, signal, Date.now() + 60_000);
    return [...(await names('pods')), ...(await names('configmaps'))];
  };
  t.deepEqual(await left(), ['job', 'job-settings']);
  await plane.client.delete(`${frontPods}/job`);
  const status = { conditions: [{ type: 'Ready', status: 'True' }] };
  await plane.client.create(apiPath('v1', 'nodes'), { metadata: { name: 'n1', labels: marks.owner }, status });
  t.deepEqual(await left(), ['job', 'job-settings']);
  const node = apiPath('v1', 'nodes', undefined, 'n1');
  await plane.client.patch(`${node}/status`, 'merge', {
    status: { conditions: [{ type: 'Ready', status: 'Unknown' }] },
  });
  t.deepEqual(await left(), []);
  t.is(await plane.client.find(node), undefined);
});

test('one node leads, and another takes over when it falls silent', async (t) => {
  const namespace = await plane.namespace();
  const leaders = [];
  const stand = (identity, durationSeconds) => {
    const stop = new AbortController();
    const lead = (signal) => (leaders.push(identity), untilAborted(signal));
    const done = whileLeader(
      { client: plane.client, namespace, name: 'lead', identity, durationSeconds, log },
      lead,
      stop.signal,
    );
    return () => (stop.abort(), done);
  };
  const stopFirst = stand('first', 600);
  await waitForValue(() => leaders, ['first']);
  const stopSecond = stand('second', 1);
  await stopFirst();
  const path = apiPath('coordination.k8s.io/v1', 'leases', namespace, 'lead');
  t.like(await plane.client.patch(path, 'merge', { spec: { leaseDurationSeconds: 1 } }), {
    spec: { holderIdentity: 'first' },
  });
  await waitFor('the second to lead', () => leaders.includes('second'));
  await stopSecond();
});

/** The agent dies as it sends the backing pod. Answers what it sent. */
async function dieWhileCreating({ pods, gateway, runners }) {
  gateway.intercept = ({ method, path }) => method === 'POST' && path.endsWith('/pods');
  pods.put(podOf('u1'));
  const sent: any = await waitFor('the request', () => gateway.calls.find(({ method }) => method === 'POST'));
  await runners[0].close();
  gateway.intercept = undefined;
  return sent;
}

test('a task that was created and deleted while the agent was dead is not run again', async (t) => {
  const world = await setUp(t);
  const { path, body } = await dieWhileCreating(world);
  await plane.client.create(path, JSON.parse(body));
  await plane.client.delete(`${path}/job`);
  (await world.start()).replace([podOf('u1')]);
  await waitForValue(() => world.heard.statuses.at(-1)?.reason, 'BackingPodLost');
  t.is(world.creations(), 1);
});

test('a task whose creation never arrived runs after the restart', async (t) => {
  const world = await setUp(t);
  await dieWhileCreating(world);
  (await world.start()).replace([podOf('u1')]);
  await world.run('u1');
  t.is(world.creations(), 2);
});

test('a task whose creation can no longer be looked up fails rather than risk a second run', async (t) => {
  const world = await setUp(t);
  await dieWhileCreating(world);
  const expired = JSON.stringify({ type: 'ERROR', object: { kind: 'Status', code: 410, reason: 'Expired' } });
  world.gateway.intercept = ({ query }, response) =>
    query.has('watch') && query.has('fieldSelector') && Boolean(response.end(`${expired}\n`));
  (await world.start()).replace([podOf('u1')]);
  await waitForValue(() => world.heard.statuses.at(-1)?.reason, 'BackingPodLost');
  t.regex(world.heard.statuses.at(-1).message, /can no longer tell/);
  t.is(world.creations(), 1);
});

test('the log of a pod that was deleted while the agent was away is collected before its backing pod goes', async (t) => {
  const { pods, gateway, enter, names, root, start } = await setUp(t, {
    collectLogs: { maxBytes: 1 << 20, maxFiles: 2 },
  });
  gateway.intercept = ({ path }) => path.endsWith('/log');
  pods.put(podOf('u1'));
  await enter('u1', 'Succeeded', { terminated: { exitCode: 0 } });
  const restarted = await start();
  gateway.intercept = ({ path }, response) =>
    path.endsWith('/log') && Boolean(response.end('2030-01-01T00:00:00.000000001Z done\n'));
  restarted.replace([]);
  await waitForValue(() => names('pods'), []);
  const collected = join(createLayout(root).podLogs, 'alice_job_u1/main/0.log');
  t.is(readFileSync(collected, 'utf8'), '2030-01-01T00:00:00.000000001Z stdout F done\n');
});

test("attach and port-forward reach the backing pod's node through the other API server", async (t) => {
  const asked = [];
  const { certFile, keyFile } = plane.ca.issue('kubelet');
  const kubelet = createServer({ cert: readFileSync(certFile), key: readFileSync(keyFile) });
  kubelet.on('upgrade', (request, socket, head) => {
    asked.push(request.url.replace(/\?.*/, ''));
    if (request.url.startsWith('/portForward')) {
      const dial = async (port) => (asked.push(port), new PassThrough());
      return void servePortForward(request, socket, head, dial);
    }
    void serveRemoteCommand(
      request,
      socket,
      head,
      { stdin: true, stdout: true, stderr: false, tty: false },
      async (streams) => {
        streams.stdout.write((await text(streams.stdin)).toUpperCase());
        return 0;
      },
    );
  });
  await once(kubelet.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => void kubelet.close());
  const status = {
    addresses: [{ type: 'InternalIP', address: '127.0.0.1' }],
    daemonEndpoints: { kubeletEndpoint: { Port: (kubelet.address() as any).port } },
  };
  await plane.client.create(apiPath('v1', 'nodes'), { metadata: { name: 'far' }, status });
  const { pods, run, runners, path, namespace, backing } = await setUp(t, { client: plane.client });
  pods.put(podOf('u1'));
  await backing('u1');
  await plane.client.create(path('pods', 'job', 'binding'), { metadata: { name: 'job' }, target: { name: 'far' } });
  await run('u1');

  const streams = { stdin: Readable.from([Buffer.from('hello')]), stdout: collector(), tty: false };
  await runners[0].attach({ podUid: 'u1', container: 'main' }, streams, new AbortController().signal);
  t.is(streams.stdout.text(), 'HELLO');
  t.is(await text((await runners[0].dial('u1', 8080)).end('ping')), 'ping');
  t.deepEqual(asked, [`/attach/${namespace}/job/main`, `/portForward/${namespace}/job`, 8080]);
});
