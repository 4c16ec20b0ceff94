import { rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { gunzipSync, gzipSync } from 'node:zlib';
import { execa } from 'execa';
import { pino } from 'pino';
import * as v from 'valibot';
import { type Cluster, startDeploying } from '../../../src/deploy/deploy.js';
import { Deployer } from '../../../src/deploy/deployer.js';
import { stringifyExact } from '../../../src/deploy/exact-json.js';
import { ClusterTarget } from '../../../src/deploy/gitops/cluster-target.js';
import { createClusterFollower } from '../../../src/deploy/gitops/gitops.js';
import { ReleaseController } from '../../../src/deploy/helm/controller.js';
import { Helm } from '../../../src/deploy/helm/helm.js';
import { ChartLogins } from '../../../src/deploy/helm/logins.js';
import { Releases } from '../../../src/deploy/helm/releases.js';
import { ReleaseRequest } from '../../../src/deploy/helm/request.js';
import { type Kind, toCollection } from '../../../src/deploy/kinds.js';
import { KubeClient } from '../../../src/kube/client.js';
import { type Chart, startChartRepository } from '../../support/charts.js';
import { type ControlPlane, startControlPlane } from '../../support/control-plane.js';
import { temporaryFolder } from '../../support/folders.js';
import { startGateway } from '../../support/gateway.js';
import { createRepository, gitSettings } from '../../support/git.js';
import { controlPlane, suite } from '../../support/suite.js';
import { waitFor, waitForValue } from '../../support/wait.js';

const test = suite('git', 'helm', ...controlPlane);
const OPERATE = 'choerodon.io/C7NHelmRelease-operate';
const log = pino({ enabled: false });
const stopper = new AbortController();
let plane: ControlPlane;
let cluster: Cluster;
let close: () => unknown;

test.before(async () => {
  plane = await startControlPlane();
  const folder = join(temporaryFolder(), 'a root, $with `oddities`');
  const settings = {
    restricted: false,
    agentVersion: '1',
    clearCacheCron: '@daily',
    trimHistory: true,
    concurrentReleases: 1,
  };
  const worker = await startDeploying({ ...settings, kubeconfig: plane.admin.kubeconfig, folder, log }, stopper.signal);
  cluster = worker.output;
  close = () => worker.close?.();
});

test.after.always(async () => {
  stopper.abort();
  await close?.();
  await plane?.close();
});

const configMap = (name: string, data = {}, metadata = {}) => ({
  apiVersion: 'v1',
  kind: 'ConfigMap',
  metadata: { name, ...metadata },
  data,
});

/** A namespace, and a way to sync files to it as an agent that has just started would. */
async function place(given?: string, owner = 'one') {
  const namespace = given ?? (await plane.namespace());
  const ledgerFile = join(temporaryFolder(), 'applied.json');
  const { deployer, controller: releases } = cluster;
  return {
    namespace,
    ledgerFile,
    sync: async (files: Record<string, string | object>, all = false) => {
      const target = new ClusterTarget({
        deployer,
        releases,
        namespace,
        confined: true,
        restricted: false,
        owner: () => owner,
        ledgerFile,
        log,
      });
      const contents = Object.entries(files).map(([path, file]) => ({
        path,
        commit: 'c0ffee',
        content: Buffer.from(typeof file === 'string' ? file : stringifyExact(file)),
      }));
      const { changed, errors } = await target.sync({ commit: 'c0ffee', files: contents }, all);
      return { changed: changed.map(({ id }) => id), errors: errors.map(({ path, error }) => `${path}: ${error}`) };
    },
    names: async (kind: Kind) =>
      (await deployer.list(toCollection(kind, namespace))).map(({ metadata }) => metadata.name),
    get: (kind: Kind, name: string): Promise<any> => deployer.find(toCollection(kind, namespace), name),
  };
}

test('objects are applied in order, and only when changed unless drift is being repaired', async (t) => {
  const { namespace, sync, get } = await place();
  const account = { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'z' } };
  const files = { 'a.yaml': { kind: 'List', items: [configMap('b', { k: 'git' }), configMap('a'), account] } };
  t.deepEqual(await sync(files), { changed: ['serviceaccount/z', 'configmap/a', 'configmap/b'], errors: [] });
  await cluster.deployer.apply(configMap('b', { k: 'drifted' }, { namespace }), 'someone');
  t.deepEqual(await sync(files), { changed: [], errors: [] });
  t.is((await get('ConfigMap', 'b')).data.k, 'drifted');
  t.deepEqual(await sync(files, true), { changed: [], errors: [] });
  t.like(await get('ConfigMap', 'b'), {
    data: { k: 'git' },
    metadata: { annotations: { 'choerodon.io/commit': 'c0ffee' } },
  });
});

