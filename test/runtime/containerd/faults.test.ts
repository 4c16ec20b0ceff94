import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { status } from '@grpc/grpc-js';
import test, { type ExecutionContext } from 'ava';
import type { ContainerdOptions } from '../../../src/runtime/containerd/runtime.js';
import type { Change } from '../../../src/runtime/contract.js';
import { untilAborted } from '../../../src/time/timers.js';
import { connectTo } from '../../support/containerd.js';
import { FakeCri, grpcError } from '../../support/fake-cri.js';
import { temporaryFolder } from '../../support/folders.js';
import { containerConfig, sandboxConfig } from '../../support/runtime-configs.js';
import { waitFor, waitForValue } from '../../support/wait.js';
import { TestPod } from '../contract/pod.js';

const HOUR = 3_600_000;
/** With these, only an event can tell of a change. */
const NO_RELIST = { relistMs: HOUR, urgentRelistMs: HOUR };
const hang = () => new Promise(() => {});

async function connect(t: ExecutionContext, cri: FakeCri, options: Partial<ContainerdOptions> = {}) {
  const runtime = await connectTo(`unix://${cri.endpoint}`, options);
  const changes: Change[] = [];
  runtime.onChange((change) => changes.push(change));
  t.teardown(() => runtime.close().then(() => cri.stop()));

  const startPod = async () => {
    const config = sandboxConfig();
    const sandbox = await runtime.runSandbox(config);
    const id = await runtime.createContainer(sandbox.id, containerConfig('app'), config);
    await runtime.startContainer(id);
    const { uid } = config.pod;
    const state = async () => (await runtime.listContainers(uid))[0]?.state;
    /** Resolves with the state that a reader sees when the container is next announced. */
    const announced = () =>
      new Promise((resolve) => {
        const stop = runtime.onChange((change) => {
          if (change.id !== id || change.podUid !== uid) return;
          stop();
          resolve(state());
        });
      });
    return { id, uid, state, announced };
  };
  const settled = () => waitFor('the subscription', () => cri.subscribers.size > 0 && cri.count('ListContainers') > 0);
  return { runtime, changes, startPod, settled };
}

test('a creation that ends after its deadline is found, and is never sent twice unasked', async (t) => {
  const cri = await new FakeCri().start();
  const config = sandboxConfig();
  const sandbox = await (await connect(t, cri)).runtime.runSandbox(config);
  const { runtime, changes } = await connect(t, cri, {
    timing: { actionMs: 2000, relistMs: HOUR, urgentRelistMs: 20 },
  });
  const create = () => runtime.createContainer(sandbox.id, containerConfig('app'), config);

  let finish: (() => { containerId?: string }) | undefined;
  cri.intercept.CreateContainer = (_, proceed) => {
    if (finish) throw grpcError(status.UNKNOWN, 'failed to reserve container name "main_pod": name is reserved');
    finish = proceed;
    return hang();
  };
  await t.throwsAsync(create(), { code: 'Timeout', message: /did not answer CreateContainer/ });
  t.deepEqual(await runtime.listContainers(config.pod.uid), []);
  await t.throwsAsync(create(), { code: 'AlreadyExists' });

  const id = finish?.().containerId;
  await waitFor('the news', () => changes.some((change) => change.id === id && change.podUid === config.pod.uid));
  t.like(await runtime.listContainers(config.pod.uid), [{ id, state: { is: 'created' } }]);
  t.is(cri.count('CreateContainer'), 2);
});

