// One platform operates one node from start to end, so these tests run in order and build on each other.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { apiPath } from '../../src/kube/paths.js';
import { runCommand, TestAgent } from '../support/agent.js';
import { startChartRepository } from '../support/charts.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { createRepository, type TestRepository } from '../support/git.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { Platform } from '../support/platform.js';
import { freePort } from '../support/ports.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';
import { charts, configMap, deployment, PASSWORD, secret, TOKEN } from './link-fixtures.js';

const test = suite(
  'root',
  'git',
  'helm',
  'kubectl',
  'busybox',
  'kube-controller-manager',
  'kube-scheduler',
  ...controlPlane,
);
const BIG_ID = '9223372036854775001';
const ENV = 'env:shop';
const RELEASE = 'env:shop.release:app';

let plane: ControlPlane;
let platform: Platform;
let remote: TestRepository;
let agent: TestAgent;
let chartsUrl: string;
let healthyPort: number;
let home: string;

const request = (fields = {}) => ({
  repoUrl: chartsUrl,
  chartName: 'app',
  chartVersion: '1.0.0',
  releaseName: 'app',
  values: 'word: hello',
  commit: 'abc',
  ...fields,
});
const environment = (namespace: string, gitUrl = remote.url) => ({ namespace, gitUrl, envId: 1, gitRsaKey: '' });
const find = (apiVersion: string, resource: string, name: string, namespace = 'shop'): Promise<any> =>
  plane.client.find(apiPath(apiVersion, resource, namespace, name));
const podsOf = async (app: string): Promise<any[]> =>
  (await plane.client.get<any>(apiPath('v1', 'pods', 'shop'), { query: { labelSelector: `app=${app}` } })).items;
const runningPods = async (app: string) =>
  (await podsOf(app)).filter((pod) => pod.status.phase === 'Running' && !pod.metadata.deletionTimestamp);
const page = async (path: string) => {
  const response = await fetch(`http://127.0.0.1:${healthyPort}${path}`);
  return `${response.status} ${await response.text()}`;
};

async function sync(files: Parameters<TestRepository['push']>[0]) {
  const commit = await remote.push(files, 'refs/tags/devops-sync');
  await platform.ask('git_ops_sync', ENV);
  return { commit, event: (await platform.take('git_ops_sync_event', `"metadata":{"commit":"${commit}"`)).json };
}

async function logOf(app: string): Promise<string> {
  const [pod] = await waitFor(`a pod of ${app}`, async () => {
    const pods = await podsOf(app);
    return pods.length === 1 && pods[0].status.phase === 'Running' && pods;
  });
  await platform.send('kubernetes_get_logs', 'log:1', {
    namespace: 'shop',
    podName: pod.metadata.name,
    containerName: 'main',
  });
  const channel = await platform.channel('agent_log');
  const text = await waitFor('the log', () => channel.text());
  channel.socket.close();
  return text;
}

test.before(async () => {
  const controllers = ['deployment', 'replicaset', 'job', 'garbagecollector', 'namespace', 'nodelifecycle'];
  [plane, platform, remote, healthyPort] = await Promise.all([
    startControlPlane({ controllers, scheduler: true }),
    Platform.start(),
    createRepository(),
    freePort(),
  ]);
  chartsUrl = (await startChartRepository(charts, `reader:${PASSWORD}`)).url;
  home = temporaryFolder();
  const flags = [
    '--node-name=edge',
    `--client-ca-file=${plane.ca.certFile}`,
    `--port=${await freePort()}`,
    `--kubeconfig=${plane.node('edge').kubeconfig}`,
    `--deploy-kubeconfig=${plane.admin.kubeconfig}`,
    `--connect=${platform.url}`,
    '--clusterId=7',
    `--token-file=${join(temporaryFolder({ token: TOKEN }), 'token')}`,
    '--allow-commands=environments,helm,resources,describe,logs,agent-log,audit,exec',
    `--healthy-listen=${healthyPort}`,
    '--status-sync-interval=2s',
    '--log-level=debug',
    '--agent-version=2.0',
  ];
  agent = new TestAgent(flags, { env: { HOME: home } });
  await agent.cli('image', 'load', '-i', archiveFile({ 'busybox:1': busyboxImage() }));
  await agent.start();
});

