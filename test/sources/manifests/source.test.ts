import { readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { createLayout } from '../../../src/host/layout.js';
import { adoptStaticPods } from '../../../src/kubelet/static-pods.js';
import { getMirrorName } from '../../../src/sources/api/mirror-pod.js';
import { ManifestSource } from '../../../src/sources/manifests/source.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';
import { waitFor } from '../../support/wait.js';

const pod = (name, image = 'app:1') =>
  `apiVersion: v1\nkind: Pod\nmetadata: {name: ${name}}\nspec: {containers: [{name: c, image: "${image}"}]}\n`;
const secret = (value) => `apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: ${value}}\n`;

/** Follows a folder as an agent does. `restart` gives the same for the next agent, after `meanwhile`. */
async function follow(t, folder, layout = createLayout(temporaryFolder()), namespace?, options = {}) {
  const controller = new AbortController();
  const node = { folder, layout, pods: [], warnings: [] };
  const log = { info() {}, warn: (message) => node.warnings.push(message) };
  const network = {
    async setServices(_, services) {
      node.services = services;
      return { services, faults: [] };
    },
  };
  node.source = new ManifestSource({ folder, layout, namespace, nodeName: 'n', log, network, ...options });
  await node.source.preload();
  const done = node.source.follow({ replace: (pods) => (node.pods = pods) }, controller.signal);
  const stop = () => {
    controller.abort();
    return done;
  };
  node.restart = async (meanwhile = () => {}, nextNamespace?) => {
    await stop();
    meanwhile();
    return follow(t, folder, layout, nextNamespace, options);
  };
  t.teardown(stop);
  return node;
}

const names = ({ pods }) => pods.map(({ metadata }) => metadata.name);
const isDeleted = ({ metadata }) => metadata.deletionTimestamp !== undefined;

test('takes the manifests of a folder, and nothing else in it', async (t) => {
  const others = { '.a.yaml': pod('x'), 'a.yaml~': pod('x'), 'old/a.yaml': pod('x'), 'README.md': 'hello' };
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a'), 'B.YML': pod('b'), ...others }));
  t.deepEqual(names(node), ['b', 'a']);
  t.like(node.pods[0], { metadata: { namespace: 'default' }, spec: { nodeName: 'n', restartPolicy: 'Always' } });
  t.deepEqual(node.warnings, []);
});

test('a restart, a new file name and a comment change nothing, and a finished pod stays finished', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a') }));
  node.source.report(node.pods[0], { phase: 'Succeeded' });
  await waitFor('the status', () => node.pods[0].status);
  const next = await node.restart(() => {
    rmSync(join(node.folder, 'a.yaml'));
    writeFiles(node.folder, { 'b.yaml': `# moved\n${pod('a')}` });
  });
  t.is(JSON.stringify(next.pods), JSON.stringify(node.pods));
  t.is(next.pods[0].status.phase, 'Succeeded');
});

test('a changed pod is stopped before its successor is made, also across a restart', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a') }));
  const { uid } = node.pods[0].metadata;
  writeFiles(node.folder, { 'a.yaml': pod('a', 'app:2') });
  await waitFor('the deletion', () => isDeleted(node.pods[0]));

  const next = await node.restart();
  t.like(next.pods, [{ metadata: { uid, deletionGracePeriodSeconds: 30 } }]);
  t.is(next.pods.length, 1);
  next.source.finishDeletion(next.pods[0]);
  await waitFor('the successor', () => next.pods[0].metadata.uid !== uid);
  t.like(next.pods, [{ metadata: { deletionTimestamp: undefined }, spec: { containers: [{ image: 'app:2' }] } }]);
});

test('a removed file takes its pod with it', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a'), 'b.yaml': pod('b') }));
  rmSync(join(node.folder, 'a.yaml'));
  node.source.finishDeletion(await waitFor('the deletion', () => node.pods.find(isDeleted)));
  await waitFor('the pod to go', () => node.pods.length === 1);
  t.deepEqual(names(node), ['b']);
});