test('an exit that containerd drops as it restarts is reported, and the pod goes as soon as it can', async (t) => {
  const cri = await new FakeCri().start();
  const { runtime, startPod } = await connect(t, cri, { timing: { relistMs: 20, urgentRelistMs: 20, lostExitMs: 50 } });
  const [silent, lost, lasting] = [await startPod(), await startPod(), await startPod()];
  cri.tasks.set(silent.id, { status: 'UNKNOWN' });
  const someLists = async () => {
    const enough = cri.count('ListPodSandbox') + 5;
    await waitFor('some lists', () => cri.count('ListPodSandbox') > enough);
  };
  await someLists();
  const announced = lost.announced();
  cri.stop();
  cri.tasks.set(lost.id, { status: 'STOPPED', exitStatus: 7, exitedAt: { seconds: 5, nanos: 2e8 } });
  await cri.start();
  t.like(await announced, { is: 'exited', exitCode: 7, reason: 'Error', finishedAt: 5200 });
  t.like(await lasting.state(), { is: 'running' });

  const [{ id: sandboxId }] = await runtime.listSandboxes(lost.uid);
  await runtime.removeSandbox(sandboxId);
  await someLists();
  t.deepEqual([await runtime.listSandboxes(lost.uid), await runtime.listContainers(lost.uid)], [[], []]);
  t.deepEqual([cri.tasks.get(lost.id), cri.sandboxes.get(sandboxId).state], ['deleted', 'SANDBOX_NOTREADY']);

  cri.exit(lost.id, 255, 'Unknown');
  await waitFor('the removal', () => !cri.sandboxes.has(sandboxId));

  // A shim that did not answer at first is asked again.
  cri.tasks.set(silent.id, 'deleted');
  t.like(await silent.announced(), { is: 'exited', reason: 'ContainerStatusUnknown' });
});

test("containerd's code for an exit that it did not see is not passed off as the task's", async (t) => {
  const cri = await new FakeCri().start();
  const pod = await (await connect(t, cri)).startPod();
  cri.exit(pod.id, 255, 'Unknown');
  t.like(await pod.state(), { exitCode: 137, reason: 'ContainerStatusUnknown' });
});

test('a status that hangs holds up its own pod alone, and is not asked for again meanwhile', async (t) => {
  const cri = await new FakeCri().start();
  const { runtime, startPod, settled } = await connect(t, cri, {
    timing: { ...NO_RELIST, stragglerMs: 100 },
  });
  await settled();
  const [stuck, ...others] = await Promise.all(Array.from({ length: 10 }, startPod));
  const freed = new AbortController();
  cri.intercept.ContainerStatus = async ({ containerId }, proceed) => {
    if (containerId === stuck?.id) await untilAborted(freed.signal);
    return proceed();
  };

  const waiting = Promise.all([stuck?.state(), stuck?.state()]);
  for (const { state } of others) t.like(await state(), { is: 'running' });
  t.is((await runtime.info()).notReady, undefined);
  const all = await runtime.listContainers();
  t.deepEqual(
    all.flatMap(({ id, state }) => (state.is === 'running' ? [] : [[id, state.is]])),
    [[stuck?.id, 'unknown']],
  );
  t.deepEqual([all.length, cri.count('ContainerStatus')], [10, 10]);

  const hasty = await connect(t, cri, { timing: { ...NO_RELIST, readMs: 300 } });
  await t.throwsAsync(hasty.runtime.listContainers(stuck?.uid), { code: 'Timeout' });
  freed.abort();
  t.like(await waiting, [{ is: 'running' }, { is: 'running' }]);
});

test('a thousand dead containers are read a few at a time, and once', async (t) => {
  const cri = await new FakeCri().start();
  const labels = { 'skiff/owner': 'node-a' };
  for (let n = 0; n < 1000; n++) cri.containers.set(`${n}.`, { id: `${n}.`, labels, state: 'CONTAINER_EXITED' });
  let [open, most] = [0, 0];
  cri.intercept.ContainerStatus = async (_, proceed) => {
    most = Math.max(most, ++open);
    await new Promise(setImmediate);
    open--;
    return proceed();
  };
  const { runtime, changes } = await connect(t, cri, { timing: NO_RELIST });
  await waitForValue(() => changes.length, 1000);
  t.is((await runtime.listContainers()).length, 1000);
  t.is((await runtime.listContainers()).length, 1000);
  t.is(cri.count('ContainerStatus'), 1000);
  t.true(most <= 16);
});

test('a status is asked for again only when it can have changed', async (t) => {
  const cri = await new FakeCri().start();
  const { runtime, startPod, settled } = await connect(t, cri, { timing: NO_RELIST });
  await settled();
  const { id, uid, state } = await startPod();
  for (let n = 0; n < 3; n++) await Promise.all([state(), runtime.listSandboxes(uid)]);
  t.deepEqual([cri.count('ContainerStatus'), cri.count('PodSandboxStatus')], [1, 1]);
  await runtime.updateResources(id, { cpuShares: 7 });
  t.like(await runtime.listContainers(uid), [{ resources: { cpuShares: 7 } }]);
  cri.exit(id, 1);
  t.like(await state(), { is: 'exited', exitCode: 1 });
});

