// Agents that deploy to a cluster, and run none of its pods.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { ExecutionContext } from 'ava';
import { apiPath } from '../../src/kube/paths.js';
import { TestAgent } from '../support/agent.js';
import { startChartRepository } from '../support/charts.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { startGateway } from '../support/gateway.js';
import { createRepository } from '../support/git.js';
import { Platform } from '../support/platform.js';
import { freePort } from '../support/ports.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';
import { charts, configMap, PASSWORD, secret, TOKEN } from './link-fixtures.js';

const test = suite('root', 'git', 'helm', ...controlPlane);
const RBAC = 'rbac.authorization.k8s.io/v1';
let plane: ControlPlane;
let repoUrl: string;

test.before(async () => {
  plane = await startControlPlane();
  repoUrl = (await startChartRepository(charts)).url;
});

test.after.always(() => plane?.close());

/** An agent whose own namespace is a new one, and the `agent_init` that makes that an environment with `files`. */
async function linked(t: ExecutionContext, flags: string[], files = {}) {
  const [platform, repository, namespace] = [await Platform.start(), await createRepository(), await plane.namespace()];
  const commit = await repository.push(files);
  const agent = new TestAgent([`--connect=${platform.url}`, `--token=${TOKEN}`, ...flags], {
    env: { POD_NAMESPACE: namespace },
  });
  t.teardown(() => agent.stop().finally(() => platform.close()));
  agent.launch();
  const init = { envs: [{ namespace, gitUrl: repository.url }] };
  return { platform, agent, namespace, commit, init, key: `env:${namespace}` };
}

/** A gateway to the API server, and the flag that makes an agent deploy through it. */
async function startDeployGateway(t: ExecutionContext) {
  const gateway = await startGateway(plane.admin);
  t.teardown(() => gateway.close());
  const kubeconfig = JSON.stringify({
    'current-context': 'a',
    contexts: [{ name: 'a', context: { cluster: 'a' } }],
    clusters: [{ name: 'a', cluster: { server: gateway.url } }],
  });
  return { gateway, flag: `--deploy-kubeconfig=${join(temporaryFolder({ kubeconfig }), 'kubeconfig')}` };
}

const asAdmin = (...flags: string[]) => [`--deploy-kubeconfig=${plane.admin.kubeconfig}`, ...flags];
const small = (fields = {}) => ({ repoUrl, chartName: 'small', releaseName: 'app', ...fields });

test('in restricted mode, rights in one namespace are enough, and exec is off until allowed', async (t) => {
  const deployer = plane.user('deployer');
  const flags = [`--deploy-kubeconfig=${deployer.kubeconfig}`, '--restricted-mode'];
  const { platform, agent, namespace, key, init } = await linked(t, flags, { 'a.yaml': configMap('a') });
  const rules = [{ apiGroups: ['*'], resources: ['*'], verbs: ['*'] }];
  await plane.client.create(apiPath(RBAC, 'roles', namespace), { metadata: { name: 'all' }, rules });
  await plane.client.create(apiPath(RBAC, 'rolebindings', namespace), {
    metadata: { name: 'all' },
    roleRef: { kind: 'Role', name: 'all' },
    subjects: [{ kind: 'User', name: 'deployer' }],
  });
  await waitFor('the binding', () => deployer.client.get(apiPath('v1', 'pods', namespace)));

  t.like((await platform.ask('agent_init', 'cluster:0', {}, 'cluster_info')).json, {
    pods: 0,
    nodes: 0,
    namespaces: 0,
  });
  await platform.send('env_create', 'cluster:0', init);
  await platform.take('resource_update', `${key}.ConfigMap:a`);
  t.is((await platform.ask('helm_install_resource_info', key, small())).json.status, 'deployed');
  const refused = await platform.ask('kubernetes_exec', key, { podName: 'a' }, 'kubernetes_exec_failed');
  t.regex(refused.payload ?? '', /not allowed "exec"/);
  t.false(platform.packets.some(({ type }) => /^(node_sync|namespace_info|cert_manager_status)$/.test(type)));
  t.notRegex(agent.output(), /forbidden|token-that/);

  await platform.send('restart_agent', 'cluster:0');
  t.is(await agent.exited(), 0);
});

