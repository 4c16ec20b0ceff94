import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { runCommand, TestAgent } from '../support/agent.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { createRepository } from '../support/git.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite('root', 'busybox', 'git', 'kubectl', 'helm');

let archive;
/** It follows `folder`, and takes the plays of the tests that need no node of their own. */
let agent;
let folder;

const SERVE = 'trap exit TERM; sleep 999 & wait';
const json = (...objects) => objects.map((object) => JSON.stringify(object)).join('\n---\n');
const claimSpec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Mi' } } };
const claim = (name) => ({ apiVersion: 'v1', kind: 'PersistentVolumeClaim', metadata: { name }, spec: claimSpec });

function workload(kind, name, script, { container = {}, claimName, ...spec } = {}) {
  const isJob = kind === 'Job';
  const labels = { app: name };
  const volumeMounts = claimName || spec.volumeClaimTemplates ? [{ name: 'data', mountPath: '/data' }] : [];
  const podSpec = {
    restartPolicy: isJob ? 'Never' : 'Always',
    containers: [{ name: 'main', image: 'box:1', command: ['sh', '-c', script], volumeMounts, ...container }],
    volumes: claimName ? [{ name: 'data', persistentVolumeClaim: { claimName } }] : [],
  };
  const whole = {
    ...spec,
    template: { metadata: { labels }, spec: podSpec },
    selector: isJob ? null : { matchLabels: labels },
  };
  return { apiVersion: isJob ? 'batch/v1' : 'apps/v1', kind, metadata: { name }, spec: whole };
}

const play = ({ root }, input, ...flags) => runCommand(['play', '-', '--root-dir', root, ...flags], { input });
const listPods = async (node, prefix) =>
  (await node.control.json('/pods')).filter(({ pod }) => pod.metadata.name.startsWith(prefix));
const readClaim = ({ root }, path) => readFileSync(join(root, 'var/claims/default', path), 'utf8');

async function newAgent(flags = []) {
  const node = new TestAgent(flags);
  await node.cli('image', 'load', '-i', archive);
  return node;
}

test.before(async () => {
  archive = archiveFile({ 'box:1': busyboxImage() });
  folder = temporaryFolder();
  agent = await (await newAgent(['--manifests', folder])).start();
});

test.after.always(() => agent?.stop('SIGINT'));

test("a play ends with its Jobs and their result, and a Job's claim lasts until it is deleted", async (t) => {
  const script = 'echo $JOB_COMPLETION_INDEX >> /data/done; hostname';
  const sums = workload('Job', 'sum', script, { completionMode: 'Indexed', completions: 2, claimName: 'sums' });
  const failing = workload('Job', 'bad', 'exit 7', { backoffLimit: 0 });
  const { exitCode, stdout, stderr } = await play(
    agent,
    json(claim('sums'), sums, failing, workload('DaemonSet', 'side', SERVE)),
  );
  t.is(exitCode, 7);
  t.regex(stdout, /^sum-0-\w{5} \| sum-0\nsum-1-\w{5} \| sum-1$/);
  t.regex(stderr, /Job default\/bad: Failed: BackoffLimitExceeded/);
  t.regex(stderr, /Job default\/sum: Complete/);
  t.is(readClaim(agent, 'sums/done'), '0\n1\n');

  await waitForValue(() => listPods(agent, 'side'), []);
  t.is((await agent.cli('claims', 'rm', 'sums')).stdout, 'default/sums deleted');
  t.false(existsSync(join(agent.root, 'var/claims/default/sums')));
});

test('a replica that cannot start fails the play, and --timeout ends one that goes on', async (t) => {
  const container = { image: 'absent:1', imagePullPolicy: 'Never' };
  const [broken, endless] = await Promise.all([
    play(agent, json(workload('Deployment', 'broken', '', { container }), workload('Job', 'waits', SERVE))),
    play(agent, json(workload('Deployment', 'endless', SERVE)), '--timeout', '2s'),
  ]);
  t.deepEqual([broken.exitCode, endless.exitCode], [1, 124]);
  t.regex(broken.stderr, /broken-\w+-\w+: cannot start: .*absent:1/);
});

test('--dry-run lists what would run, refuses what this machine would, and leaves no trace', async (t) => {
  const absent = { root: join(temporaryFolder(), 'root') };
  const container = { envFrom: [{ secretRef: { name: 'login' } }] };
  const fine = await play(absent, json(workload('Deployment', 'web', '', { replicas: 2, container })), '--dry-run');
  t.regex(fine.stdout, /^Deployment +default +web +2$/m);
  t.regex(fine.stderr, /needs Secret default\/login/);
  const privileged = workload('Job', 'j', '', { container: { securityContext: { privileged: true } } });
  const refused = await play(absent, json(privileged), '--dry-run=client');
  t.regex(refused.stderr, /Job default\/j would be refused: .*allowPrivileged/);
  t.deepEqual([fine.exitCode, refused.exitCode, existsSync(absent.root)], [0, 1, false]);
});

