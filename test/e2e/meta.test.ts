// The meta agent and `agent top`, on a real node with a real API server.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { createMetaAgent } from '../../src/agent/index.js';
import { createLayout } from '../../src/host/layout.js';
import { packageFile } from '../../src/host/package.js';
import { apiPath } from '../../src/kube/paths.js';
import { getApiVersion, getResourcePath, NODE_CONFIG, NODE_RESOURCE } from '../../src/meta/resources.js';
import { agentProgram, startAgent, type TestAgent } from '../support/agent.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor } from '../support/wait.js';

const test = suite('root', 'script', ...controlPlane);
const NODE = 'knower';
const USER = `system:node:${NODE}`;
const folder = temporaryFolder({
  'skiff.yaml': 'images: {builtin: [{name: "machine:1"}]}',
  'audit.yaml': `apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules: [{level: Metadata, users: ["${USER}"]}]`,
});
let plane: ControlPlane;
let agent: TestAgent;

const json = async (...args: string[]) => JSON.parse((await agent.cli(...args, '--json')).stdout);
const calls = () =>
  readFileSync(join(folder, 'audit.log'), 'utf8')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
const topologyOutcome = (wanted: RegExp) =>
  agent.waitUntil(`the topology to be ${wanted}`, async () =>
    wanted.test(JSON.stringify((await agent.status()).modules.find(({ name }) => name === 'topology'))),
  );

function runPod(name: string, command: string[], limits = {}) {
  const containers = [{ name: 'main', image: 'machine:1', command, resources: { limits } }];
  return plane.client.create<any>(apiPath('v1', 'pods', 'default'), {
    metadata: { name },
    spec: { nodeName: NODE, containers, terminationGracePeriodSeconds: 0 },
  });
}

async function define({ group, plural, kind }) {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const versions = [{ name: 'v1alpha1', served: true, storage: true, schema, subresources: { status: {} } }];
  await plane.client.create(apiPath('apiextensions.k8s.io/v1', 'customresourcedefinitions'), {
    metadata: { name: `${plural}.${group}` },
    spec: { group, scope: 'Cluster', names: { plural, kind }, versions },
  });
  await waitFor(
    kind,
    async () =>
      JSON.stringify(await plane.client.get('/apis')).includes(group) &&
      plane.client.get(getResourcePath({ group, plural, kind })),
  );
}

test.before(async () => {
  plane = await startControlPlane({
    apiServerArgs: [`--audit-policy-file=${folder}/audit.yaml`, `--audit-log-path=${folder}/audit.log`],
  });
  agent = await startAgent([
    '--kubeconfig',
    plane.node(NODE).kubeconfig,
    '--config',
    join(folder, 'skiff.yaml'),
    '--node-name',
    NODE,
  ]);
});
test.after.always(() => Promise.all([agent?.stop(), plane?.close()]));

test.serial(
  'the topology is published only with the CRD and the rights, and no call is refused on the way',
  async (t) => {
    await topologyOutcome(/no such CRD/);
    await Promise.all([define(NODE_RESOURCE), define(NODE_CONFIG)]);
    await agent.restart();
    await topologyOutcome(/may not create and patch/);
    await plane.kubectl(['apply', '-f', packageFile('examples/katalyst/rights.yaml')]);
    await waitFor('the rights', () =>
      plane.kubectl(['auth', 'can-i', 'patch', 'customnoderesources', `--as=${USER}`, '--as-group=system:nodes']),
    );
    await agent.restart();
    await topologyOutcome(/"published"/);

    const [machine, { spec, status }] = await Promise.all([json('meta', 'machine'), json('meta', 'cnr')]);
    t.deepEqual(spec.nodeResourceProperties[0], {
      propertyName: 'cpu',
      propertyQuantity: String(machine.topology.numCpus),
    });
    t.is(status.topologyZone.length, machine.topology.numSockets);
    t.deepEqual(
      calls()
        .filter(({ responseStatus }) => responseStatus?.code === 403)
        .map(({ requestURI }) => requestURI),
      [],
    );
  },
);

