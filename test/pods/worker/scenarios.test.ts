// The real runner and workers, on a scripted runtime.
import test from 'ava';
import pino from 'pino';
import { defaultPolicy, strictPolicy } from '../../../src/admission/policy.js';
import { createLayout } from '../../../src/host/layout.js';
import { NodePlugins } from '../../../src/node-plugins/node-plugins.js';
import { PodRefusal } from '../../../src/pod-api/plugin.js';
import { LocalRunner } from '../../../src/pods/local-runner.js';
import { RuntimeError } from '../../../src/runtime/contract.js';
import { FakeRuntime } from '../../support/fake-runtime.js';
import { temporaryFolder } from '../../support/folders.js';
import { waitFor, waitForValue } from '../../support/wait.js';
import { node, objectsOf, podOf } from '../config/fixtures.js';

const hang = () => new Promise(() => {});
const job = (more = {}) => podOf({ name: 'main' }, { restartPolicy: 'Never', ...more });
const service = (more = {}) => podOf({ name: 'main' }, { restartPolicy: 'Always', ...more });
const hooked = (hooks) => ({ hooks: [{ attach: (handle) => (typeof hooks === 'function' ? hooks(handle) : hooks) }] });

/** A node with one pod. `restart` replaces its agent, as a crash does. */
async function run(t, pod, options = {}, runtime = new FakeRuntime()) {
  const layout = createLayout(temporaryFolder());
  const reports = [];
  const events = [];
  const source = {
    name: 'test',
    openObjects: () => objectsOf(),
    report: (_, status) => reports.push(status),
    record: (_, event) => events.push(event),
    finishDeletion: () => reports.push({ ...reports.at(-1), isDeleted: true }),
  };
  const bench = {
    runtime,
    reports,
    events,
    phase: (phase) => waitForValue(() => reports.at(-1)?.phase, phase),
    waiting: (reason) => waitForValue(() => reports.at(-1)?.containerStatuses[0].state.waiting?.reason, reason),
    called: (call, times = 1) => waitForValue(() => bench.count(call), times),
    count: (call) => runtime.calls.filter((each) => each === call).length,
    restart: async (changes = {}) => {
      await bench.runner?.close();
      bench.runner = new LocalRunner({
        runtime,
        layout,
        node: () => node,
        plugins: [],
        policy: defaultPolicy,
        setup: {
          clusterDns: [],
          clusterDomain: '',
          devices: [],
          nodePlugins: new NodePlugins({ folders: layout.kubelet }),
        },
        restartBackoff: { initialMs: 1, maxMs: 1 },
        log: pino({ enabled: false }),
        ...options,
        ...changes,
      });
      bench.announced = [];
      bench.runner.onChange((view) => bench.announced.push(view.status.phase));
      await bench.runner.open();
      bench.listener = bench.runner.connect(source);
      bench.listener.replace([pod]);
    },
  };
  await bench.restart();
  t.teardown(() => bench.runner.drain().then(() => bench.runner.close()));
  return bench;
}

/** A runtime whose first such call goes to `script`. Its `isReached` says when that has happened. */
function scripted(call, script) {
  const runtime = Object.assign(new FakeRuntime(), { isReached: false });
  runtime.once(call, (perform) => {
    runtime.isReached = true;
    return script(perform);
  });
  return runtime;
}

test('a job is reported as running, then as succeeded, and leaves nothing behind', async (t) => {
  const { runtime, reports, phase, called } = await run(t, job());
  await phase('Running');
  runtime.exit('main', 0);
  await called('remove sandbox');
  t.deepEqual(runtime.calls, ['run sandbox', 'create main', 'start main', 'remove sandbox']);
  t.is(reports.at(-1).phase, 'Succeeded');
});