test('-d needs no agent, --replace replaces, and --down leaves nothing but the claims', async (t) => {
  const node = await newAgent();
  const volumeClaimTemplates = [{ metadata: { name: 'data' }, spec: claimSpec }];
  const set = (word) =>
    json(workload('StatefulSet', 'db', `echo ${word} >> /data/log; ${SERVE}`, { replicas: 2, volumeClaimTemplates }));
  t.teardown(() => node.cli('play', '--down', '--all'));

  t.like(await play(node, set('one'), '-d', '--timeout', '2m'), {
    exitCode: 0,
    stderr: '==> StatefulSet default/db: ready',
  });
  t.regex(
    (await play(node, set('two'), '-d')).stderr,
    /an earlier play has left StatefulSet default\/db; add --replace/,
  );
  t.regex((await node.cli('claims', 'rm', 'data-db-0')).stderr, /in use by pod db-0/);
  await waitForValue(() => readClaim(node, 'data-db-0/log') + readClaim(node, 'data-db-1/log'), 'one\none\n');
  t.is((await play(node, set('two'), '-d', '--replace', '--timeout', '2m')).exitCode, 0);
  await waitForValue(() => readClaim(node, 'data-db-0/log') + readClaim(node, 'data-db-1/log'), 'one\ntwo\none\ntwo\n');

  // An agent takes over from the node in the background.
  const listContainers = async () =>
    (await listPods(node, 'db')).map(({ status }) => status.containerStatuses?.[0].containerID).sort();
  const before = await listContainers();
  const { pid } = await node.status();
  process.kill(pid);
  // It stops answering before it lets go of the root folder.
  await waitFor('the node to end', () => !existsSync(`/proc/${pid}`));
  await node.start();
  await waitForValue(listContainers, before);
  await node.stop();

  t.like(await play(node, set('two'), '--down'), { exitCode: 0, stderr: '==> StatefulSet default/db: removed' });
  t.regex((await node.cli('pods')).stderr, /no agent is running/);
  t.regex((await node.cli('claims')).stdout, /data-db-0.*\n.*data-db-1/);
});

test('-d does not call a pod ready that has failed', async (t) => {
  const { spec } = workload('Job', 'lost', 'exit 3', { container: { readinessProbe: { tcpSocket: { port: 1 } } } }).spec
    .template;
  const pod = json({ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'lost' }, spec });
  t.teardown(() => play(agent, pod, '--down'));
  t.is((await play(agent, pod, '-d')).stderr, '==> Pod default/lost: Failed');
});

test("an edit of a folder's Deployment waits for the new pod's readiness", async (t) => {
  const write = (word) => {
    const exec = { command: ['test', '-e', `/data/${word}`] };
    const web = workload('Deployment', 'roll', `echo ${word} && touch /data/one; ${SERVE}`, {
      container: { readinessProbe: { exec, periodSeconds: 1, timeoutSeconds: 30 } },
      claimName: 'roll',
    });
    writeFiles(folder, { 'roll.yaml': json(claim('roll'), web) });
  };
  const show = async () =>
    (await listPods(agent, 'roll'))
      .map(
        ({ pod, status }) =>
          `${pod.spec.containers[0].command[2].split(' ')[1]} ${status.phase} ${status.containerStatuses?.[0].ready}`,
      )
      .join();
  write('one');
  await waitForValue(show, 'one Running true');
  write('two');
  await waitForValue(show, 'one Running true,two Running false');
  writeFiles(join(agent.root, 'var/claims/default/roll'), { two: '' });
  await waitForValue(show, 'two Running true');
  t.deepEqual((await agent.status()).modules.find(({ name }) => name === 'manifests').report.faults, []);
});

test('a finished Job of a folder runs again, once, when it is restarted', async (t) => {
  const job = workload('Job', 'again', 'echo >> /data/runs', { completions: 3, parallelism: 3, claimName: 'again' });
  writeFiles(folder, { 'again.yaml': json(claim('again'), job) });
  const countEnds = () => agent.output().split('Job default/again is Complete').length - 1;
  await waitForValue(countEnds, 1);
  t.is((await agent.cli('restart', 'job/again')).exitCode, 0);
  await waitForValue(countEnds, 2);
  t.is(readClaim(agent, 'again/runs').length, 6);
});

