// The commands that people know from kubectl and podman, against one agent.
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { connect } from 'node:net';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { execa } from 'execa';
import { agentProgram, TestAgent } from '../support/agent.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { freePort } from '../support/ports.js';
import { suite } from '../support/suite.js';
import { waitFor } from '../support/wait.js';

const test = suite('root', 'busybox');
let agent: TestAgent;
let folder: string;
let port: number;

const container = (name: string, script: string, more = {}) => ({
  name,
  image: 'box:1',
  command: ['sh', '-c', script],
  ...more,
});
const pod = (name: string, containers: object[], spec = {}, labels = {}) => ({
  [`${name}.json`]: JSON.stringify({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name, labels },
    spec: { restartPolicy: 'Never', terminationGracePeriodSeconds: 1, containers, ...spec },
  }),
});
const phase = async (name: string) => (await agent.cli('pods', name, '--no-headers')).stdout.split(/ +/)[3];
const inWeb = async (script: string) => (await agent.cli('exec', 'web', '--', 'sh', '-c', script)).stdout;

/** A command that goes on until the test ends. */
function launch(t, ...args: string[]) {
  const child = execa(process.execPath, [agentProgram, '--root-dir', agent.root, ...args], { reject: false });
  t.teardown(() => child.kill());
  let output = '';
  child.stdout.on('data', (chunk) => (output += chunk));
  return { child, shows: (pattern: RegExp) => waitFor(`${pattern} in the output`, () => pattern.exec(output)) };
}

test.before(async () => {
  port = await freePort();
  const ports = [{ name: 'count', containerPort: port }];
  folder = temporaryFolder({
    ...pod('web', [container('main', `nc -ll -p ${port} -e wc -c`, { ports })], { hostNetwork: true }, { app: 'web' }),
    ...pod('pair', [container('a', 'printf one'), container('b', 'echo two')], {}, { app: 'pair' }),
  });
  const settings = 'pods: {restartBackoff: {initial: 10ms}, logs: {folder: output}}';
  const config = join(temporaryFolder({ config: settings }), 'config');
  agent = new TestAgent(['--manifests', folder, '--config', config]);
  await agent.cli('load', '-i', archiveFile({ 'box:1': busyboxImage() }));
  await agent.start();
  await waitFor('the pods', async () => (await phase('web')) === 'Running' && (await phase('pair')) === 'Succeeded');
});

test.after.always(() => agent?.stop());

test('pods are listed wide, by name and by label', async (t) => {
  const wide = await agent.cli('get', 'pods', '-A', '-o', 'wide', '-l', 'app=web');
  t.regex(
    wide.stdout,
    new RegExp(`IP +PORTS +IMAGES\\ndefault +web +1/1 +Running .* [\\d.]+ +${port}->${port} +box:1$`),
  );
  t.is((await agent.cli('ps', '-a', '-o', 'name', '-l', 'app,app!=web,app!=twins')).stdout, 'pod/pair');
  t.like(await agent.cli('pods', '-l', 'app in (a)'), { exitCode: 2 });
});

test('pods -w and events -w show a pod that comes later', async (t) => {
  const [pods, events] = [launch(t, 'pods', '-w', 'web', 'late'), launch(t, 'events', '-w', 'web', 'late')];
  await Promise.all([pods.shows(/web/), events.shows(/web/)]);
  writeFiles(folder, pod('late', [container('main', 'exit 3')]));
  t.truthy(await pods.shows(/late +0\/1 +Failed .*exit code 3/));
  t.truthy(await events.shows(/Normal +Started +default\/late +main/));
});

test('events are filtered by pod and type', async (t) => {
  const events = JSON.parse((await agent.cli('events', '--for', 'pod/web', '--types', 'normal', '--json')).stdout);
  t.deepEqual(
    events.map(({ pod: name, reason }) => `${name} ${reason}`),
    ['web Pulled', 'web Created', 'web Started'],
  );
});

test('logs -f shows every run once, and ends with the last', async (t) => {
  const script =
    'echo >> /v/runs; n=$(wc -l < /v/runs); echo run $n; until [ -e /v/go ]; do sleep 0.1; done; [ $n = 4 ]';
  const main = container('main', script, { volumeMounts: [{ name: 'v', mountPath: '/v' }] });
  const shared = temporaryFolder();
  const volumes = [{ name: 'v', hostPath: { path: shared } }];
  writeFiles(folder, pod('flaky', [main], { restartPolicy: 'OnFailure', volumes }));
  await waitFor('its start', async () => (await phase('flaky')) === 'Running');
  const logs = launch(t, 'logs', '-f', 'flaky');
  await logs.shows(/run 1/);
  writeFiles(shared, { go: '' });
  t.like(await logs.child, { exitCode: 0, stdout: 'run 1\nrun 2\nrun 3\nrun 4' });
});

test('the lines of several containers say whose they are', async (t) => {
  for (const args of [
    ['pair', '--all-containers'],
    ['-f', '-l', 'app=pair'],
  ]) {
    const { stdout } = await agent.cli('logs', ...args);
    t.deepEqual(stdout.split('\n').toSorted(), ['[pod/pair/a] one', '[pod/pair/b] two']);
  }
  t.is((await agent.cli('logs', 'pair', 'b')).stdout, 'two');
});

test('logs of selected pods refuses a container that none has', async (t) => {
  t.like(await agent.cli('logs', '-l', 'app=pair', '-c', 'c'), {
    exitCode: 1,
    stderr: 'agent: none of these pods has a container c',
  });
});