test('with no cluster the link still comes up, and says what it lacks', async (t) => {
  const [health, debug] = [await freePort(), await freePort()];
  const { platform, key } = await linked(t, [`--health-listen=${health}`, `--listen=${debug}`]);
  await platform.ask('agent_init', 'cluster:0', {}, 'cluster_info');
  for (const port of [health, debug]) t.is(await (await fetch(`http://127.0.0.1:${port}/healthy`)).text(), 'healthy');
  const refused = await platform.ask('helm_release_stop', key, { releaseName: 'app' }, 'helm_release_stop_failed');
  t.regex(refused.payload ?? '', /no --deploy-kubeconfig/);
});

test('--git-url deploys to a cluster with no link, and repairs drift', async (t) => {
  const [repository, namespace] = [await createRepository(), await plane.namespace()];
  await repository.push({ 'a.yaml': configMap('a', 'from git') });
  const agent = new TestAgent(
    asAdmin(`--git-url=${repository.url}`, `--namespace=${namespace}`, '--sync-interval=500ms'),
  );
  t.teardown(() => agent.stop());
  agent.launch();
  const path = apiPath('v1', 'configmaps', namespace, 'a');
  const text = async () => (await plane.client.find<any>(path))?.data.text;
  await agent.waitUntil('the first sync', text);
  await plane.client.patch(path, 'merge', { data: { text: 'drifted' } });
  await waitForValue(text, 'from git');
  t.is(await repository.git('tag'), 'agent-sync');
});

test('an environment that is named while the API server is away starts when it is back', async (t) => {
  const { gateway, flag } = await startDeployGateway(t);
  gateway.intercept = (_, response) => Boolean(response.writeHead(503).end());
  const { platform, init } = await linked(t, [flag], { 'a.yaml': configMap('a') });
  await platform.ask(
    'agent_init',
    'cluster:0',
    { envs: [{ ...init.envs[0], namespace: 'later' }] },
    'cluster_info_failed',
  );
  gateway.intercept = undefined;
  t.deepEqual((await platform.take('git_ops_sync_event', 'env:later')).json.resourceIDs, ['configmap/a']);
  await platform.take('resource_update', 'env:later.ConfigMap:a');
});

test('a namespace that another makes just before the agent does is adopted, and outlasts its environment', async (t) => {
  const { gateway, flag } = await startDeployGateway(t);
  const { platform, init } = await linked(t, [flag]);
  const environment = { ...init.envs[0], namespace: 'contested' };
  let theirs: any;
  gateway.intercept = async ({ method, path }) => {
    if (method === 'GET' || !/^\/api\/v1\/namespaces(\/contested)?$/.test(path)) return;
    theirs ??= await plane.client.create(apiPath('v1', 'namespaces'), { metadata: { name: 'contested' } });
  };
  await platform.ask('agent_init', 'cluster:0', { envs: [environment] }, 'cluster_info');
  await platform.ask('env_delete', 'cluster:0', environment, 'env_stop_succeed');
  const { metadata, status } = await plane.client.get<any>(apiPath('v1', 'namespaces', '', 'contested'));
  t.deepEqual([metadata.uid, metadata.annotations, status.phase], [theirs.metadata.uid, undefined, 'Active']);
});

test('a question that the API server cannot answer now is left open, since no commit means failure', async (t) => {
  const { gateway, flag } = await startDeployGateway(t);
  const { platform, key } = await linked(t, [flag]);
  gateway.intercept = ({ path }, response) => path.endsWith('/away') && Boolean(response.writeHead(503).end());
  const questions = ['away', 'absent'].map((resourceName) => ({ resourceType: 'configmap', resourceName, id: 1 }));
  const { json } = await platform.ask('resource_status_sync', key, questions);
  t.deepEqual(
    json.map(({ resourceName, commit }) => [resourceName, commit]),
    [['absent', undefined]],
  );
});

test("the list by which the platform drops pods names a workload's too", async (t) => {
  const { platform, namespace, init } = await linked(t, asAdmin());
  const pods = {
    release: { 'choerodon.io/release': 'a' },
    workload: { 'choerodon.io/parent-workload': 'Job' },
    other: {},
  };
  for (const [name, labels] of Object.entries(pods)) {
    const spec = { containers: [{ name: 'main', image: 'busybox:1' }] };
    await plane.client.create(apiPath('v1', 'pods', namespace), { metadata: { name, labels }, spec });
  }
  await platform.send('agent_init', 'cluster:0', init);
  t.deepEqual((await platform.take('resource_sync', '"Pod"')).json.resources, ['release', 'workload']);
});

