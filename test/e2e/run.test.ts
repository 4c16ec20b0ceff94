// `agent run` with no control plane, as its supervisor and its operator see it.
import { once } from 'node:events';
import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { execa } from 'execa';
import { startAgent, TestAgent } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';
import { freePort } from '../support/ports.js';
import { startProgram } from '../support/programs.js';
import { suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite('root', 'promtool', 'perl');

/** Node.js has no datagram sockets of this family. */
const PRINT_DATAGRAMS =
  '$| = 1; $s = IO::Socket::UNIX->new(Type => SOCK_DGRAM, Local => shift); print $m while sysread $s, $m, 99';

/** Leaves a file behind when it is asked to stop. */
function serviceIn(folder: string) {
  const script = 'trap "touch /out/stopped; exit" TERM; touch /out/started; while :; do sleep 1 & wait; done';
  const container = { name: 'main', image: 'machine:1', command: ['sh', '-c', script] };
  const spec = {
    containers: [{ ...container, volumeMounts: [{ name: 'out', mountPath: '/out' }] }],
    volumes: [{ name: 'out', hostPath: { path: folder } }],
  };
  return JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'service' }, spec });
}

const out = temporaryFolder();
const folder = temporaryFolder({ 'pods/service.json': serviceIn(out) });
const configFile = join(folder, 'skiff.yaml');
const SETTINGS = 'node: {name: alone}\npods: {manifests: pods}\nimages: {builtin: [{name: "machine:1"}]}\n';
let agent: TestAgent;
let port: number;

async function get(path: string) {
  const response = await fetch(`http://127.0.0.1:${port}${path}`);
  return `${response.status} ${await response.text()}`;
}

const service = async () => JSON.parse((await agent.cli('pods', '--json')).stdout)[0];

test.before(async () => {
  port = await freePort();
  writeFileSync(configFile, SETTINGS);
  const flags = ['--config', configFile, '--log-file', join(folder, 'agent.log'), '--health-listen', String(port)];
  agent = await startAgent(flags);
  await agent.waitUntil('the service to run', () => existsSync(join(out, 'started')));
});
test.after.always(() => agent.stop('SIGINT'));

test.serial('status lists every module, also through the link in the root folder', async (t) => {
  const { stdout } = await execa(join(agent.root, 'var/agent/tools/agent-status'));
  t.regex(stdout, /^Node alone is ready\.\n[^]*\nMODULE +STATE +STARTS +INPUTS +ERROR\n/);
  t.regex(stdout, /\nmanifests +started +1 +pods$/m);
  t.deepEqual(
    (await agent.status()).modules.filter(({ state, error }) => state !== 'started' || error),
    [],
  );
});

test.serial('the health port answers probes, and has no profiles unless asked to', async (t) => {
  t.is(await get('/healthz'), '200 ok');
  t.is(await get('/liveness'), '200 OK: probe liveness\n');
  t.regex(await get('/startup?detailed=true'), /^200 OK: probe startup\n(\+ [-a-z]+\n)+$/);
  t.regex(await get('/readiness?detailed=maybe'), /^400 /);
  for (const path of ['/debug/pprof/profile', '/debug/heap-snapshot', '/status']) t.regex(await get(path), /^404 /);
});

test.serial('promtool accepts the metrics', async (t) => {
  await agent.waitUntil('the pod to count', async () => (await get('/metrics')).includes('\nkubelet_running_pods 1\n'));
  const metrics = (await get('/metrics')).slice(4);
  t.regex(metrics, /^kubelet_pod_start_duration_seconds_count 1$/m);
  t.regex(metrics, /^skiff_module_starts_total\{module="runtime"\} 1$/m);
  t.like(await execa('promtool', ['check', 'metrics'], { input: metrics, reject: false }), { exitCode: 0, stderr: '' });
});

test.serial('profiles are taken through the control socket', async (t) => {
  for (const [kind, part] of Object.entries({ cpu: 'nodes', heap: 'head' })) {
    const file = join(folder, kind);
    t.is((await agent.cli('profile', kind, '--seconds', '0.05', '-o', file)).exitCode, 0);
    t.truthy(JSON.parse(readFileSync(file, 'utf8'))[part]);
  }
});