test.after.always(async () => {
  await agent?.stop();
  platform?.close();
  await plane?.close();
});

test.serial('init makes the link healthy, and the wanted tag is applied and runs on the node', async (t) => {
  const service = { apiVersion: 'v1', kind: 'Service', metadata: { name: 'web' }, spec: { ports: [{ port: 80 }] } };
  const files = {
    'web.yaml': { kind: 'List', items: [deployment('web', 'echo serving'), service] },
    'old.yaml': configMap('old'),
    'secret.yaml': secret('keys'),
  };
  const commit = await remote.push(files, 'refs/tags/devops-sync');
  await remote.push({ 'unwanted.yaml': configMap('unwanted') });
  await platform.link();
  t.is(await page('/healthy'), '503 unhealthy');

  const info = await platform.ask('agent_init', 'cluster:7', { envs: [environment('shop')] }, 'cluster_info');
  t.like(info.json, { nodes: 1, clusterId: '7' });
  t.is(await page('/healthy'), '200 healthy');
  t.regex(await page('/env_status'), /Initialized flag:true\nGitRunning flag:true\nSynchronized env:shop \n={71}/);

  const event = await platform.take('git_ops_sync_event', ENV);
  t.like(event.json, {
    type: 'sync',
    resourceIDs: ['service/web', 'secret/keys', 'configmap/old', 'deployment/web'],
    metadata: { commit },
  });
  t.is(await remote.git('rev-parse', 'agent-sync^{}'), commit);
  t.is(await logOf('web'), 'serving\n');
  t.like((await podsOf('web'))[0], {
    spec: { nodeName: 'edge' },
    metadata: { labels: { 'choerodon.io/commit': commit } },
  });
});

test.serial('the cluster is reported unasked', async (t) => {
  t.is(
    (await platform.take('resource_update', 'env:shop.Service:web')).json.metadata.labels['choerodon.io/network'],
    'service',
  );
  t.is((await platform.take('resource_update', 'env:shop.Secret:keys')).json.data, undefined);
  await platform.take('resource_update', 'env:shop.Pod:web-');
  await platform.take('workload_pod_event', 'env:shop.workload:web.Event:');
  await platform.take('resource_status_sync_event', ENV);
  await platform.take('namespace_info', '"shop"');
  t.deepEqual((await platform.take('resource_sync', 'ReplicaSet')).json, { resourceType: 'ReplicaSet', resources: [] });
  t.like((await platform.take('node_sync')).json[0], { nodeName: 'edge', status: 'Ready', cpuRequest: '0' });
  t.is((await platform.take('cert_manager_status')).json.status, 'deleted');
});

test.serial('a broken file holds back pruning alone, and a removed file is then pruned', async (t) => {
  const broken = await sync({
    'old.yaml': null,
    'secret.yaml': 'kind: [',
    'unwanted.yaml': null,
    'new.yaml': configMap('new'),
  });
  t.like(broken.event, {
    resourceIDs: ['configmap/new'],
    metadata: { errors: [{ path: 'secret.yaml', commit: broken.commit }] },
  });
  t.truthy(await find('v1', 'configmaps', 'old'));

  t.is((await sync({ 'secret.yaml': secret('keys') })).event.metadata.errors, undefined);
  t.is(await find('v1', 'configmaps', 'old'), undefined);
  await platform.take('resource_delete', 'env:shop.ConfigMap:old');
  const questions = `[{"resourceType":"configmap","resourceName":"new","id":${BIG_ID}},{"resourceType":"configmap","resourceName":"old","commit":"x"}]`;
  const answers = await platform.ask('resource_status_sync', ENV, questions);
  t.deepEqual(
    answers.json.map(({ commit }) => commit),
    [broken.commit, undefined],
  );
  t.regex(answers.payload ?? '', new RegExp(`"id":${BIG_ID}`));
});