test("why and logs find the agent's folder of logs without its configuration", async (t) => {
  writeFiles(folder, pod('brief', [container('main', 'echo last words; exit 3')]));
  await waitFor('its end', async () => (await phase('brief')) === 'Failed');
  t.regex((await agent.cli('why', 'brief')).stdout, /Output +last words/);
  rmSync(join(folder, 'brief.json'));
  await waitFor('its removal', async () => (await agent.cli('pods', 'brief')).exitCode === 1);
  t.is((await agent.cli('logs', 'brief')).stdout, 'last words');
});

test("play -d through a root folder's link starts its node on that root folder", async (t) => {
  const root = temporaryFolder({ 'c.yaml': '{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}' });
  const link = join(root, 'var/agent/tools/agent-play');
  mkdirSync(dirname(link), { recursive: true });
  symlinkSync(agentProgram, link);
  const play = (flag: string) => execa(link, [flag, join(root, 'c.yaml')], { reject: false });
  t.like(await play('-d'), { exitCode: 0, stderr: '' });
  t.like(await play('--down'), { exitCode: 0, stderr: '==> ConfigMap default/c: removed' });
});

test('cp renames, or copies into a folder, both ways', async (t) => {
  const here = temporaryFolder({ 'in put/@a': 'A', 'in put/sub/-b': 'B'.repeat(3_000_000) });
  t.like(await agent.cli('cp', join(here, 'in put'), 'web:/tmp/renamed'), { exitCode: 0, stderr: '' });
  t.like(await agent.cli('cp', join(here, 'in put/@a'), 'web:/tmp'), { exitCode: 0 });
  t.is(await inWeb('cat /tmp/renamed/@a /tmp/@a; wc -c < /tmp/renamed/sub/-b'), 'AA3000000');

  t.like(await agent.cli('cp', 'web:/tmp/renamed', here), { exitCode: 0, stderr: '' });
  t.like(await agent.cli('cp', 'default/web:/tmp/renamed/sub/-b', join(here, 'c')), { exitCode: 0 });
  t.is(readFileSync(join(here, 'renamed/@a'), 'utf8'), 'A');
  t.is(statSync(join(here, 'c')).size, 3_000_000);

  const into = temporaryFolder();
  t.like(await agent.cli('cp', `${here}/in put/sub/..`, 'web:/tmp/renamed/sub'), { exitCode: 0, stderr: '' });
  t.like(await agent.cli('cp', 'web:/tmp/renamed/sub/sub/..', into), { exitCode: 0, stderr: '' });
  t.deepEqual(readdirSync(into), ['-b', '@a', 'sub']);
});

test('cp takes no link and no set-ID bit from a pod, and replaces nothing when it fails', async (t) => {
  await inWeb('mkdir /tmp/odd; cd /tmp/odd; echo x > tool; chmod 4755 tool; ln tool twin; ln -s /etc link');
  const here = temporaryFolder({ kept: 'mine' });
  t.regex((await agent.cli('cp', 'web:/tmp/odd', join(here, 'out'))).stderr, /left out .*odd\/link/);
  t.deepEqual(readdirSync(join(here, 'out')), ['tool', 'twin']);
  t.is(statSync(join(here, 'out/tool')).mode & 0o7000, 0);

  t.regex((await agent.cli('cp', 'web:/nosuch', join(here, 'kept'))).stderr, /cannot copy .*No such file/);
  t.regex((await agent.cli('cp', 'web:/tmp/odd', join(here, 'kept'))).stderr, /kept is a file/);
  t.is(readFileSync(join(here, 'kept'), 'utf8'), 'mine');
  t.like(await agent.cli('cp', 'web:/tmp/odd', join(here, 'no/such/folder')), { exitCode: 1 });
  t.false(existsSync(join(here, 'no')));
});

test("port-forward carries a half-closed connection, and refuses the pod's own port", async (t) => {
  const [, local] = await launch(t, 'port-forward', 'web', ':count').shows(/Forwarding from 127.0.0.1:(\d+)/);
  const socket = connect({ host: '127.0.0.1', port: Number(local), allowHalfOpen: true });
  await once(socket, 'connect');
  t.is(await text(socket.end('12345')), '5\n');
  t.regex((await agent.cli('port-forward', 'web', `${port}`)).stderr, /connect to it directly/);
});

test('a pod is stopped, which ends its port-forward, and restarted', async (t) => {
  writeFiles(folder, pod('idle', [container('main', 'sleep 999')]));
  t.teardown(() => rmSync(join(folder, 'idle.json')));
  await waitFor('its start', async () => (await phase('idle')) === 'Running');
  const forward = launch(t, 'port-forward', 'idle', ':1');
  await forward.shows(/Forwarding/);
  t.is((await agent.cli('pod', 'stop', 'idle')).stdout, 'default/idle stopped');
  t.like(await forward.child, { exitCode: 1, stderr: 'agent: pod idle has ended' });
  t.is((await agent.cli('restart', 'pod/idle')).stdout, 'default/idle is restarting');
  await waitFor('its new start', async () => (await phase('idle')) === 'Running');
});

test('version names the running agent too', async (t) => {
  t.regex((await agent.cli('version')).stdout, /^Skiff (\S+) \(Node.js .*\)\nThe running agent is \1\.$/);
});

test("a workload's name means all its pods", async (t) => {
  const template = {
    metadata: { labels: { app: 'twins' } },
    spec: { containers: [container('c', 'echo up; sleep 999')] },
  };
  const spec = { replicas: 2, selector: { matchLabels: { app: 'twins' } }, template };
  const deployment = { apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name: 'twins' }, spec };
  writeFiles(folder, { 'twins.json': JSON.stringify(deployment) });
  await waitFor('both', async () => (await agent.cli('pods', 'deploy/twins')).stdout.match(/Running/g)?.length === 2);
  t.truthy(await launch(t, 'logs', '-f', 'deployment/twins').shows(/^(?:\[pod\/twins-\S+\/c\] up\n){2}$/));
});