for (const [fault, content] of [
  ['half saved', pod('a').slice(0, -9)],
  ['empty', ''],
  ['misspelt', pod('a').replace('Pod', 'Pdo')],
]) {
  test(`a file that is ${fault} leaves its pod alone, also across a restart`, async (t) => {
    const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a') }));
    const before = JSON.stringify(node.pods[0]);
    writeFiles(node.folder, { 'a.yaml': content, 'b.yaml': pod('b') });
    await waitFor('the other pod', () => node.pods.length === 2);
    t.regex(node.warnings.join(), /a\.yaml:\d+:\d+: /);
    t.is(node.warnings.length, 1);

    const next = await node.restart();
    writeFiles(node.folder, { 'a.yaml': pod('a') });
    t.is(next.source.faults.length, 1);
    await waitFor('the mended file', () => next.source.faults.length === 0);
    t.is(JSON.stringify(next.pods[0]), before);
  });
}

test('a folder that goes away leaves its pods alone', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a') }));
  const next = await node.restart(() => renameSync(node.folder, join(temporaryFolder(), 'away')));
  t.regex(next.warnings[0], /cannot list the manifests: it does not exist/);
  t.deepEqual(next.pods.map(isDeleted), [false]);
  // No watch could be set on it, so this is found by looking again.
  writeFiles(node.folder, { 'a.yaml': pod('a'), 'b.yaml': pod('b') });
  await waitFor('the new pod', () => next.pods.length === 2);
  t.deepEqual(next.pods.map(isDeleted), [false, false]);
});

test('a copy of a file does not replace its pod', async (t) => {
  const node = await follow(t, temporaryFolder({ 'b.yaml': pod('a') }));
  writeFiles(node.folder, { 'a copy.yaml': pod('a', 'app:0') });
  t.regex(await waitFor('a warning', () => node.warnings[0]), /a copy.yaml:1:1: Pod default\/a is also in b.yaml/);
  t.deepEqual(node.pods.map(isDeleted), [false]);
});

test('a Secret follows its file, is never stored, and is not taken for missing while the file is broken', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a'), 's.yaml': secret('one') }));
  let changes = 0;
  const objects = node.source.openObjects(node.pods[0], () => changes++);
  t.deepEqual((await objects.secret('s')).data, { k: btoa('one') });
  t.is(await objects.configMap('s'), undefined);
  writeFiles(node.folder, { 's.yaml': secret('two') });
  await waitFor('the change', () => changes === 1);
  t.deepEqual((await objects.secret('s')).data, { k: btoa('two') });
  t.notRegex(readFileSync(join(node.layout.state, 'sources/manifests.json'), 'utf8'), /two|dHdv/);

  const next = await node.restart(() => writeFiles(node.folder, { 's.yaml': '{' }));
  await t.throwsAsync(next.source.openObjects(next.pods[0], () => {}).secret('s'), { message: /s\.yaml:1/ });
});

test('a ledger of a newer release is refused', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a') }));
  const upgrade = () => writeFileSync(join(node.layout.state, 'sources/manifests.json'), '{"version":3}');
  await t.throwsAsync(node.restart(upgrade), { message: /newer Skiff/ });
});

test('a refused pod is tried again by the next agent', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a') }));
  node.source.report(node.pods[0], { phase: 'Failed', reason: 'Forbidden' });
  await waitFor('the status', () => node.pods[0].status);
  t.deepEqual(node.pods.map(isDeleted), [false]);
  t.deepEqual((await node.restart()).pods.map(isDeleted), [true]);
});

const job = (name, image?) => pod(name, image).replace('spec: {', 'spec: {restartPolicy: Never, ');
const SUCCEEDED = { phase: 'Succeeded', containerStatuses: [{ name: 'c', containerID: 'process://1' }] };