test.serial('log levels change live, by command and with the file, and a broken file changes nothing', async (t) => {
  const levels = async (...words: string[]) => JSON.parse((await agent.cli('log-level', '--json', ...words)).stdout);
  t.like(await levels('warn', 'pods=debug'), { levels: '<root>=warn;pods=debug', modules: { engine: 'warn' } });

  writeFileSync(configFile, `${SETTINGS}log: {level: loud}`);
  t.like(await agent.cli('reload'), { exitCode: 1, stdout: '' });
  t.regex((await agent.status()).modules.find(({ name }) => name === 'reload')?.error ?? '', /skiff\.yaml:4:7: log\./);

  writeFileSync(configFile, `${SETTINGS}log: {level: node=error}\npolicy: {allowPrivileged: true}`);
  await waitForValue(
    async () => (await agent.control.json<{ levels: string }>('/log-level')).levels,
    '<root>=info;node=error',
  );
  t.is((await agent.cli('reload')).stdout, 'policy.allowPrivileged takes effect at the next start');
  t.regex(readFileSync(join(folder, 'agent.log'), 'utf8'), /"module":"reload","msg":"log levels are now/);
});

test.serial('a second agent is refused', async (t) => {
  const { exitCode, stderr } = await agent.cli('run');
  t.is(exitCode, 1);
  t.regex(stderr, new RegExp(`^agent: another agent \\(process ${agent.pid}\\) is already running on [^\n]*$`));
  t.true((await agent.status()).ready);
});

test.serial('SIGTERM leaves the pods running, and Ctrl-C stops them first', async (t) => {
  const { containerID } = (await service()).status.containerStatuses[0];
  t.is(await agent.stop('SIGTERM'), 0);
  t.notRegex(agent.output(), /leaving without waiting/);
  await agent.start();
  await waitFor('the pod to be taken up', async () => (await service()).phase === 'Running');
  t.like((await service()).status.containerStatuses, [{ containerID, restartCount: 0 }]);
  t.false(existsSync(join(out, 'stopped')));

  t.is(await agent.stop('SIGINT'), 0);
  t.true(existsSync(join(out, 'stopped')));
});

test('systemd is told, and the environment and the template are applied first', async (t) => {
  const home = temporaryFolder({ 'template.yaml': 'node: {maxPods: 7}', 'skiff.yaml': 'edited: true' });
  const socket = join(home, 'notify');
  const systemd = startProgram('perl', ['-MIO::Socket::UNIX', '-e', PRINT_DATAGRAMS, socket]);
  t.teardown(() => systemd.stop());
  await systemd.waitUntil('to listen', () => existsSync(socket));

  const flags = [
    '--config-template',
    'template.yaml',
    '--config',
    'skiff.yaml',
    '--append-env',
    'SKIFF_NODE_NAME=$A-b',
  ];
  const supervised = await startAgent(flags, { cwd: home, env: { NOTIFY_SOCKET: socket, A: 'a' } });
  await waitForValue(() => systemd.output(), 'READY=1');
  t.is((await supervised.status()).node, 'a-b');
  t.is(readFileSync(join(home, 'skiff.yaml'), 'utf8'), 'node: {maxPods: 7}');
  t.is(statSync(join(home, 'skiff.yaml')).mode & 0o777, 0o600);
  t.is(await supervised.stop(), 0);
  await waitForValue(() => systemd.output(), 'READY=1STOPPING=1');
});

test('with no runtime and a silent API server it says so, sends its log, and still stops when told', async (t) => {
  let received = '';
  const server = createHttpServer((request, response) => {
    if (request.url !== '/log') return;
    request.on('data', (lines) => (received += lines)).on('end', () => response.end());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const cwd = temporaryFolder({ 'skiff.yaml': `featureFlags: [trial]\nlog: {remote: {url: "${url}/log"}}` });
  const flags = [
    '--config',
    'skiff.yaml',
    '--api-server',
    url,
    '--runtime',
    'runc',
    '--containerd',
    `${cwd}/absent.sock`,
  ];

  const stuck = new TestAgent(flags, { cwd }).launch();
  await stuck.waitUntil('the causes', async () =>
    /^runtime: .*absent\.sock.*; registration: .*; api-pods: /.test((await stuck.status()).notReady ?? ''),
  );
  t.regex(await stuck.control.stream('/metrics').then(text), /^skiff_log_records_dropped_total 0$/m);
  await stuck.waitUntil('its log to arrive', () => received.includes('"msg":"feature flags are set: trial"'));
  t.is(await stuck.stop(), 0);
});

test('a fault that a restart may mend exits 1, and one that it cannot exits 2', async (t) => {
  const taken = createServer().listen(await freePort(), '127.0.0.1');
  t.teardown(() => taken.close());
  await once(taken, 'listening');
  const address = `127.0.0.1:${(taken.address() as AddressInfo).port}`;
  const cases: [string[], number, RegExp][] = [
    [['--health-listen', address], 1, /^agent: cannot serve health checks: .*EADDRINUSE/m],
    [['--kubeconfig', '/nowhere'], 1, /^agent: cannot read the kubeconfig/m],
    [['--config-template', '/nowhere'], 2, /^agent: cannot read the configuration \/nowhere/m],
    [['--manifests', '/nowhere'], 2, /^agent: --manifests: \/nowhere is not a folder/m],
  ];
  for (const [flags, code, message] of cases) {
    const failing = new TestAgent(flags).launch();
    t.is(await failing.exited(), code);
    t.regex(failing.output(), message);
    t.notRegex(failing.output(), /\n +at /);
  }
});