test('an exit is announced once CRI shows it, however early, often or disorderly its events come', async (t) => {
  const cri = await new FakeCri().start();
  const { startPod, settled } = await connect(t, cri, { timing: NO_RELIST });
  await settled();
  const { id, announced } = await startPod();
  const seen = announced();
  for (const topic of ['delete', 'exit', 'exit'] as const) cri.publish(topic, id);
  const looks = cri.count('ListContainers');
  await waitFor('several looks', () => cri.count('ListContainers') > looks + 5);
  cri.exit(id, 3);
  t.like(await seen, { is: 'exited', exitCode: 3 });
});

test("the exits of probes and of strangers' containers are not announced", async (t) => {
  const cri = await new FakeCri().start();
  const { changes, startPod, settled } = await connect(t, cri, { timing: NO_RELIST });
  await settled();
  const [probed, last] = [await startPod(), await startPod()];
  const stranger = await (await connect(t, cri, { owner: 'node-b', timing: NO_RELIST })).startPod();
  for (const { id } of [probed, stranger, last]) cri.exit(id, 1);
  cri.publish('exit', probed.id, 'exec-1');
  cri.publish('exit', stranger.id);
  cri.publish('exit', last.id);
  await last.announced();
  t.deepEqual(changes, [{ podUid: last.uid, id: last.id }]);
});

test('a container that someone else removes is announced, though no full list ever held it', async (t) => {
  const cri = await new FakeCri().start();
  const { startPod, settled } = await connect(t, cri, { timing: NO_RELIST });
  await settled();
  const { id, state, announced } = await startPod();
  t.like(await state(), { is: 'running' });
  cri.containers.delete(id);
  cri.publish('exit', id);
  t.is(await announced(), undefined);
});

for (const withEvents of [true, false]) {
  test(`an exit is found by listing when ${withEvents ? 'its event is lost' : 'there are no events'}`, async (t) => {
    const cri = await new FakeCri().start({ withEvents });
    const timing = withEvents ? { relistMs: 20 } : { relistMs: HOUR, urgentRelistMs: 20 };
    const { changes, startPod } = await connect(t, cri, { timing });
    const { id, announced } = await startPod();
    const lists = cri.count('ListContainers');
    await waitFor(
      'its start',
      () => changes.some((change) => change.id === id) && cri.count('ListContainers') > lists + 1,
    );
    cri.exit(id, 1);
    t.like(await announced(), { is: 'exited' });
  });
}

test('a reason that comes after the exit is accepted, and code 137 alone proves nothing', async (t) => {
  const cri = await new FakeCri().start();
  const { startPod, settled } = await connect(t, cri, { timing: NO_RELIST });
  await settled();
  const { id, state, announced } = await startPod();
  cri.exit(id, 137);
  t.like(await state(), { exitCode: 137, reason: 'Error' });
  cri.update(id, { reason: 'OOMKilled' });
  cri.publish('oom', id);
  t.like(await announced(), { reason: 'OOMKilled' });
});

test('a start that was cut short has an unknown outcome, unless the command cannot have run', async (t) => {
  const cri = await new FakeCri().start();
  const { startPod } = await connect(t, cri, { timing: NO_RELIST });
  const unknown = { exitCode: 137, reason: 'ContainerStatusUnknown' };
  const failed = { exitCode: 128, reason: 'StartError', wasCalledOff: undefined };
  const calledOff = { ...failed, wasCalledOff: true };
  for (const [message, expected] of [
    ['failed to start containerd task "3a7a": context canceled: unknown', unknown],
    ['failed to start containerd task "3a7a": context deadline exceeded', unknown],
    ['failed to start containerd task "3a7a": ttrpc: closed', unknown],
    ['failed to start containerd task "3a7a": OCI runtime start failed: container has stopped', failed],
    ['failed to create containerd task: failed to create shim task: context canceled', calledOff],
    ['failed to create containerd task: failed to get task pid: context canceled: unknown', calledOff],
    ['failed to create containerd task: OCI runtime create failed: exec: "x": not found', failed],
  ] as const) {
    const { id, state } = await startPod();
    cri.exit(id, 128);
    cri.update(id, { reason: 'StartError', message });
    t.like(await state(), expected, message);
  }
});

