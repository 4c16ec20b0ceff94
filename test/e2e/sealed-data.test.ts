// Grants of data and receipts of real runs. Each kind of node is a domain of its own under one control plane.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { readIfPresent } from '../../src/host/files.js';
import { sha256 } from '../../src/host/sha256.js';
import { apiPath } from '../../src/kube/paths.js';
import { range } from '../seal/receipts/support.js';
import { containerdNeeds, startContainerd } from '../support/containerd.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { deployment } from '../support/kuscia.js';
import { leftovers, NOTHING_LEFT } from '../support/leaks.js';
import { firstStatus, isFinished } from '../support/pods.js';
import { type SealedNode, sealedNeeds, startSealedNode } from '../support/sealed.js';
import { suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite(...sealedNeeds, ...containerdNeeds, 'proot').serial;
const USER = 1000;
const READ_AND_CREATE = ['--read', 'data', '--create', 'data'];
/** As in most containers, so that a user namespace cannot mount /proc afresh. */
const COVER_PROC = ['unshare', '--mount', 'sh', '-c', 'mount --bind /dev/null /proc/version && exec "$@"', 'sh'];
/** A task that has this in its script goes on once `release` is called. It needs `--read gate`. */
const AWAIT_GATE = 'echo waiting; until [ -e $S/gate/$KUSCIA_PORT_SPU_NUMBER ]; do usleep 20000; done';
const nodes: SealedNode[] = [];
/** `shared` runs as root on an ordinary disk. */
let plane, containerd, shared: SealedNode;

test.before(async () => {
  [plane, containerd] = await Promise.all([startControlPlane(), startContainerd()]);
  shared = await startNode('root');
});

test.after.always(async () => {
  await Promise.all(nodes.map((node) => node.close()));
  await Promise.all([plane?.close(), containerd?.close()]);
});

/** Its tasks ask for no certificates, whose keys are slow to make. */
async function startNode(domain: string, options = {}): Promise<SealedNode> {
  const node = await startSealedNode(plane, { domain, ...options });
  const submit = node.submit.bind(node);
  const change = ({ metadata: { labels } }) => {
    for (const role of ['server', 'client']) delete labels[`kuscia.secretflow/communication-role-${role}`];
  };
  nodes.push(node);
  return Object.assign(node, { submit: (script, more) => submit(script, { change, ...more }) });
}

function mountDisk(path: string, options = 'size=32m,mode=755') {
  mkdirSync(path, { recursive: true });
  execFileSync('mount', ['-t', 'tmpfs', '-o', options, 'small', path]);
  return path;
}

async function listReceipts(node: SealedNode, ...args: string[]) {
  return JSON.parse(await node.must(['receipts', '--json', ...args]));
}

/** The digests of a receipt's subjects of one kind, by name. */
const listSubjects = ({ subject }, kind: string) =>
  Object.fromEntries(subject.filter((it) => it.annotations.kind === kind).map((it) => [it.name, it.digest.sha256]));

async function startGated(node: SealedNode, script: string, name: string) {
  mkdirSync(join(node.storage, 'gate'), { recursive: true });
  const task = await node.submit(`${script}; ${AWAIT_GATE}`, { name });
  if (await task.waits()) await task.approve('--read', 'gate', '--create', 'data');
  await task.untilPrinted('waiting');
  const [{ containerPort }] = (await task.pod()).spec.containers[0].ports;
  return { ...task, release: () => writeFileSync(join(node.storage, `gate/${containerPort}`), '') };
}

for (const kind of ['root', 'rootless', 'containerd']) {
  test(`${kind}: a task reads, creates and writes as it was granted, and its receipt says so`, async (t) => {
    const options = { rootless: { uid: USER, gid: USER }, containerd: { containerd } }[kind];
    const node = options ? await startNode(kind, options) : shared;
    node.own({ 'data/in.csv': 'b\na\n', 'data/kept.csv': 'kept', 'ref/table': 'table', 'state/db': 'one\n' });
    node.own({ 'private/rows': 'row-4711' });
    const script = `cd $S; ls; cat private/rows; echo x >>ref/table; echo two >>state/db; rm data/kept.csv
      mkdir data/job; sort data/in.csv >data/job/out; chmod 6755 data/job/out; ln -s /etc data/link`;
    const task = await node.run(script, [...READ_AND_CREATE, '--read', 'ref', '--write', 'state']);
    t.is(task.phase, 'Succeeded', task.output);
    t.regex(task.output, /^data\nref\nstate$/m);
    t.notRegex(task.output, /row-4711/);
    const contents = ['data/job/out', 'data/kept.csv', 'ref/table', 'state/db'].map(node.read);
    t.deepEqual(contents, ['a\nb\n', 'kept', 'table', 'one\ntwo\n']);
    t.deepEqual(readdirSync(join(node.storage, 'data')), ['in.csv', 'job', 'kept.csv']);
    const { uid, mode, nlink } = statSync(join(node.storage, 'data/job/out'));
    t.deepEqual([uid, mode & 0o7777, nlink], [kind === 'rootless' ? USER : 0, 0o755, 1]);

    const [receipt, ...others] = await listReceipts(node, task.name);
    t.deepEqual([others, listSubjects(receipt, 'output')], [[], { 'data/job/out': sha256('a\nb\n') }]);
    const inputs = Object.fromEntries(receipt.predicate.inputs.map((input) => [input.name, input]));
    t.like(inputs, {
      'data/in.csv': { digest: { sha256: sha256('b\na\n') } },
      'state/db': { changed: true },
      'data/job/out': undefined,
      'private/rows': undefined,
    });
    t.like(receipt.predicate, { outcome: 'Succeeded', pod: { uid: task.uid }, approval: { name: task.id } });
    await task.remove();
    await waitForValue(() => leftovers(node.root), NOTHING_LEFT);
  });
}

test("a restarted task replaces only its own outputs, and a failed one's stay private", async (t) => {
  const node = shared;
  node.own({ 'data/fails': '' });
  const script = 'echo $KUSCIA_PORT_SPU_NUMBER >$S/data/out; [ ! -e $S/data/fails ]';
  const run = async (name: string) => {
    const task = await node.run(script, READ_AND_CREATE, { name });
    const port = `${(await task.pod()).spec.containers[0].ports[0].containerPort}\n`;
    await task.remove();
    return { ...task, port, published: node.read('data/out') };
  };
  const failed = await run('psi');
  t.like(failed, { phase: 'Failed', published: undefined });
  rmSync(join(node.storage, 'data/fails'));
  const [second, third, other] = [await run('psi'), await run('psi'), await run('other')];
  for (const task of [second, third]) t.like(task, { phase: 'Succeeded', published: task.port });
  t.like(other, { phase: 'Failed', published: third.port, status: { reason: 'OutputClash' } });
  t.regex(other.status.message, /"data\/out"/);

  const receipts = (await listReceipts(node)).slice(-4);
  const made = ({ port }) => ({ 'data/out': sha256(port) });
  t.deepEqual(
    receipts.map((it) => [
      it.predicate.pod.uid,
      it.predicate.outcome,
      listSubjects(it, 'output'),
      listSubjects(it, 'unpublished'),
    ]),
    [
      [failed.uid, 'Failed', {}, made(failed)],
      [second.uid, 'Succeeded', made(second), {}],
      [third.uid, 'Succeeded', made(third), {}],
      [other.uid, 'Failed', {}, made(other)],
    ],
  );
  const readHead = async () =>
    (await plane.client.get(apiPath('v1', 'nodes', undefined, node.nodeName))).metadata.annotations[
      'skiff/receipts-head'
    ];
  await waitForValue(readHead, `${receipts[3].number}@${receipts[3].digest}`);
});

test('each run has one receipt, though it was deleted, restarted, or ended while the agent was dead', async (t) => {
  const node = shared;
  const earlier = (await listReceipts(node)).length;
  const tasks = [];
  for (const name of ['deleted', 'unseen', 'forgotten'])
    tasks.push(await startGated(node, 'echo done >$S/data/$(hostname)', name));
  const [deleted, unseen, forgotten] = tasks;
  await plane.client.delete(node.path('pods', deleted.name), { gracePeriodSeconds: 1 });
  // Its first run ends at once, and each run is refused one name.
  const script =
    'nslookup -type=a ungranted.test.; [ -e $S/state/ran ] || exec touch $S/state/ran; echo waiting; exec sleep 999';
  mkdirSync(join(node.storage, 'state'), { recursive: true });
  const service = await node.submit(script, { make: deployment });
  await service.waits();
  await service.approve('--write', 'state');
  await service.untilPrinted('waiting', undefined, 1);
  await waitFor('the pod to go', async () => !(await plane.client.find(node.path('pods', deleted.name))));

  const containers = join(node.root, 'var/agent/runtime/containers');
  const countExits = () =>
    readdirSync(containers).filter((id) => /^exit/m.test(readIfPresent(join(containers, id, 'journal')) ?? '')).length;
  await waitForValue(countExits, 0);
  await node.agent.stop('SIGKILL');
  for (const task of [unseen, forgotten]) task.release();
  await waitForValue(countExits, 2);
  for (const { name } of [forgotten, service])
    await plane.client.delete(node.path('pods', name), { gracePeriodSeconds: 0 });
  await node.agent.start();
  t.like(await unseen.outcome(), { phase: 'Succeeded' });
  await waitFor('five receipts', async () => (await listReceipts(node)).length >= earlier + 5, { everyMs: 500 });
  await node.agent.restart('SIGKILL');

  const receipts = await listReceipts(node);
  const listOutcomes = ({ uid }) =>
    receipts.filter((it) => it.predicate.pod.uid === uid).map((it) => it.predicate.outcome);
  t.deepEqual([...tasks, service].map(listOutcomes), [
    ['Deleted'],
    ['Succeeded'],
    ['Succeeded'],
    ['Restarted', 'Deleted'],
  ]);
  t.deepEqual(
    tasks.map(({ name }) => node.read(`data/${name}`)),
    [undefined, 'done\n', 'done\n'],
  );
  const [first, second] = receipts
    .filter((it) => it.predicate.pod.uid === service.uid)
    .map((it) => it.predicate.refused);
  t.like(first, [{ target: 'ungranted.test' }]);
  t.deepEqual(second, first);
  t.regex(await node.must(['receipts', 'verify']), new RegExp(`whole: ${earlier + 5} receipts`));
});

test('a full disk delays the status, and loses neither an output nor the receipt', async (t) => {
  // Each is a disk of its own, so that the pod's clean-up makes no room there.
  const root = temporaryFolder();
  const storage = mountDisk(join(root, 'var/storage'), 'nr_inodes=64,mode=755');
  const receipts = mountDisk(join(root, 'var/agent/receipts'), 'size=1m,mode=700');
  const node = await startNode('full', { root });
  const task = await startGated(node, 'mkdir $S/data/job; echo 1 >$S/data/a; echo 2 >$S/data/job/b', 'psi');
  const fillers = range(1, 64).map((n) => join(storage, `filler-${n}`));
  t.throws(() => fillers.map((path) => writeFileSync(path, '')), { code: 'ENOSPC' });
  t.throws(() => writeFileSync(join(receipts, 'filler'), Buffer.alloc(2 << 20)), { code: 'ENOSPC' });
  const untilWarned = (words: RegExp) =>
    node.agent.waitUntil(String(words), async () =>
      JSON.parse(await node.must(['events', task.name, '--json'])).some(({ message }) => words.test(message)),
    );

  // That is room for the gate, and for publishing to begin.
  for (const path of fillers.splice(0, 3)) rmSync(path);
  task.release();
  await untilWarned(/publish.*ENOSPC/);
  t.is(node.read('data/job/b'), undefined);
  for (const path of fillers) rmSync(path, { force: true });
  await untilWarned(/^(?!.*publish).*ENOSPC/);
  t.is((await task.pod()).status.phase, 'Running');
  await node.agent.stop('SIGKILL');
  rmSync(join(receipts, 'filler'));
  await node.agent.start();

  t.like(await task.outcome(), { phase: 'Succeeded' });
  t.deepEqual(['data/a', 'data/job/b'].map(node.read), ['1\n', '2\n']);
  const outputs = (await listReceipts(node)).map((it) => listSubjects(it, 'output'));
  t.deepEqual(outputs, [{ 'data/a': sha256('1\n'), 'data/job/b': sha256('2\n') }]);
});

test('a task that writes where it may only read is told of the grant', async (t) => {
  const task = await shared.run('echo 1 >$S/data/unasked', ['--read', 'data']);
  t.is(task.phase, 'Failed');
  t.regex(await shared.must(['why', task.name]), /Read-only file system.*--create or --write.*agent approve/s);
});

test("on a disk of their own, outputs wait beside the data, where no task sees another's", async (t) => {
  const root = temporaryFolder();
  mountDisk(join(root, 'var/storage'));
  const reference = mountDisk(join(root, 'var/storage/ref'));
  writeFileSync(join(reference, 'table'), 'table\n');
  execFileSync('mount', ['-o', 'remount,ro', reference]);
  const node = await startNode('apart', { root });
  const failed = await node.run('echo row-4711 >$S/data/half; false', ['--create', 'data']);
  t.is(failed.phase, 'Failed');
  t.regex(await node.must(['why', failed.name]), /\.skiff-outputs/);
  const task = await node.run('cat $S/ref/table >$S/data/out; grep -r 4711 $S; true', ['--read', '.', '--create', '.']);
  t.like(task, { phase: 'Succeeded', output: '' });
  t.deepEqual([readdirSync(join(node.storage, 'data')), node.read('data/out')], [['out'], 'table\n']);
  t.notRegex(JSON.stringify(await listReceipts(node, task.name)), /skiff-outputs/);
});

test("reading and creating on a container's own file system waits and says why, or writes in place there alone", async (t) => {
  const [root, layers] = [temporaryFolder(), mountDisk(temporaryFolder())];
  for (const name of ['lower', 'upper', 'work']) mkdirSync(join(layers, name));
  const inner = join(root, 'var/storage/data/inner');
  mkdirSync(inner, { recursive: true });
  const options = `lowerdir=${layers}/lower,upperdir=${layers}/upper,workdir=${layers}/work`;
  execFileSync('mount', ['-t', 'overlay', '-o', options, 'overlay', inner]);
  const node = await startNode('in-container', { root });
  for (const [index, read] of ['data', 'data/inner'].entries()) {
    const grants = ['--read', read, '--create', 'data'];
    const task = await node.submit(`echo 1 >$S/data/private-${index}; echo 2 >$S/data/inner/${index}; false`);
    t.true(await task.waits());
    await task.approve(...grants);
    await task.until((pod) => /file system \(overlay\).*local disk/.test(firstStatus(pod).state.waiting.message));
    await task.approve(...grants, '--allow', 'unconfined');
    t.like(await task.outcome(), { phase: 'Failed' });
    t.deepEqual([readdirSync(join(node.storage, 'data')), node.read(`data/inner/${index}`)], [['inner'], '2\n']);
  }
});

for (const [kind, options, flags] of [
  ['userns', { launcher: COVER_PROC }, []],
  ['proot', { uid: USER, gid: USER }, ['--allow', 'node-network']],
] as const) {
  test(`${kind} without a PID namespace: Landlock confines the task, or it may run only unconfined`, async (t) => {
    const node = await startNode(kind, { ...options, settings: { runtime: { isolation: kind } } });
    node.own({ 'data/in.csv': 'granted\n', 'data/other.csv': 'row-4711\n' });
    const around = `/proc/${node.agent.pid}/root$S/data/other.csv`;
    const script = `cat $S/data/other.csv ${around}; echo x >>$S/data/in.csv; kill -0 ${node.agent.pid} && echo signalled
      cat $S/data/in.csv >$S/out/copy`;
    const task = await node.submit(script);
    t.true(await task.waits());
    const grants = ['--read', 'data/in.csv', '--create', 'out', ...flags];
    await task.approve(...grants);
    const { status } = await task.until(
      (pod) => isFinished(pod) || /be enforced/.test(firstStatus(pod).state.waiting?.message),
    );
    if (status.phase === 'Pending') {
      t.regex(firstStatus({ status }).state.waiting.message, /Landlock.*--allow unconfined/);
      await task.approve(...grants, '--allow', 'unconfined');
      t.like(await task.outcome(), { phase: 'Succeeded' });
      t.truthy(node.read('out/copy'));
      return void t.regex((await listReceipts(node))[0].predicate.isolation.notEnforced.join(), /^confinement: /);
    }
    const { phase, output } = await task.outcome();
    t.is(phase, 'Succeeded', output);
    t.notRegex(output, /row-4711|signalled/);
    t.deepEqual(['data/in.csv', 'out/copy'].map(node.read), ['granted\n', 'granted\n']);
    const [{ predicate }] = await listReceipts(node);
    t.true(predicate.isolation.mechanisms.includes('landlock'));
    t.regex(predicate.isolation.notEnforced.join(), /could see the names/);
  });
}

test('a task that runs in another cluster needs `unconfined`, and its receipt claims no confinement', async (t) => {
  const namespace = await plane.namespace();
  const settings = { runtime: { kind: 'kubernetes' }, forward: { kubeconfig: plane.admin.kubeconfig, namespace } };
  const node = await startNode('forwarded', { settings });
  node.own({ 'data/in.csv': 'rows' });
  const task = await node.submit('true');
  t.true(await task.waits());
  await task.approve('--read', 'data');
  await task.until((pod) => /another cluster.*--allow unconfined/.test(firstStatus(pod).state.waiting.message));
  await task.approve('--read', 'data', '--allow', 'unconfined');

  // No node serves that cluster, so the test reports the end.
  const backing: any = await waitFor(
    'its pod there',
    async () => (await plane.client.get(apiPath('v1', 'pods', namespace))).items[0],
  );
  const terminated = {
    exitCode: 0,
    reason: 'Completed',
    startedAt: '2025-01-02T15:04:05Z',
    finishedAt: '2025-01-02T15:04:06Z',
  };
  const [{ name, image }] = backing.spec.containers;
  const container = {
    name,
    image,
    imageID: '',
    containerID: 'test://1',
    ready: false,
    restartCount: 0,
    state: { terminated },
  };
  await plane.client.patch(apiPath('v1', 'pods', namespace, backing.metadata.name, 'status'), 'strategic', {
    status: { phase: 'Succeeded', containerStatuses: [container] },
  });
  await task.until(isFinished);
  const [{ predicate }, ...others] = await listReceipts(node);
  t.like(predicate, { outcome: 'Succeeded', containers: [{ exitCode: 0 }], isolation: { runtime: 'kubernetes' } });
  t.deepEqual([others, predicate.inputs, predicate.isolation.mechanisms], [[], [], []]);
  t.regex(predicate.isolation.notEnforced.join(), /confinement: pods run in another cluster/);
});
