// A pod's life from pull to deletion, with a real API server and registry.
import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import { ownCgroup } from '../../src/host/cgroups.js';
import { readIfPresent } from '../../src/host/files.js';
import { startAgent } from '../support/agent.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { conditionOf, firstStatus, isFinished, isReady, podScene, serve, sh } from '../support/pods.js';
import { freePort } from '../support/ports.js';
import { startRegistry } from '../support/registry.js';
import { controlPlane, nodeIp, suite } from '../support/suite.js';

const test = suite('root', 'busybox', 'docker-registry', 'htpasswd', ...controlPlane);
const login = { username: 'reader', password: 'open, please' };
let cluster;
let registries;
let agent;
let image;

test.before(async () => {
  [cluster, ...registries] = await Promise.all([startControlPlane(), startRegistry(), startRegistry({ login })]);
  image = await registries[0].push('app:1', busyboxImage());
  const config = join(temporaryFolder({ config: 'pods: {restartBackoff: {initial: 1s, max: 2s}}' }), 'config');
  agent = await startAgent([
    '--config',
    config,
    '--kubeconfig',
    cluster.node('n').kubeconfig,
    '--node-name',
    'n',
    '--node-ip',
    nodeIp,
  ]);
});

test.after.always(async () => {
  await agent?.stop();
  await Promise.all([cluster, ...(registries ?? [])].map((server) => server?.close()));
});

const newScene = () => podScene({ cluster, nodeName: 'n', root: agent.root, image });
const waitingReason = (pod) => firstStatus(pod)?.state.waiting?.reason;

/** A file of the machine that containers append to, so that the order of things can be read after the pod is gone. */
function diary() {
  const folder = temporaryFolder();
  chmodSync(folder, 0o777);
  return {
    volumes: [{ name: 'diary', hostPath: { path: folder } }],
    mounted: { volumeMounts: [{ name: 'diary', mountPath: '/diary' }] },
    note: (word: string) => `echo ${word} >> /diary/file`,
    words: () => (readIfPresent(join(folder, 'file')) ?? '').trim().split('\n'),
  };
}

test('a job is pulled, runs, and ends with its code, its message and its events', async (t) => {
  const scene = await newScene();
  await scene.start(sh('echo out; printf why > /dev/termination-log; exit 3'));
  const pod = await scene.until(isFinished);
  t.is(pod.status.phase, 'Failed');
  t.like(firstStatus(pod).state.terminated, { exitCode: 3, reason: 'Error', message: 'why' });
  t.regex(firstStatus(pod).imageID, /\/app@sha256:[0-9a-f]{64}$/);
  t.is(await scene.log(), 'out\n');
  t.is((await scene.event('Started')).involvedObject.fieldPath, 'spec.containers{c0}');
});

test('a pull that needs a login backs off, and goes ahead as soon as the secret exists', async (t) => {
  const scene = await newScene();
  const locked = await registries[1].push('private:1', busyboxImage({ Env: ['PATH=/bin', 'PRIVATE=1'] }));
  await scene.start(sh('true', { image: locked }), { imagePullSecrets: [{ name: 'login' }] });
  const held = await scene.until((pod) => waitingReason(pod) === 'ImagePullBackOff');
  t.true(firstStatus(held).state.waiting.message.includes(registries[1].host));

  const stringData = { '.dockerconfigjson': JSON.stringify({ auths: { [registries[1].host]: login } }) };
  await scene.create('secrets', 'login', { type: 'kubernetes.io/dockerconfigjson', stringData });
  t.is((await scene.until(isFinished)).status.phase, 'Succeeded');
});

test('an image that may not be pulled names a similar one, and runs once it is loaded', async (t) => {
  const scene = await newScene();
  await agent.cli('image', 'load', '-i', archiveFile({ 'team/offline:1': busyboxImage() }));
  await scene.start(sh('true', { image: 'team/offline:2', imagePullPolicy: 'Never' }));
  t.regex(
    firstStatus(await scene.until((pod) => waitingReason(pod) === 'ErrImageNeverPull')).state.waiting.message,
    /team\/offline:1/,
  );
  await agent.cli('image', 'tag', 'team/offline:1', 'team/offline:2');
  t.is((await scene.until(isFinished)).status.phase, 'Succeeded');
});

