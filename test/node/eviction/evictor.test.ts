import { join } from 'node:path';
import FakeTimers from '@sinonjs/fake-timers';
import test, { type ExecutionContext } from 'ava';
import { pino } from 'pino';
import { createLayout } from '../../../src/host/layout.js';
import { Evictor, type EvictorOptions } from '../../../src/node/eviction/evictor.js';
import { selectPodToEvict } from '../../../src/node/eviction/ranking.js';
import { createKubeletProfile } from '../../../src/node/kubelet-profile.js';
import { LocalNode } from '../../../src/node/local-node.js';
import type { PodView } from '../../../src/pod-api/runner.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';
import { waitFor } from '../../support/wait.js';
import { GiB, MiB, roomyMachine } from '../machine.js';

const log = pino({ level: 'silent' });
const scratch = (sizeLimit?: string) => ({ volumes: [{ name: 'scratch', emptyDir: { sizeLimit } }] });

function view(name: string, spec: object = {}, resources: object = {}): PodView {
  const containers = [{ name: 'main', resources }];
  return {
    pod: { metadata: { name, namespace: 'ns', uid: name }, spec: { restartPolicy: 'Never', containers, ...spec } },
    status: { phase: 'Running', containerStatuses: [{ name: 'main', containerID: `test://${name}` } as never] },
    source: 'api',
    history: [],
    timeline: [],
    dropped: false,
  };
}

/** An evictor over `views`, whose containers use `memory`, on a machine that recovers with the first eviction. */
function setUp(
  t: ExecutionContext,
  views: PodView[],
  memory: Record<string, number> = {},
  options: Partial<EvictorOptions> = {},
) {
  const layout = createLayout(temporaryFolder());
  const machine = roomyMachine();
  const profile = createKubeletProfile({ name: 'n', rootDir: layout.root });
  const node = new LocalNode({ name: 'n', ip: '192.0.2.7', profile, measure: () => machine, log });
  const evicted = new Map<string, string>();
  const evict = async (uid: string, message: string) => {
    evicted.set(uid, message);
    Object.assign(machine, roomyMachine());
  };
  const usages = Object.entries(memory).map(
    ([id, workingSetBytes]) => [id, { memory: { workingSetBytes } } as never] as const,
  );
  const usage = { containers: async () => new Map(usages) };
  const controller = new AbortController();
  void new Evictor({ node, runner: { list: () => views, evict }, usage, layout, log, ...options }).follow(
    controller.signal,
  );
  t.teardown(() => controller.abort());
  const fill = (uid: string, bytes: number) =>
    writeFiles(join(layout.pods, uid), { 'volumes/scratch/a/file': Buffer.alloc(bytes, 1) });
  return { layout, machine, node, evicted, fill };
}

test('pods over their request go first, then by priority, then by how far over they are', (t) => {
  const candidates = [
    { pod: view('within', { priority: -5 }, { requests: { memory: '2Gi' } }).pod, uses: GiB },
    { pod: view('important', { priority: 10 }).pod, uses: GiB },
    { pod: view('a little over', {}, { requests: { memory: '500Mi' } }).pod, uses: 600 * MiB },
    { pod: view('far over').pod, uses: 200 * MiB },
  ];
  const order = [];
  while (candidates.length > 0) {
    const first = selectPodToEvict(candidates, { of: 'memory', capacity: GiB, available: 0, threshold: MiB });
    order.push(
      candidates.splice(
        candidates.findIndex((each) => each === first),
        1,
      )[0]?.pod.metadata.name,
    );
  }
  t.deepEqual(order, ['far over', 'a little over', 'important', 'within']);
});

test('short of memory, one pod goes, and never a critical one or a local service', async (t) => {
  const service = { ...view('service', { restartPolicy: 'Always' }), source: 'manifests' };
  const views = [view('small'), view('large'), view('critical', { priority: 2e9 }), service];
  const { machine, node, evicted } = setUp(t, views, { small: MiB, large: 9 * MiB, critical: GiB, service: GiB });
  machine.memory.available = 10 * MiB;
  node.refresh();
  await waitFor('an eviction', () => evicted.size);
  t.deepEqual(Object.fromEntries(evicted), {
    large:
      'The node was low on resource: memory. Threshold quantity: 100Mi, available: 10Mi. The pod was using 9Mi, request is 0.',
  });
});

