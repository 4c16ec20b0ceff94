import { createHash, randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { execa } from 'execa';
import { packageFile } from '../../src/host/package.js';
import { apiPath } from '../../src/kube/paths.js';
import { readManifestFile } from '../../src/sources/manifests/read.js';
import { remoteCommand } from '../../src/streams/client.js';
import { collector } from '../streams/serve.js';
import { TestAgent } from '../support/agent.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { callKubelet } from '../support/kubelet-api.js';
import { freePort } from '../support/ports.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite('root', 'kubectl', 'busybox', 'script', ...controlPlane);
let plane;
let agent;
let port;
let webPort;
let cache;

const podPath = (...names) => apiPath('v1', 'pods', 'default', ...names);
const kubectlArgs = (...args) => [`--kubeconfig=${plane.admin.kubeconfig}`, `--cache-dir=${cache}`, ...args];
const kubectl = (args, options) => execa('kubectl', kubectlArgs(...args), { reject: false, ...options });

async function runPod(name, script, container = {}) {
  const containers = [{ name: 'main', image: 'box:1', command: ['sh', '-c', script], ...container }];
  await plane.client.create(podPath(), {
    metadata: { name },
    spec: { nodeName: 'n1', restartPolicy: 'Never', containers },
  });
  await agent.waitUntil(
    `${name} to start`,
    async () => (await plane.client.get(podPath(name))).status.phase !== 'Pending',
  );
}

test.before(async () => {
  [plane, port, webPort, cache] = [await startControlPlane(), await freePort(), await freePort(), temporaryFolder()];
  const flags = ['--kubeconfig', plane.node('n1').kubeconfig, '--node-name', 'n1', '--port', `${port}`];
  agent = new TestAgent([...flags, '--client-ca-file', plane.ca.certFile]);
  await agent.cli('image', 'load', '-i', archiveFile({ 'box:1': busyboxImage() }));
  await agent.start();
  await runPod('web', `echo page > /tmp/index.html; exec httpd -f -h /tmp -p 127.0.0.1:${webPort}`);
});

test.after.always(async () => {
  await agent?.stop();
  await plane?.close();
});

for (const protocol of ['WebSocket', 'SPDY']) {
  const choice = String(protocol === 'WebSocket');
  const env = { KUBECTL_REMOTE_COMMAND_WEBSOCKETS: choice, KUBECTL_PORT_FORWARD_WEBSOCKETS: choice };

  test(`kubectl exec over ${protocol} carries input, both outputs and the exit code`, async (t) => {
    const input = randomBytes(4 << 20);
    const result = await kubectl(['exec', '-i', 'web', '--', 'sh', '-c', 'md5sum; echo err >&2; exit 5'], {
      input,
      env,
    });
    t.like(result, { exitCode: 5, stdout: `${createHash('md5').update(input).digest('hex')}  -` });
    t.regex(result.stderr, /^err\n/);
  });

  test(`kubectl port-forward over ${protocol} carries connections side by side`, async (t) => {
    const local = await freePort();
    const forward = kubectl(['port-forward', 'web', `${local}:${webPort}`], { env });
    t.teardown(() => forward.kill());
    const get = async () => (await fetch(`http://127.0.0.1:${local}/`)).text();
    await waitFor('the forwarded port', get);
    t.deepEqual(await Promise.all(Array.from({ length: 10 }, get)), Array(10).fill('page\n'));
  });
}

test('kubectl exec -it gives a terminal of the right size', async (t) => {
  const inside = 'until [ "$(stty size)" = "31 101" ]; do sleep 0.1; done; echo sized';
  const line = `stty rows 31 cols 101; kubectl ${kubectlArgs('exec', '-it', 'web').join(' ')} -- sh -c '${inside}'`;
  t.regex((await execa('script', ['-qec', line, '/dev/null'])).stdout, /sized/);
});

test("the project's own client runs a command through the API server", async (t) => {
  const stdout = collector();
  const query = { command: ['sh', '-c', 'echo hi; exit 3'], stdout: true };
  const upgrade = (headers, signal) => plane.client.upgrade(podPath('web', 'exec'), { query, headers, signal });
  t.is(await remoteCommand(upgrade, { stdout, tty: false }, new AbortController().signal), 3);
  t.is(stdout.text(), 'hi\n');
});

test('kubectl attach feeds a container, and kubectl logs follows it to its end', async (t) => {
  await runPod('reader', 'read line; echo got $line', { stdin: true, stdinOnce: true });
  const following = kubectl(['logs', '-f', 'reader']);
  await kubectl(['attach', '-i', 'reader'], { input: 'hello\n' });
  t.like(await following, { exitCode: 0, stdout: 'got hello' });

  await plane.client.delete(podPath('reader'));
  await waitForValue(() => plane.client.find(podPath('reader')), undefined);
  t.is((await callKubelet(port, '/containerLogs/default/reader/main', plane.admin)).body, 'got hello\n');
});

test('the control plane decides who may do what', async (t) => {
  const rules = [{ apiGroups: [''], resources: ['nodes/stats', 'nodes/proxy'], verbs: ['get'] }];
  const rbac = (resource) => apiPath('rbac.authorization.k8s.io/v1', resource);
  await plane.client.create(rbac('clusterroles'), { metadata: { name: 'look' }, rules });
  await plane.client.create(rbac('clusterrolebindings'), {
    metadata: { name: 'look' },
    roleRef: { kind: 'ClusterRole', name: 'look' },
    subjects: [{ kind: 'Group', name: 'watchers' }],
  });
  const watcher = plane.user('wanda', ['watchers']);
  await waitFor('the binding', () => watcher.client.get(apiPath('v1', 'nodes', undefined, 'n1', 'proxy', 'pods')));
  const as = (path, headers) => callKubelet(port, path, { cert: watcher.cert, key: watcher.key, headers });
  t.like(await as('/stats/summary'), { status: 200 });
  t.like(await as('/metrics/resource'), {
    status: 403,
    body: 'Forbidden (user=wanda, verb=get, resource=nodes, subresource(s)=[metrics])',
  });
  const webSocket = { connection: 'Upgrade', upgrade: 'websocket' };
  t.like(await as('/exec/default/web/main?command=id&output=1', webSocket), { status: 403 });
});

test('reports pods, settings and usage as kubelet does', async (t) => {
  const get = async (path) => (await callKubelet(port, path, plane.admin)).body;
  const { items } = JSON.parse(await get('/pods'));
  t.is(items.find((pod) => pod.metadata.name === 'web').status.phase, 'Running');
  t.is(JSON.parse(await get('/configz')).kubeletconfig.port, port);
  const { node, pods } = JSON.parse(await get('/stats/summary'));
  const [main] = pods.find(({ podRef }) => podRef.name === 'web').containers;
  t.true(node.memory.workingSetBytes > main.memory.workingSetBytes && main.cpu.usageCoreNanoSeconds > 0);
  const series =
    /^container_memory_working_set_bytes\{container="main",namespace="default",pod="web"\} [1-9]\d* \d{13}$/m;
  t.regex(await get('/metrics/resource'), series);
});

test('manifests get the defaults that the API server gives them', async (t) => {
  const file = packageFile('test/sources/manifests/rich.yaml');
  const created = await plane.kubectl(['create', '--dry-run=server', '-o=json', '-f', file]);
  const theirs = created.split(/^(?=\{)/m).map((text) => JSON.parse(text));
  const ours = readManifestFile(readFileSync(file), file).objects.map(({ object }) => object);
  // These come from the cluster's admission plugins, or repeat another field.
  for (const field of ['priority', 'preemptionPolicy', 'tolerations', 'serviceAccount']) delete theirs[0].spec[field];
  const meaning = ({ metadata, spec, data, binaryData, type }) => ({
    labels: metadata.labels,
    spec,
    data,
    binaryData,
    type,
  });
  t.deepEqual(ours.map(meaning), theirs.map(meaning));
});