test('a container that keeps failing backs off between the configured ends, and then succeeds', async (t) => {
  const [scene, { volumes, mounted, note, words }] = [await newScene(), diary()];
  await scene.start(sh(`${note('try')}; [ $(wc -l < /diary/file) = 5 ]`, mounted), {
    volumes,
    restartPolicy: 'OnFailure',
  });
  await scene.until((pod) => firstStatus(pod)?.state.waiting?.message?.startsWith('back-off 2s'));
  const pod = await scene.until(isFinished);
  t.like(firstStatus(pod), {
    restartCount: 4,
    lastState: { terminated: { exitCode: 1 } },
    state: { terminated: { exitCode: 0 } },
  });
  t.is(words().length, 5);
});

test('sidecars start in order before the job, and stop in reverse after it', async (t) => {
  const [scene, { volumes, mounted, note, words }] = [await newScene(), diary()];
  const sidecar = (name: string) =>
    sh(`trap 'sleep 0.2; ${note(`${name}-down`)}; exit 0' TERM; ${note(name)}; touch /tmp/up; sleep 3600 & wait`, {
      ...mounted,
      restartPolicy: 'Always',
      startupProbe: { exec: sh('[ -e /tmp/up ]'), timeoutSeconds: 30, failureThreshold: 60 },
    });
  await scene.start(sh(note('job'), mounted), {
    volumes,
    initContainers: [sidecar('a'), sh(note('init'), mounted), sidecar('b')],
  });
  t.is((await scene.until(isFinished)).status.phase, 'Succeeded');
  t.deepEqual(words(), ['a', 'init', 'b', 'job', 'b-down', 'a-down']);
});

test('a postStart hook holds back the next container, and preStop comes before the stop signal', async (t) => {
  const [scene, { volumes, mounted, note, words }] = [await newScene(), diary()];
  const lifecycle = {
    postStart: { exec: sh(`until [ -e /tmp/up ]; do sleep 0.1; done; ${note('post')}`) },
    preStop: { exec: sh(note('pre')) },
  };
  const first = sh(`trap '${note('term')}; exit 0' TERM; touch /tmp/up; sleep 3600 & wait`, { ...mounted, lifecycle });
  await scene.start([first, serve(`${note('second')}; echo up`, mounted)], { volumes });
  await scene.untilPrinted('up', 'c1');
  await scene.delete();
  await scene.untilGone();
  t.deepEqual(words(), ['post', 'second', 'pre', 'term']);
});

test('a second deletion cuts short a hook that hangs and a signal that is ignored', async (t) => {
  const scene = await newScene();
  const lifecycle = { preStop: { exec: sh('echo hooked > /proc/1/fd/1; sleep 3600') } };
  await scene.start(sh('trap "" TERM; sleep 3600', { lifecycle }), { terminationGracePeriodSeconds: 3000 });
  await scene.until(isReady);
  await scene.delete();
  await scene.untilPrinted('hooked');
  await scene.delete(1);
  await scene.untilGone();
  t.regex((await scene.event('FailedPreStopHook')).message, /grace period/);
});

test('a failed liveness probe restarts even a container that then exits 0', async (t) => {
  const [scene, { volumes, mounted, note }] = [await newScene(), diary()];
  const livenessProbe = {
    exec: sh('[ ! -e /tmp/up ] || [ "$(cat /diary/file)" != run ]'),
    periodSeconds: 1,
    timeoutSeconds: 30,
    failureThreshold: 1,
  };
  await scene.start(serve(`${note('run')}; touch /tmp/up`, { ...mounted, livenessProbe }), {
    volumes,
    restartPolicy: 'OnFailure',
  });
  const pod = await scene.until((now) => isReady(now) && firstStatus(now).restartCount > 0);
  t.is(firstStatus(pod).lastState.terminated.exitCode, 0);
});

test('a new image restarts one container in place, and an ephemeral one joins its processes', async (t) => {
  const scene = await newScene();
  const newer = await registries[0].push('app:2', busyboxImage({ Env: ['PATH=/bin', 'VERSION=2'] }));
  await scene.start([serve('echo version $VERSION'), serve('true')], { restartPolicy: 'Always' });
  await scene.untilPrinted('version');
  await scene.change('pods', 'p', { spec: { containers: [{ name: 'c0', image: newer }] } });
  const pod = await scene.until((now) => isReady(now) && firstStatus(now).image === newer);
  t.deepEqual(
    pod.status.containerStatuses.map(({ restartCount }) => restartCount),
    [1, 0],
  );

  const debug = sh('grep -o VERSION=2 /proc/1/environ', { name: 'debug', image, targetContainerName: 'c0' });
  await cluster.client.patch(scene.path('pods', 'p', 'ephemeralcontainers'), 'strategic', {
    spec: { ephemeralContainers: [debug] },
  });
  await scene.until((now) => now.status.ephemeralContainerStatuses?.[0].state.terminated);
  t.is(await scene.log('debug'), 'VERSION=2\n');
});

