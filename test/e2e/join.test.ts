import { readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { fleetPath, getClusterName } from '../../src/join/fleet.js';
import { createFileStore } from '../../src/join/member/file-store.js';
import { KubeClient } from '../../src/kube/client.js';
import { loadKubeconfig } from '../../src/kube/kubeconfig.js';
import { apiPath } from '../../src/kube/paths.js';
import type { Node } from '../../src/kube/types.js';
import { startAgent, TestAgent } from '../support/agent.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { busyboxImage } from '../support/images.js';
import { administer, invite, startRegistrar, submitScript } from '../support/joining.js';
import type { Program } from '../support/programs.js';
import { type Registry, startRegistry } from '../support/registry.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite('root', 'docker-registry', 'busybox', ...controlPlane);
let plane: ControlPlane;
let registrar: Program;
let registry: Registry;
let image: string;
test.before(async () => {
  [plane, registry] = await Promise.all([startControlPlane({ serviceAccountAdmission: true }), startRegistry()]);
  [registrar, image] = await Promise.all([startRegistrar(plane), registry.push('busybox:1', busyboxImage())]);
});
test.after.always(() => Promise.all([registrar?.stop(), registry?.close(), plane?.close()]));

/** With what the controller manager would put in it. */
async function newNamespace() {
  const namespace = await plane.namespace();
  await plane.client.create(apiPath('v1', 'serviceaccounts', namespace), { metadata: { name: 'default' } });
  const authority = { metadata: { name: 'kube-root-ca.crt' }, data: { 'ca.crt': plane.ca.cert } };
  await plane.client.create(apiPath('v1', 'configmaps', namespace), authority);
  return namespace;
}

test('a machine joins, runs a pod, restarts without the token, and keeps its pod when it is revoked', async (t) => {
  const namespace = await newNamespace();
  const manifest = await invite(
    plane,
    namespace,
    'first',
    '--label',
    'site=east',
    '--client-id',
    'one',
    '--checkin-interval',
    '1s',
  );
  const bootstrap = await createFileStore('', manifest).invitation();
  const agent = await startAgent(['--join', manifest, '--node-name', 'joined']);
  t.teardown(() => agent.stop());
  const task = await submitScript(plane, namespace, 'joined', image, 'test -s /run/secrets/*/*/token && sleep 600');
  await waitForValue(async () => (await task())?.phase, 'Running');
  const { containerID } = (await task())?.containerStatuses?.[0] ?? {};
  t.like((await plane.client.get<Node>(apiPath('v1', 'nodes', undefined, 'joined'))).metadata.labels, { site: 'east' });
  const cluster = fleetPath('clusters', namespace, getClusterName('one'));
  await waitForValue(async () => (await plane.client.get<any>(cluster)).status.agent.readyNodeNames, ['joined']);

  const state = join(agent.root, 'var/agent');
  const credential = join(state, 'fleet-agent.kubeconfig');
  t.is(statSync(credential).mode & 0o777, 0o600);
  const files = readdirSync(state, { withFileTypes: true }).filter((entry) => entry.isFile());
  const written = [agent.output(), ...files.map(({ name }) => readFileSync(join(state, name), 'utf8'))];
  t.false(written.some((text) => text.includes(bootstrap?.token ?? '')));
  const own = new KubeClient(await loadKubeconfig(credential));
  t.teardown(() => own.close());
  await t.throwsAsync(own.get(apiPath('v1', 'secrets', 'kube-system')), { message: /forbidden/ });

  await administer(plane, 'token', 'rm', 'first', '--namespace', namespace);
  rmSync(manifest);
  await agent.restart('SIGKILL');
  await plane.client.delete(cluster);
  await agent.waitUntil('the revocation to be told', () => agent.output().includes('credential has been revoked'));
  t.regex(String((await agent.cli('pods')).stdout), /task-\w+ .*Running/);

  await agent.stop();
  const again = await invite(plane, namespace, 'second', '--client-id', 'one');
  const back = await startAgent(['--join', again], { root: agent.root });
  t.teardown(() => back.stop());
  t.like((await task())?.containerStatuses?.[0], { containerID, restartCount: 0, ready: true });
});

test('an expired token is refused, with the remedy', async (t) => {
  const namespace = await newNamespace();
  const manifest = await invite(plane, namespace, 'brief');
  const tokens = async () => JSON.parse(await administer(plane, 'token', 'ls', '--namespace', namespace, '--json'));
  t.like(await tokens(), [{ name: 'brief', issued: true }]);
  await plane.client.patch(fleetPath('clusterregistrationtokens', namespace, 'brief'), 'merge', {
    spec: { ttl: '1s' },
  });
  await waitFor(
    'the expiry',
    async () => (await plane.client.get<any>(apiPath('v1', 'secrets', namespace))).items.length === 0,
  );
  t.deepEqual(await tokens(), []);
  const agent = new TestAgent(['--join', manifest, '--node-name', 'late']).launch();
  t.is(await agent.exited(), 1);
  t.regex(agent.output(), /^agent: the token for the namespace \S+ has expired or been removed; create a new token/m);
});