test('the platform can read a node with no status, and one with terabytes', async (t) => {
  const { platform } = await linked(t, asAdmin());
  const status = { capacity: { cpu: '64', memory: '1Ti', pods: '110' } };
  await plane.client.create(apiPath('v1', 'nodes'), { metadata: { name: 'bare' } });
  await plane.client.create(apiPath('v1', 'nodes'), { metadata: { name: 'large' }, status });
  await platform.send('agent_init', 'cluster:0', {});
  t.like((await platform.take('node_sync')).json, [
    { nodeName: 'bare', podAllocatable: '0' },
    { nodeName: 'large', cpuAllocatable: '64', memoryAllocatable: String(2 ** 40), podAllocatable: '110' },
  ]);
});

test("a file's errors are cut to what the platform can keep", async (t) => {
  const items = Array.from({ length: 30 }, (_, index) => ({ ...configMap(`map-${index}`), data: { 'bad key': '' } }));
  const { platform, init } = await linked(t, asAdmin(), { 'a.yaml': { kind: 'List', items } });
  await platform.send('agent_init', 'cluster:0', init);
  const { errors } = (await platform.take('git_ops_sync_event')).json.metadata;
  t.is(errors.length, 30);
  t.regex(errors[0].error, /bad key/);
});

test('a failed change of chart is reported under a type that the platform knows', async (t) => {
  const { platform, key } = await linked(t, asAdmin());
  await platform.send('helm_cross_upgrade_job_info', key, small({ chartName: 'absent', commit: 'abc' }));
  const failure = await waitFor('the failure', () => platform.packets[0], { seconds: 120 });
  t.like(failure, { type: 'helm_release_install_failed', key: `${key}.commit:abc` });
});

test('a chart with no hooks announces null', async (t) => {
  const { platform, key } = await linked(t, asAdmin());
  t.is((await platform.ask('helm_install_job_info', key, small())).payload, 'null');
});

test('a release whose hooks, objects and values outgrow a packet is deployed, and reported with what fits', async (t) => {
  const { platform, key } = await linked(t, asAdmin());
  await platform.send('helm_install_job_info', key, small({ chartName: 'large', values: `a: ${'x'.repeat(140_000)}` }));
  const outcome = await waitFor('the outcome', () => platform.packets.find(({ type }) => !type.endsWith('job_info')), {
    seconds: 120,
  });
  t.is(outcome.type, 'helm_install_resource_info');
  const { status, resources } = JSON.parse(outcome.payload ?? '');
  t.deepEqual([status, resources.map(({ name }) => name)], ['deployed', ['little']]);
});

test("a bad environment stops no other, and the owner's list also holds for what comes through git", async (t) => {
  const release = {
    apiVersion: 'choerodon.io/v1alpha1',
    kind: 'C7NHelmRelease',
    metadata: { name: 'app' },
    spec: small(),
  };
  const files = { 'secret.yaml': secret('keys'), 'release.yaml': release };
  const { platform, key, init } = await linked(t, asAdmin('--allow-commands=environments,secrets'), files);
  const envs = [{ namespace: 'no-url', gitUrl: null }, ...init.envs];
  t.is(
    (await platform.ask('agent_init', 'cluster:0', { envs }, 'init_agent_failed')).payload,
    'env no-url: it has no gitUrl',
  );
  t.is(atob((await platform.take('resource_update', `${key}.Secret:keys`)).json.data.password), PASSWORD);
  t.regex(
    (await platform.take('helm_release_install_failed', `${key}.release:app`)).payload ?? '',
    /not allowed "helm"/,
  );
});

test('a hook can be ended, a chart replaced by another, and the cache is cleared on its schedule', async (t) => {
  const { platform, agent, namespace, key } = await linked(t, asAdmin('--clear-helm-cache-cron=* * * * * *'));
  // With no controller manager, the hook never runs.
  await platform.send('helm_install_resource_info', key, small({ chartName: 'app' }));
  await waitFor('the hook', () => plane.client.find(apiPath('batch/v1', 'jobs', namespace, 'migrate')));
  const ended = await platform.ask('delete_helm_hook_job', key, { jobName: 'migrate' }, 'resource_update');
  t.like(ended, { key: `${key}.release:app.Job:migrate`, json: { status: { failed: 1 } } });
  t.is((await platform.take('helm_release_install_failed')).payload, 'the hook migrate was deleted');
  const retried = await platform.ask('helm_upgrade_resource_info', key, small());
  t.like(retried.json, { revision: 2, status: 'deployed' });

  const replaced = await platform.ask(
    'helm_cross_upgrade_job_info',
    key,
    small({ values: 'a: 1' }),
    'helm_install_resource_info',
  );
  t.like(replaced.json, {
    chartName: 'small',
    revision: 1,
    resources: [{ kind: 'ConfigMap', version: 'v1', name: 'app' }],
  });
  const own = await platform.ask(
    'agent_upgrade',
    'cluster:0',
    small({ values: 'b: 2', namespace: 'elsewhere' }),
    'helm_upgrade_resource_info',
  );
  t.like(own.json, { namespace, revision: 2, config: 'a: 1\nb: 2\n' });
  await waitForValue(() => existsSync(join(agent.root, 'var/agent/upstream/helm/cache')), false);
});