test('short of disk, space is reclaimed first, and a pod that holds next to nothing is spared', async (t) => {
  const steps: number[] = [];
  const views = [view('tiny', { ...scratch(), priority: -1 }), view('large', scratch())];
  const { machine, node, evicted, fill } = setUp(t, views, {}, { reclaimDisk: async () => steps.push(evicted.size) });
  fill('tiny', 100);
  fill('large', 2 * MiB);
  machine.disk.available = MiB;
  node.refresh();
  await waitFor('an eviction', () => evicted.size);
  t.deepEqual([steps, [...evicted.keys()]], [[0], ['large']]);
});

test("a pod over its volume's, its own or a container's limit on storage is evicted", async (t) => {
  const limits = { 'ephemeral-storage': '1Mi' };
  const containers = [
    { name: 'main', resources: { limits } },
    { name: 'other', resources: { limits: { 'ephemeral-storage': '1Gi' } } },
  ];
  const views = [
    view('within', scratch('3Mi')),
    view('volume', scratch('1Mi')),
    view('pod', scratch(), { limits }),
    view('logs', { containers }),
  ];
  const { layout, node, evicted, fill } = setUp(t, views);
  for (const uid of ['within', 'volume', 'pod']) fill(uid, 2 * MiB);
  writeFiles(layout.podLogs, { 'ns_logs_logs/main/0.log': Buffer.alloc(2 * MiB, 1) });
  node.refresh();
  await waitFor('the evictions', () => evicted.has('logs'));
  t.deepEqual(Object.fromEntries(evicted), {
    volume: 'Usage of EmptyDir volume "scratch" exceeds the limit "1Mi". ',
    pod: 'Pod ephemeral local storage usage exceeds the total limit of containers 1Mi. ',
    logs: 'Container main exceeded its local ephemeral storage limit "1Mi". ',
  });
});

test('a shortage of memory does not wait while images are removed', async (t) => {
  let isReclaiming = false;
  const reclaimDisk = () => new Promise(() => (isReclaiming = true));
  const { machine, node, evicted } = setUp(t, [view('large')], { large: GiB }, { reclaimDisk });
  machine.disk.available = MiB;
  node.refresh();
  await waitFor('the removal', () => isReclaiming);
  machine.memory.available = MiB;
  node.refresh();
  await waitFor('an eviction', () => evicted.size);
  t.regex(evicted.get('large') ?? '', /low on resource: memory/);
});

test('a shortage of disk is relieved while no pod can be evicted for memory, and the runtime is silent', async (t) => {
  const usage = { containers: () => Promise.reject(new Error('the runtime is down')) };
  const { machine, node, evicted, fill } = setUp(t, [view('large', scratch())], {}, { usage });
  fill('large', 2 * MiB);
  machine.memory.available = MiB;
  machine.disk.available = MiB;
  node.refresh();
  await waitFor('an eviction', () => evicted.size);
  t.regex(evicted.get('large') ?? '', /low on resource: ephemeral-storage/);
});

test.serial('a pod that never ends, or cannot be measured, does not stop the eviction of others', async (t) => {
  const clock = FakeTimers.install({ toFake: ['setTimeout', 'clearTimeout'] });
  t.teardown(() => clock.uninstall());
  const views = [view('stuck', scratch('1Mi'))];
  const asked = [];
  const evict = (uid) => new Promise<void>(() => asked.push(uid));
  const usage = { containers: () => Promise.reject(new Error('the container is gone')) };
  const { node, fill } = setUp(t, views, {}, { runner: { list: () => views, evict }, usage });
  for (const uid of ['stuck', 'later']) fill(uid, 2 * MiB);
  node.refresh();
  await clock.tickAsync(20_000);
  views.push(view('later', scratch('1Mi')));
  node.refresh();
  await clock.tickAsync(20_000);
  t.deepEqual(asked, ['stuck', 'later']);
});
