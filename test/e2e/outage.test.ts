// What an operator sees, and what becomes of pods, while the API server goes away, returns and moves.
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { packageFile } from '../../src/host/package.js';
import { apiPath } from '../../src/kube/paths.js';
import type { Pod } from '../../src/kube/types.js';
import type { PodView } from '../../src/pod-api/runner.js';
import { startAgent, type TestAgent } from '../support/agent.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { startGateway } from '../support/gateway.js';
import { freePort } from '../support/ports.js';
import { controlPlane, suite } from '../support/suite.js';

const test = suite('root', ...controlPlane);

const NODE = 'mover';
const folder = temporaryFolder({ 'skiff.yaml': 'images: {builtin: [{name: "machine:1"}]}' });
const kubeconfig = join(folder, 'kubeconfig');
let plane: ControlPlane;
let stranger: ControlPlane;
let agent: TestAgent;
let port: number;
let containerID: string | undefined;

async function probe(name: string) {
  const response = await fetch(`http://127.0.0.1:${port}/${name}`);
  return `${response.status} ${await response.text()}`;
}

async function runPod(name: string) {
  const containers = [{ name: 'main', image: 'machine:1', command: ['sleep', '600'] }];
  await plane.client.create(apiPath('v1', 'pods', 'default'), {
    metadata: { name },
    spec: { nodeName: NODE, containers },
  });
  const read = () => plane.client.get<Pod>(apiPath('v1', 'pods', 'default', name));
  await agent.waitUntil(`${name} to run`, async () => (await read()).status?.phase === 'Running');
  return (await read()).status?.containerStatuses?.[0].containerID;
}

/** The first pod's container, as the node itself sees it. */
async function firstContainer() {
  const views = await agent.control.json<PodView[]>('/pods');
  return views.find(({ pod }) => pod.metadata.name === 'first')?.status.containerStatuses?.[0];
}

const untouched = () => ({ containerID, restartCount: 0, ready: true });

test.before(async () => {
  [plane, stranger, port] = await Promise.all([startControlPlane(), startControlPlane(), freePort()]);
  copyFileSync(plane.node(NODE).kubeconfig, kubeconfig);
  const flags = ['--kubeconfig', kubeconfig, '--config', join(folder, 'skiff.yaml'), '--node-name', NODE];
  agent = await startAgent([...flags, '--health-listen', String(port)]);
  containerID = await runPod('first');
});
test.after.always(() => Promise.all([agent?.stop(), plane?.close(), stranger?.close()]));

test.serial('an outage shows in readiness and status, and restarts no module', async (t) => {
  t.is(await probe('readiness'), '200 OK: probe readiness\n');
  await plane.stop();
  await agent.waitUntil('the outage to show', async () => !(await agent.status()).ready);
  t.regex(await probe('readiness'), /^418 Failed: probe readiness\n[^]*\+ pods\n[^]*- api-pods: cannot follow/);
  t.regex(await probe('healthz'), /^503 /);
  t.regex(await probe('liveness'), /^200 /);
  t.regex(await probe('startup'), /^200 /);

  const { exitCode, stdout } = await agent.cli('status');
  t.is(exitCode, 0);
  t.regex(stdout, /^Node mover is not ready: .*api-pods: cannot follow this node's pods/);
  t.true((await agent.status()).modules.every(({ state, startCount }) => state === 'started' && startCount === 1));
  t.like(await firstContainer(), untouched());
});

test.serial('an agent that starts during the outage takes up its pods, and is ready when it ends', async (t) => {
  await agent.stop('SIGKILL');
  await agent.launch().waitUntil('the pod to be taken up', async () => (await firstContainer())?.state?.running);
  t.regex(await probe('startup'), /^418 [^]*- registration: /);

  await plane.start();
  await agent.waitUntil('readiness', async () => (await probe('readiness')).startsWith('200'));
  t.true((await agent.status()).modules.every(({ startCount }) => startCount === 1));
  t.like(await firstContainer(), untouched());
});

test.serial('a move to another cluster, or with a bad credential, is refused with the reason', async (t) => {
  const refusalOf = async (file: string) => {
    copyFileSync(file, kubeconfig);
    const { exitCode, stderr } = await agent.cli('reload');
    t.is(exitCode, 1);
    return stderr;
  };
  t.regex(await refusalOf(stranger.node(NODE).kubeconfig), /not moving to .*: it does not know the node mover/);
  await stranger.client.create(apiPath('v1', 'nodes'), { metadata: { name: NODE } });
  t.regex(await refusalOf(stranger.node(NODE).kubeconfig), /it is another cluster: its node mover has the UID/);
  t.regex(await refusalOf(plane.user('nobody').kubeconfig), /not moving to .*forbidden/);

  const { ready, modules } = await agent.status();
  t.true(ready);
  t.is(modules.find(({ name }) => name === 'api')?.report?.server, plane.url);
  t.regex(modules.find(({ name }) => name === 'reload')?.error ?? '', /^not moving/);
  t.like(await firstContainer(), untouched());
});

test.serial('a changed address of the same cluster is taken up by itself', async (t) => {
  const gateway = await startGateway(plane.node(NODE));
  t.teardown(() => gateway.close());
  const entries = {
    clusters: [{ name: 'c', cluster: { server: gateway.url } }],
    contexts: [{ name: 'c', context: {} }],
  };
  writeFileSync(kubeconfig, JSON.stringify(entries));
  await agent.waitUntil('the move', () => agent.output().includes(`now using the API server at ${gateway.url}`));

  await runPod('second');
  t.true(gateway.calls.some(({ path }) => path.endsWith('/pods/second/status')));
  t.like(await firstContainer(), untouched());
  t.true((await agent.status()).modules.every(({ startCount }) => startCount === 1));
});

test('a plain node loads none of the large libraries', async (t) => {
  const marks = ['BLOCK_AS_IMPLICIT_KEY', '~standard', 'TAR_BAD_ARCHIVE', 'WS_ERR_', 'grpc-timeout'];
  const coverage = temporaryFolder();
  const flags = ['--kubeconfig', plane.node('plain').kubeconfig, '--node-name', 'plain'];
  const plain = await startAgent(flags, { env: { NODE_V8_COVERAGE: coverage } });
  await plain.stop();

  const own = readdirSync(coverage).find((name) => name.startsWith(`coverage-${plain.pid}-`)) ?? '';
  const loaded = readFileSync(join(coverage, own), 'utf8');
  const marksIn = (chunks: string[]) => {
    const code = chunks.map((chunk) => readFileSync(packageFile(`dist/chunks/${chunk}`), 'utf8')).join();
    return marks.filter((mark) => code.includes(mark));
  };
  const chunks = readdirSync(packageFile('dist/chunks'));
  t.deepEqual(marksIn(chunks), marks);
  t.regex(loaded, /dist\/chunks\/run-/);
  t.deepEqual(marksIn(chunks.filter((chunk) => loaded.includes(chunk))), []);
});