test("only its own objects are pruned: not another repository's, a copy or a stranger's, even with the ledger lost", async (t) => {
  const { namespace, sync, names, get, ledgerFile } = await place();
  await sync({ 'a.yaml': configMap('own') });
  await (await place(namespace, 'other')).sync({ 'a.yaml': configMap('other') });
  const { labels, annotations } = (await get('ConfigMap', 'own')).metadata;
  await cluster.deployer.apply(configMap('copy', {}, { namespace, labels, annotations }));
  await cluster.deployer.apply(configMap('stranger', {}, { namespace }));
  rmSync(ledgerFile);
  await sync({});
  t.deepEqual(await names('ConfigMap'), ['copy', 'other', 'stranger']);
});

test('what a failed list hid after a restart is pruned by the next sync', async (t) => {
  const { namespace, sync, names, ledgerFile } = await place();
  await sync({ 'a.yaml': configMap('old') });
  const gateway = await startGateway(plane.admin);
  const deployer = new Deployer(new KubeClient({ server: gateway.url }), stopper.signal);
  t.teardown(() => (deployer.client.close(), gateway.close()));
  const settings = { namespace, confined: true, restricted: false, owner: () => 'one', ledgerFile, log };
  const target = new ClusterTarget({ ...settings, deployer, releases: cluster.controller });
  const revision = { commit: 'c0ffee', files: [] };
  gateway.intercept = ({ path }, response) => path.endsWith('/configmaps') && Boolean(response.writeHead(503).end());
  t.like((await target.sync(revision, false)).errors, [{ id: 'configmap' }]);
  gateway.intercept = undefined;
  t.deepEqual((await target.sync(revision, false)).errors, []);
  t.deepEqual(await names('ConfigMap'), []);
});

test("a chart may be named like Helm's own files", async (t) => {
  const chart = { name: 'repositories', version: '1.0.0', files: {} };
  const { url: repoUrl } = await startChartRepository([chart]);
  const helm = new Helm({ folder: temporaryFolder(), kubeconfig: plane.admin.kubeconfig, signal: stopper.signal });
  const request = v.parse(ReleaseRequest, { repoUrl, chartName: chart.name, releaseName: 'r' });
  t.is(await helm.withChart(request, undefined, async (archive) => basename(archive)), 'repositories-1.0.0.tgz');
});

test('errors are per file, the rest applies, and nothing is pruned while a file is unreadable', async (t) => {
  const { sync, names } = await place();
  await sync({ 'old.yaml': configMap('old'), 'typo.yaml': configMap('typo') });
  const files = {
    'new.yaml': configMap('new'),
    'typo.yaml': { ...configMap('typo'), kind: 'ConfigMpa' },
    'field.yaml': { ...configMap('field'), dta: {} },
    'away.yaml': configMap('away', {}, { namespace: 'kube-system' }),
  };
  const { errors } = await sync({ ...files, 'broken.yaml': 'kind: [' });
  t.regex(
    errors.join('\n'),
    /^broken.yaml: broken.yaml:1:.*\naway.yaml: it names the namespace kube-system.*\nfield.yaml: .*dta.*\ntypo.yaml: the cluster has no kind ConfigMpa/,
  );
  t.deepEqual(await names('ConfigMap'), ['new', 'old', 'typo']);
  await sync(files);
  t.deepEqual(await names('ConfigMap'), ['new', 'typo']);
});