test('the active deadline fails a pod, whatever its restart policy', async (t) => {
  const scene = await newScene();
  await scene.start(serve('true'), { restartPolicy: 'Always', activeDeadlineSeconds: 2 });
  t.like((await scene.until(isFinished)).status, { phase: 'Failed', reason: 'DeadlineExceeded' });
});

test("a sysctl that would change the node's own network fails the pod, with the reason", async (t) => {
  const scene = await newScene();
  await scene.start(sh('true'), { securityContext: { sysctls: [{ name: 'net.ipv4.tcp_syncookies', value: '1' }] } });
  t.regex((await scene.until(isFinished)).status.message, /would change the whole machine/);
});

test('a readiness gate is obeyed', async (t) => {
  const scene = await newScene();
  await scene.start(serve('true'), { readinessGates: [{ conditionType: 'example.com/gate' }] });
  await scene.until((pod) => conditionOf(pod, 'Ready')?.reason === 'ReadinessGatesNotReady');
  const status = { conditions: [{ type: 'example.com/gate', status: 'True' }] };
  await cluster.client.patch(scene.path('pods', 'p', 'status'), 'strategic', { status });
  t.is(conditionOf(await scene.until(isReady), 'example.com/gate').status, 'True');
});

test('a pod made again under its name at once waits for the port of the old one, and is not taken for it', async (t) => {
  const scene = await newScene();
  const port = await freePort();
  const ports = [{ containerPort: port, hostPort: port }];
  await scene.start(sh('trap "" TERM; sleep 3600', { ports }));
  await scene.until(isReady);
  await scene.delete(0);
  await scene.start(sh('echo new', { ports }));
  t.is((await scene.until(isFinished)).status.phase, 'Succeeded');
  t.is(await scene.log(), 'new\n');
});

test('an OOM kill names the limit, and the death of a child alone raises an event', async (t) => {
  const resources = { limits: { memory: '16Mi' } };
  const hog = 'dd if=/dev/zero of=/dev/null bs=100M count=1';
  const [main, child] = [await newScene(), await newScene()];
  await Promise.all([main.start(sh(`exec ${hog}`, { resources })), child.start(serve(hog, { resources }))]);
  const { terminated } = firstStatus(await main.until(isFinished)).state;
  t.like(terminated, { exitCode: 137, reason: 'OOMKilled' });
  t.regex(terminated.message, /own memory limit of 16Mi/);
  // On cgroup v2 the whole container dies with its child.
  t.truthy(await (ownCgroup()?.version === 2 ? child.until(isFinished) : child.event('OOMKilling')));
});

test('ephemeral containers run in any order, and one that is refused holds up nothing', async (t) => {
  const scene = await newScene();
  await scene.start(serve(':'));
  await scene.until(isReady);
  const stateOf = (pod, name) => pod.status.ephemeralContainerStatuses?.find((each) => each.name === name)?.state;
  const debug = (name, more = {}) =>
    cluster.client.patch(scene.path('pods', 'p', 'ephemeralcontainers'), 'strategic', {
      spec: { ephemeralContainers: [{ name, image, ...sh('true'), ...more }] },
    });
  await debug('refused', { securityContext: { privileged: true } });
  for (const name of ['one', 'two']) {
    await debug(name);
    await scene.until((pod) => stateOf(pod, name)?.terminated?.exitCode === 0);
  }
  const pod = await scene.until((each) => stateOf(each, 'refused').waiting.message);
  t.regex(stateOf(pod, 'refused').waiting.message, /privileged/);
  t.true(isReady(pod));
});

for (const [apiVersion, kind, restartPolicy, phase] of [
  ['apps/v1', 'ReplicaSet', 'Always', 'Pending'],
  ['batch/v1', 'Job', 'Never', 'Pending'],
  ['kuscia.secretflow/v1alpha1', 'KusciaTask', 'Never', 'Failed'],
]) {
  test(`a ${kind}'s pod that is refused is ${phase}, with the reason`, async (t) => {
    const scene = await newScene();
    await cluster.client.create(scene.path('pods'), {
      metadata: { name: 'p', ownerReferences: [{ apiVersion, kind, name: 'owner', uid: 'u', controller: true }] },
      spec: { nodeName: 'n', restartPolicy, containers: [{ name: 'c', image, securityContext: { privileged: true } }] },
    });
    const { status } = await scene.until((pod) => (pod.status.reason ?? waitingReason(pod)) === 'Forbidden');
    t.is(status.phase, phase);
    t.regex(status.message ?? firstStatus({ status }).state.waiting.message, /privileged mode/);
  });
}
