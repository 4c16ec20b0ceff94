import { join } from 'node:path';
import type { ExecutionContext } from 'ava';
import { pino } from 'pino';
import { parseAllDocuments } from 'yaml';
import { claimsOf } from '../../src/join/account-token.js';
import { installDefinitions } from '../../src/join/crds.js';
import { clusterNameFor, DEFAULT_SYSTEM_NAMESPACE, decodeData, fleetPath } from '../../src/join/fleet.js';
import { generateManifest } from '../../src/join/manifest/generate.js';
import type { ManifestOptions } from '../../src/join/manifest/options.js';
import { enrol } from '../../src/join/member/enrol.js';
import { fileHome } from '../../src/join/member/file-home.js';
import type { Invitation } from '../../src/join/member/invitation.js';
import { Member } from '../../src/join/member/member.js';
import { runRegistrar } from '../../src/join/registrar/registrar.js';
import { createToken, removeToken } from '../../src/join/tokens.js';
import { KubeClient } from '../../src/kube/client.js';
import { tokenCredentials } from '../../src/kube/credentials.js';
import { apiPath } from '../../src/kube/paths.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite(...controlPlane);
const log = pino({ level: 'silent' });
const never = () => new AbortController().signal;
let plane: ControlPlane;
test.before(async () => {
  plane = await startControlPlane();
  await installDefinitions(plane.client);
});
test.after.always(() => plane?.close());

/** Tests run in turn, since a registrar serves the whole cluster. Gives a function that stops it. */
function startRegistrar(t: ExecutionContext) {
  const controller = new AbortController();
  const addresses = { apiServerUrl: plane.url, apiServerCa: plane.ca.cert, systemNamespace: DEFAULT_SYSTEM_NAMESPACE };
  const options = { ...addresses, client: plane.client, credentialLifetimeMs: 600_000, podAccounts: ['default'], log };
  const running = runRegistrar(options, controller.signal);
  const stop = () => {
    controller.abort();
    return running;
  };
  t.teardown(stop);
  return stop;
}

const manifestOf = (namespace: string, options: Partial<ManifestOptions> = {}) =>
  generateManifest({ kubeconfig: plane.admin.kubeconfig, namespace, token: 'token', ...options });

async function invite(given?: string, token = 'token') {
  const namespace = given ?? (await plane.namespace());
  await createToken(plane.client, namespace, token, 3_600_000);
  const folder = temporaryFolder({ 'join.yaml': await manifestOf(namespace, { token }) });
  const home = fileHome(join(folder, 'credential'), join(folder, 'join.yaml'));
  return { namespace, home, invitation: (await home.invitation()) as Invitation };
}

const register = (invitation: Invitation, nodeName: string, clientId = nodeName) =>
  enrol(invitation, { nodeName, clientId, route: {}, onWaiting: () => {} }, never());

function clientWith(t: ExecutionContext, token: string) {
  const client = new KubeClient({ server: plane.url, ca: plane.ca.cert, credentials: tokenCredentials(token) });
  t.teardown(() => client.close());
  return client;
}

/** What the API server says that a token may do in a namespace, less what everyone may. */
async function rightsOf(t: ExecutionContext, token: string, namespace: string) {
  const path = apiPath('authorization.k8s.io/v1', 'selfsubjectrulesreviews');
  const { status } = await clientWith(t, token).create<any>(path, { spec: { namespace } });
  const lines: string[] = status.resourceRules.map(({ verbs, resources, resourceNames = [] }: any) =>
    [...resources, verbs.join(), ...resourceNames].join(' '),
  );
  return lines.filter((line) => !/^(selfsubject|clustertrustbundles)/.test(line)).sort();
}