for (const call of ['run sandbox', 'create main', 'start main']) {
  test(`a job runs once though the answer to "${call}" is lost`, async (t) => {
    const loseAnswer = (perform) => {
      perform();
      throw new RuntimeError('Timeout', 'no answer');
    };
    const { runtime, phase } = await run(t, job(), {}, scripted(call, loseAnswer));
    await phase('Running');
    t.deepEqual(runtime.calls, ['run sandbox', 'create main', 'start main']);
  });

  for (const when of ['before', 'after']) {
    test(`a job runs once though the agent dies just ${when} "${call}"`, async (t) => {
      const die = (perform) => {
        if (when === 'after') perform();
        return hang();
      };
      const { runtime, phase, restart } = await run(t, job(), {}, scripted(call, die));
      await waitFor('the call', () => runtime.isReached);
      await restart();
      await phase('Running');
      t.deepEqual(runtime.calls, ['run sandbox', 'create main', 'start main']);
    });
  }
}

test('a job that a reboot cut short fails, and is not run again', async (t) => {
  const { runtime, reports, phase, restart, count } = await run(t, job());
  await phase('Running');
  runtime.loseEverything();
  await restart();
  await phase('Failed');
  t.is(reports.at(-1).containerStatuses[0].state.terminated.reason, 'ContainerStatusUnknown');
  t.is(count('start main'), 1);
});

test('a runtime that cannot be read does not make a running container look lost', async (t) => {
  const { runtime, events, phase, restart, count } = await run(t, service());
  await phase('Running');
  runtime.once('list', () => Promise.reject(new RuntimeError('Unavailable', 'it is down')));
  await restart();
  await waitFor('the warning', () => events.some(({ reason }) => reason === 'FailedSync'));
  t.deepEqual([count('start main'), count('stop main')], [1, 0]);
});

test('a deletion is completed after the stop and the last status', async (t) => {
  const pod = service();
  const bench = await run(t, pod);
  await bench.phase('Running');
  bench.listener.put({ ...pod, metadata: { ...pod.metadata, deletionTimestamp: 'now' } });
  await waitFor('the deletion', () => bench.reports.at(-1).isDeleted);
  t.deepEqual(bench.runtime.calls.slice(-2), ['stop main', 'remove sandbox']);
  t.is(bench.reports.at(-1).phase, 'Failed');
});

test('an eviction ends when the agent does, though the container never stops', async (t) => {
  const pod = service();
  const bench = await run(t, pod, {}, scripted('stop main', hang));
  await bench.phase('Running');
  const { runner } = bench;
  const eviction = runner.evict(pod.metadata.uid, 'full');
  await waitFor('the stop', () => bench.runtime.isReached);
  await bench.restart();
  await t.notThrowsAsync(Promise.all([eviction, runner.evict(pod.metadata.uid, 'full')]));
});

for (const [title, call, script] of [
  ['created', 'create main', (perform) => perform() && hang()],
  ['created and recorded', 'start main', hang],
] as const) {
  test(`a container that was ${title} under a looser policy never starts`, async (t) => {
    const runtime = scripted(call, script);
    const { phase, restart, count, reports } = await run(t, job({ hostPID: true }), {}, runtime);
    await waitFor('the call', () => runtime.isReached);
    await restart({ policy: strictPolicy([]) });
    await phase('Failed');
    t.is(reports.at(-1).reason, 'Forbidden');
    t.is(count('start main'), 0);
  });
}

