import { randomUUID } from 'node:crypto';
import type { ExecutionContext } from 'ava';
import { pino } from 'pino';
import { KubeClient } from '../../src/kube/client.js';
import { apiPath } from '../../src/kube/paths.js';
import type { Node } from '../../src/kube/types.js';
import { createKubeletProfile } from '../../src/node/kubelet-profile.js';
import type { Lease } from '../../src/node/lease-holder.js';
import { LocalNode } from '../../src/node/local-node.js';
import type { NodeProfile } from '../../src/node/profile.js';
import { Registration, type RegistrationOptions } from '../../src/node/registration.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { startGateway } from '../support/gateway.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';
import { GiB, MiB, roomyMachine } from './machine.js';

const test = suite(...controlPlane);
let plane: ControlPlane;
test.before(async () => {
  plane = await startControlPlane();
});
test.after.always(() => plane?.close());

const leases = apiPath('coordination.k8s.io/v1', 'leases', 'kube-node-lease');
const quickLease = { durationSeconds: 40, renewEveryMs: 2000, ownedByNode: true };

interface AgentOptions extends Partial<RegistrationOptions> {
  profile?: Partial<NodeProfile>;
  devices?: Record<string, number>;
}

/** A node name of its own, with its identity behind a gateway, and a machine on which agents can be started. */
async function setUp(t: ExecutionContext) {
  const name = `node-${randomUUID().slice(0, 8)}`;
  const path = apiPath('v1', 'nodes', undefined, name);
  const gateway = await startGateway(plane.node(name));
  t.teardown(() => gateway.close());
  const machine = roomyMachine();
  const runtime = { name: 'test', info: async () => ({ version: '1' }) };
  const stateFolder = temporaryFolder();
  const warnings: string[] = [];
  const log = pino({ level: 'warn' }, { write: (line: string) => warnings.push(JSON.parse(line).msg) });

  const prepare = ({ profile: overrides, devices, ...options }: AgentOptions = {}) => {
    const profile = { ...createKubeletProfile({ name, rootDir: '/data' }), lease: quickLease, ...overrides };
    const node = new LocalNode({
      name,
      ip: '192.0.2.7',
      profile,
      devices,
      measure: () => structuredClone(machine),
      log,
    });
    const client = new KubeClient({ server: gateway.url });
    const registration = new Registration({
      client,
      node,
      runtime,
      stateFolder,
      port: 10_250,
      log,
      ...options,
    });
    return { node, registration };
  };
  const start = async (options?: AgentOptions) => {
    const { node, registration } = prepare(options);
    const controller = new AbortController();
    await registration.register(controller.signal);
    const ended = registration.keep(controller.signal).catch((error) => error);
    const stop = () => {
      controller.abort();
      return ended;
    };
    t.teardown(stop);
    return { node, registration, ended, stop };
  };
  /** Leaves the Node and the lease as an agent that was killed does. */
  const startAndDie = (options?: AgentOptions) => prepare(options).registration.register(new AbortController().signal);
  const stored = () => plane.client.get<Node>(path);
  const condition = async (type: string) => (await stored()).status?.conditions?.find((each) => each.type === type);
  const lease = () => plane.client.get<Lease>(`${leases}/${name}`);
  return { name, path, gateway, machine, runtime, warnings, start, startAndDie, stored, condition, lease };
}

test('a new node is Ready at once, as kubelet would describe it, and its lease is renewed', async (t) => {
  const { name, start, stored, condition, lease } = await setUp(t);
  await start({ devices: { 'example.com/sgx': 8 } });
  const node = await stored();
  t.like(node.metadata.labels, { 'kubernetes.io/hostname': name, 'kubernetes.io/os': 'linux' });
  t.like(node.status, {
    capacity: { cpu: '1500m', memory: '4Gi', 'ephemeral-storage': '100Gi', pods: '500', 'example.com/sgx': '8' },
    allocatable: { cpu: '1500m', memory: '3996Mi', 'ephemeral-storage': '98Gi', 'example.com/sgx': '8' },
    addresses: [
      { type: 'InternalIP', address: '192.0.2.7' },
      { type: 'Hostname', address: name },
    ],
    daemonEndpoints: { kubeletEndpoint: { Port: 10_250 } },
    nodeInfo: { containerRuntimeVersion: 'test://1', operatingSystem: 'linux' },
  });
  t.like(await condition('Ready'), { status: 'True', reason: 'KubeletReady' });
  await waitForValue(async () => (await lease()).metadata.ownerReferences?.[0]?.uid, node.metadata.uid);
});