test.serial('a release is installed behind a login, with its hook, its labels and a 64-bit ID', async (t) => {
  const refused = await platform.ask('helm_install_job_info', RELEASE, request(), 'helm_release_install_failed');
  t.is(refused.key, `${RELEASE}.commit:abc`);
  await platform.ask('chart_museum_authentication', 'cluster:7', {
    url: chartsUrl,
    userName: 'reader',
    password: PASSWORD,
  });

  const hooks = await platform.ask(
    'helm_install_job_info',
    RELEASE,
    JSON.stringify(request()).replace('{', `{"command":${BIG_ID},`),
  );
  t.like(hooks.json, [{ name: 'migrate', kind: 'Job', releaseName: 'app' }]);
  t.is((await platform.take('helm_job_log', `${RELEASE}.Job:migrate`)).payload, 'migrated\n');
  const release = await platform.take('helm_install_resource_info', RELEASE);
  t.like(release.json, {
    name: 'app',
    revision: 1,
    status: 'deployed',
    chartVersion: '1.0.0',
    config: 'word: hello\n',
  });
  t.regex(release.payload ?? '', new RegExp(`"command":${BIG_ID},`));
  t.is(await logOf('app'), 'hello from 1.0.0\n');
  t.like((await podsOf('app'))[0].metadata.labels, {
    'choerodon.io/release': 'app',
    'choerodon.io': '2.0',
    'choeroodn.io/command': BIG_ID,
  });
  await platform.take('resource_delete', 'env:shop.Job:migrate');
  await platform.take('helm_pod_event', RELEASE);
  const again = await platform.ask('helm_install_resource_info', RELEASE, request(), 'helm_release_install_failed');
  t.is(again.payload, 'release app already exist');
});

test.serial('a shell, a download, a description and the log of the agent come on side channels', async (t) => {
  const podName = (await podsOf('app'))[0].metadata.name;
  await platform.send('kubernetes_exec', 'exec:1', { namespace: 'shop', podName, containerName: 'main' });
  const shell = await platform.channel('agent_exec');
  t.deepEqual([shell.query.get('group'), shell.query.get('token')], ['from_agent:exec:1', TOKEN]);
  const wide = String.raw`printf '\344\270\255%.0s' $(seq 1000)`;
  shell.socket.send(`test -t 0 && ${wide} && seq 1000 && echo sum=$((40 + 2)); exit\n`);
  await waitFor('the shell to end', () => shell.socket.readyState === shell.socket.CLOSED);
  t.regex(shell.text(), /999\r\n1000\r\nsum=42/);
  t.true(shell.text().includes('中'.repeat(1000)), 'no character is split between frames');
  t.true(shell.frames.every(({ data, isBinary }) => isBinary && data.length <= 1024));

  platform.otherReplicas = 6;
  await platform.send('kubernetes_download_logs', 'log:2', { namespace: 'shop', podName, instanceId: '5' });
  const download = await platform.channel('agent_download_log');
  await waitFor('the download to end', () => download.socket.readyState === download.socket.CLOSED);
  t.deepEqual([download.text(), download.query.get('instanceId')], ['hello from 1.0.0\n', '5']);
  const missing = await platform.ask(
    'kubernetes_get_logs',
    'log:3',
    { namespace: 'shop', podName: 'none' },
    'kubernetes_get_logs_failed',
  );
  t.is(missing.payload, 'there is no pod none in namespace shop');

  t.regex(await described('Pod', podName), /Node: +edge/);
  t.regex(await described('Secrets', 'app'), /not allowed "secrets"/);
  await platform.send('agent_get_logs', 'log:4');
  const own = await platform.channel('agent_log');
  await waitFor("the agent's log", () =>
    own.text().includes(`"command":"kubernetes_exec","key":"exec:1","namespace":"shop"`),
  );
});

