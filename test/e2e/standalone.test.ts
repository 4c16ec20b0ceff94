import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { agentProgram, runCommand, TestAgent } from '../support/agent.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite('root', 'busybox', 'script');
let archive;
let agent;
let folder;
let shared;

const container = (script, name = 'main') => ({
  name,
  image: 'box:1',
  command: ['sh', '-c', script],
  volumeMounts: [{ name: 'shared', mountPath: '/shared' }],
});
const pod = (name, script, spec = {}, namespace?) => {
  const volumes = [{ name: 'shared', hostPath: { path: shared } }];
  const whole = { restartPolicy: 'Never', containers: [container(script)], volumes, ...spec };
  return `${JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { name, namespace }, spec: whole })}\n---\n`;
};
const serviceScript = (name) =>
  `trap 'echo stop ${name} >> /shared/$HOSTNAME; exit' TERM; echo start ${name} >> /shared/$HOSTNAME; echo up; sleep 999 & wait`;
const service = (name, version = '') => pod(name, serviceScript(version), { restartPolicy: 'Always', hostname: name });
const noted = (name) => readFileSync(join(shared, name), 'utf8');
const play = (root, input, ...flags) => runCommand(['play', '-', '--root-dir', root, ...flags], { input });
const podsOf = async (node) => JSON.parse((await node.cli('pods', '--json')).stdout);

async function newAgent(flags = []) {
  const node = new TestAgent(flags);
  await node.cli('image', 'load', '-i', archive);
  return node;
}

test.before(async () => {
  [archive, shared] = [archiveFile({ 'box:1': busyboxImage() }), temporaryFolder()];
  folder = temporaryFolder({
    'web.yaml': service('web') + pod('twin', 'echo a', {}, 'a') + pod('twin', 'echo b', {}, 'b'),
  });
  agent = await (await newAgent(['--manifests', folder])).start();
  await waitFor('the service', () => noted('web'));
});

test.after.always(() => agent?.stop('SIGINT'));

test('play needs no agent, runs again when asked again, and leaves its log', async (t) => {
  const { root } = await newAgent();
  const job = pod('job', 'echo run >> /shared/job; cat /shared/job; exit 7');
  t.like(await play(root, job), { exitCode: 7, stdout: 'run' });
  const second = await play(root, job);
  t.like(second, { exitCode: 7, stdout: 'run\nrun' });
  t.regex(second.stderr, /^==> job: Failed after [\d.]+ s: exit code 7$/m);
  t.is((await runCommand(['logs', 'job', '--root-dir', root])).stdout, 'run\nrun');
});

test('Ctrl-C stops the pods of a play, and meanwhile a second play is told why it cannot run', async (t) => {
  const { root } = await newAgent();
  const playing = play(root, service('played'));
  await waitFor('the service', () => noted('played'));
  t.regex((await play(root, pod('other', 'true'))).stderr, /another "agent play"/);
  playing.kill('SIGINT');
  t.like(await playing, { exitCode: 130, stdout: 'up' });
  t.is(noted('played'), 'start\nstop\n');
});

test('play beside a running agent labels lines, follows restarts, and leaves no pod behind', async (t) => {
  const retried = 'echo $WORD; [ -e /shared/tried ] || { touch /shared/tried; exit 1; }';
  const main = { ...container(retried), env: [{ name: 'WORD', valueFrom: { secretKeyRef: { name: 's', key: 'k' } } }] };
  const spec = { restartPolicy: 'OnFailure', initContainers: [container('printf first', 'init')], containers: [main] };
  const secret = '{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: again}}';
  const result = await play(agent.root, pod('steps', '', spec) + secret);
  t.like(result, { exitCode: 0, stdout: 'steps/init | first\nsteps/main | again\nsteps/main | again' });
  t.false((await podsOf(agent)).some(({ name }) => name === 'steps'));
});