test('a restart after a kill takes the name at once, flips nothing, and withdraws a device that is gone', async (t) => {
  const { path, start, startAndDie, stored, warnings } = await setUp(t);
  await startAndDie({ devices: { 'example.com/sgx': 8 } });
  const long = '2020-01-01T00:00:00Z';
  const conditions = [
    { type: 'Ready', lastTransitionTime: long },
    { type: 'Foreign', status: 'True' },
  ];
  await plane.client.patch(`${path}/status`, 'strategic', { status: { conditions } });
  let calls = 0;
  const info = async () => (calls++ === 0 ? Promise.reject(new Error('still starting')) : { version: '2' });
  await start({ runtime: { name: 'test', info } });
  const { status } = await stored();
  t.like(
    status?.conditions?.find(({ type }) => type === 'Ready'),
    { status: 'True', lastTransitionTime: long },
  );
  t.true(status?.conditions?.some(({ type }) => type === 'Foreign'));
  t.is(status?.allocatable?.['example.com/sgx'], undefined);
  t.notRegex(warnings.join(), /in use|not ready/);
});

test.serial(
  "a name that another agent renews is refused in that agent's name, and is free once it has stopped",
  async (t) => {
    const { start, warnings } = await setUp(t);
    const first = await start();
    await t.throwsAsync(start({ stateFolder: temporaryFolder() }), {
      name: 'NameRefused',
      message: /in use by Skiff on host/,
    });
    t.is(await first.stop(), undefined);
    warnings.length = 0;
    await start({ stateFolder: temporaryFolder() });
    t.notRegex(warnings.join(), /in use/);
  },
);

test("a dead agent's name is taken when its lease runs out, and not before", async (t) => {
  const { start, startAndDie, lease } = await setUp(t);
  await startAndDie({ profile: { lease: { ...quickLease, durationSeconds: 3 } } });
  const renewedAt = Date.parse((await lease()).spec.renewTime ?? '');
  await start({ stateFolder: temporaryFolder() });
  t.true(Date.now() >= renewedAt + 3000);
});

test('an agent whose lease a kubelet has taken and renews gives up', async (t) => {
  const { name, start } = await setUp(t);
  const { ended } = await start();
  const renew = () => ({ spec: { renewTime: new Date().toISOString().replace('Z', '123Z') } });
  const kubelet = setInterval(
    () => void plane.client.patch(`${leases}/${name}`, 'merge', renew()).catch(() => {}),
    300,
  );
  t.teardown(() => clearInterval(kubelet));
  t.regex((await ended).message, /in use by another agent/);
});