test('a misspelt namespace does not cost the object that was meant', async (t) => {
  const { sync, names } = await place();
  await sync({ 'a.yaml': configMap('meant'), 'b.yaml': configMap('removed') });
  const { errors } = await sync({ 'a.yaml': configMap('meant', {}, { namespace: 'misspelt' }) });
  t.regex(errors.join(), /it names the namespace misspelt/);
  t.deepEqual(await names('ConfigMap'), ['meant']);
  await sync({});
  t.deepEqual(await names('ConfigMap'), []);
});

test('a password of the wrong type is not quoted', async (t) => {
  const secret = { apiVersion: 'v1', kind: 'Secret', metadata: { name: 'pin' }, stringData: { pin: 90210 } };
  const { errors } = await (await place()).sync({ 'a.yaml': secret });
  t.regex(errors.join(), /\.stringData\.pin: expected string$/);
});

test('a key that leaves the stringData of a Secret leaves the Secret', async (t) => {
  const { sync, get } = await place();
  const secret = { ...toCollection('Secret'), metadata: { name: 'logins' }, data: { kept: 'eA==', other: 'eA==' } };
  await sync({ 'a.yaml': { ...secret, stringData: { kept: 'é', revoked: 'b' } } });
  await sync({ 'a.yaml': { ...secret, stringData: { kept: 'é' } } });
  t.deepEqual((await get('Secret', 'logins')).data, { kept: 'w6k=', other: 'eA==' });
});

/** JSON allows these characters in a string. Go's YAML reader folds the first three as line breaks, and refuses the rest. */
const ODD_TEXT = { breaks: 'a\u0085b \u2028 c \u2029 d', controls: '\u007f\u009f\uffff' };
const ODD_YAML = String.raw`{apiVersion: v1, kind: ConfigMap, metadata: {name: odd},
  data: {breaks: "a\u0085b \u2028 c \u2029 d", controls: "\u007f\u009f\uffff"}}`;

test('text that YAML must escape is applied unchanged', async (t) => {
  const { sync, get } = await place();
  t.deepEqual((await sync({ 'a.yaml': ODD_YAML })).errors, []);
  t.deepEqual((await get('ConfigMap', 'odd')).data, ODD_TEXT);
});

test('any kind is pruned, with or without a namespace, but never a Namespace', async (t) => {
  const { sync } = await place();
  const role = { apiVersion: 'rbac.authorization.k8s.io/v1', kind: 'ClusterRole', metadata: { name: 'from-git' } };
  const namespace = { apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'from-git' } };
  await sync({ 'role.yaml': role, 'namespace.yaml': namespace });
  t.truthy(await cluster.deployer.find(role, 'from-git'));
  await sync({});
  t.is(await cluster.deployer.find(role, 'from-git'), undefined);
  t.is((await cluster.deployer.find(namespace, 'from-git'))?.metadata.deletionTimestamp, undefined);
});

test('a Job that was cleared away is not run again until it changes', async (t) => {
  const { namespace, sync, names } = await place();
  const job = (image: string) => ({
    apiVersion: 'batch/v1',
    kind: 'Job',
    metadata: { name: 'once' },
    spec: { template: { spec: { restartPolicy: 'Never', containers: [{ name: 'main', image }] } } },
  });
  await sync({ 'job.yaml': job('app:1') });
  t.deepEqual(await names('Job'), ['once']);
  await cluster.deployer.delete(toCollection('Job', namespace), 'once');
  await sync({ 'job.yaml': job('app:1') }, true);
  t.deepEqual(await names('Job'), []);
  await sync({ 'job.yaml': job('app:2') });
  t.deepEqual(await names('Job'), ['once']);
});

test('an operation that waits when its namespace is left still goes to the same operator', async (t) => {
  const { namespace, sync } = await place();
  const { controller } = cluster;
  const deployed: string[] = [];
  const spec = { repoUrl: 'none', chartName: 'one' };
  await controller.installDefinition();
  controller.follow(namespace, {
    accepts() {
      controller.leave(namespace);
      return true;
    },
    deploy: async ({ releaseName }) => void deployed.push(releaseName),
    uninstall: async () => {},
  });
  await sync({ 'release.yaml': { ...toCollection('C7NHelmRelease'), metadata: { name: 'app' }, spec } });
  await waitFor('the operation', () => deployed.length > 0);
  t.deepEqual(deployed, ['app']);
});

