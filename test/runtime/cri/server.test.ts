import { randomUUID } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { status } from '@grpc/grpc-js';
import { mountTmpfs, removeTree } from '../../../src/host/mounts.js';
import type { Sent } from '../../../src/runtime/cri/wire.js';
import { createUpgrader, remoteCommand } from '../../../src/streams/client.js';
import { runCommand } from '../../support/agent.js';
import { bridgeNetwork } from '../../support/cni.js';
import { type CriAgent, startCriAgent } from '../../support/cri-agent.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';
import { busyboxImage } from '../../support/images.js';
import { startRegistry } from '../../support/registry.js';
import { cniPlugins, nodeIp, suite } from '../../support/suite.js';
import { waitFor, waitForValue } from '../../support/wait.js';

const test = suite('root', 'cni', 'busybox', 'docker-registry', 'htpasswd');
const IMAGE = 'localhost/busybox:1';
const IDLE = ['sleep', '3600'];
let agent: CriAgent;

test.before(async () => {
  agent = await startCriAgent();
  await agent.load({ [IMAGE]: busyboxImage() });
});
test.after.always(() => agent.close());

/** Sends as little as CRI allows, as crictl does. */
async function runPod(labels: Record<string, string> = {}, linux?: Sent<'LinuxPodSandboxConfig'>) {
  const sandboxConfig = { metadata: { name: 'pod', namespace: 'test', uid: randomUUID() }, labels, linux };
  const { podSandboxId } = await agent.call('RunPodSandbox', { config: sandboxConfig });
  const create = async (command: string[], fields: Sent<'ContainerConfig'> = {}) => {
    const config = { metadata: { name: randomUUID() }, image: { image: IMAGE }, command, labels, ...fields };
    return (await agent.call('CreateContainer', { podSandboxId, config, sandboxConfig })).containerId;
  };
  const start = async (command: string[], fields?: Sent<'ContainerConfig'>) => {
    const containerId = await create(command, fields);
    await agent.call('StartContainer', { containerId });
    return containerId;
  };
  return { podSandboxId, sandboxConfig, create, start };
}

const codeOf = (call: Promise<unknown>) =>
  call.then(
    () => 'OK',
    (error) => status[error.cause.code],
  );

test.serial("the socket is its owner's alone, and containers outlive the server however it ends", async (t) => {
  const containerId = await (await runPod()).start(IDLE);
  await agent.stop('SIGKILL');
  await agent.start();
  await agent.stop('SIGTERM');
  t.false(existsSync(agent.endpoint));
  await agent.start();
  t.is(statSync(agent.endpoint).mode & 0o777, 0o600);
  t.like(await agent.call('ContainerStatus', { containerId }), { status: { state: 'CONTAINER_RUNNING' } });
});

test("it takes neither another server's socket, nor a file, nor a root folder in use", async (t) => {
  const folder = temporaryFolder({ file: 'kept' });
  const cases: [root: string, socket: string, message: RegExp][] = [
    [temporaryFolder(), agent.endpoint, /another program listens there/],
    [temporaryFolder(), join(folder, 'file'), /is not a socket/],
    [agent.root, join(folder, 'free.sock'), /another agent/],
    [temporaryFolder(), 'tcp://127.0.0.1:1', /not a Unix socket/],
  ];
  for (const [root, socket, message] of cases) {
    const { exitCode, stderr } = await runCommand(['cri', '--root-dir', root, '--listen', socket, '--node-ip', nodeIp]);
    t.regex(stderr, message);
    t.is(exitCode, 1);
  }
  t.is(readFileSync(join(folder, 'file'), 'utf8'), 'kept');
});

test("without CNI the network is ready, and a pod has the node's address and the namespaces asked for", async (t) => {
  const conditions = (await agent.call('Status', {})).status?.conditions;
  t.like(conditions, [
    { type: 'RuntimeReady', status: true },
    { type: 'NetworkReady', status: true },
  ]);
  const { podSandboxId } = await runPod();
  t.like((await agent.call('PodSandboxStatus', { podSandboxId })).status, {
    network: { ip: nodeIp },
    linux: { namespaces: { options: { network: 'POD', pid: 'POD', ipc: 'POD' } } },
  });
});