test.serial('a release is stopped, started, upgraded, rolled back and deleted', async (t) => {
  const name = { releaseName: 'app', namespace: 'shop' };
  t.deepEqual((await platform.ask('helm_release_stop', RELEASE, name)).json, { releaseName: 'app' });
  await waitForValue(() => podsOf('app'), []);
  await platform.ask('helm_release_start', RELEASE, name);
  await waitForValue(async () => (await runningPods('app')).length, 1);

  const scale = { kind: 'Deployment', name: 'app', namespace: 'shop', count: 2, commandId: BIG_ID };
  t.deepEqual((await platform.ask('operate_pod_count', ENV, scale, 'operate_pod_count_succeed')).json, {
    commandId: BIG_ID,
  });
  const upgrade = request({ chartVersion: '1.1.0', values: '', reUseValues: true, replicasStrategy: 'replicas' });
  t.like((await platform.ask('helm_upgrade_resource_info', RELEASE, upgrade)).json, {
    revision: 2,
    config: 'word: hello\n',
  });
  const versions = async () => (await runningPods('app')).map((pod) => pod.metadata.labels['choerodon.io/version']);
  await waitForValue(versions, ['1.1.0', '1.1.0']);

  t.like((await platform.ask('helm_release_rollback', RELEASE, { releaseName: 'app', version: 1 })).json, {
    revision: 3,
    chartVersion: '1.0.0',
  });
  await waitForValue(versions, ['1.0.0']);
  t.is((await platform.ask('helm_release_delete', RELEASE, name)).json.release.info.status, 'uninstalled');
  await waitForValue(() => podsOf('app'), []);
});

test.serial('a C7NHelmRelease in git becomes a release, until it is deleted', async (t) => {
  const spec = `{repoUrl: "${chartsUrl}", chartName: small, chartVersion: 1.0.0, values: "a: 1", commandId: ${BIG_ID}}`;
  const { commit } = await sync({
    'small.yaml': `{apiVersion: choerodon.io/v1alpha1, kind: C7NHelmRelease, metadata: {name: small}, spec: ${spec}}`,
  });
  const installed = await platform.take('helm_install_resource_info', 'env:shop.release:small');
  t.regex(installed.payload ?? '', new RegExp(`"commit":"${commit}","command":${BIG_ID},`));
  const asked = await platform.ask('resource_status_sync', ENV, [
    { resourceType: 'instance', resourceName: 'small', commit },
  ]);
  t.is(asked.json[0].commit, commit);

  await plane.client.delete(apiPath('choerodon.io/v1alpha1', 'c7nhelmreleases', 'shop', 'small'));
  await platform.take('helm_release_delete', 'env:shop.release:small');
  t.is(await find('v1', 'configmaps', 'small'), undefined);
});