test('with no link, a C7NHelmRelease is installed, retried, upgraded, replaced and pruned', async (t) => {
  const { namespace, sync, get, names } = await place();
  const files = {
    'templates/a.yaml':
      '{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Chart.Name }}"}, data: {word: {{ .Values.word | toJson }}}}',
  };
  const charts = await startChartRepository(
    [
      { name: 'one', version: '1.0.0', files },
      { name: 'two', version: '1.0.0', files },
    ],
    '--user:$(id)',
  );
  const deploy = async (chartName: string, word: string, all = false) => {
    const spec = { repoUrl: charts.url, chartName, values: JSON.stringify({ word }), commandId: 2n ** 62n + 1n };
    const release = { ...toCollection('C7NHelmRelease'), metadata: { name: 'app' }, spec };
    t.deepEqual((await sync({ 'release.yaml': release }, all)).errors, []);
    const isDone = async () => !(await get('C7NHelmRelease', 'app')).metadata.annotations[OPERATE];
    await waitFor('the operation', isDone);
  };

  await deploy('one', 'first');
  t.regex(await waitFor('the failure', () => cluster.controller.problem()), /cannot get the chart one .*401/s);
  await cluster.logins.add({ url: charts.url, userName: '--user', password: '$(id)' });
  await deploy('one', 'first', true);
  t.is(cluster.controller.problem(), undefined);
  t.is((await get('C7NHelmRelease', 'app')).spec.commandId, 2n ** 62n + 1n);

  await deploy('one', 'second');
  await deploy('one', '--set=$(id)');
  await deploy('one', '--set=$(id)', true);
  t.is((await get('ConfigMap', 'one')).data.word, '--set=$(id)');
  t.deepEqual(await names('Secret'), ['sh.helm.release.v1.app.v2', 'sh.helm.release.v1.app.v3']);

  await deploy('two', 'first');
  t.deepEqual([await names('ConfigMap'), await names('Secret')], [['two'], ['sh.helm.release.v1.app.v1']]);
  await sync({});
  t.deepEqual(
    [await names('ConfigMap'), await names('C7NHelmRelease'), await cluster.releases.listNames(namespace)],
    [[], [], []],
  );
});

const claim = (name: string, annotations = {}) => ({
  ...toCollection('PersistentVolumeClaim'),
  metadata: { name, annotations },
  spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } },
});
const CONSENT = { 'skiff/prune': 'true' };
const liveNames = async (kind: Kind, namespace: string) =>
  (await cluster.deployer.list(toCollection(kind, namespace)))
    .filter(({ metadata }) => !metadata.deletionTimestamp)
    .map(({ metadata }) => metadata.name);

test('an emptied file prunes nothing', async (t) => {
  const { sync, names } = await place();
  await sync({ 'a.yaml': configMap('a') });
  t.regex((await sync({ 'a.yaml': '' })).errors.join(), /a.yaml:1:1: holds no objects/);
  t.deepEqual(await names('ConfigMap'), ['a']);
});

test('claims and volumes are pruned only if their manifest says so', async (t) => {
  const { namespace, sync } = await place();
  const spec = { accessModes: ['ReadWriteOnce'], capacity: { storage: '1Gi' }, hostPath: { path: '/none' } };
  const volume = { ...toCollection('PersistentVolume'), metadata: { name: 'kept' }, spec };
  await sync({ 'a.yaml': claim('kept'), 'b.yaml': claim('scratch', CONSENT), 'c.yaml': volume });
  t.deepEqual((await sync({})).errors, []);
  t.deepEqual(await liveNames('PersistentVolumeClaim', namespace), ['kept']);
  t.deepEqual(await liveNames('PersistentVolume', ''), ['kept']);
});