test.serial('a token can do nothing but register, and a node nothing outside its namespace but its own', async (t) => {
  startRegistrar(t);
  const { namespace, invitation } = await invite();
  const handover = invitation.systemRegistrationNamespace;
  const { token } = await register(invitation, 'narrow');
  const overNode = ['nodes create,get,list,watch,patch narrow', 'nodes/status patch narrow'];
  await waitForValue(
    () => rightsOf(t, token, handover),
    [...overNode, `serviceaccounts/token create ${claimsOf(token)?.account}`],
  );
  t.deepEqual(await rightsOf(t, token, 'default'), overNode);
  t.deepEqual(await rightsOf(t, token, 'kube-node-lease'), ['leases create,get,update,patch narrow', ...overNode]);
  t.deepEqual(await rightsOf(t, token, namespace), [
    `clusters/status patch ${clusterNameFor('narrow')}`,
    'configmaps get,list,watch',
    'events create,patch',
    ...overNode,
    'pods get,list,watch,delete',
    'pods/status patch',
    'secrets get,list,watch',
    'serviceaccounts/token create default',
    'services get,list,watch',
  ]);
  t.deepEqual(await rightsOf(t, invitation.token, namespace), ['clusterregistrations create']);
  t.deepEqual(await rightsOf(t, invitation.token, handover), ['secrets get']);
  t.deepEqual(await rightsOf(t, invitation.token, 'default'), []);
});

test.serial("another's node name is refused, and joining again ends the earlier credential", async (t) => {
  startRegistrar(t);
  const [alice, bob] = [await invite(), await invite()];
  await plane.client.create(apiPath('v1', 'nodes'), { metadata: { name: 'kubelet' } });
  const earlier = await register(alice.invitation, 'taken');
  const refused = { name: 'JoinRefused', message: /belongs to another machine/ };
  await t.throwsAsync(register(bob.invitation, 'taken'), refused);
  await t.throwsAsync(register(alice.invitation, 'taken', 'stranger'), refused);
  await t.throwsAsync(register(alice.invitation, 'kubelet'), refused);
  await t.throwsAsync(register(alice.invitation, 'other', 'taken'), { message: /has joined as the node taken/ });
  await t.throwsAsync(register(alice.invitation, '*'), { message: /not a DNS name/ });
  await register(alice.invitation, 'taken');
  const former = clientWith(t, earlier.token);
  const answer = () => former.get(apiPath('v1', 'pods', alice.namespace)).catch((error) => error);
  await waitForValue(async () => (await answer()).status, 401);
});

test.serial('a token that ended while the registrar was away admits no one, and a live one still does', async (t) => {
  const stop = startRegistrar(t);
  const { namespace, invitation: ended } = await invite();
  const { invitation: live } = await invite(namespace, 'live');
  await stop();
  await removeToken(plane.client, namespace, 'token');
  const attempts = Promise.allSettled([register(ended, 'too-late'), register(live, 'in-time')]);
  await waitForValue(
    async () => (await plane.client.get<any>(fleetPath('clusterregistrations', namespace))).items.length,
    2,
  );
  startRegistrar(t);
  t.like(await attempts, [{ reason: { name: 'JoinRefused' } }, { value: { nodeName: 'in-time' } }]);
  t.is(await plane.client.find(fleetPath('clusters', namespace, clusterNameFor('too-late'))), undefined);
});

test.serial('a credential is renewed and stored once a third of its life has passed', async (t) => {
  startRegistrar(t);
  const { home } = await invite();
  const member = await Member.join({ home, nodeName: 'renewing', route: {}, log }, never());
  const before = await home.load();
  const { now } = Date;
  Date.now = () => now() + 250_000;
  const controller = new AbortController();
  const keeping = member.keep(controller.signal);
  t.teardown(() => {
    Date.now = now;
    controller.abort();
    return keeping;
  });
  await waitFor('a new credential', async () => (await home.load())?.token !== before?.token);
  const { token = '', namespace } = (await home.load()) ?? {};
  t.deepEqual(await member.endpoint.credentials?.current(), { authorization: `Bearer ${token}` });
  await t.notThrowsAsync(clientWith(t, token).get(apiPath('v1', 'pods', namespace)));
});