test("play exits with the first failure's code", async (t) => {
  const late = pod('late', 'until [ -e /shared/go ]; do sleep 0.1; done; exit 3');
  const playing = play(agent.root, late + pod('early', 'exit 4') + pod('fine', 'true'));
  playing.stderr.on('data', (text) => String(text).includes('early: Failed') && writeFiles(shared, { go: '' }));
  t.is((await playing).exitCode, 4);
});

test('play gives up a pod that can never start, and says why', async (t) => {
  const noImage = pod('no-image', '', { containers: [{ name: 'c', image: 'absent:1', imagePullPolicy: 'Never' }] });
  const noVolume = pod('no-volume', 'true', { volumes: [{ name: 'shared', configMap: { name: 'absent' } }] });
  const { exitCode, stderr } = await play(agent.root, noImage + noVolume, '--quiet');
  t.is(exitCode, 1);
  t.regex(stderr, /no-image: cannot start: .*absent:1/);
  t.regex(stderr, /no-volume: cannot start: .*"absent" not found/);
});

test('play runs nothing from a faulty file', async (t) => {
  t.like(await play(agent.root, `${pod('good', 'true')}apiVersion: v1\nkind: Pod\nmetadata: {name: Bad}`), {
    exitCode: 1,
    stderr:
      'agent: standard input:5:12: metadata.name must be at most 253 lower-case letters, digits, "-" and ".", with a letter or digit at each end',
  });
});

test('pods and logs find a pod by as little as names it', async (t) => {
  t.regex((await agent.cli('pods')).stdout, /^default +web +1\/1 +Running +0 +\d+[sm] +manifests$/m);
  t.is((await agent.cli('logs', '-f', 'b/twin')).stdout, 'b');
  t.regex((await agent.cli('logs', 'twin')).stderr, /in each of a, b; choose one with -n/);
  t.regex((await agent.cli('logs', 'wbe')).stderr, /no pod wbe; it has .*web/);
});

test('exec passes input and the exit code, and with -it a terminal', async (t) => {
  const exec = ['--root-dir', agent.root, 'exec', '-i', 'web', '--', 'sh', '-c', 'cat; echo --help >&2; exit 9'];
  t.like(await runCommand(exec, { input: 'typed' }), { exitCode: 9, stdout: 'typed', stderr: '--help' });
  const inside = 'until [ "$(stty size)" = "31 101" ]; do sleep 0.1; done; echo sized';
  const line = `stty rows 31 cols 101; ${process.execPath} ${agentProgram} --root-dir ${agent.root} exec -it web -- sh -c '${inside}'`;
  t.regex((await execa('script', ['-qec', line, '/dev/null'])).stdout, /sized/);
});

test('a folder is followed through edits, a crash and Ctrl-C, and no job runs twice', async (t) => {
  const own = temporaryFolder({
    'job.yaml': pod('once', 'echo ran >> /shared/once'),
    'app.yaml': service('app', 'v1'),
  });
  const node = await (await newAgent(['--manifests', own])).start();
  const phases = async () => (await node.control.json('/pods')).map(({ status }) => status.phase).sort();
  await waitForValue(() => noted('app'), 'start v1\n');
  await waitForValue(phases, ['Running', 'Succeeded']);

  await node.stop('SIGKILL');
  writeFiles(own, { 'app.yaml': service('app', 'v2').slice(0, 90) });
  await node.start();
  t.regex(node.output(), /app\.yaml:1:\d+: not valid YAML/);
  t.deepEqual(await phases(), ['Running', 'Succeeded']);

  writeFiles(own, { 'app.yaml': service('app', 'v2') });
  await waitForValue(() => noted('app'), 'start v1\nstop v1\nstart v2\n');
  await node.restart('SIGINT');
  await waitForValue(() => noted('app'), 'start v1\nstop v1\nstart v2\nstop v2\nstart v2\n');
  await waitForValue(phases, ['Running', 'Succeeded']);
  t.is(noted('once'), 'ran\n');

  for (const name of readdirSync(own)) rmSync(join(own, name));
  await waitForValue(phases, []);
  t.is(await node.stop(), 0);
});