test('lists and stats are filtered by ID, state, sandbox and labels', async (t) => {
  const labelSelector = { set: randomUUID() };
  const [one, other] = [await runPod(labelSelector), await runPod({ ...labelSelector, other: 'yes' })];
  const [running, created, elsewhere] = [await one.start(IDLE), await one.create(IDLE), await other.start(IDLE)];
  const containers = async (filter: Sent<'ContainerFilter'>) =>
    (await agent.call('ListContainers', { filter })).containers.map(({ id }) => id).sort();
  t.deepEqual(await containers({ labelSelector }), [running, created, elsewhere].sort());
  t.deepEqual(await containers({ labelSelector: { ...labelSelector, other: 'yes' } }), [elsewhere]);
  t.deepEqual(await containers({ labelSelector, state: { state: 'CONTAINER_CREATED' } }), [created]);
  t.deepEqual(await containers({ podSandboxId: other.podSandboxId.slice(0, 13) }), [elsewhere]);
  t.deepEqual(await containers({ id: running.slice(0, 13) }), [running]);

  const { stats } = await agent.call('ListContainerStats', { filter: { podSandboxId: one.podSandboxId } });
  t.deepEqual(
    stats.map(({ attributes }) => attributes?.id),
    [running],
  );

  await agent.call('StopPodSandbox', { podSandboxId: other.podSandboxId.slice(0, 13) });
  const { items } = await agent.call('ListPodSandbox', {
    filter: { labelSelector, state: { state: 'SANDBOX_READY' } },
  });
  t.deepEqual(
    items.map(({ id }) => id),
    [one.podSandboxId],
  );
  const pods = (await agent.call('ListPodSandboxStats', { filter: { labelSelector } })).stats;
  t.like(pods, [{ attributes: { id: one.podSandboxId }, linux: { containers: [{ attributes: { id: running } }] } }]);
  t.true(Number(pods[0]?.linux?.memory?.usageBytes?.value) > 0);
});

test('failures have the status codes that clients go by', async (t) => {
  const { sandboxConfig: config, create, start } = await runPod();
  const [running, created] = [await start(IDLE), await create(IDLE)];
  const cases: [Promise<unknown>, string][] = [
    [agent.call('ContainerStatus', { containerId: 'absent' }), 'NOT_FOUND'],
    [agent.call('ContainerStatus', {}), 'NOT_FOUND'],
    [agent.call('PodSandboxStatus', { podSandboxId: 'absent' }), 'NOT_FOUND'],
    [agent.call('RemoveContainer', {}), 'OK'],
    [agent.call('StopPodSandbox', { podSandboxId: '../..' }), 'OK'],
    [agent.call('RunPodSandbox', { config }), 'ALREADY_EXISTS'],
    [agent.call('RunPodSandbox', {}), 'INVALID_ARGUMENT'],
    [agent.call('RunPodSandbox', { config: { metadata: { name: 'a' } }, runtimeHandler: 'kata' }), 'INVALID_ARGUMENT'],
    [agent.call('StartContainer', { containerId: running }), 'FAILED_PRECONDITION'],
    [agent.call('Exec', { containerId: created, cmd: ['true'], stdout: true }), 'FAILED_PRECONDITION'],
    [agent.call('Exec', { containerId: running, cmd: ['true'], tty: true, stderr: true }), 'INVALID_ARGUMENT'],
    [agent.call('Attach', { containerId: running }), 'INVALID_ARGUMENT'],
    [agent.call('ExecSync', { containerId: running }), 'INVALID_ARGUMENT'],
    [agent.call('ExecSync', { containerId: running, cmd: IDLE, timeout: 1 }), 'DEADLINE_EXCEEDED'],
    [agent.call('PullImage', { image: { image: 'Not A Name' } }), 'INVALID_ARGUMENT'],
  ];
  t.deepEqual(
    await Promise.all(cases.map(([call]) => codeOf(call))),
    cases.map(([, code]) => code),
  );
});

test('an update changes the limits that it names, and keeps the others', async (t) => {
  const resources = { cpuShares: 100, memoryLimitInBytes: 2 ** 26 };
  const containerId = await (await runPod()).start(IDLE, { linux: { resources } });
  await agent.call('UpdateContainerResources', { containerId, linux: { cpuShares: 200 } });
  t.like((await agent.call('ContainerStatus', { containerId })).status?.resources?.linux, {
    ...resources,
    cpuShares: 200,
  });
});