test("a release's claims outlast it, and one that would not keeps the release from being pruned", async (t) => {
  const { namespace, sync, names } = await place();
  const chart = (name: string, ...objects: object[]) => ({
    name,
    version: '1.0.0',
    files: Object.fromEntries(objects.map((object, n) => [`templates/${n}.yaml`, JSON.stringify(object)])),
  });
  const { url: repoUrl } = await startChartRepository([
    chart('new', claim('kept'), claim('scratch', CONSENT)),
    chart('old', claim('unmarked')),
  ]);
  await cluster.releases.deploy(v.parse(ReleaseRequest, { repoUrl, chartName: 'new', releaseName: 'new', namespace }), {
    mode: 'install',
  });
  const env = { KUBECONFIG: plane.admin.kubeconfig, HOME: temporaryFolder() };
  await execa('helm', ['install', 'old', `${repoUrl}old-1.0.0.tgz`, '--namespace', namespace], { env });
  const release = (name: string) => ({
    ...toCollection('C7NHelmRelease'),
    metadata: { name },
    spec: { repoUrl, chartName: name },
  });
  await sync({ 'new.yaml': release('new'), 'old.yaml': release('old') });
  t.regex((await sync({})).errors.join(), /would delete the PersistentVolumeClaim unmarked/);
  t.deepEqual(await names('C7NHelmRelease'), ['old']);
  const anotherChart = v.parse(ReleaseRequest, { repoUrl, chartName: 'new', releaseName: 'old', namespace });
  await t.throwsAsync(cluster.releases.deploy(anotherChart, { mode: 'replace' }), { message: /Claim unmarked/ });
  t.deepEqual(await liveNames('PersistentVolumeClaim', namespace), ['kept', 'unmarked']);
});

/** A namespace, and a request for the first of these versions of a chart. Each is given by its files. */
async function serveChart(...versions: Chart['files'][]) {
  const where = await place();
  const { url } = await startChartRepository(versions.map((files, n) => ({ name: 'app', version: `${n}.0.0`, files })));
  const spec = { repoUrl: url, chartName: 'app', chartVersion: '0.0.0' };
  const request = v.parse(ReleaseRequest, { ...spec, releaseName: 'app', namespace: where.namespace });
  return { ...where, spec, request };
}

test.serial('text that YAML must escape comes through a chart unchanged', async (t) => {
  const { request, get } = await serveChart({ 'templates/a.yaml': ODD_YAML });
  await cluster.releases.deploy(request, { mode: 'install' });
  t.deepEqual((await get('ConfigMap', 'odd')).data, ODD_TEXT);
});

test.serial(
  'claims in a list outlast their release, and keep one from another tool from being uninstalled',
  async (t) => {
    const items = [claim('listed', { 'helm.sh/resource-policy': 'keep' })];
    const list = { apiVersion: 'v1', kind: 'PersistentVolumeClaimList', metadata: {}, items };
    const { namespace, request } = await serveChart({ 'templates/a.yaml': JSON.stringify(list) });
    const env = { KUBECONFIG: plane.admin.kubeconfig, HOME: temporaryFolder() };
    await execa('helm', ['install', 'app', `${request.repoUrl}app-0.0.0.tgz`, '--namespace', namespace], { env });
    await t.throwsAsync(cluster.releases.requireStorageKept(request, ''), { message: /Claim listed/ });
    await cluster.releases.deploy(request, { mode: 'upgrade' });
    await cluster.releases.uninstall(request);
    t.deepEqual(await liveNames('PersistentVolumeClaim', namespace), ['listed']);
  },
);

test.serial(
  'a chart installs with kinds that its own crds folder defines, and a custom StatefulSet is not scaled',
  async (t) => {
    const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
    const definition = {
      ...toCollection('CustomResourceDefinition'),
      metadata: { name: 'statefulsets.example.com' },
      spec: {
        group: 'example.com',
        scope: 'Namespaced',
        names: { kind: 'StatefulSet', plural: 'statefulsets' },
        versions: [{ name: 'v1', served: true, storage: true, schema }],
      },
    };
    const custom = {
      apiVersion: 'example.com/v1',
      kind: 'StatefulSet',
      metadata: { name: 'a' },
      spec: { replicas: 2 },
    };
    const { request } = await serveChart({
      'crds/a.yaml': JSON.stringify(definition),
      'templates/a.yaml': JSON.stringify(custom),
    });
    const announced: unknown[] = [];
    const release = await cluster.releases.deploy(request, { mode: 'install', onHooks: (it) => announced.push(it) });
    t.deepEqual([release.info.status, announced], ['deployed', [[]]]);
    await t.notThrowsAsync(cluster.releases.setRunning(request, false));
  },
);