test('the lease is renewed while other calls hang, and a renewal that fails says why', async (t) => {
  const { gateway, start, machine, lease, warnings } = await setUp(t);
  const { node, registration } = await start();
  gateway.intercept = () => true;
  machine.cpuCores = 3;
  node.refresh();
  await waitFor('the cause', () => warnings.some((line) => /cannot renew the node's lease.*timed out/.test(line)));
  t.regex(registration.problem() ?? '', /lease/);
  const before = (await lease()).spec.renewTime;
  gateway.intercept = (call) => !call.path.startsWith(leases);
  await waitFor('a renewal', async () => (await lease()).spec.renewTime !== before);
});

test('capacity and pressure follow the machine, and pressure ends as soon as it is given more', async (t) => {
  const { start, machine, stored, condition } = await setUp(t);
  const { node } = await start();
  machine.memory = { capacity: 512 * MiB, available: 50 * MiB };
  machine.disk.available = GiB;
  node.refresh();
  t.deepEqual(node.facts().pressures, ['MemoryPressure', 'DiskPressure']);
  await waitForValue(async () => (await stored()).status?.allocatable?.memory, '412Mi');
  t.is(
    (await condition('DiskPressure'))?.message,
    'the disk of /data is running out: 99% of 100Gi is used, and less than 2Gi is free',
  );

  machine.memory = { capacity: GiB, available: 562 * MiB };
  machine.disk.available = 50 * GiB;
  node.refresh();
  await waitForValue(async () => (await condition('MemoryPressure'))?.status, 'False');
  t.deepEqual(node.facts().pressures, ['DiskPressure']);
});

test('Ready follows the runtime, and is put right when the control plane has doubted it', async (t) => {
  const { path, start, runtime, condition } = await setUp(t);
  const { registration } = await start({ runtimePatienceMs: 0 });
  const { info } = runtime;
  runtime.info = () => Promise.reject(new Error('no socket'));
  registration.recheck();
  await waitForValue(async () => (await condition('Ready'))?.message, 'container runtime is down: no socket');
  t.is((await condition('Ready'))?.status, 'False');
  runtime.info = info;
  await waitForValue(async () => (await condition('Ready'))?.status, 'True');
  await plane.client.patch(`${path}/status`, 'strategic', {
    status: { conditions: [{ type: 'Ready', status: 'Unknown' }] },
  });
  await waitForValue(async () => (await condition('Ready'))?.status, 'True');
});

test("an administrator's labels and resources reach admission, and a deleted Node is made again", async (t) => {
  const { path, start, stored } = await setUp(t);
  const { node } = await start();
  await plane.client.patch(path, 'merge', { metadata: { labels: { disk: 'ssd' } } });
  await plane.client.patch(`${path}/status`, 'merge', { status: { capacity: { 'example.com/dongle': '4' } } });
  await waitForValue(async () => (await stored()).status?.allocatable?.['example.com/dongle'], '4');
  t.like(node.facts(), { labels: { disk: 'ssd' }, allocatable: { 'example.com/dongle': 4 } });
  const { uid } = (await stored()).metadata;
  await plane.client.delete(path);
  await waitFor('a new Node', async () => (await stored()).metadata.uid !== uid);
});

test('at rest only the lease is written, and with watchNode off nothing is listed', async (t) => {
  const { gateway, start } = await setUp(t);
  const { node } = await start({ watchNode: false });
  node.refresh();
  await waitFor('a renewal', () => gateway.calls.some((call) => call.method === 'PUT'));
  const calls = gateway.calls.filter((call) => call.path.startsWith('/api/v1/nodes'));
  t.deepEqual(
    calls.map((call) => call.method),
    ['GET', 'POST'],
  );
});

test.serial(
  'a profile can cordon the Node on exit, undo that on its return, and refuse a Node before any write',
  async (t) => {
    const { gateway, start, stored, condition } = await setUp(t);
    const profile: Partial<NodeProfile> = {
      onExit: () => ({ cordon: { reason: 'AgentExit', message: 'gone' } }),
      takeOver: () => ({ spec: { unschedulable: null } }),
    };
    await (await start({ profile })).stop();
    t.true((await stored()).spec?.unschedulable);
    t.like(await condition('Ready'), { status: 'False', reason: 'AgentExit' });

    const takeOver = () => {
      throw new Error('it belongs to another domain');
    };
    gateway.calls.length = 0;
    await t.throwsAsync(start({ profile: { takeOver } }), { name: 'NameRefused', message: /another domain/ });
    t.deepEqual(
      gateway.calls.filter((call) => call.method !== 'GET'),
      [],
    );
    await start({ profile });
    t.falsy((await stored()).spec?.unschedulable);
  },
);

test("the runtime is given the Node's pod CIDRs until it takes them, and the node is then ready", async (t) => {
  const { path, start, condition } = await setUp(t);
  const given = [];
  let refusal = 'bad template';
  const runtime = {
    name: 'test',
    info: async () => ({ version: '1', networkNotReady: given.length ? undefined : 'no CNI' }),
    async setPodCidrs(cidrs) {
      if (refusal) throw new Error(refusal);
      given.push(cidrs);
    },
  };
  await start({ runtime });
  const podCIDRs = ['198.18.0.0/24', 'fd00::/64'];
  await plane.client.patch(path, 'merge', { spec: { podCIDR: podCIDRs[0], podCIDRs } });
  await waitFor('the cause', async () => (await condition('Ready')).message.endsWith('pod CIDR: bad template'));
  refusal = '';
  await waitForValue(async () => (await condition('Ready')).status, 'True');
  t.deepEqual(given, [podCIDRs]);
});