/** Begins a start that the runtime holds until `release`. */
async function holdStart(t: ExecutionContext, closeMs: number) {
  const cri = await new FakeCri().start();
  const { runtime } = await connect(t, cri, { timing: { closeMs } });
  const config = sandboxConfig();
  const id = await runtime.createContainer((await runtime.runSandbox(config)).id, containerConfig('app'), config);
  const release = new AbortController();
  cri.intercept.StartContainer = (_, proceed) => untilAborted(release.signal).then(proceed);
  const started = runtime.startContainer(id).then(
    () => 'started',
    () => 'failed',
  );
  await waitFor('the start', () => cri.count('StartContainer') > 0);
  return { runtime, started, release: () => release.abort() };
}

test('closing lets a start that is under way end first', async (t) => {
  const { runtime, started, release } = await holdStart(t, HOUR);
  const first = Promise.race([started, runtime.close().then(() => 'closed')]);
  setTimeout(release, 100);
  t.is(await first, 'started');
});

test('closing gives up on a start that hangs', async (t) => {
  const { runtime, started, release } = await holdStart(t, 10);
  t.is(await Promise.race([started, runtime.close().then(() => 'closed')]), 'closed');
  release();
});

test('a reason that is only a moment late is in the first answer', async (t) => {
  const cri = await new FakeCri().start();
  const { id, state } = await (await connect(t, cri, { timing: NO_RELIST })).startPod();
  cri.intercept.ContainerStatus = (_, proceed) => {
    delete cri.intercept.ContainerStatus;
    cri.exit(id, 137);
    const early = structuredClone(proceed());
    cri.update(id, { reason: 'OOMKilled' });
    return early;
  };
  t.like(await state(), { reason: 'OOMKilled' });
});

test('a list of 15 MiB is read, and one that fails is a failure, not an empty list', async (t) => {
  const cri = await new FakeCri().start();
  const { runtime, changes, startPod } = await connect(t, cri, { timing: { relistMs: HOUR } });
  const { id, uid } = await startPod();
  cri.update(id, { annotations: { bulk: 'x'.repeat(15 * 2 ** 20) } });
  t.is((await runtime.listContainers(uid))[0]?.annotations.bulk?.length, 15 * 2 ** 20);

  cri.update(id, { annotations: {} });
  cri.intercept.ListContainers = () => Promise.reject(grpcError(status.UNKNOWN, 'the disk is broken'));
  await t.throwsAsync(runtime.listContainers(uid), { code: 'Failed', message: 'the disk is broken' });
  await t.throwsAsync(runtime.listContainers(), { code: 'Failed' });
  changes.length = 0;
  cri.publish('exit', id);
  await waitForValue(() => changes, [{}]);
});

test('a runtime that is absent at first, and restarts later, is followed each time', async (t) => {
  const cri = new FakeCri();
  const { runtime, changes, startPod, settled } = await connect(t, cri, { timing: { relistMs: HOUR } });
  const flips = () => changes.filter((change) => !change.podUid).length;
  await t.throwsAsync(runtime.info(), { code: 'Unavailable', message: new RegExp(cri.endpoint) });
  await waitForValue(flips, 1);

  await cri.start();
  await waitForValue(flips, 2);
  await settled();
  const [meanwhile, afterwards] = [await startPod(), await startPod()];
  cri.stop();
  await waitForValue(flips, 3);
  await t.throwsAsync(meanwhile.state(), { code: 'Unavailable' });

  cri.exit(meanwhile.id, 1);
  const found = meanwhile.announced();
  await cri.start();
  t.like(await found, { is: 'exited' });
  await settled();
  cri.exit(afterwards.id, 2);
  cri.publish('exit', afterwards.id);
  t.like(await afterwards.announced(), { exitCode: 2 });
  t.deepEqual([...new Set(cri.calls.map(({ authority }) => authority))], ['localhost']);
});