test.serial("an upgrade that keeps the release's values takes the new chart's defaults", async (t) => {
  const template = '{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {{ toJson .Values }} }';
  const { request, get } = await serveChart(
    { 'templates/a.yaml': template, 'values.yaml': 'image: old' },
    { 'templates/a.yaml': template, 'values.yaml': 'image: new' },
  );
  await cluster.releases.deploy({ ...request, values: 'word: mine' }, { mode: 'install' });
  await cluster.releases.deploy({ ...request, chartVersion: '1.0.0', reUseValues: true }, { mode: 'upgrade' });
  t.deepEqual((await get('ConfigMap', 'a')).data, { image: 'new', word: 'mine' });
});

test.serial(
  'a credential with rights in one namespace installs there, and a missing namespace is created',
  async (t) => {
    const { namespace, request } = await serveChart({ 'templates/a.yaml': JSON.stringify(configMap('a')) });
    const grant = ['create', 'rolebinding', 'tenant', '--clusterrole=cluster-admin', '--user=tenant'];
    await plane.kubectl([...grant, '--namespace', namespace]);
    const { kubeconfig, client } = plane.user('tenant');
    const deployer = new Deployer(client, stopper.signal);
    await waitFor('the grant', () => deployer.list(toCollection('Secret', namespace)));
    const helm = new Helm({ folder: temporaryFolder(), kubeconfig, signal: stopper.signal });
    const settings = { logins: cluster.logins, agentVersion: '1', restricted: false, trimHistory: false };
    await t.notThrowsAsync(new Releases({ ...settings, helm, deployer }).deploy(request, { mode: 'install' }));
    await t.notThrowsAsync(cluster.releases.deploy({ ...request, namespace: 'made-by-helm' }, { mode: 'install' }));
  },
);

test.serial('a release that a killed helm left pending is deployed, once no helm can still be at work', async (t) => {
  const { namespace, spec, request, sync, get } = await serveChart({ 'templates/a.yaml': '' });
  await cluster.releases.deploy(request, { mode: 'install' });
  const leavePending = async (since: Date) => {
    const { metadata, data } = await get('Secret', 'sh.helm.release.v1.app.v1');
    const record = JSON.parse(gunzipSync(Buffer.from(atob(data.release), 'base64')).toString());
    Object.assign(record.info, { status: 'pending-install', last_deployed: since });
    await plane.client.patch(`/api/v1/namespaces/${namespace}/secrets/${metadata.name}`, 'merge', {
      metadata: { labels: { status: 'pending-install' } },
      data: { release: btoa(gzipSync(JSON.stringify(record)).toString('base64')) },
    });
  };
  const syncAndWait = async () => {
    await sync({ 'a.yaml': { ...toCollection('C7NHelmRelease'), metadata: { name: 'app' }, spec } }, true);
    await waitForValue(async () => (await get('C7NHelmRelease', 'app')).metadata.annotations[OPERATE], undefined);
  };
  await leavePending(new Date());
  await syncAndWait();
  t.like(await cluster.releases.find(request), { version: 1, info: { status: 'pending-install' } });
  await leavePending(new Date(Date.now() - 3_600_000));
  await syncAndWait();
  t.like(await cluster.releases.find(request), { version: 2, info: { status: 'deployed' } });
});

