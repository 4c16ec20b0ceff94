import { chmodSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryFolder } from '../../support/folders.js';
import { waitFor } from '../../support/wait.js';
import { IDLE } from './pod.js';
import { IMAGES, rule } from './rule.js';

const MIB = 2 ** 20;
const trapping = (signal: string, action: string) =>
  `trap '${action}' ${signal}; echo up; while :; do sleep 0.05; done`;

export const lifecycle = [
  rule('a container is created, runs and exits, and each list shows the last action', async (t, bench) => {
    const { runtime } = bench;
    const pod = await bench.pod();
    const image = await runtime.images.inspect(IMAGES.busybox);
    const marks = { name: 'job', attempt: 3, labels: { a: '1' }, annotations: { b: '2' }, imageName: 'as/typed:1' };
    const id = await pod.create(trapping('TERM', 'exit 0'), { ...marks, image: image?.id });
    const created = await pod.container(id);
    t.like(created, { ...marks, sandboxId: pod.sandbox.id, podUid: pod.uid, imageId: image?.id });
    t.like(created, { logPath: join(pod.config.logDirectory, 'job/3.log'), state: { is: 'created' } });
    t.is(created.imageRef, image?.digests[0] ?? image?.id ?? '');

    await runtime.startContainer(id);
    const { state: running } = await pod.container(id);
    t.true(running.is === 'running' && running.startedAt >= created.createdAt);
    t.true((await runtime.listContainers()).some((each) => each.id === id));

    await pod.untilPrinted(id, 'up');
    await runtime.stopContainer(id, 60);
    const { state: exited } = await pod.container(id);
    t.like(exited, { ...running, is: 'exited', exitCode: 0, reason: 'Completed' });
    t.true(exited.is === 'exited' && exited.finishedAt >= created.createdAt && exited.finishedAt <= Date.now() + 1);
    await runtime.stopContainer(id, 60);

    await runtime.removeContainer(id);
    t.deepEqual(await runtime.listContainers(pod.uid), []);
    t.regex(readFileSync(created.logPath, 'utf8'), /up/);
  }),

  rule('an exit is announced, and a list made then shows it with all its output', async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.create('echo last; exit 42');
    const seen = new Promise<string[]>((resolve) => {
      const stop = runtime.onChange(async ({ podUid }) => {
        const { state } = await made.container(id).catch(() => ({ state: undefined }));
        if (podUid !== made.uid || state?.is !== 'exited') return;
        stop();
        resolve(made.lines(id));
      });
    });
    await runtime.startContainer(id);
    t.deepEqual(await seen, ['last']);
    t.like(await made.exit(id), { exitCode: 42, reason: 'Error' });
  }),

  rule('a container ends with its main process', async (t, { pod }) => {
    const made = await pod();
    t.like(await made.exit(await made.start('setsid sleep 3600 & exit 0')), { exitCode: 0 });
  }),

  rule('a pod has one container of each name and attempt', async (t, { pod }) => {
    const made = await pod();
    const twice = await Promise.allSettled([0, 0].map((attempt) => made.create('true', { name: 'same', attempt })));
    t.deepEqual(
      twice.map((each) => (each.status === 'rejected' ? each.reason.code : 'made')).sort((a, b) => a.localeCompare(b)),
      ['AlreadyExists', 'made'],
    );
    await made.create('true', { name: 'same', attempt: 1 });
  }),

  rule('a container starts at most once', async (t, { runtime, pod }) => {
    const made = await pod();
    const folder = temporaryFolder();
    chmodSync(folder, 0o777);
    const mounts = [{ hostPath: folder, containerPath: '/data', readOnly: false }];
    const id = await made.create('echo ran >> /data/runs', { mounts });
    const starts = await Promise.allSettled([runtime.startContainer(id), runtime.startContainer(id)]);
    t.deepEqual(
      starts.flatMap((start) => (start.status === 'rejected' ? [start.reason.code] : [])),
      ['WrongState'],
    );
    await made.exit(id);
    await t.throwsAsync(runtime.startContainer(id), { code: 'WrongState' });
    t.is(readFileSync(join(folder, 'runs'), 'utf8'), 'ran\n');
  }),

  rule('a program that cannot start leaves the reason', async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.create('', { command: ['no-such-program'] });
    await t.throwsAsync(runtime.startContainer(id), { code: 'StartFailed', message: /no-such-program/ });
    const { state } = await made.container(id);
    t.like(state, { is: 'exited', exitCode: 128, reason: 'StartError', startedAt: undefined });
    t.regex((state.is === 'exited' && state.message) || '', /no-such-program/);
  }),

  rule('no container is made from an image that is not on the node', async (t, { runtime, pod }) => {
    const made = await pod();
    await t.throwsAsync(made.create('true', { image: 'localhost/absent:1' }), { message: /absent/ });
    t.deepEqual(await runtime.listContainers(made.uid), []);
  }),

  rule('a container that ignores its signal is killed, and a shorter grace period wins', async (t, bench) => {
    const pod = await bench.pod();
    const id = await pod.start(trapping('TERM', 'echo ignored'));
    await pod.untilPrinted(id, 'up');
    const patient = bench.runtime.stopContainer(id, 3600);
    await pod.untilPrinted(id, 'ignored');
    await Promise.all([patient, bench.runtime.stopContainer(id, 1)]);
    t.like((await pod.container(id)).state, { is: 'exited', exitCode: 137, reason: 'Error' });
  }),

  rule("a container is stopped by its image's signal", async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.start(trapping('USR1', 'exit 5'), { image: IMAGES.configured });
    await made.untilPrinted(id, 'up');
    await runtime.stopContainer(id, 60);
    t.like(await made.exit(id), { exitCode: 5 });
  }),

  rule(
    "a container's own stop signal outranks its image's",
    async (t, { runtime, pod }) => {
      const made = await pod();
      const id = await made.start(trapping('USR2', 'exit 6'), { image: IMAGES.configured, stopSignal: 'SIGUSR2' });
      await made.untilPrinted(id, 'up');
      await runtime.stopContainer(id, 60);
      t.like(await made.exit(id), { exitCode: 6 });
    },
    'stopSignal',
  ),

  rule('a container can be removed in any state', async (t, { runtime, pod }) => {
    const made = await pod();
    const ids = [await made.create(IDLE), await made.start(IDLE)];
    await Promise.all(ids.map((id) => runtime.removeContainer(id)));
    t.deepEqual(await runtime.listContainers(made.uid), []);
  }),

  rule(
    'a container that passes its memory limit is OOMKilled, and told the limit',
    async (t, { runtime, pod }) => {
      const made = await pod();
      const resources = { memoryLimitBytes: 24 * MIB, memorySwapLimitBytes: 24 * MIB };
      // containerd starts to listen for such kills only after the program has started.
      const script = 'until [ -e /go ]; do sleep 0.05; done; exec dd if=/dev/zero of=/dev/null bs=64M';
      const id = await made.start(script, { resources });
      await runtime.run(id, ['touch', '/go'], 30).catch(() => {});
      await waitFor('the reason', async () => (await made.exit(id)).reason === 'OOMKilled');
      const { exitCode, message = '' } = await made.exit(id);
      t.is(exitCode, 137);
      t.regex(message, /limit .*24 ?Mi/);
    },
    'cgroups',
  ),

  rule(
    'limits can be changed while a container runs',
    async (t, { runtime, pod }) => {
      const made = await pod();
      const limit = (bytes: number) => ({ memoryLimitBytes: bytes, memorySwapLimitBytes: bytes });
      const id = await made.start(IDLE, { resources: limit(32 * MIB) });
      const allocate = async () =>
        (await runtime.run(id, 'dd if=/dev/zero of=/dev/null bs=48M count=1'.split(' '), 60)).exitCode;
      t.like((await made.container(id)).resources, limit(32 * MIB));
      await runtime.updateResources(id, limit(128 * MIB));
      t.like((await made.container(id)).resources, limit(128 * MIB));
      t.is(await allocate(), 0);
    },
    'cgroups',
  ),

  rule('stats count what a container has written to its root, and not its image', async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.start('sleep 0.1; head -c 8388608 /dev/urandom > /tmp/data; echo up; sleep 3600');
    await made.untilPrinted(id, 'up');
    const written = async () => (await runtime.stats(made.uid, { writableLayer: true }))[0]?.writableLayer?.usedBytes;
    await waitFor('the file to be counted', async () => Number(await written()) >= 8 * MIB);
    t.true(Number(await written()) < 9 * MIB);
  }),

  rule(
    "stats cover a pod's running containers",
    async (t, { runtime, pod }) => {
      const made = await pod();
      await made.output('true');
      const id = await made.start(`held=$(head -c 4000000 /dev/zero | tr '\\0' x); echo up; sleep 3600; echo $held`);
      await made.untilPrinted(id, 'up');
      const [stats, ...others] = await runtime.stats(made.uid);
      t.deepEqual([stats?.id, others], [id, []]);
      t.true(Number(stats?.cpuUsageNs) > 0);
      t.true(Number(stats?.memory.workingSetBytes) > 3 * MIB && Number(stats?.memory.rssBytes) < 64 * MIB);
      t.true(Math.abs(Number(stats?.sampledAt) - Date.now()) < 60_000);
    },
    'cgroups',
  ),
];