test("a plugin's mount is held to the policy, unless it is of its scratch folder", async (t) => {
  const mounting = (locate) => ({
    policy: strictPolicy([]),
    plugins: [
      {
        name: 'p',
        amendContainer: (draft) => void draft.mounts.push({ hostPath: locate(draft), containerPath: '/x' }),
      },
    ],
  });
  const outside = await run(
    t,
    job(),
    mounting(() => '/etc'),
  );
  const scratch = await run(
    t,
    job(),
    mounting((draft) => draft.scratchFolder()),
  );
  await Promise.all([outside.phase('Failed'), scratch.phase('Running')]);
  t.regex(outside.reports.at(-1).message, /a plugin's mount at \/x.*allowedHostPaths/);
});

test('a refused ephemeral container holds up neither its pod nor the next one', async (t) => {
  const pod = service();
  const bench = await run(t, pod);
  await bench.phase('Running');
  const ephemeralContainers = [
    { name: 'bad', image: 'tool', securityContext: { privileged: true } },
    { name: 'good', image: 'tool' },
  ];
  bench.listener.put({ ...pod, spec: { ...pod.spec, ephemeralContainers } });
  await bench.called('start good');
  t.deepEqual([bench.count('create bad'), bench.reports.at(-1).phase], [0, 'Running']);
});

test('a pod that a hook holds back is asked about again only when the hook says so', async (t) => {
  let [answer, asked, handle] = [{ is: 'wait', reason: 'Held', message: 'not yet' }, 0, undefined];
  const hooks = hooked((given) => (handle = given) && { decide: async () => ++asked && answer });
  const { runtime, waiting, phase } = await run(t, job(), hooks);
  await waiting('Held');
  t.deepEqual([asked, runtime.calls], [1, []]);
  answer = { is: 'allow' };
  handle.retry();
  await phase('Running');
});

test('listeners hear of an adopted pod, though its status does not change', async (t) => {
  const bench = await run(t, service());
  await bench.phase('Running');
  await bench.restart();
  t.deepEqual(bench.announced, ['Running']);
});

test('the final phase waits for its hook, also across a restart of the agent', async (t) => {
  const outcomes = [];
  const hooks = (result) => hooked({ beforeFinalStatus: ({ phase }) => outcomes.push(phase) && result() });
  const { runtime, reports, phase, restart } = await run(t, job(), hooks(hang));
  await phase('Running');
  runtime.exit('main', 0);
  await waitFor('the hook', () => outcomes.length === 1);
  t.is(reports.at(-1).phase, 'Running');
  await restart(hooks(async () => {}));
  await phase('Succeeded');
  t.deepEqual(outcomes, ['Succeeded', 'Succeeded']);
});

test('a refusal by that hook fails a job whose containers succeeded', async (t) => {
  async function beforeFinalStatus({ phase }) {
    if (phase === 'Succeeded') throw new PodRefusal('Clash', 'it cannot be published');
  }
  const { runtime, reports, phase } = await run(t, job(), hooked({ beforeFinalStatus }));
  await phase('Running');
  runtime.exit('main', 0);
  await phase('Failed');
  t.is(reports.at(-1).reason, 'Clash');
  t.false(reports.some((status) => status.phase === 'Succeeded'));
});

test('a sandbox that a hook finds outdated is replaced at the next start, and no sooner', async (t) => {
  const ended = [];
  const { runtime, phase, restart, called } = await run(t, service());
  await phase('Running');
  const [{ id }] = runtime.sandboxes;
  const beforeRestart = async (name, { end }) => void ended.push([name, end.exitCode]);
  await restart(hooked({ isSandboxOutdated: (sandbox) => sandbox.id === id, beforeRestart }));
  runtime.exit('main', 3);
  await called('start main', 2);
  t.deepEqual(runtime.calls.slice(3), ['remove sandbox', 'run sandbox', 'create main', 'start main']);
  t.deepEqual(ended[0], ['main', 3]);
});

const size = (memory, request = 10) => ({ requests: { memory: `${request}` }, limits: { memory: `${memory}` } });

/** A running pod of the containers `a` and `b`, each with a limit of 100 bytes. `resize` is what its source does. */
async function runResizable(t, more = {}, spec = {}) {
  const pod = podOf(
    ['a', 'b'].map((name) => ({ name, resources: size(100), ...more })),
    spec,
  );
  const bench = await run(t, pod);
  await bench.phase('Running');
  // From here on the node has a copy, and `pod` is the source's.
  bench.listener.put(structuredClone(pod));
  bench.runtime.calls.length = 0;
  // Another pod's reports may come at any time.
  const last = () => bench.reports.findLast(({ containerStatuses }) => containerStatuses[0].name === 'a');
  const listConditions = () => last().conditions.filter(({ type }) => type.startsWith('PodResize'));
  return Object.assign(bench, {
    pod,
    resize: (...sizes) => {
      const containers = pod.spec.containers.map((each, index) => ({
        ...each,
        resources: sizes[index] ?? each.resources,
      }));
      pod.spec = { ...pod.spec, containers };
      bench.listener.put(structuredClone(pod));
    },
    /** Waits for the limits that the status shows, and its conditions about resizing. */
    shows: (limits, ...conditions) =>
      waitForValue(
        () => [
          last().containerStatuses.map(({ resources }) => Number(resources.limits.memory)),
          ...listConditions().map(({ type, reason }) => `${type} ${reason}`),
        ],
        [limits, ...conditions],
      ),
  });
}

test("a resize keeps the pod's limit above both sizes until its containers have changed", async (t) => {
  const { runtime, resize, shows, events } = await runResizable(t);
  resize({ ...size(300), limits: { memory: '300', 'example.com/gpu': '1' } }, size(50));
  await shows([300, 50]);
  t.deepEqual(runtime.calls, ['limit sandbox to 400', 'resize a', 'resize b', 'limit sandbox to 350']);
  t.is(events.at(-1).reason, 'ResizeCompleted');
  t.notRegex(events.at(-1).message, /gpu/);
});

test('a resize policy restarts only the container that changed, at once, and never one that may run only once', async (t) => {
  const resizePolicy = [{ resourceName: 'memory', restartPolicy: 'RestartContainer' }];
  const { runtime, resize, shows, reports, called } = await runResizable(t, { resizePolicy });
  resize(size(200));
  await called('start a');
  await shows([200, 100]);
  t.like(reports.at(-1).containerStatuses, [{ restartCount: 1 }, { restartCount: 0 }]);
  t.is(runtime.containers.at(-1).resources.memoryLimitBytes, 200);

  const once = await runResizable(t, { resizePolicy }, { restartPolicy: 'Never' });
  once.resize(size(200));
  await once.shows([200, 100]);
  t.is(once.count('stop a'), 0);
});

test('a resize waits for room, and one that never fits or lifts a limit is infeasible until it is taken back', async (t) => {
  const { pod, resize, shows, listener, runtime, reports } = await runResizable(t);
  const half = 2 ** 29;
  for (const impossible of [size(4 * half, 4 * half), { requests: { memory: '10' } }]) {
    resize(impossible);
    await shows([100, 100], 'PodResizePending Infeasible');
    resize(size(100));
    await shows([100, 100]);
  }
  t.deepEqual(runtime.calls, []);

  const other = podOf({ name: 'other', resources: size(half, half) });
  listener.put(other);
  await waitFor('the other pod', () => reports.some(({ containerStatuses }) => containerStatuses[0].name === 'other'));
  resize(size(half, half));
  await shows([100, 100], 'PodResizePending Deferred');
  listener.replace([pod]);
  await shows([half, 100]);
});

test('a memory limit is not lowered below what is in use, and a new agent finishes the resize', async (t) => {
  const bench = await runResizable(t);
  bench.runtime.containers[0].usedBytes = 80;
  bench.resize(size(50, 20));
  await bench.shows([100, 100], 'PodResizeInProgress Error');
  t.deepEqual(bench.reports.at(-1).containerStatuses[0].allocatedResources, { memory: '20' });
  t.deepEqual(bench.runtime.calls, []);
  bench.runtime.containers[0].usedBytes = 40;
  await bench.restart();
  await bench.shows([50, 100]);
  t.is(bench.runtime.containers[0].resources.memoryLimitBytes, 50);
});

test('a pod that is taken over during an infeasible resize goes on running with the sizes that it has', async (t) => {
  const first = await runResizable(t);
  first.resize(size(2 ** 40, 2 ** 40));
  await first.shows([100, 100], 'PodResizePending Infeasible');
  await first.runner.close();
  const { reports, runtime } = await run(t, { ...first.pod, status: first.reports.at(-1) }, {}, first.runtime);
  await waitFor('the refusal', () => reports.at(-1)?.conditions.some(({ reason }) => reason === 'Infeasible'));
  t.like(reports.at(-1), { phase: 'Running', containerStatuses: [{ resources: size(100) }, { name: 'b' }] });
  t.deepEqual(runtime.calls, []);
  first.runner.drain = async () => {};
});