test('an operation is done once, though the API server fails before and after it', async (t) => {
  const { namespace, get } = await place();
  const gateway = await startGateway(plane.admin);
  const deployer = new Deployer(new KubeClient({ server: gateway.url }), stopper.signal);
  const controller = new ReleaseController({ ...cluster, deployer, concurrency: 1, log });
  t.teardown(async () => (await controller.close(), deployer.client.close(), gateway.close()));
  const refused = new Set<string>();
  gateway.intercept = ({ method, path }, response) =>
    path.endsWith('/app') && !refused.has(method) && Boolean(refused.add(method) && response.writeHead(503).end());
  const done: string[] = [];
  await controller.installDefinition();
  controller.follow(namespace, {
    accepts: () => true,
    deploy: async (_, mode) => void done.push(mode),
    uninstall: async () => {},
  });
  const metadata = { name: 'app', namespace, annotations: { [OPERATE]: 'INSTALL', 'choerodon.io/commit': 'c0ffee' } };
  const release: any = { ...toCollection('C7NHelmRelease'), metadata, spec: { repoUrl: 'none', chartName: 'one' } };
  await cluster.deployer.apply(release);
  await waitForValue(async () => (await get('C7NHelmRelease', 'app')).metadata.annotations[OPERATE], undefined);
  t.deepEqual([done, [...refused]], [['install'], ['GET', 'PATCH']]);
});

test('what a sync applied before it was cut short is among the changes of the next', async (t) => {
  const { namespace, ledgerFile } = await place();
  const gateway = await startGateway(plane.admin);
  const deployer = new Deployer(new KubeClient({ server: gateway.url }), stopper.signal);
  t.teardown(() => (deployer.client.close(), gateway.close()));
  const options = { deployer, releases: cluster.controller, namespace, ledgerFile, log };
  const target = new ClusterTarget({ ...options, confined: true, restricted: false, owner: () => 'one' });
  const files = ['a', 'b'].map((name) => ({
    path: `${name}.json`,
    commit: 'c0ffee',
    content: Buffer.from(JSON.stringify(configMap(name))),
  }));
  const sync = async () => (await target.sync({ commit: 'c0ffee', files }, false)).changed.map(({ path }) => path);
  gateway.intercept = ({ path }, response) => path.includes('/configmaps/b') && Boolean(response.writeHead(401).end());
  await t.throwsAsync(sync());
  gateway.intercept = () => false;
  t.deepEqual([await sync(), await sync()], [['a.json', 'b.json'], []]);
});

test("a chart's login is not sent over http:// to another machine", async (t) => {
  const logins = new ChartLogins(cluster.deployer, await plane.namespace());
  for (const url of ['http://charts.example', 'https://charts.example'])
    await logins.add({ url, userName: 'u', password: 'p' });
  await t.throwsAsync(logins.find('http://charts.example/a'), { message: /would be sent unencrypted/ });
  t.is((await logins.find('https://charts.example/a'))?.password, 'p');
});

test("agents on one repository leave each other's objects, on another branch or a commit behind", async (t) => {
  const [namespace, remote] = await Promise.all([plane.namespace(), createRepository()]);
  const ending = new AbortController();
  t.teardown(() => ending.abort());
  const follow = async (branch: string) => {
    let [syncs, results] = [0, 0];
    const hooks = {
      async beforeSync() {
        syncs += 1;
      },
      onResult: () => results++,
    };
    const options = { ...gitSettings, ...hooks, url: remote.url, branch, namespace, confined: true, log };
    const follower = await createClusterFollower(
      cluster,
      { ...options, folder: temporaryFolder(), syncIntervalMs: 200 },
      ending.signal,
    );
    void follower.run(ending.signal);
    await waitFor('the first sync', () => results > 0);
    return async () => {
      const before = syncs;
      await waitFor('a whole sync', () => syncs > before + 1);
    };
  };
  const uids = async () =>
    (await cluster.deployer.list(toCollection('ConfigMap', namespace))).map(({ metadata }) => metadata.uid);
  await remote.push({ 'a.yaml': configMap('a') }, 'refs/heads/a');
  await remote.push({ 'a.yaml': null, 'b.yaml': configMap('b') }, 'refs/heads/b');
  const syncBehind = await follow('b');
  const [first] = await uids();
  await follow('a');
  await remote.push({ 'c.yaml': configMap('c') }, 'refs/heads/b');
  await follow('b');
  const all = await uids();
  await syncBehind();
  t.deepEqual([all.length, all[1], await uids()], [3, first, all]);
});