test("the runtime's own word on its health is passed on", async (t) => {
  const cri = await new FakeCri().start();
  const { runtime } = await connect(t, cri);
  cri.intercept.Status = () => ({
    status: { conditions: [{ type: 'NetworkReady', message: 'cni plugin not initialized' }] },
  });
  t.like(await runtime.info(), {
    notReady: 'the container runtime does not report RuntimeReady',
    networkNotReady: 'cni plugin not initialized',
  });
  cri.intercept.Status = () => Promise.reject(grpcError(status.UNKNOWN, 'server is not initialized yet'));
  await t.throwsAsync(runtime.info(), { code: 'Unavailable' });
  cri.intercept.Status = () => Promise.reject(grpcError(status.UNIMPLEMENTED, 'unknown service'));
  await t.throwsAsync(runtime.info(), { message: /disabled_plugins/ });
});

test("pods go into a slice under systemd's cgroup driver, and their runtime class is passed on", async (t) => {
  const cri = await new FakeCri().start();
  cri.config = { containerd: { defaultRuntimeName: 'runc', runtimes: { runc: { options: { SystemdCgroup: true } } } } };
  const { runtime } = await connect(t, cri);
  await runtime.runSandbox(sandboxConfig());
  await runtime.runSandbox(sandboxConfig({ runtimeHandler: 'kata' }));
  const sent = cri.calls.filter(({ name }) => name === 'RunPodSandbox').map(({ request }) => request);
  t.deepEqual(
    sent.map(({ runtimeHandler, config }) => [runtimeHandler, config.linux.cgroupParent]),
    [
      ['', 'skiff.slice'],
      ['kata', ''],
    ],
  );
});

test.serial("systemd is asked for a limited pod's slice, and its refusal is reported", async (t) => {
  const bin = temporaryFolder();
  const refusals = `case "$*" in *Start*podold*) echo 'Unit already exists.' >&2; exit 1;; *podbad*) exit 1;; esac`;
  writeFileSync(join(bin, 'busctl'), `#!/bin/sh\nshift 5; echo "$@" >>${bin}/calls\n${refusals}`, { mode: 0o755 });
  const path = process.env.PATH;
  process.env.PATH = `${bin}:${path}`;
  t.teardown(() => (process.env.PATH = path));
  const cri = await new FakeCri().start();
  cri.config = { containerd: { defaultRuntimeName: 'runc', runtimes: { runc: { options: { SystemdCgroup: true } } } } };
  const { runtime } = await connect(t, cri);
  const run = (uid: string, cgroupParent?: string) =>
    TestPod.run(runtime, 'app', {
      pod: { name: uid, namespace: 'a', uid },
      resources: { cpuQuotaUs: 12_500, pidsLimit: 9 },
      cgroupParent,
    });
  await run('1-2', '/kubepods/burstable');
  await run('old');
  const unlimited = await run('bad');
  t.regex((await unlimited.container(await unlimited.create(''))).unenforced[0], /^Limits on the whole pod are not/);
  await t.throwsAsync(run('bad2', '/kubepods'), { message: /kubepods-podbad2.slice: busctl failed/ });
  t.deepEqual(
    cri.calls.filter(({ name }) => name === 'RunPodSandbox').map(({ request }) => request.config.linux.cgroupParent),
    ['kubepods-burstable-pod1_2.slice', 'skiff-podold.slice', 'skiff.slice'],
  );
  const limits = '2 CPUQuotaPerSecUSec t 130000 TasksMax t 9';
  t.like(readFileSync(join(bin, 'calls'), 'utf8').split('\n'), [
    `StartTransientUnit ssa(sv)a(sa(sv)) kubepods-burstable-pod1_2.slice replace ${limits} 0`,
    `StartTransientUnit ssa(sv)a(sa(sv)) skiff-podold.slice replace ${limits} 0`,
    `SetUnitProperties sba(sv) skiff-podold.slice true ${limits}`,
  ]);
});

test('images may have a socket of their own', async (t) => {
  const [cri, store] = [await new FakeCri().start(), await new FakeCri().start()];
  t.teardown(() => store.stop());
  store.intercept.ListImages = () => ({ images: [{ id: 'elsewhere' }] });
  const { runtime } = await connect(t, cri, { imageEndpoint: store.endpoint });
  t.like(await runtime.images.list(), [{ id: 'elsewhere' }]);
});

test('an endpoint that is not a Unix socket is refused by name', async (t) => {
  for (const endpoint of ['tcp://localhost:1234', 'unix://', `/${'x'.repeat(200)}`]) {
    await t.throwsAsync(connect(t, new FakeCri(), { endpoint }), { name: 'UserError' });
  }
});