test.serial('single objects are made and deleted, and the namespace is audited', async (t) => {
  const service = { metadata: { name: 'direct' }, spec: { ports: [{ port: 80 }] } };
  t.truthy((await platform.ask('network_service', ENV, service)).json.spec.clusterIP);
  t.is((await platform.ask('network_service_delete', ENV, 'direct')).payload, 'direct');
  await platform.ask('network_service_delete', ENV, '', 'network_service_delete_failed');
  t.deepEqual(
    [await find('v1', 'services', 'direct'), (await find('v1', 'services', 'web')).kind],
    [undefined, 'Service'],
  );

  await platform.ask('operate_docker_registry_secret', ENV, {
    name: 'pull',
    server: 'registry.example',
    username: 'u',
    password: PASSWORD,
  });
  t.is(
    JSON.parse(atob((await find('v1', 'secrets', 'pull')).data['.dockerconfigjson'])).auths['registry.example']
      .password,
    PASSWORD,
  );
  t.is((await platform.ask('delete_pod', ENV, { podName: 'absent', namespace: 'shop' })).json.status, 'success');
  const scale = { kind: 'DaemonSet', name: 'web', count: 1, commandId: '5' };
  t.regex(
    (await platform.ask('operate_pod_count', ENV, scale, 'operate_pod_count_failed')).json.msg,
    /unsupported resource kind/,
  );

  await platform.send('polaris_scan_cluster', 'cluster:7', `{"recordId":${BIG_ID},"namespace":"shop"}`);
  const { url, body } = await waitFor('the audit', () => platform.posts[0]);
  t.is(url, `/v1/polaris?cluster_id=7&token=${TOKEN}`);
  t.true(body.startsWith(`{"recordId":${BIG_ID},`));
  const { summary, auditData } = JSON.parse(body).polarisResult;
  t.deepEqual(
    auditData.results.map(({ kind, name }) => `${kind} ${name}`),
    ['Deployment web'],
  );
  const { stdout, stderr } = await runCommand([
    'audit',
    `--deploy-kubeconfig=${plane.admin.kubeconfig}`,
    '--namespace=shop',
    '--json',
  ]);
  t.deepEqual(JSON.parse(String(stdout)).summary, summary);
  t.is(stderr, '');
});