test.serial('a custom resource is fetched once in its time to live, unless the cache is bypassed', async (t) => {
  t.regex((await agent.cli('meta', 'cnc')).stderr, /has no CustomNodeConfig named knower/);
  await plane.client.create(getResourcePath(NODE_CONFIG), {
    apiVersion: getApiVersion(NODE_CONFIG),
    kind: NODE_CONFIG.kind,
    metadata: { name: NODE },
  });
  const gets = () =>
    calls().filter(({ verb, objectRef }) => verb === 'get' && objectRef?.resource === NODE_CONFIG.plural).length;
  const meta = await createMetaAgent({ settings: { rootDir: agent.root } });
  await waitFor('the object', () => meta.cnc.read({ bypassCache: true }));
  const before = await waitFor(
    'the call to be logged',
    () =>
      calls().some((call) => call.objectRef?.resource === NODE_CONFIG.plural && call.responseStatus.code === 200) &&
      gets(),
  );
  await Promise.all([meta.cnc.read(), meta.cnc.read(), agent.control.json('/meta', { query: { fact: 'cnc' } })]);
  await meta.cnc.read({ bypassCache: true });
  await waitFor('the bypass to be logged', () => gets() > before);
  t.is(gets(), before + 1);
});

test.serial('a busy pod uses what its limit allows, in the metrics and in top', async (t) => {
  const spin = 'trap exit TERM; while :; do :; done';
  const { metadata } = await runPod('busy', ['sh', '-c', spin], { cpu: '200m', memory: '32Mi' });
  await runPod('idle', ['sleep', '999']);
  await runPod('broken', ['no-such-program']);
  const meta = await createMetaAgent({ settings: { rootDir: agent.root } });
  const isNearLimit = (cores: number) => cores > 0.15 && cores < 0.25;
  await waitFor('its usage', async () =>
    isNearLimit((await meta.metrics.get({ name: 'cpu.usage.container', podUid: metadata.uid })).value),
  );
  t.is((await agent.cli('meta', 'metric', 'cpu.limit.container', '--pod', 'busy', '--aggregate', 'sum')).stdout, '0.2');
  await waitFor('top to agree', async () => {
    const [first] = (await json('top')).pods;
    return first.name === 'busy' && isNearLimit(first.cpuCores);
  });
  const { stdout } = await agent.cli('top', '--sort', 'name');
  t.regex(
    stdout,
    /^knower .* Ready\nCPU [^]*\ndefault\/broken .*\ndefault\/busy +0\.\d\d .*% +1\/1 .* Running\ndefault\/idle +0\.00 /,
  );
  await plane.client.delete(apiPath('v1', 'pods', 'default', 'busy'));
  // Left to outlive the agent, it would spin beside all later test files.
  await waitFor('it to end', () => !readdirSync(createLayout(agent.root).pods).includes(metadata.uid));
});

test.serial('on a terminal, top finds a pod, says why, and puts the screen back', async (t) => {
  const line = 'stty cols 100 rows 30; exec "$NODE" "$PROGRAM" top --root-dir "$ROOT"';
  const env = { NODE: process.execPath, PROGRAM: agentProgram, ROOT: agent.root, TERM: 'xterm' };
  const top = execa('script', ['-qec', line, '/dev/null'], { env, timeout: 120_000 });
  let screen = '';
  top.stdout.on('data', (text) => (screen += text));
  for (const [shown, keys] of [
    ['default/idle', '/brok\r\r'],
    ['The command is not in the image', 'q'],
  ]) {
    await waitFor(shown, () => screen.includes(shown));
    top.stdin.write(keys);
  }
  t.true((await top).stdout.endsWith('\x1b[?25h\x1b[?1049l'));
});

test.serial('with the API server away, every fact is still answered', async (t) => {
  await plane.stop();
  const [node, cnr, pods] = await Promise.all([
    agent.cli('meta', 'node'),
    agent.cli('meta', 'cnr', '--bypass-cache'),
    json('meta', 'pods'),
  ]);
  for (const { stdout, stderr } of [node, cnr]) {
    t.is(JSON.parse(stdout).metadata.name, NODE);
    t.regex(stderr, /last known copy: .*no answer/);
  }
  t.is(pods.find(({ metadata }) => metadata.name === 'idle').status.phase, 'Running');
  const { value, stale } = await (await createMetaAgent({ settings: { rootDir: agent.root } })).cnc.read();
  t.deepEqual([value.metadata.name, typeof stale], [NODE, 'string']);
});

test.serial("with no agent, the machine's own metrics are still answered", async (t) => {
  await agent.stop();
  t.regex((await agent.cli('meta', 'metric', 'mem.total.system')).stdout, /^\d{9,}$/);
  t.regex((await agent.cli('meta', 'metric', 'cpu.usage.container')).stderr, /no agent is running/);
  t.like(await agent.cli('meta', 'metric', 'mem.totl.system'), { exitCode: 1, stdout: '' });
});
