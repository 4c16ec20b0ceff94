// Starts on a root folder whose pods are another node's, namespace's or cluster's.
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { apiPath } from '../../src/kube/paths.js';
import { startAgent, TestAgent } from '../support/agent.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { startGateway } from '../support/gateway.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitForValue } from '../support/wait.js';

const test = suite('root', ...controlPlane);
const folder = temporaryFolder({ 'skiff.yaml': 'images: {builtin: [{name: "machine:1"}]}' });
const root = join(folder, 'root');
let plane;
let stranger;
let containerID;

const flagsFor = (kubeconfig, name = 'n') => [
  '--config',
  join(folder, 'skiff.yaml'),
  '--kubeconfig',
  kubeconfig,
  '--node-name',
  name,
];
const podsOn = (agent) => agent.control.json('/pods');
const nodePath = apiPath('v1', 'nodes', undefined, 'n');

async function runPod(name) {
  const agent = await startAgent(flagsFor(plane.node('n').kubeconfig), { root });
  const containers = [{ name: 'main', image: 'machine:1', command: ['sleep', '600'] }];
  const spec = { nodeName: 'n', containers, terminationGracePeriodSeconds: 0 };
  await plane.client.create(apiPath('v1', 'pods', 'default'), { metadata: { name }, spec });
  await agent.waitUntil('the pod', async () => (await podsOn(agent))[0]?.status.phase === 'Running');
  containerID = (await podsOn(agent))[0].status.containerStatuses[0].containerID;
  await agent.stop();
}

async function expectRefusal(t, flags, message) {
  const agent = new TestAgent(flags, { root }).launch();
  t.teardown(() => agent.stop());
  await t.throwsAsync(agent.waitUntil('readiness', async () => (await agent.status()).ready));
  t.is(await agent.exited(), 2);
  t.regex(agent.output(), message);
}

async function expectAdoption(t, kubeconfig) {
  const agent = await startAgent(flagsFor(kubeconfig), { root });
  const views = await podsOn(agent);
  await agent.stop();
  t.like(views[0], { dropped: false, status: { containerStatuses: [{ containerID, ready: true }] } });
}

/** Leaves only what the first release recorded. */
const forgetCluster = () => rmSync(join(root, 'var/agent/cluster-uid'), { force: true });

test.before(async () => {
  [plane, stranger] = await Promise.all([startControlPlane(), startControlPlane()]);
  await runPod('web');
});
test.after.always(() => Promise.all([plane?.close(), stranger?.close()]));

test.serial('a start as another node, for another namespace or in another cluster is refused', async (t) => {
  const admin = plane.admin.kubeconfig;
  await expectRefusal(t, flagsFor(stranger.node('n').kubeconfig), /\(default\/web\) of another cluster/);
  forgetCluster();
  await expectRefusal(t, flagsFor(admin, 'other'), /of the node n, not other.*start with --node-name n/);
  await expectRefusal(t, [...flagsFor(admin), '--namespace', 'other'], /of another namespace than other/);
  t.is(await stranger.client.find(nodePath), undefined);
  await stranger.client.create(apiPath('v1', 'nodes'), { metadata: { name: 'n' } });
  await expectRefusal(t, flagsFor(stranger.node('n').kubeconfig), /of another cluster/);
  await expectAdoption(t, plane.node('n').kubeconfig);
});

test.serial('a new address and credential of the same cluster start, even after the Node was deleted', async (t) => {
  const gateway = await startGateway(plane.node('n'));
  t.teardown(() => gateway.close());
  const entries = {
    clusters: [{ name: 'c', cluster: { server: gateway.url } }],
    contexts: [{ name: 'c', context: {} }],
  };
  writeFileSync(join(folder, 'moved'), JSON.stringify(entries));
  forgetCluster();
  await plane.client.delete(nodePath);
  await expectAdoption(t, join(folder, 'moved'));
});

test.serial('the same cluster still drops a pod that was deleted along with its Node', async (t) => {
  await plane.client.delete(nodePath);
  await plane.client.delete(apiPath('v1', 'pods', 'default', 'web'), { gracePeriodSeconds: 0 });
  const agent = await startAgent(flagsFor(plane.node('n').kubeconfig), { root });
  t.teardown(() => agent.stop());
  await t.notThrowsAsync(waitForValue(() => podsOn(agent), []));
});

test.serial('after "agent stop --all" the machine can be given to another cluster', async (t) => {
  await runPod('last');
  t.like(await new TestAgent([], { root }).cli('stop', '--all'), { exitCode: 0, stdout: 'default/last stopped' });
  const agent = await startAgent(flagsFor(stranger.node('n').kubeconfig), { root });
  t.is(await agent.stop(), 0);
});