test('what an older containerd cannot do is refused, or recorded as unenforced', async (t) => {
  const cri = await new FakeCri().start();
  const { runtime } = await connect(t, cri);
  const pod = await TestPod.run(runtime, 'app');
  await t.throwsAsync(pod.create('', { security: { strictGroups: true } }), { code: 'Invalid', message: /Strict/ });
  const recursive = (hostPath: string) => [{ hostPath, containerPath: '/m', readOnly: true, recursiveReadOnly: true }];
  await t.throwsAsync(pod.create('', { mounts: recursive('/') }), { code: 'Invalid', message: /^\/m: .*beneath/ });
  const id = await pod.create('', { mounts: recursive(temporaryFolder()), resources: { pidsLimit: 5 } });
  t.deepEqual((await pod.container(id)).unenforced, ['A limit on the number of processes cannot be set through CRI.']);
});

test('a runtime that ends its event stream at once, as CRI-O does, is polled and not asked again and again', async (t) => {
  const cri = await new FakeCri().start({ asCriO: true });
  const { startPod } = await connect(t, cri, { timing: { relistMs: HOUR, urgentRelistMs: 20 } });
  const { id, announced, state } = await startPod();
  await waitFor('many lists', () => cri.count('ListContainers') > 30);
  t.like(await state(), { is: 'running' });
  cri.exit(id, 1);
  t.like(await announced(), { is: 'exited' });
  t.is(cri.eventRequests, 1);
});

test('a stop signal counts as enforced only on a runtime that reads it', async (t) => {
  const cri = await new FakeCri().start();
  const { runtime } = await connect(t, cri);
  const cases = { 'containerd 2.2.1': false, 'containerd v2.3.0': true, 'cri-o 1.32.4': false, 'cri-o 1.33.0': true };
  for (const [version, isEnforced] of Object.entries(cases)) {
    const [runtimeName, runtimeVersion] = version.split(' ');
    cri.intercept.Version = () => ({ runtimeName, runtimeVersion });
    t.is(!(await runtime.info()).limitations.some((text) => text.includes('stop signal')), isEnforced, version);
  }
});

test("SELinux may relabel what the agent made, and never the machine's own folders", async (t) => {
  const cri = await new FakeCri().start();
  const state = temporaryFolder();
  const pod = await TestPod.run((await connect(t, cri, { layout: { state } })).runtime, 'app');
  const paths = [join(state, 'pods/1/volumes/a'), join(state, 'memory/1/secret'), '/home', `${state}-beside`];
  await pod.create('', { mounts: paths.map((hostPath) => ({ hostPath, containerPath: hostPath, readOnly: true })) });
  const { mounts } = cri.calls.find(({ name }) => name === 'CreateContainer').request.config;
  t.deepEqual(
    mounts.map(({ selinuxRelabel }) => selinuxRelabel),
    [true, true, false, false],
  );
});

test('a named AppArmor profile is sent in both fields, as kubelet sends it', async (t) => {
  const cri = await new FakeCri().start();
  const pod = await TestPod.run((await connect(t, cri)).runtime, 'app');
  for (const [appArmor, profileType, localhostRef, apparmorProfile] of [
    ['runtimeDefault', 'RuntimeDefault', '', 'runtime/default'],
    ['unconfined', 'Unconfined', '', 'unconfined'],
    [{ profile: 'mine' }, 'Localhost', 'mine', 'localhost/mine'],
  ] as const) {
    const { linux } = cri.containers.get(await pod.create('', { security: { appArmor } }));
    t.like(linux.securityContext, { apparmor: { profileType, localhostRef }, apparmorProfile });
  }
});

test("containerd 2's refusal of a reserved name means that the sandbox exists", async (t) => {
  const cri = await new FakeCri().start();
  const { runtime } = await connect(t, cri);
  const refusal = grpcError(
    status.FAILED_PRECONDITION,
    'failed to reserve sandbox name "a": name "a" is reserved for "1"',
  );
  cri.intercept.RunPodSandbox = () => Promise.reject(refusal);
  await t.throwsAsync(runtime.runSandbox(sandboxConfig()), { code: 'AlreadyExists' });
});