test("a stream's URL is on loopback and works once", async (t) => {
  const containerId = await (await runPod()).start(IDLE);
  const { url } = await agent.call('Exec', { containerId, cmd: ['sh', '-c', 'exit 3'], stdout: true });
  t.regex(url, /^http:\/\/127\.0\.0\.1:\d+\/exec\/[\w-]{32}$/);
  const use = (at: string) =>
    remoteCommand(createUpgrader(at), { stdout: new PassThrough(), tty: false }, new AbortController().signal);
  await t.throwsAsync(use(url.replace('/exec/', '/attach/')), { message: /unknown/ });
  t.is(await use(url), 3);
  await t.throwsAsync(use(url), { message: /used/ });
});

test("every subscriber hears of each step of a container's life, in order", async (t) => {
  const stop = new AbortController();
  t.teardown(() => stop.abort());
  const { podSandboxId, create, start } = await runPod();
  const heard = [0, 1].map(() => {
    const events: { containerId: string; containerEventType: string; podSandboxStatus: { id: string } | null }[] = [];
    void agent.client.follow(agent.client.methods.GetContainerEvents, {}, (event) => events.push(event), stop.signal);
    return events;
  });
  await waitFor('the subscriptions', async () => (await create(IDLE)) && heard.every((events) => events.length > 0));

  const containerId = await start(['true']);
  const own = () => heard.map((events) => events.filter((event) => event.containerId === containerId));
  const steps = () => own().map((events) => events.map((event) => event.containerEventType.split('_')[1]).join());
  await waitForValue(steps, ['CREATED,STARTED,STOPPED', 'CREATED,STARTED,STOPPED']);
  await agent.call('RemoveContainer', { containerId });
  await waitForValue(steps, ['CREATED,STARTED,STOPPED,DELETED', 'CREATED,STARTED,STOPPED,DELETED']);
  t.true(
    own()
      .flat()
      .every((event) => event.podSandboxStatus?.id === podSandboxId),
  );
});

test('an image is pulled with its login, and tells its user', async (t) => {
  const registry = await startRegistry({ login: { username: 'me', password: 'secret' } });
  t.teardown(() => registry.close());
  const built = busyboxImage({ User: '1002:7' });
  const image = { image: await registry.push('private:1', built) };
  t.is(await codeOf(agent.call('PullImage', { image })), 'UNKNOWN');
  t.like(await agent.call('PullImage', { image, auth: { auth: btoa('me:secret') } }), { imageRef: built.id });
  const { images } = await agent.call('ListImages', { filter: { image } });
  t.like(images, [{ id: built.id, repoTags: [image.image], uid: { value: 1002 }, username: '' }]);
  t.is(images.length, 1);
});

test('a privileged container shares mounts with the host in both directions', async (t) => {
  const hostPath = temporaryFolder({ 'inward/.keep': '', 'outward/.keep': '' });
  const privileged = { securityContext: { privileged: true } };
  const mounts = [{ hostPath, containerPath: '/shared', propagation: 'PROPAGATION_BIDIRECTIONAL' as const }];
  const containerId = await (await runPod({}, privileged)).start(IDLE, { mounts, linux: privileged });
  await mountTmpfs(join(hostPath, 'inward'), 'size=1m');
  t.teardown(() => removeTree(hostPath));
  writeFiles(hostPath, { 'inward/note': 'from the host' });
  const script =
    'cat /shared/inward/note; mount -t tmpfs none /shared/outward && echo from the pod > /shared/outward/note';
  const { stdout, stderr } = await agent.call('ExecSync', { containerId, cmd: ['sh', '-c', script] });
  t.deepEqual([String(stdout), String(stderr)], ['from the host', '']);
  t.is(readFileSync(join(hostPath, 'outward/note'), 'utf8'), 'from the pod\n');
});

test("a pod's address is kept through a crash of the server, and given back when the pod stops", async (t) => {
  const { confDir, leases } = bridgeNetwork();
  const networked = await startCriAgent('--cni-conf-dir', confDir, '--cni-bin-dir', cniPlugins);
  t.teardown(() => networked.close());
  const leased = () => readdirSync(leases).filter((name) => /^\d/.test(name));
  const sandbox = await networked.call('RunPodSandbox', { config: { metadata: { name: 'pod', uid: randomUUID() } } });
  await networked.stop('SIGKILL');
  await networked.start();
  t.deepEqual([(await networked.call('PodSandboxStatus', sandbox)).status?.network?.ip], leased());
  await networked.call('StopPodSandbox', sandbox);
  t.deepEqual(leased(), []);
});