// Serial, so that it comes first: it brings the CRDs.
test.serial("cert-manager is installed from the platform's bare request, and its definitions outlast it", async (t) => {
  const { platform } = await linked(t, asAdmin());
  const [key, name] = ['cluster:0.release:cert-manager', { namespace: 'cert-manager', releaseName: 'cert-manager' }];
  const request = {
    ...name,
    repoUrl,
    chartName: 'cert-manager',
    chartVersion: '1.1.1',
    values: null,
    imagePullSecrets: null,
  };
  const install = async () =>
    (await platform.ask('cert_manager_install', key, request, 'helm_install_resource_info')).json;
  const issuer = () => plane.client.get<any>(apiPath('cert-manager.io/v1', 'clusterissuers', '', 'letsencrypt-prod'));
  t.like(await install(), { status: 'deployed', resources: [] });
  const { metadata, spec } = await waitFor('the issuer', issuer);
  t.is(spec.acme.privateKeySecretRef.name, 'letsencrypt-prod');

  t.is((await platform.ask('cert_manager_uninstall', key, name, 'cert_manager_status')).json.status, 'deleted');
  t.is(await plane.client.find(apiPath('v1', 'configmaps', 'cert-manager', 'cert-manager')), undefined);
  t.like(await install(), { status: 'deployed' });
  t.is((await issuer()).metadata.uid, metadata.uid);
});

test('a platform that expects another version is told that one, and its own agent is not installed', async (t) => {
  const { platform, init, key } = await linked(t, asAdmin('--allow-commands=environments'), {
    'a.yaml': configMap('a'),
  });
  platform.expected = { version: '2.0.0', init };
  await platform.take('resource_update', `${key}.ConfigMap:a`);
  t.deepEqual(
    platform.links.map(({ query }) => query.get('version') === '2.0.0'),
    [false, true],
  );
  t.deepEqual([platform.posts, platform.packets.filter(({ type }) => type.startsWith('helm'))], [[], []]);
});

test("an uploaded certificate becomes a Secret, whose key stays here, and a release's metadata.type is let by", async (t) => {
  const cert = '-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n';
  const privateKey = `-----BEGIN PRIVATE KEY-----\n${PASSWORD}\n-----END PRIVATE KEY-----\n`;
  const spec = {
    existCert: { cert: cert + privateKey, key: privateKey },
    issuerRef: { name: 'localhost' },
    secretName: 'own',
  };
  const { platform, namespace, key, commit, init } = await linked(t, asAdmin(), {
    'cert.yaml': { apiVersion: 'cert-manager.io/v1', kind: 'Certificate', metadata: { name: 'own' }, spec },
    'release.yaml': {
      apiVersion: 'choerodon.io/v1alpha1',
      kind: 'C7NHelmRelease',
      metadata: { name: 'app', type: 'app-service-version' },
      spec: small(),
    },
  });
  await platform.send('agent_init', 'cluster:0', init);
  const { resourceIDs, metadata } = (await platform.take('git_ops_sync_event', key)).json;
  t.deepEqual([resourceIDs, metadata.errors], [['certificate/own', 'c7nhelmrelease/app'], undefined]);
  const stored = await plane.client.get<any>(apiPath('v1', 'secrets', namespace, 'own'));
  t.deepEqual([stored.type, atob(stored.data['tls.key'])], ['kubernetes.io/tls', privateKey]);
  const issued = await platform.take('cert_issued', `${key}.Cert:own.commit:${commit}`);
  t.deepEqual(issued.json.data, { 'tls.crt': btoa(cert) });
  const question = { resourceType: 'certificate', resourceName: 'own', id: 1 };
  t.like((await platform.ask('resource_status_sync', key, [question])).json, [{ commit }]);
  await platform.take('helm_install_resource_info', `${key}.release:app`);
});