test.serial('names that start with a dash or hold shell characters reach helm and kubectl as data', async (t) => {
  const failure = async (fields: object) =>
    (
      await platform.ask(
        'helm_upgrade_resource_info',
        'env:shop.odd',
        request({ chartName: 'small', ...fields }),
        'helm_release_install_failed',
      )
    ).payload ?? '';
  t.regex(await failure({ releaseName: '--dry-run' }), /release name is invalid: --dry-run/i);
  t.regex(await failure({ chartName: '--help;$(id)' }), /chart "--help;\$\(id\)" matching 1.0.0 not found/);
  t.regex(await failure({ chartVersion: '--help' }), /improper constraint: "?--help/);
  t.regex(await failure({ repoUrl: '--help' }), /repoUrl must start with http/);
  t.regex(await described('pod', '--all-namespaces;$(id)'), /pods "--all-namespaces;\$\(id\)" not found/);
  t.regex(await described('--help', 'web'), /doesn't have a resource type "--help"/);
  t.regex(
    (await platform.ask('env_create', 'cluster:7', { envs: [environment('../up')] }, 'env_create_failed')).payload ??
      '',
    /DNS label/,
  );
});

test.serial('a reply that is too long becomes an error that the platform sees', async (t) => {
  const service = {
    metadata: { name: 'large', annotations: { text: 'x'.repeat(140_000) } },
    spec: { ports: [{ port: 80 }] },
  };
  t.regex(
    (await platform.ask('network_service', ENV, service, 'network_service_failed')).payload ?? '',
    /too long to send/,
  );
  t.true(platform.links.every(({ frames }) => frames.every(({ data }) => data.length < 131_072)));
});

test.serial('a dropped link is unhealthy until the next init, and the reports begin anew', async (t) => {
  (await platform.link()).socket.terminate();
  await waitForValue(() => page('/healthy'), '503 unhealthy');
  await platform.link();
  t.is(await page('/healthy'), '503 unhealthy');
  const before = platform.packets.length;
  await platform.ask('agent_init', 'cluster:7', { envs: [environment('shop')] }, 'cluster_info');
  t.is(await page('/healthy'), '200 healthy');
  await waitFor('the reports', () =>
    platform.packets.slice(before).some(({ key }) => key === 'env:shop.Deployment:web'),
  );
});

test.serial('an environment is created in a new namespace only, and deleted with all that is in it', async (t) => {
  const taken = await platform.ask(
    'env_create',
    'cluster:7',
    { envs: [environment('kube-system')] },
    'env_create_failed',
  );
  t.is(taken.payload, 'env kube-system already exist');
  t.is((await platform.ask('git_ops_sync', 'env:other', '', 'git_ops_sync_failed')).payload, 'cluster env not init');
  const other = await createRepository();
  await other.push({ 'a.yaml': configMap('a') });
  await platform.send('env_create', 'cluster:7', { envs: [environment('other', other.url)] });
  await platform.take('resource_update', 'env:other.ConfigMap:a');
  await platform.ask('helm_install_resource_info', 'env:other', request({ chartName: 'small' }));

  await platform.ask('env_delete', 'env:other', environment('other'), 'env_stop_succeed');
  t.is(await find('v1', 'configmaps', 'app', 'other'), undefined);
  t.not((await find('v1', 'namespaces', 'other', ''))?.status.phase, 'Active');
  t.regex(await page('/env_status'), /env:shop \n/);
});

test.serial("deleting an environment leaves a namespace that it adopted, and others' releases in it", async (t) => {
  const own = await Platform.start();
  const namespace = await plane.namespace();
  const other = new TestAgent([`--deploy-kubeconfig=${plane.admin.kubeconfig}`, `--connect=${own.url}`, '--token=t']);
  t.teardown(() => other.stop().then(() => own.close()));
  const open = await startChartRepository([
    {
      name: 'plain',
      version: '1.0.0',
      files: { 'templates/a.yaml': JSON.stringify(configMap('{{ .Release.Name }}')) },
    },
  ]);
  const env = { KUBECONFIG: plane.admin.kubeconfig, HOME: temporaryFolder() };
  await execa('helm', ['install', 'theirs', `${open.url}plain-1.0.0.tgz`, '--namespace', namespace], { env });
  const empty = await createRepository();
  await empty.push({});
  await other.start();
  await own.link();
  await own.ask('agent_init', 'cluster:0', { envs: [environment(namespace, empty.url)] }, 'cluster_info');
  const ours = request({ repoUrl: open.url, chartName: 'plain', releaseName: 'ours' });
  await own.ask('helm_install_resource_info', `env:${namespace}`, ours);
  t.truthy(await find('v1', 'configmaps', 'ours', namespace));

  await own.ask('env_delete', `env:${namespace}`, environment(namespace), 'env_stop_succeed');
  t.is((await find('v1', 'namespaces', namespace, '')).status.phase, 'Active');
  t.truthy(await find('v1', 'configmaps', 'theirs', namespace));
  t.is(await find('v1', 'configmaps', 'ours', namespace), undefined);
});

test.serial("the logs and shells of another node's pods come through the API server", async (t) => {
  const own = await Platform.start();
  const flags = [
    `--deploy-kubeconfig=${plane.admin.kubeconfig}`,
    `--connect=${own.url}`,
    '--token=t',
    '--allow-commands=logs,exec',
  ];
  const other = new TestAgent(flags).launch();
  t.teardown(() => other.stop().finally(() => own.close()));
  const pod = { namespace: 'shop', podName: (await podsOf('web'))[0].metadata.name };
  await own.send('kubernetes_get_logs', 'log:1', pod);
  await own.send('kubernetes_exec', 'exec:1', pod);
  const [log, shell] = [await own.channel('agent_log'), await own.channel('agent_exec')];
  shell.socket.send('echo sum=$((40 + 2))\n');
  await waitFor('both answers', () => log.text() && shell.text().includes('sum=42'));
  t.is(log.text(), 'serving\n');
});

test.serial('no secret has reached the log or the platform, and nothing was written outside the root folder', (t) => {
  t.false([TOKEN, PASSWORD].some((text) => agent.output().includes(text)));
  const sent = [...platform.links, ...platform.channels].map((peer) => peer.text()).join();
  t.false([PASSWORD, btoa(PASSWORD)].some((text) => sent.includes(text)));
  t.deepEqual(readdirSync(home), []);
});

async function described(kind: string, name: string): Promise<string> {
  await platform.send('resource_describe', 'describe:1', { namespace: 'shop', kind, name });
  const channel = await platform.channel('agent_describe');
  return JSON.parse(await waitFor('the description', () => channel.text())).payload;
}
