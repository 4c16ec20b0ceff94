import {
  existsSync,
  mkdirSync,
  readdirSync,
  renameSync,
  symlinkSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { status } from '@grpc/grpc-js';
import type { ExecutionContext } from 'ava';
import { Cgroup } from '../../../src/host/cgroups.js';
import { readMounts } from '../../../src/host/mounts.js';
import type { ContainerdOptions } from '../../../src/runtime/containerd/runtime.js';
import type { Exited } from '../../../src/runtime/contract.js';
import { toSandboxConfig } from '../../../src/runtime/cri/messages/sandbox.js';
import {
  type Containerd,
  collectImages,
  connectTo,
  containerdNeeds,
  PAUSE_IMAGE,
  startContainerd,
} from '../../support/containerd.js';
import { FakeCri, grpcError } from '../../support/fake-cri.js';
import { temporaryFolder } from '../../support/folders.js';
import { busyboxImage } from '../../support/images.js';
import { startRegistry } from '../../support/registry.js';
import { sandboxConfig } from '../../support/runtime-configs.js';
import { suite } from '../../support/suite.js';
import { waitFor, waitForValue } from '../../support/wait.js';
import { IDLE, TestPod } from '../contract/pod.js';

const test = suite(...containerdNeeds, 'docker-registry', 'htpasswd');
const IMAGE = 'localhost/busybox:1';
const HOUR = 3_600_000;
const call = { timeoutMs: 60_000 };
let containerd: Containerd;

test.before(async () => {
  containerd = await startContainerd();
  await containerd.load({ [IMAGE]: busyboxImage() });
});
test.after.always(() => containerd.close());

/** Each test is an owner of its own. */
async function connect(t: ExecutionContext, options: Partial<ContainerdOptions> = {}) {
  const runtime = await connectTo(containerd.endpoint, { owner: t.title, ...options });
  t.teardown(() => runtime.close());
  return runtime;
}

test.serial('containers outlive a restart of containerd, and its events tell of exits again afterwards', async (t) => {
  const runtime = await connect(t, { timing: { relistMs: HOUR } });
  const pod = await TestPod.run(runtime, IMAGE);
  const id = await pod.start(IDLE);
  const before = await pod.container(id);
  await containerd.kill();
  await t.throwsAsync(runtime.info(), { code: 'Unavailable' });
  await containerd.start();
  t.deepEqual(await waitFor('an answer', () => pod.container(id)), before);

  const exited = new Promise((resolve) =>
    runtime.onChange(
      async (change) => change.id === id && (await pod.container(id)).state.is === 'exited' && resolve(id),
    ),
  );
  await containerd.client.call('StopContainer', { containerId: id }, call);
  t.is(await exited, id);
});

test.serial('a container that containerd fails to load runs to its end, and its exit is known', async (t) => {
  const runtime = await connect(t, { timing: { relistMs: 50 } });
  const pod = await TestPod.run(runtime, IMAGE);
  const id = await pod.start('trap "exit 7" USR1; echo up; sleep 3600 & wait');
  await pod.untilPrinted(id, 'up');
  await containerd.ctr('task', 'pause', id);
  await containerd.kill();
  await containerd.start();
  await containerd.ctr('task', 'resume', id);
  t.deepEqual((await waitFor('an answer', () => pod.container(id))).state, { is: 'unknown' });

  await containerd.ctr('task', 'kill', '--signal', 'USR1', id);
  t.like(await pod.exit(id), { exitCode: 7, reason: 'Error' });
});

test.serial('an exit that containerd never saw is reported as unknown', async (t) => {
  const runtime = await connect(t, { timing: { relistMs: 50 } });
  const pod = await TestPod.run(runtime, IMAGE);
  const id = await pod.start(IDLE);
  await containerd.ctr('task', 'pause', id);
  await containerd.kill();
  await containerd.start();
  await runtime.close();
  await containerd.ctr('task', 'resume', id);
  await containerd.ctr('task', 'delete', '--force', id);

  const next = await connect(t);
  const reason = async () => ((await next.listContainers(pod.uid))[0].state as Exited).reason;
  await waitForValue(reason, 'ContainerStatusUnknown');
  await next.removeSandbox(pod.sandbox.id);
  t.deepEqual(await next.listContainers(pod.uid), []);
});

for (const [teardown, bytes] of [
  ['removeSandbox', 0],
  ['stopSandbox', 20],
] as const) {
  test(`${teardown} releases a network whose cached result was cut at ${bytes} bytes, and no other`, async (t) => {
    const runtime = await connect(t);
    const run = () =>
      runtime.runSandbox(sandboxConfig({ namespaces: { network: 'pod', ipc: 'pod', pid: 'container' } }));
    const [torn, neighbour] = await Promise.all([run(), run()]);
    const cache = '/var/lib/cni/results';
    const resultsOf = (id: string) => readdirSync(cache).filter((name) => name.includes(id) && name.endsWith('-eth0'));
    truncateSync(join(cache, resultsOf(torn.id)[0]), bytes);

    await runtime[teardown](torn.id);
    const ready = (await runtime.listSandboxes()).filter((sandbox) => sandbox.ready).map(({ id }) => id);
    t.deepEqual(ready, [neighbour.id]);
    t.deepEqual([resultsOf(torn.id).length, resultsOf(neighbour.id).length], [0, 1]);
  });
}

test('exits of containers and of sandboxes are known with no list to find them', async (t) => {
  const runtime = await connect(t, { timing: { relistMs: HOUR, urgentRelistMs: HOUR } });
  const pod = await TestPod.run(runtime, IMAGE);
  const announced = new Set<string | undefined>();
  runtime.onChange(({ id }) => announced.add(id));
  const id = await pod.start('true');
  await waitFor('the container', () => announced.has(id));
  t.like((await pod.container(id)).state, { is: 'exited' });
  await containerd.client.call('StopPodSandbox', { podSandboxId: pod.sandbox.id }, call);
  await waitFor('the sandbox', () => announced.has(pod.sandbox.id));
});

test("pods carry kubelet's labels, and strangers' sandboxes are not seen", async (t) => {
  const runtime = await connect(t);
  const pod = await TestPod.run(runtime, IMAGE);
  const id = await pod.create('true', { name: 'job' });
  const { containers } = await containerd.client.call('ListContainers', { filter: { id } }, call);
  t.deepEqual(containers[0]?.labels, {
    'io.kubernetes.pod.name': 'pod',
    'io.kubernetes.pod.namespace': 'test',
    'io.kubernetes.pod.uid': pod.uid,
    'io.kubernetes.container.name': 'job',
    'skiff/owner': t.title,
  });

  const stranger = sandboxConfig({ labels: { 'io.kubernetes.pod.uid': pod.uid } });
  await containerd.client.call('RunPodSandbox', { config: toSandboxConfig(stranger) }, call);
  t.deepEqual([await runtime.listSandboxes(), await runtime.listSandboxes(pod.uid)], [[pod.sandbox], [pod.sandbox]]);
  const other = await connect(t, { owner: 'another' });
  t.deepEqual([await other.listSandboxes(), await other.listContainers(), await other.stats()], [[], [], []]);
});

suite(...containerdNeeds, 'memory limits')(
  "a pod's limits hold its containers together, and its cgroup goes with it",
  async (t) => {
    const runtime = await connect(t);
    const pod = await TestPod.run(runtime, IMAGE, { resources: { memoryLimitBytes: 48 * 2 ** 20, pidsLimit: 30 } });
    const idle = await pod.start(IDLE);
    t.is((await pod.container(idle)).unenforced, undefined);
    const [{ cgroup }] = await runtime.stats(pod.uid);
    t.like(new Cgroup(cgroup.version, cgroup.folders).limits(), { memoryBytes: 48 * 2 ** 20, pids: 30 });
    await runtime.updateSandboxResources(pod.sandbox.id, { memoryLimitBytes: 96 * 2 ** 20 });
    t.like(new Cgroup(cgroup.version, cgroup.folders).limits(), { memoryBytes: 96 * 2 ** 20, pids: 30 });
    t.regex((await pod.output('for i in $(seq 40); do sleep 100 & done')).join(), /can't fork/);

    await (await connect(t)).removeSandbox(pod.sandbox.id);
    const hierarchies = readMounts().filter(({ type }) => type.startsWith('cgroup'));
    t.deepEqual(
      hierarchies.filter(({ mountPoint }) => existsSync(`${mountPoint}/k8s.io/pod${pod.uid}`)),
      [],
    );
  },
);

test('a runtime class picks a handler, and an unknown one is named', async (t) => {
  const runtime = await connect(t);
  t.is((await runtime.runSandbox(sandboxConfig({ runtimeHandler: 'second' }))).runtimeHandler, 'second');
  await t.throwsAsync(runtime.runSandbox(sandboxConfig({ runtimeHandler: 'kata' })), { message: /"kata"/ });
});

test('a pull sends its login, and only images that can be pulled again may be collected', async (t) => {
  const login = { username: 'me', password: 'open: sesame' };
  const [runtime, registry] = await Promise.all([connect(t), startRegistry({ login })]);
  t.teardown(() => registry.close());
  const image = busyboxImage({ User: '12' });
  const name = await registry.push('private:1', image);
  await t.throwsAsync(runtime.images.pull(name), { message: /authoriz/i });
  t.like(await runtime.images.pull(name, { login }), {
    id: image.id,
    tags: [name],
    pinned: false,
    config: { User: '12' },
  });
  for (const loaded of [IMAGE, PAUSE_IMAGE]) t.true((await runtime.images.inspect(loaded))?.pinned);
});

// containerd 2 pins its pause image only if its configuration has the full name.
for (const sandboxImage of [PAUSE_IMAGE, 'localhost/pause']) {
  test(`in kubelet's place, an imported pause image configured as ${sandboxImage} is never collected`, async (t) => {
    const own = await startContainerd({ sandboxImage });
    const runtime = await connectTo(own.endpoint, { asKubelet: true });
    t.teardown(() => runtime.close().then(() => own.close()));
    async function collect() {
      await collectImages(runtime.images);
      return (await runtime.images.list()).map(({ id }) => id);
    }
    const { id } = await runtime.images.inspect(sandboxImage);
    t.deepEqual(await collect(), [id], 'before the first sandbox');

    await own.load({ [IMAGE]: busyboxImage() });
    await runtime.runSandbox(sandboxConfig());
    await t.notThrowsAsync(waitForValue(collect, [id]));
  });
}

test('a sub-path stays what it was when checked, and its bind goes with the container', async (t) => {
  const state = temporaryFolder();
  const runtime = await connect(t, { layout: { state } });
  const binds = () => readMounts().filter(({ mountPoint }) => mountPoint.startsWith(`${state}/`)).length;
  const pod = await TestPod.run(runtime, IMAGE);
  const hostPath = temporaryFolder({ key: 'checked\n' });
  const mounts = [{ hostPath, subPath: 'key', containerPath: '/key', readOnly: true }];
  const [id] = [await pod.create('cat /key', { name: 'a', mounts }), await pod.create('true', { mounts })];
  await t.throwsAsync(pod.create('true', { name: 'a', mounts }), { code: 'AlreadyExists' });
  t.is(binds(), 2);

  renameSync(join(hostPath, 'key'), join(hostPath, 'moved'));
  symlinkSync(join(temporaryFolder({ other: 'swapped\n' }), 'other'), join(hostPath, 'key'));
  await runtime.startContainer(id);
  await pod.exit(id);
  t.deepEqual(await pod.lines(id), ['checked']);
  await runtime.removeContainer(id);
  t.is(binds(), 1);
  await runtime.removeSandbox(pod.sandbox.id);
  t.deepEqual([binds(), readdirSync(join(state, 'sub-paths'))], [0, []]);
});

test('binds that a crash left are swept once no container can still be on its way', async (t) => {
  const state = temporaryFolder({ 'sub-paths/old/0': '', 'sub-paths/young/0': '' });
  utimesSync(join(state, 'sub-paths/old'), 0, 0);
  await connect(t, { layout: { state } });
  await t.notThrowsAsync(waitForValue(() => readdirSync(join(state, 'sub-paths')), ['young']));
});

test("a CNI template is filled in with the Node's pod CIDR, and pods get addresses from it", async (t) => {
  const templated = await startContainerd({ cniTemplate: true });
  const runtime = await connectTo(templated.endpoint);
  t.teardown(() => runtime.close().then(() => templated.close()));
  t.truthy((await runtime.info()).networkNotReady);
  await runtime.setPodCidrs([templated.subnet]);
  await waitForValue(async () => (await runtime.info()).networkNotReady, undefined);
  const { ips } = await runtime.runSandbox(
    sandboxConfig({ namespaces: { network: 'pod', ipc: 'pod', pid: 'container' } }),
  );
  t.is(ips[0].replace(/\d+$/, ''), templated.subnet.replace(/\d+\/\d+$/, ''));
});

// A real containerd does not drop an exit on request.
test('a sandbox with both a dropped exit and a torn CNI result is released', async (t) => {
  const cri = await new FakeCri().start();
  const runtime = await connectTo(cri.endpoint, { timing: { relistMs: 20, urgentRelistMs: 20, lostExitMs: 50 } });
  t.teardown(() => runtime.close().then(() => cri.stop()));
  const pod = await TestPod.run(runtime, IMAGE);
  const id = await pod.create('');
  cri.tasks.set(id, { status: 'STOPPED', exitStatus: 7 });
  await runtime.startContainer(id);
  await waitFor('the exit', async () => (await pod.container(id)).state.is === 'exited');

  const result = `/var/lib/cni/results/net-${pod.sandbox.id}-eth0`;
  mkdirSync('/var/lib/cni/results', { recursive: true });
  writeFileSync(result, '');
  cri.intercept.StopPodSandbox = (_, proceed) => {
    if (existsSync(result))
      throw grpcError(status.UNKNOWN, 'failed to get network "net" cached result: decoding version');
    return proceed();
  };
  await runtime.removeSandbox(pod.sandbox.id);
  t.is(cri.sandboxes.get(pod.sandbox.id).state, 'SANDBOX_NOTREADY');
});