test('a finished job is remembered while its manifest is away, and a changed one runs', async (t) => {
  const files = { 'a.yaml': job('a'), 'b.yaml': job('b') };
  const node = await follow(t, temporaryFolder(files));
  for (const each of node.pods) node.source.report(each, SUCCEEDED);
  await waitFor('the statuses', () => node.pods.every(({ status }) => status));
  const empty = await node.restart(() => {
    for (const name of Object.keys(files)) rmSync(join(node.folder, name));
  });
  for (const each of empty.pods) empty.source.finishDeletion(each);
  await waitFor('the pods to go', () => empty.pods.length === 0);

  const next = await empty.restart(() => writeFiles(node.folder, { ...files, 'b.yaml': job('b', 'app:2') }));
  t.is(JSON.stringify(next.pods[0]), JSON.stringify(node.pods[0]));
  t.is(next.pods[1].status, undefined);
});

test('a finished static pod whose file goes and comes back has the same mirror pod', async (t) => {
  const [folder, layout] = [temporaryFolder({ 'a.yaml': job('a') }), createLayout(temporaryFolder())];
  const runtime: any = { listSandboxes: async () => [] };
  const node = await follow(
    t,
    folder,
    layout,
    undefined,
    await adoptStaticPods({ folder, layout, runtime, nodeName: 'n' }),
  );
  node.source.report(node.pods[0], SUCCEEDED);
  await node.source.sync();
  const away = await node.restart(() => rmSync(join(folder, 'a.yaml')));
  away.source.finishDeletion(away.pods[0]);
  await away.source.sync();
  const [back] = (await away.restart(() => writeFiles(folder, { 'a.yaml': job('a') }))).pods;
  t.deepEqual([back.metadata.uid, getMirrorName(back, 'n')], [node.pods[0].metadata.uid, 'a-n']);
});

for (const [how, begin] of [
  ['copied afresh', (path) => rmSync(path)],
  ['written in two steps', (path) => writeFileSync(path, job('a'))],
] as const) {
  test(`a file that is being ${how} keeps its pods`, async (t) => {
    const node = await follow(t, temporaryFolder({ 'a.yaml': `${job('a')}---\n${job('b')}` }));
    begin(join(node.folder, 'a.yaml'));
    writeFiles(node.folder, { 'c.yaml': pod('c') });
    await waitFor('the other pod', () => node.pods.length === 3);
    t.deepEqual(node.pods.map(isDeleted), [false, false, false]);
    await waitFor('the change to count after all', () => isDeleted(node.pods[1]));
  });
}

test('a folder that is empty at the start, as a bare mount point is, stops no pod', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a') }));
  const next = await node.restart(() => rmSync(join(node.folder, 'a.yaml')));
  t.regex(next.warnings.join(), /holds no manifests/);
  writeFiles(node.folder, { 'a.yaml': pod('a') });
  await waitFor('the list', () => next.pods.length === 1);
  t.is(JSON.stringify(next.pods), JSON.stringify(node.pods));
});

test('a start with another namespace keeps the pods, until a restart moves them', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a') }));
  const next = await node.restart(undefined, 'other');
  t.is(JSON.stringify(next.pods), JSON.stringify(node.pods));
  t.regex(next.warnings.join(), /start with --namespace default, or move it with "agent restart default\/a"/);
  next.source.restart(next.pods[0].metadata.uid);
  next.source.finishDeletion(await waitFor('the deletion', () => next.pods.find(isDeleted)));
  await waitFor('the successor', () => next.pods[0].metadata.namespace === 'other');
  t.deepEqual(next.pods.map(isDeleted), [false]);
});

test('a job that runs to its end while Ctrl-C stops the pods stays finished, and one that is killed does not', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': job('a'), 'b.yaml': job('b'), 'c.yaml': job('c') }));
  const failed = (exitCode) => ({ phase: 'Failed', containerStatuses: [{ state: { terminated: { exitCode } } }] });
  const next = await node.restart(() => {
    for (const [index, status] of [SUCCEEDED, failed(1), failed(137)].entries())
      node.source.report(node.pods[index], status);
  });
  t.deepEqual(
    next.pods.map(({ status }) => status?.phase),
    ['Succeeded', 'Failed', undefined],
  );
});