for (const [name, place] of [
  ['swept', (manifest: string) => writeFiles(folder, { 'swept.yaml': manifest })],
  ['detached', (manifest: string) => play(agent, manifest, '-d')],
] as const) {
  test(`the finished Job ${name}, which has no pod left, can be restarted`, async (t) => {
    await place(json(workload('Job', name, 'sleep 1', { ttlSecondsAfterFinished: 0 })));
    const countEnds = () => agent.output().split(`Job default/${name} is Complete`).length - 1;
    await waitForValue(countEnds, 1);
    await waitForValue(() => listPods(agent, name), []);
    t.regex((await agent.cli('restart', `job/${name}`, '-n', 'other')).stderr, /has no pod job\//);
    t.is((await agent.cli('restart', `job/${name}`)).stdout, `Job default/${name} is restarting`);
    await waitForValue(countEnds, 2);
  });
}

test('the chart that helm create makes plays until it is stopped, without its test hook', async (t) => {
  const cwd = temporaryFolder();
  await execa('helm', ['create', 'site'], { cwd });
  const { stdout: manifests } = await execa('helm', ['template', 'my', 'site', '--set=image.tag=1'], { cwd });
  const Cmd = ['sh', '-c', 'trap exit TERM; echo served > /tmp/index.html; httpd -f -h /tmp & wait'];
  await agent.cli('image', 'load', '-i', archiveFile({ 'nginx:1': busyboxImage({ Cmd }) }));

  const playing = play(agent, manifests);
  t.teardown(() => playing.kill());
  const fetch = () => agent.cli('exec', 'deployment/my-site', '--', 'wget', '-qO-', 'http://my-site');
  await waitFor('a ready pod', async () => (await listPods(agent, 'my-site'))[0].status.containerStatuses[0].ready);
  await waitForValue(async () => (await fetch()).stdout, 'served');
  playing.kill('SIGINT');
  const { exitCode, stderr } = await playing;
  t.is(exitCode, 130);
  t.regex(stderr, /Pod my-site-test-connection is left out: it is Helm's test hook/);
});

test('status, pods and why give the line of a manifest that was refused', async (t) => {
  const own = temporaryFolder({
    'typo.yaml': json(
      claim('typo'),
      workload('Job', 'typo', '', { container: { resources: { limits: { memroy: '64Mi' } } } }),
    ),
  });
  const node = await new TestAgent(['--manifests', own]).start();
  t.teardown(() => node.stop());
  for (const args of [['status'], ['pods'], ['why', 'job/typo']]) {
    const { stdout, stderr } = await node.cli(...args);
    t.regex(stdout + stderr, /typo\.yaml:3:\d+: .*memroy is not a known resource; did you mean memory\?/);
  }
  t.is((await node.cli('pods', '--json')).stdout, '[]');
});

const kustomized = (word) => ({
  'base/job.yaml': json(
    workload('Job', 'say', 'echo $WORD', { container: { envFrom: [{ configMapRef: { name: 'words' } }] } }),
  ),
  'base/words.env': `WORD=${word}\n`,
  'base/kustomization.yaml': 'resources: [job.yaml]\nconfigMapGenerator: [{name: words, envs: [words.env]}]',
  'site/kustomization.yaml': 'resources: [../base]\nnamePrefix: site-',
});

test('a kustomization is built for a play, or the message names the program that it needs', async (t) => {
  const args = ['play', '-q', join(temporaryFolder(kustomized('built')), 'site'), '--root-dir', agent.root];
  t.like(await runCommand(args), { exitCode: 0, stdout: 'built' });
  t.regex(
    (await runCommand(args, { env: { PATH: '/absent' } })).stderr,
    /needs kustomize or kubectl on the PATH; install one/,
  );
});

test('a kustomization is built from a folder and from git, and again when its base changes', async (t) => {
  const own = temporaryFolder(kustomized('one'));
  const remote = await createRepository();
  const fromGit = (word) => ({
    ...kustomized(word),
    'site/kustomization.yaml': 'resources: [../base]\nnamePrefix: git-',
  });
  await remote.push(fromGit('one'));
  const flags = [
    '--manifests',
    join(own, 'site'),
    '--git-url',
    remote.url,
    '--git-path=site',
    '--git-poll-interval=200ms',
  ];
  const node = await (await newAgent(flags)).start();
  t.teardown(() => node.stop('SIGINT'));
  const readOutputs = async () => {
    const done = (await listPods(node, '')).filter(({ status }) => status.phase === 'Succeeded');
    const logs = done.map(({ pod }) =>
      node.control.stream('/logs', { query: { uid: pod.metadata.uid, container: 'main' } }),
    );
    return (await Promise.all(logs.map(async (log) => (await log).toArray()))).join('');
  };
  await waitForValue(readOutputs, 'one\none\n');
  writeFiles(own, { 'base/words.env': 'WORD=two\n' });
  await remote.push(fromGit('two'));
  await waitForValue(readOutputs, 'two\ntwo\n');
  t.regex(node.output(), /Job default\/git-say is Complete/);
});
