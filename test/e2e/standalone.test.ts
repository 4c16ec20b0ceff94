import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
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

test('play passes on both streams byte for byte, and keeps them apart', async (t) => {
  const input = pod('bytes', `printf 'a\\r\\n\\377\\0b\\r'; printf 'c\\r\\nd' >&2`);
  const args = [agentProgram, 'play', '-q', '-', '--root-dir', agent.root];
  const { stdout, stderr } = await execa(process.execPath, args, {
    input,
    encoding: 'latin1',
    stripFinalNewline: false,
  });
  t.deepEqual([stdout, stderr], ['a\r\n\xff\0b\r', 'c\r\nd']);
});

test('play loses nothing to a reader that waits through many rotations, and then trims the log', async (t) => {
  const { root } = await newAgent();
  const own = temporaryFolder({
    'skiff.yaml': 'pods: {logs: {maxSize: 64Ki, maxFiles: 2}}',
    'pod.yaml': pod('flood', 'seq 200000; touch /shared/flooded'),
  });
  const command = `${process.execPath} ${agentProgram} play -q pod.yaml --config skiff.yaml --root-dir ${root}`;
  const reader = `until [ -e ${shared}/flooded ]; do sleep 0.1; done; cksum`;
  const { stdout } = await execa('sh', ['-c', `${command} | { ${reader}; }`], { cwd: own, timeout: 120_000 });
  t.is(stdout, (await execa('sh', ['-c', 'seq 200000 | cksum'])).stdout);
  const files = readdirSync(join(root, 'var/stdout/pods'), { recursive: true });
  t.is(files.filter((name) => name.includes('0.log')).length, 2);
});

test('play runs nothing if an object needs a cluster, unless it is skipped', async (t) => {
  const other = (apiVersion, kind) => `${JSON.stringify({ apiVersion, kind, metadata: { name: 'x' } })}\n---\n`;
  const others = other('networking.k8s.io/v1', 'Ingress') + other('example.com/v1', 'Task') + other('v1', 'Namespace');
  const refused = await play(agent.root, others + pod('beside', 'touch /shared/beside'));
  t.is(refused.exitCode, 1);
  t.regex(
    refused.stderr,
    /Ingress x cannot run here.*\n.*Task x cannot run here.*\nnothing was run.*--skip Ingress,Task$/,
  );
  t.false(existsSync(join(shared, 'beside')));
  t.is((await play(agent.root, others + pod('beside', 'true'), '--skip', 'Ingress,Task')).exitCode, 0);
});

test('play gives up a program that cannot be executed, whatever the restart policy', async (t) => {
  const containers = [{ name: 'c', image: 'box:1', command: ['absent'] }];
  const { exitCode, stderr } = await play(agent.root, pod('no-program', '', { restartPolicy: 'Always', containers }));
  t.is(exitCode, 128);
  t.regex(stderr, /cannot execute "absent"[^]*no-program: cannot start/);
});

test('play gives up a pod whose network cannot be made', async (t) => {
  const network = { cniVersion: '1.0.0', name: 'net', plugins: [{ type: 'absent' }] };
  const cni = temporaryFolder({ '10-net.conflist': JSON.stringify(network) });
  const { root } = await newAgent();
  const { exitCode, stderr } = await play(root, pod('no-network', 'true'), '--cni-conf-dir', cni, '--cni-bin-dir', cni);
  t.is(exitCode, 1);
  t.regex(stderr, /no-network: cannot start: .*absent/);
});

test('a pod whose source was dropped is listed, outlasts Ctrl-C, and is stopped and restarted by command', async (t) => {
  const node = await (await newAgent(['--manifests', temporaryFolder({ 'a.yaml': service('left') })])).start();
  await waitFor('the service', () => noted('left'));
  await node.stop();
  const bare = await new TestAgent([], { root: node.root }).start();
  await waitFor('the pod to be listed', async () => (await podsOf(bare)).length > 0, { seconds: 20 });
  t.like(await podsOf(bare), [{ name: 'left', phase: 'Running', reason: 'SourceNotFollowed' }]);
  t.is((await bare.cli('exec', 'left', '--', 'echo', 'here')).stdout, 'here');
  t.regex((await bare.cli('restart', 'left')).stderr, /does not follow the source/);
  await bare.stop('SIGINT');
  t.is(noted('left'), 'start\n');

  t.like(await bare.cli('stop', 'left'), { exitCode: 0, stdout: 'default/left stopped' });
  t.is(noted('left'), 'start\nstop\n');
  await node.start();
  t.like(await podsOf(node), [{ phase: 'Failed', reason: 'Stopped' }]);
  await node.cli('restart', 'left');
  await waitForValue(() => noted('left'), 'start\nstop\nstart\n');
  await node.stop('SIGINT');
});

test('a finished job whose file goes and comes back runs again only by command', async (t) => {
  const files = { 'job.yaml': pod('back', 'echo ran | tee -a /shared/back') };
  const own = temporaryFolder(files);
  const node = await (await newAgent(['--manifests', own])).start();
  t.teardown(() => node.stop('SIGINT'));
  const phases = async () => (await podsOf(node)).map(({ phase }) => phase);
  await waitForValue(phases, ['Succeeded']);
  rmSync(join(own, 'job.yaml'));
  await waitForValue(phases, []);
  writeFiles(own, files);
  await waitForValue(phases, ['Succeeded']);
  t.is(noted('back'), 'ran\n');
  t.is((await node.cli('logs', 'back')).stdout, 'ran');
  await node.cli('restart', 'back');
  await waitForValue(() => noted('back'), 'ran\nran\n');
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
