import { join } from 'node:path';
import type { ExecutionContext } from 'ava';
import { pino } from 'pino';
import { parseAllDocuments } from 'yaml';
import { parseClaims } from '../../src/join/account-token.js';
import { installDefinitions } from '../../src/join/crds.js';
import { DEFAULT_SYSTEM_NAMESPACE, decodeData, fleetPath, getClusterName, joinName } from '../../src/join/fleet.js';
import { generateManifest } from '../../src/join/manifest/generate.js';
import type { ManifestOptions } from '../../src/join/manifest/options.js';
import { enrol } from '../../src/join/member/enrol.js';
import { createFileStore } from '../../src/join/member/file-store.js';
import type { Invitation } from '../../src/join/member/invitation.js';
import { Member } from '../../src/join/member/member.js';
import { restrictNodes } from '../../src/join/registrar/node-restriction.js';
import { runRegistrar } from '../../src/join/registrar/registrar.js';
import { createToken, getExpiry, removeToken } from '../../src/join/tokens.js';
import { createNamed } from '../../src/kube/apply.js';
import { KubeClient } from '../../src/kube/client.js';
import { createTokenCredentials } from '../../src/kube/credentials.js';
import { apiPath } from '../../src/kube/paths.js';
import { buildHolderAnnotation } from '../../src/node/lease-holder.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite(...controlPlane);
const log = pino({ level: 'silent' });
const never = () => new AbortController().signal;
let plane: ControlPlane;
test.before(async () => {
  plane = await startControlPlane({ apiServerArgs: ['--service-account-max-token-expiration=48h'] });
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

/** Sets this process's clock apart from the API server's. */
function skewClock(t: ExecutionContext, ms: number) {
  const { now } = Date;
  Date.now = () => now() + ms;
  t.teardown(() => {
    Date.now = now;
  });
}

const manifestOf = (namespace: string, options: Partial<ManifestOptions> = {}) =>
  generateManifest({ kubeconfig: plane.admin.kubeconfig, namespace, token: 'token', ...options });

async function invite(given?: string, token = 'token') {
  const namespace = given ?? (await plane.namespace());
  await createToken(plane.client, namespace, token, 3_600_000);
  const folder = temporaryFolder({ 'join.yaml': await manifestOf(namespace, { token }) });
  const home = createFileStore(join(folder, 'credential'), join(folder, 'join.yaml'));
  return { namespace, home, invitation: (await home.invitation()) as Invitation };
}

const register = (invitation: Invitation, nodeName: string, clientId = nodeName) =>
  enrol(invitation, { nodeName, clientId, route: {}, onWaiting: () => {} }, never());

function clientWith(t: ExecutionContext, token: string) {
  const client = new KubeClient({ server: plane.url, ca: plane.ca.cert, credentials: createTokenCredentials(token) });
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
    [...overNode, `serviceaccounts/token create ${parseClaims(token)?.account}`],
  );
  t.deepEqual(await rightsOf(t, token, 'default'), overNode);
  t.deepEqual(await rightsOf(t, token, 'kube-node-lease'), ['leases create,get,update,patch narrow', ...overNode]);
  t.deepEqual(await rightsOf(t, token, namespace), [
    `clusters/status patch ${getClusterName('narrow')}`,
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

test.serial('a node has the power over its Node and over pods that kubelet has, and no more', async (t) => {
  startRegistrar(t);
  const { namespace, invitation } = await invite();
  const joined = clientWith(t, (await register(invitation, 'joined')).token);
  await waitFor('its rights', () => joined.get(apiPath('v1', 'pods', namespace)));
  const labels = (key: string, value: string | null = 'x') => ({ metadata: { labels: { [key]: value } } });
  const allowed = [
    'site',
    'notkubernetes.io/a',
    'kubernetes.io/hostname',
    'topology.kubernetes.io/zone',
    'a.node.kubernetes.io/b',
  ];
  const reserved = [
    'node-restriction.kubernetes.io/a',
    'node-role.kubernetes.io/a',
    'kubernetes.io/role',
    'a.k8s.io/b',
  ];
  const changes = [
    ...[...allowed, ...reserved, 'node-role.kubernetes.io/given'].map((key) => labels(key)),
    labels('node-role.kubernetes.io/given', null),
    { spec: { taints: null } },
    { spec: { taints: [{ key: 'own', effect: 'PreferNoSchedule' }] } },
    { spec: { unschedulable: true } },
    { metadata: { ownerReferences: [{ apiVersion: 'v1', kind: 'Namespace', name: 'a', uid: 'a' }] } },
  ];

  async function attemptAll(client: KubeClient, name: string) {
    const outcomes: Record<string, unknown> = {};
    const attempt = async (what: string, call: Promise<unknown>) => {
      outcomes[what] = await call.then(
        () => 200,
        (error) => error.status,
      );
    };
    const node = {
      apiVersion: 'v1',
      kind: 'Node',
      metadata: { name },
      spec: { taints: [{ key: 'own', effect: 'NoSchedule' }] },
    };
    await attempt(
      'create with a role',
      createNamed(client, { ...node, metadata: { name, labels: { 'node-role.kubernetes.io/a': '' } } }),
    );
    await attempt('create', createNamed(client, node));
    const path = apiPath('v1', 'nodes', undefined, name);
    await plane.client.patch(path, 'merge', labels('node-role.kubernetes.io/given', ''));
    for (const change of changes) {
      await attempt(JSON.stringify(change), client.patch(path, 'merge', change));
      // Through the status, a change of the spec is dropped and one of the metadata is not.
      if ('metadata' in change)
        await attempt(`status ${JSON.stringify(change)}`, client.patch(`${path}/status`, 'merge', change));
    }
    for (const [whose, nodeName] of Object.entries({ own: name, other: 'another', unbound: undefined })) {
      const pod = apiPath('v1', 'pods', namespace, `${name}-${whose}`);
      const resourceClaims = [{ name: 'gpu', resourceClaimTemplateName: 'gpu' }];
      const spec = { nodeName, resourceClaims, containers: [{ name: 'a', image: 'a' }] };
      await plane.client.create(apiPath('v1', 'pods', namespace), { metadata: { name: `${name}-${whose}` }, spec });
      await attempt(`${whose} status`, client.patch(`${pod}/status`, 'merge', { status: { message: 'a' } }));
      await attempt(`${whose} labels`, client.patch(`${pod}/status`, 'merge', labels('app')));
      const resourceClaimStatuses = [{ name: 'gpu', resourceClaimName: 'of-another' }];
      await attempt(`${whose} claims`, client.patch(`${pod}/status`, 'merge', { status: { resourceClaimStatuses } }));
      await attempt(`${whose} delete`, client.delete(pod, { gracePeriodSeconds: 0 }));
    }
    return outcomes;
  }

  const outcomes = await attemptAll(joined, 'joined');
  t.deepEqual(outcomes, await attemptAll(plane.node('oracle').client, 'oracle'));
  t.like(outcomes, { create: 200, 'create with a role': 403, 'own delete': 200, 'other delete': 403 });
});

test.serial("a node gets a pod's token only if it is bound to a pod, as kubelet does", async (t) => {
  startRegistrar(t);
  const { namespace, invitation } = await invite();
  const joined = clientWith(t, (await register(invitation, 'binding')).token);
  const create = (resource: string, name: string, spec?: object) =>
    plane.client.create<any>(apiPath('v1', resource, namespace), { metadata: { name }, spec });
  await create('serviceaccounts', 'default');
  const secret = await create('secrets', 'lasting');
  const pod = await create('pods', 'task', {
    nodeName: 'binding',
    serviceAccountName: 'default',
    volumes: [{ name: 'token', projected: { sources: [{ serviceAccountToken: { path: 'token' } }] } }],
    containers: [{ name: 'a', image: 'a' }],
  });
  const toPod = { apiVersion: 'v1', kind: 'Pod', name: 'task', uid: pod.metadata.uid };
  const toSecret = { apiVersion: 'v1', kind: 'Secret', name: 'lasting', uid: secret.metadata.uid };
  for (const client of [plane.node('binding').client, joined]) {
    const request = (boundObjectRef?: object) =>
      client.create(apiPath('v1', 'serviceaccounts', namespace, 'default', 'token'), { spec: { boundObjectRef } });
    await waitFor("the pod's token", () => request(toPod));
    for (const reference of [undefined, toSecret, { ...toPod, uid: undefined }]) {
      await t.throwsAsync(request(reference), { message: /forbidden.*pod/ });
    }
  }
});

test.serial('the policy of one system namespace does not hide that of another', async (t) => {
  const restrictBoth = () => Promise.all(['east', 'west'].map((name) => restrictNodes(plane.client, name, never())));
  await t.notThrowsAsync(restrictBoth().then(restrictBoth));
});

test.serial('machines of a namespace with a long name do not share a role', async (t) => {
  startRegistrar(t);
  const { namespace, invitation } = await invite(await plane.namespace('n'.repeat(50)));
  // Two client IDs whose roles would have one name, if that were cut to 63 characters.
  const seen = new Map<string, string>();
  const shorten = (id: string) => joinName('skiff', namespace, getClusterName(id));
  while (!seen.has(shorten(`m${seen.size}`))) seen.set(shorten(`m${seen.size}`), `m${seen.size}`);
  const ids = [seen.get(shorten(`m${seen.size}`)) as string, `m${seen.size}`];
  const accounts = [];
  for (const id of ids) accounts.push(parseClaims((await register(invitation, id)).token)?.account);
  const { items } = await plane.client.get<any>(apiPath('rbac.authorization.k8s.io/v1', 'rolebindings', namespace));
  const bound = items.map(({ subjects }: any) => subjects[0].name);
  t.deepEqual(
    accounts.filter((account) => bound.includes(account)),
    accounts,
  );
});

test.serial("tokens and registrations end by the API server's clock", async (t) => {
  skewClock(t, 8 * 3_600_000);
  startRegistrar(t);
  const { invitation } = await invite();
  t.like(await register(invitation, 'skewed'), { nodeName: 'skewed' });
});

test.serial('a registrar whose clock is behind lets no token outlast its time', async (t) => {
  skewClock(t, -8 * 3_600_000);
  startRegistrar(t);
  const { namespace, invitation } = await invite();
  const { issuedAt = 0, expiresAt = Number.NaN } = parseClaims(invitation.token) ?? {};
  t.is(Math.round((expiresAt - issuedAt) / 3_600_000), 1);
  const path = fleetPath('clusterregistrationtokens', namespace, 'token');
  await plane.client.patch(path, 'merge', { spec: { ttl: '1s' } });
  await waitForValue(() => plane.client.find(path), undefined);
});

test.serial('a manifest warns if the API server ends its token early', async (t) => {
  startRegistrar(t);
  const namespace = await plane.namespace();
  await createToken(plane.client, namespace, 'token', 0);
  const warnings: string[] = [];
  await manifestOf(namespace, { warn: (message) => warnings.push(message) });
  t.regex(warnings.join(), /^this manifest serves only until \S+Z, .*--service-account-max-token-expiration/);
});

test.serial("a finalizer on a removed token's account does not stop others from joining", async (t) => {
  startRegistrar(t);
  const { namespace, invitation: ended } = await invite();
  const { invitation: live } = await invite(namespace, 'live');
  const account = apiPath('v1', 'serviceaccounts', namespace, parseClaims(ended.token)?.account ?? '');
  await plane.client.patch(account, 'merge', { metadata: { finalizers: ['example.com/backup'] } });
  await removeToken(plane.client, namespace, 'token');
  await waitFor('its deletion', async () => (await plane.client.get<any>(account)).metadata.deletionTimestamp);
  t.like(await register(live, 'unhindered'), { nodeName: 'unhindered' });
});

test.serial('a clone is refused while its original runs, and takes over once that has stopped', async (t) => {
  // The registrar's clock is ahead by more than a lease lasts.
  skewClock(t, 120_000);
  startRegistrar(t);
  const { namespace, invitation } = await invite();
  const original = clientWith(t, (await register(invitation, 'cloned')).token);
  const renew = (released = false) => {
    // The machine's clock is far behind.
    const renewTime = new Date(Date.now() - 3_600_000).toISOString().replace('Z', '000Z');
    const annotations = buildHolderAnnotation({ who: '', root: '', boot: '', run: '', released }, renewTime);
    const metadata = { namespace: 'kube-node-lease', name: 'cloned', annotations };
    return createNamed(original, {
      apiVersion: 'coordination.k8s.io/v1',
      kind: 'Lease',
      metadata,
      spec: { renewTime },
    });
  };

  // The clone asks before the original has taken its lease, as when both boot at once.
  let outcome: unknown;
  const cloning = register(invitation, 'cloned')
    .then(
      () => 'joined',
      (error) => error.message,
    )
    .then((text) => (outcome = text));
  await waitForValue(
    async () => (await plane.client.get<any>(fleetPath('clusterregistrations', namespace))).items.length,
    2,
  );
  await waitFor("the clone's answer", () =>
    renew()
      .catch(() => {})
      .then(() => outcome),
  );
  t.regex(await cloning, /the node cloned is running on another machine/);

  await renew(true);
  await register(invitation, 'cloned');
  await waitForValue(() => renew().catch((error) => error.status), 401);
});

test.serial('an API server with no admission policies is refused, unless the operator accepts that', async (t) => {
  const old = await startControlPlane({
    apiServerArgs: [
      '--runtime-config=admissionregistration.k8s.io/v1/validatingadmissionpolicies=false',
      '--disable-admission-plugins=ValidatingAdmissionPolicy',
    ],
  });
  t.teardown(() => old.close());
  const addresses = { apiServerUrl: old.url, apiServerCa: '', systemNamespace: DEFAULT_SYSTEM_NAMESPACE };
  const options = { ...addresses, client: old.client, credentialLifetimeMs: 600_000, podAccounts: [], log };
  await t.throwsAsync(runRegistrar(options, never()), {
    message: /has no ValidatingAdmissionPolicy.*--unrestricted-nodes/,
  });
  const controller = new AbortController();
  const running = runRegistrar({ ...options, unrestrictedNodes: true }, controller.signal);
  await createToken(old.client, 'default', 'token');
  await waitFor('the token to be issued', () => old.client.find(apiPath('v1', 'secrets', 'default', 'token')));
  controller.abort();
  await running;
});

test.serial('a token lasts a day unless told otherwise', async (t) => {
  const namespace = await plane.namespace();
  const token = await createToken(plane.client, namespace, 'usual');
  t.is(getExpiry(token) - Date.parse(token.metadata.creationTimestamp), 86_400_000);
  t.is(getExpiry(await createToken(plane.client, namespace, 'lasting', 0)), Number.POSITIVE_INFINITY);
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
  t.is(await plane.client.find(fleetPath('clusters', namespace, getClusterName('too-late'))), undefined);
});

test.serial('a credential is renewed and stored once a third of its life has passed', async (t) => {
  startRegistrar(t);
  const { home } = await invite();
  const member = await Member.join({ home, nodeName: 'renewing', route: {}, log }, never());
  const before = await home.load();
  skewClock(t, 250_000);
  const controller = new AbortController();
  const keeping = member.keep(controller.signal);
  t.teardown(() => {
    controller.abort();
    return keeping;
  });
  await waitFor('a new credential', async () => (await home.load())?.token !== before?.token);
  const { token = '', namespace } = (await home.load()) ?? {};
  t.deepEqual(await member.endpoint.credentials?.current(), { authorization: `Bearer ${token}` });
  await t.notThrowsAsync(clientWith(t, token).get(apiPath('v1', 'pods', namespace)));
});

test.serial('a machine whose clock is ahead renews once, not at every check-in', async (t) => {
  startRegistrar(t);
  const { home, invitation } = await invite();
  skewClock(t, 250_000);
  let [saves, checkIns] = [0, 0];
  const counting = {
    ...home,
    invitation: async () => ({ ...invitation, checkInIntervalMs: 1 }),
    save: async () => {
      saves += 1;
    },
    forgetInvitation: async () => {
      checkIns += 1;
    },
  };
  const member = await Member.join({ home: counting, nodeName: 'ahead', route: {}, log }, never());
  const controller = new AbortController();
  const keeping = member.keep(controller.signal);
  await waitFor('some check-ins', () => checkIns > 3).finally(() => controller.abort());
  await keeping;
  t.is(saves, 2, 'the first credential and its renewal');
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
  await fails(/is not HTTPS.*--host/, { host: 'http://plane.example:8080' });
  await fails(/may not give itself the label node-role/, { labels: { 'node-role.kubernetes.io/worker': '' } });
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