test.serial('a manifest waits for its Secret, holds the options, and is accepted by the API server', async (t) => {
  const namespace = await plane.namespace();
  await createToken(plane.client, namespace, 'token');
  const systemNamespace = await plane.namespace(DEFAULT_SYSTEM_NAMESPACE);
  const config = 'agentImage: public.example/skiff:2\nsystemDefaultRegistry: public.example\n';
  await plane.client.create(apiPath('v1', 'configmaps', systemNamespace), {
    metadata: { name: 'fleet-controller' },
    data: { config },
  });
  const warnings: string[] = [];
  const waiting = manifestOf(namespace, {
    host: 'https://plane.example:6443',
    image: 'mine:1',
    privateRegistry: 'private.example/mirror/',
    env: { ANSWER: 'no', PRICE: '$(5)' },
    labels: { site: 'on' },
    checkInIntervalMs: 90_000,
    warn: (message) => warnings.push(message),
  });
  startRegistrar(t);
  const manifest = await waiting;
  const objects = parseAllDocuments(manifest, { version: '1.1' }).map((document) => document.toJS());
  const ofKind = (kind: string) => objects.find((object) => object.kind === kind);
  t.like(decodeData(ofKind('Secret')), {
    apiServerURL: 'https://plane.example:6443',
    apiServerCA: plane.ca.cert,
    clusterNamespace: namespace,
  });
  t.deepEqual(JSON.parse(ofKind('ConfigMap').data.config), { labels: { site: 'on' }, agentCheckinInterval: '1m30s' });
  const [container] = ofKind('Deployment').spec.template.spec.containers;
  t.is(container.image, 'private.example/mirror/skiff:2');
  t.deepEqual(container.env.slice(-2), [
    { name: 'ANSWER', value: 'no' },
    { name: 'PRICE', value: '$$(5)' },
  ]);
  t.deepEqual(warnings, ['the ConfigMap fleet-controller sets the image, and that wins']);
  t.false(manifest.includes('*'));
  await t.notThrowsAsync(plane.kubectl(['apply', '--dry-run=server', '-f', '-'], manifest));
});

test.serial('each fault of a token or its Secret is named', async (t) => {
  const namespace = await plane.namespace();
  const fails = (message: RegExp, options?: Partial<ManifestOptions>) =>
    t.throwsAsync(manifestOf(namespace, options), { message });
  await fails(/^failed to lookup token token: not found/);
  await createToken(plane.client, namespace, 'token');
  await fails(/^timeout getting credential for cluster group/, { timeoutMs: 50 });
  t.is(await manifestOf(namespace, { signal: AbortSignal.timeout(50) }).catch((error) => error.name), 'TimeoutError');

  const status = fleetPath('clusterregistrationtokens', namespace, 'token', 'status');
  await plane.client.patch(status, 'merge', { status: { secretName: 'values' } });
  await fails(/^failed to read secret \S+\/values/);
  await plane.client.create(apiPath('v1', 'secrets', namespace), { metadata: { name: 'values' } });
  await fails(/^failed to find "values" on secret \S+\/values$/);
  const put = (values: string) =>
    plane.client.patch(apiPath('v1', 'secrets', namespace, 'values'), 'merge', { stringData: { values } });
  await put('token: [');
  await fails(/^invalid YAML/);
  await put('clusterNamespace: a');
  await fails(/^failed to find token in values$/);
  await put(`token: a\nsystemRegistrationNamespace: ${namespace}-clusters-system`);
  await fails(
    /^registration namespace \(\S+\) from secret \(\S+\) does not match expected: cattle-fleet-clusters-system$/,
  );
  await plane.client.create(apiPath('v1', 'configmaps', namespace), {
    metadata: { name: 'fleet-controller' },
    data: { config: '{' },
  });
  await fails(/^failed to read the controller's configuration/, { systemNamespace: namespace });
});