test('a large file is parsed while the event loop turns', async (t) => {
  const folder = temporaryFolder({ 'a.yaml': `${pod('a')}${'# padding\n'.repeat(10_000)}` });
  let turns = 0;
  const counter = setInterval(() => (turns += 1), 1);
  const node = await follow(t, folder);
  clearInterval(counter);
  t.deepEqual(names(node), ['a']);
  t.true(turns > 5);
});

const JOB = `{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {completions: 2, template:
  {spec: {restartPolicy: Never, containers: [{name: c, image: app}]}}}}`;

test("a Job's progress outlasts a restart, a broken file, another namespace and the loss of its manifest", async (t) => {
  const first = await follow(t, temporaryFolder({ 'a.yaml': pod('a'), 'j.yaml': JOB }));
  const listOwned = ({ pods }) => pods.filter(({ metadata }) => metadata.ownerReferences);
  const listPhases = (node) => listOwned(node).map(({ status }) => status?.phase);
  const { folder } = first;

  // It ends while Ctrl-C stops the pods.
  const broken = await first.restart(() => {
    first.source.report(listOwned(first)[0], SUCCEEDED);
    writeFiles(folder, { 'j.yaml': '{' });
  });
  t.deepEqual(listPhases(broken), ['Succeeded']);
  const moved = await broken.restart(() => writeFiles(folder, { 'j.yaml': JOB }), 'other');
  t.deepEqual(listPhases(moved), ['Succeeded']);
  t.regex(moved.warnings.join(), /Job other\/j is not started/);

  const mended = await moved.restart();
  t.deepEqual(listPhases(mended), ['Succeeded', undefined]);
  mended.source.report(listOwned(mended)[1], SUCCEEDED);
  await mended.source.sync();
  const away = await mended.restart(() => rmSync(join(folder, 'j.yaml')));
  for (const each of listOwned(away)) away.source.finishDeletion(each);
  await away.source.sync();
  t.deepEqual(names(await away.restart(() => writeFiles(folder, { 'j.yaml': JOB }))), ['a']);
});

test('a finished Job that has no pod left can be run again', async (t) => {
  const manifest = JOB.replace('completions: 2', 'ttlSecondsAfterFinished: 0');
  const node = await follow(t, temporaryFolder({ 'j.yaml': manifest }));
  const { source } = node;
  t.deepEqual(source.listFinishedJobs(), []);
  source.report(node.pods[0], SUCCEEDED);
  await source.sync();
  source.finishDeletion(node.pods[0]);
  await source.sync();
  t.deepEqual(node.pods, []);
  t.like(source.listFinishedJobs(), [{ namespace: 'default', name: 'j' }]);
  source.restart(source.listFinishedJobs()[0].uid);
  await source.sync();
  t.deepEqual([node.pods.map(isDeleted), source.listFinishedJobs()], [[false], []]);
});

test('a kustomization that cannot be built leaves the pods of its folder alone', async (t) => {
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a') }));
  const next = await node.restart(() => writeFiles(node.folder, { 'kustomization.yaml': 'resources: [absent.yaml]' }));
  t.regex(next.warnings.join(), /kustomize|kubectl/);
  t.is(JSON.stringify(next.pods), JSON.stringify(node.pods));
});

test('a Service is served while its file is broken, also across a restart, and until it is removed', async (t) => {
  const service = '{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {ports: [{port: 80}]}}';
  const node = await follow(t, temporaryFolder({ 'a.yaml': pod('a'), 's.yaml': service }));
  const next = await node.restart(() => writeFiles(node.folder, { 's.yaml': '{' }));
  t.like(next.services, [{ metadata: { name: 's' }, spec: { ports: [{ targetPort: 80 }] } }]);
  const last = await next.restart(() => rmSync(join(node.folder, 's.yaml')));
  t.deepEqual(await last.source.openObjects(last.pods[0], () => {}).services(), []);
});