test("an upgrade keeps a count that was set by hand, until the chart's own count changes", async (t) => {
  const { platform, namespace, key } = await linked(t, asAdmin());
  const path = apiPath('apps/v1', 'deployments', namespace, 'scaled');
  const replicas = async () => (await plane.client.get<any>(path)).spec.replicas;
  const upgrade = async (count: number, replicasStrategy?: string) => {
    await platform.ask(
      'helm_upgrade_resource_info',
      key,
      small({ chartName: 'scaled', values: `count: ${count}`, replicasStrategy }),
    );
    return replicas();
  };
  t.is(await upgrade(2), 2);
  await plane.client.patch(path, 'merge', { spec: { replicas: 5 } });
  t.deepEqual([await upgrade(2), await upgrade(2), await upgrade(3)], [5, 5, 3]);
  await platform.ask('helm_release_stop', key, { releaseName: 'app' });
  t.is(await upgrade(4, 'replicas'), 0);
  await platform.ask('helm_release_start', key, { releaseName: 'app' });
  t.is(await replicas(), 4);
  await plane.client.patch(path, 'merge', { spec: { replicas: 5 } });
  t.is(await upgrade(4, 'values'), 4);
});

test('an Ingress is applied and deleted', async (t) => {
  const { platform, namespace, key } = await linked(t, asAdmin());
  const find = () => plane.client.find<any>(apiPath('networking.k8s.io/v1', 'ingresses', namespace, 'web'));
  const spec = { defaultBackend: { service: { name: 'web', port: { number: 80 } } } };
  t.like((await platform.ask('network_ingress', key, { metadata: { name: 'web' }, spec })).json, {
    kind: 'Ingress',
    spec,
  });
  t.deepEqual((await find()).spec, spec);
  t.is((await platform.ask('network_ingress_delete', key, 'web')).payload, 'web');
  t.is(await find(), undefined);
});

test('certificates and volumes are reported, and claims are deleted by their label', async (t) => {
  const storage = { storage: '1Gi' };
  const accessModes = ['ReadWriteOnce'];
  const claim = (app: string) => ({
    apiVersion: 'v1',
    kind: 'PersistentVolumeClaim',
    metadata: { name: app, labels: { app } },
    spec: { accessModes, resources: { requests: storage } },
  });
  const items = [
    { apiVersion: 'cert-manager.io/v1', kind: 'Certificate', metadata: { name: 'site' }, spec: { secretName: 'tls' } },
    {
      apiVersion: 'v1',
      kind: 'PersistentVolume',
      metadata: { name: 'disk' },
      spec: { accessModes, capacity: storage, hostPath: { path: '/disk' } },
    },
    claim('old'),
    claim('kept'),
  ];
  const { platform, namespace, key, commit, init } = await linked(t, asAdmin('--clusterId=9'), {
    'a.yaml': { kind: 'List', items },
  });
  await platform.send('agent_init', 'cluster:9', init);
  await platform.take('git_ops_sync_event', `"metadata":{"commit":"${commit}","filesCommit"`);
  await platform.take('resource_update', `${key}.PersistentVolume:disk`);

  const askCommit = async () =>
    (await platform.ask('resource_status_sync', key, [{ resourceType: 'certificate', resourceName: 'site', commit }]))
      .json[0].commit;
  t.is(await askCommit(), undefined, 'the platform would call a certificate active that was never issued');
  const involvedObject = { kind: 'Certificate', name: 'site', namespace };
  await plane.client.create(apiPath('v1', 'events', namespace), {
    metadata: { name: 'a' },
    involvedObject,
    type: 'Warning',
    message: 'refused',
  });
  t.like(await platform.take('cert_failed'), { key: `${key}.Cert:site.commit:${commit}`, payload: 'refused' });
  const metadata = { name: 'tls', annotations: { 'cert-manager.io/certificate-name': 'site' } };
  await plane.client.create(apiPath('v1', 'secrets', namespace), { ...secret('site'), metadata });
  t.is((await platform.take('cert_issued', `${key}.Cert:site.commit:${commit}`)).json.data.password, undefined);
  t.is(await askCommit(), commit);

  await platform.send('delete_persistent_volume_claim_by_labels', key, {
    Labels: { app: 'old' },
    Namespace: namespace,
  });
  const going = async () =>
    (await plane.client.get<any>(apiPath('v1', 'persistentvolumeclaims', namespace))).items.flatMap(({ metadata }) =>
      metadata.deletionTimestamp ? [metadata.name] : [],
    );
  await waitForValue(going, ['old']);
});
