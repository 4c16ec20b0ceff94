import { isDeepStrictEqual } from 'node:util';
import test from 'ava';
import fc from 'fast-check';
import { readManifestFile } from '../../../src/sources/manifests/read.js';
import { reconcile } from '../../../src/sources/workloads/reconcile.js';
import { listPods } from '../../../src/sources/workloads/record.js';

function declare(kind, { image = 'v1', podSpec = {}, ...spec } = {}) {
  const isJob = kind.endsWith('Job');
  const labels = { app: 'w' };
  const containers = [{ name: 'c', image }];
  const template = { metadata: { labels }, spec: { containers, ...(isJob && { restartPolicy: 'Never' }), ...podSpec } };
  const own = { Job: { template }, CronJob: { jobTemplate: { spec: { template } } } }[kind];
  const whole = { ...(own ?? { template, selector: { matchLabels: labels } }), ...spec };
  const object = { apiVersion: isJob ? 'batch/v1' : 'apps/v1', kind, metadata: { name: 'w' }, spec: whole };
  return readManifestFile(JSON.stringify(object), 'f').objects[0];
}

const isStopping = ({ metadata }) => metadata.deletionTimestamp !== undefined;
const getIndex = ({ metadata }) => metadata.annotations['batch.kubernetes.io/job-completion-index'];

/** A node with one workload, and a clock that moves only when it is told to. */
class World {
  now = Date.parse('2030-01-01T00:00:30Z');
  records = {};
  statuses = new Map();
  gone = new Set();
  created = 0;
  wanted;
  wakeAt;

  constructor(kind, spec?) {
    this.kind = kind;
    this.spec = spec;
    this.edit({});
  }

  get pods() {
    return listPods(this.records);
  }

  get live() {
    return this.pods.filter((pod) => !isStopping(pod) && !pod.status);
  }

  get result() {
    return this.records.w.jobs[0].result?.reason;
  }

  isReady = (pod) => !isStopping(pod) && this.statuses.get(pod.metadata.uid)?.conditions !== undefined;

  /** Each pod as its image, with `+` if it is ready, `-` if it is stopping, and `.` if it has finished. */
  show() {
    const mark = (pod) => (isStopping(pod) ? '-' : pod.status ? '.' : this.isReady(pod) ? '+' : '');
    return this.pods.map((pod) => pod.spec.containers[0].image + mark(pod)).join(' ');
  }

  edit(changes) {
    this.spec = changes && { ...this.spec, ...changes };
    this.wanted = new Map(changes ? [['w', declare(this.kind, this.spec)]] : []);
    return this.step();
  }

  /** The records pass through JSON, as they do in a restart. */
  step(restarts = []) {
    const { now, statuses, gone } = this;
    const facts = {
      now,
      nodeName: 'n',
      statuses,
      gone,
      restarts: new Set(restarts),
      newUid: () => `u${this.created++}`,
    };
    const before = structuredClone(this.records);
    const { records, wakeAt } = reconcile(this.wanted, this.records, facts);
    if (!isDeepStrictEqual(this.records, before)) throw new Error('the records were changed in place');
    this.records = JSON.parse(JSON.stringify(records));
    this.wakeAt = wakeAt;
    return this.show();
  }

  report(pods, status) {
    for (const { metadata } of pods) this.statuses.set(metadata.uid, status);
    return this.step();
  }

  ready(pods = this.live.filter((pod) => !this.isReady(pod))) {
    const conditions = [{ type: 'Ready', status: 'True', lastTransitionTime: new Date(this.now).toISOString() }];
    return this.report(pods, { phase: 'Running', conditions });
  }

  exit(exitCode, pods = this.live, reason?) {
    const containerStatuses = [{ name: 'c', restartCount: 0, state: { terminated: { exitCode } } }];
    return this.report(pods, { phase: exitCode ? 'Failed' : 'Succeeded', reason, containerStatuses });
  }

  reap(pods = this.pods.filter(isStopping)) {
    for (const { metadata } of pods) this.gone.add(metadata.uid);
    return this.step();
  }

  wait(seconds) {
    this.now += seconds * 1000;
    return this.step();
  }
}

for (const [title, kind, spec, steps] of [
  ['adds a pod before it stops one', 'Deployment', {}, ['v1+ v1+ v2', 'v1- v1+ v2+ v2', 'v1- v2+ v2+', 'v2+ v2+']],
  ['stops all first', 'Deployment', { strategy: { type: 'Recreate' } }, ['v1- v1-', 'v2 v2', 'v2+ v2+']],
  [
    'frees a port of the machine first',
    'Deployment',
    { replicas: 1, podSpec: { hostNetwork: true } },
    ['v1-', 'v2', 'v2+'],
  ],
  ['changes nothing while paused', 'Deployment', { paused: true }, ['v1+ v1+', 'v1+ v1+']],
  ['rolls too', 'ReplicaSet', { replicas: 1 }, ['v1+ v2', 'v1- v2+', 'v2+']],
  ['replaces its one pod', 'DaemonSet', { replicas: null }, ['v1-', 'v2', 'v2+']],
  ['starts with the highest', 'StatefulSet', {}, ['v1+ v1-', 'v1+ v2', 'v1- v2+', 'v2+ v2', 'v2+ v2+']],
  [
    'stops at its partition',
    'StatefulSet',
    { updateStrategy: { rollingUpdate: { partition: 1 } } },
    ['v1+ v1-', 'v1+ v2', 'v1+ v2+', 'v1+ v2+'],
  ],
  ['waits to be told', 'StatefulSet', { updateStrategy: { type: 'OnDelete' } }, ['v1+ v1+', 'v1+ v1+']],
] as const) {
  test(`an update of a ${kind} ${title}`, (t) => {
    const world = new World(kind, { replicas: 2, ...spec });
    world.ready();
    world.ready();
    const advance = () => {
      const stopping = world.pods.filter(isStopping);
      for (const { metadata } of stopping) world.gone.add(metadata.uid);
      return world.ready();
    };
    t.deepEqual([world.edit({ image: 'v2' }), ...steps.slice(1).map(advance)], steps);
  });
}

test('an update that never gets ready stops no pod, and going back removes it', (t) => {
  const world = new World('Deployment', { replicas: 2 });
  world.ready();
  world.edit({ image: 'v2' });
  t.deepEqual([world.wait(3600), world.edit({ image: 'v1' })], ['v1+ v1+ v2', 'v1+ v1+ v2-']);
});

test('an update waits out minReadySeconds', (t) => {
  const world = new World('Deployment', { minReadySeconds: 5 });
  world.ready();
  world.wait(5);
  world.edit({ image: 'v2' });
  t.deepEqual([world.ready(), world.wakeAt - world.now, world.wait(5)], ['v1+ v2+', 5000, 'v1- v2+']);
});

test('an evicted replica is replaced after a back-off, and a stopped one only when it is restarted', (t) => {
  const world = new World('Deployment');
  t.deepEqual([world.exit(137, world.live, 'Evicted'), world.wait(9), world.wait(1)], ['v1.', 'v1.', 'v1- v1']);
  world.reap();
  t.deepEqual([world.exit(143, world.live, 'Stopped'), world.wait(3600)], ['v1.', 'v1.']);
  t.is(world.step([world.pods[0].metadata.uid]), 'v1- v1');
});

test('a StatefulSet starts and scales down in order, with names and claims of its own', (t) => {
  const claim = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: 1 } } };
  const volumeClaimTemplates = [{ metadata: { name: 'data' }, spec: claim }];
  const world = new World('StatefulSet', { replicas: 3, serviceName: 's', volumeClaimTemplates });
  t.deepEqual(
    [world.show(), world.ready(), world.ready(), world.ready()],
    ['v1', 'v1+ v1', 'v1+ v1+ v1', 'v1+ v1+ v1+'],
  );
  t.like(world.pods[1], {
    metadata: { name: 'w-1' },
    spec: { hostname: 'w-1', subdomain: 's', volumes: [{ persistentVolumeClaim: { claimName: 'data-w-1' } }] },
  });
  t.deepEqual([world.edit({ replicas: 1 }), world.reap(), world.reap()], ['v1+ v1+ v1-', 'v1+ v1-', 'v1+']);
});

test("mending a StatefulSet's template replaces the pod that never got ready", (t) => {
  const world = new World('StatefulSet', { replicas: 2 });
  world.report(world.live, { phase: 'Pending' });
  t.deepEqual([world.edit({ image: 'v2' }), world.reap()], ['v1-', 'v2']);
});

test("a StatefulSet's broken template does not spread to an old pod that is unready for a moment", (t) => {
  const world = new World('StatefulSet', { replicas: 2 });
  world.ready();
  world.ready();
  world.edit({ image: 'v2' });
  t.deepEqual([world.reap(), world.report(world.live, { phase: 'Running' })], ['v1+ v2', 'v1 v2']);
});

for (const [kind, hold, release, image] of [
  ['Deployment', { paused: true }, { paused: false }, 'v1'],
  ['StatefulSet', { updateStrategy: { rollingUpdate: { partition: 1 } } }, { updateStrategy: null }, 'v1'],
  ['StatefulSet', { updateStrategy: { type: 'OnDelete' } }, { updateStrategy: null }, 'v2'],
] as const) {
  test(`a ${kind} with ${JSON.stringify(hold)} replaces a pod of v1 with ${image}`, (t) => {
    const world = new World(kind);
    world.ready();
    world.edit({ image: 'v2', ...hold });
    world.step([world.pods[0].metadata.uid]);
    t.is(world.reap(), image);
    world.ready();
    world.edit(release);
    world.reap();
    world.ready();
    t.is(world.reap(), 'v2+');
  });
}

const indexed = { completionMode: 'Indexed', completions: 3, parallelism: 3 };
const onExit = (action) => ({
  podFailurePolicy: { rules: [{ action, onExitCodes: { operator: 'In', values: [7] } }] },
});

// Each pod in turn exits with the next code.
for (const [spec, codes, reason] of [
  [{}, [0], 'CompletionsReached'],
  [{ completions: 0 }, [], 'CompletionsReached'],
  [{ completions: 3, parallelism: 2 }, [0, 1, 0, 0], 'CompletionsReached'],
  [{ parallelism: 2 }, [0, 1], 'CompletionsReached'],
  [{ backoffLimit: 1 }, [1, 1], 'BackoffLimitExceeded'],
  [{}, [1, 1, 1, 1, 1, 1, 1], 'BackoffLimitExceeded'],
  [onExit('FailJob'), [1, 7], 'PodFailurePolicy'],
  [{ ...onExit('Ignore'), backoffLimit: 0 }, [7, 7, 0], 'CompletionsReached'],
  [{ ...indexed, backoffLimitPerIndex: 1 }, [1, 0, 0, 1], 'FailedIndexes'],
  [
    { ...indexed, backoffLimitPerIndex: 5, maxFailedIndexes: 0, ...onExit('FailIndex') },
    [7],
    'MaxFailedIndexesExceeded',
  ],
  [{ ...indexed, successPolicy: { rules: [{ succeededIndexes: '1' }] } }, [0, 0], 'SuccessPolicy'],
  [{ ...indexed, successPolicy: { rules: [{ succeededCount: 1 }] } }, [1, 0], 'SuccessPolicy'],
] as const) {
  test(`a Job with ${JSON.stringify(spec)} ends with ${reason} after [${codes.join()}]`, (t) => {
    const world = new World('Job', spec);
    for (const code of codes) {
      t.is(world.result, undefined);
      world.exit(code, world.live.slice(0, 1));
      world.wait(600);
    }
    t.deepEqual([world.result, world.live], [reason, []]);
  });
}

test("a Job's back-off starts at 10 s and doubles, and its deadline stops its pods", (t) => {
  const world = new World('Job', { activeDeadlineSeconds: 100 });
  for (const seconds of [10, 20]) {
    world.exit(1);
    t.is(world.wakeAt, world.now + seconds * 1000);
    world.wait(seconds);
  }
  t.deepEqual([world.wait(69), world.wait(1), world.result], ['v1. v1. v1', 'v1. v1. v1-', 'DeadlineExceeded']);
});

test('restarts in place count against the back-off limit', (t) => {
  const world = new World('Job', { backoffLimit: 2, podSpec: { restartPolicy: 'OnFailure' } });
  const lastState = { terminated: { exitCode: 5 } };
  const restarted = (restartCount) => world.report(world.live, { containerStatuses: [{ restartCount, lastState }] });
  t.deepEqual([restarted(1), restarted(2)], ['v1', 'v1-']);
  t.like(world.records.w.jobs[0].result, { reason: 'BackoffLimitExceeded', exitCode: 5 });
});

test('a pod that exits with 0 when its Job is suspended has not done its work', (t) => {
  const world = new World('Job');
  world.edit({ suspend: true });
  world.exit(0, world.pods);
  t.deepEqual([world.reap(), world.edit({ suspend: false }), world.result], ['', 'v1', undefined]);
});

test('a finished Job runs again only when its work changes or it is restarted', (t) => {
  const world = new World('Job', { ttlSecondsAfterFinished: 60 });
  world.exit(0);
  t.deepEqual([world.step([world.pods[0].metadata.uid]), world.reap(), world.exit(0)], ['v1-', 'v1', 'v1.']);
  t.deepEqual(
    [world.wait(60), world.reap(), world.edit(undefined), world.edit({ parallelism: 2 })],
    ['v1-', '', '', ''],
  );
  t.is(world.edit({ image: 'v2' }), 'v2 v2');
});

for (const [spec, seconds, pods] of [
  [{}, [29, 1, 60], ['', 'v1', 'v1 v1']],
  [{}, [365 * 86_400, 1], ['v1', 'v1']],
  [{ concurrencyPolicy: 'Forbid' }, [30, 60], ['v1', 'v1']],
  [{ concurrencyPolicy: 'Replace' }, [30, 60], ['v1', 'v1- v1']],
  [{ suspend: true }, [600], ['']],
  [{ startingDeadlineSeconds: 10 }, [41, 59], ['', 'v1']],
  [{ schedule: '0 2 * * ?', timeZone: 'Europe/Paris' }, [3569, 1], ['', 'v1']],
  [{ schedule: '@every 90s' }, [89, 1], ['', 'v1']],
  [{}, [30, -60, 60], ['v1', 'v1', 'v1']],
] as const) {
  test(`a CronJob with ${JSON.stringify(spec)} after waits of ${seconds.join()} s`, (t) => {
    const world = new World('CronJob', { schedule: '* * * * *', ...spec });
    t.deepEqual(
      seconds.map((each) => world.wait(each)),
      pods,
    );
  });
}

test('a CronJob whose time never comes runs once its schedule is mended', (t) => {
  const world = new World('CronJob', { schedule: '0 0 30 2 *' });
  t.deepEqual([world.wait(3600), world.wakeAt, world.edit({ schedule: '* * * * *' })], ['', undefined, 'v1']);
});

test('a CronJob wakes for its next time, and keeps a history of three successes and one failure', (t) => {
  const world = new World('CronJob', { schedule: '* * * * *' });
  for (const code of [0, 0, 0, 0, 1, 1]) {
    world.wait((world.wakeAt - world.now) / 1000);
    world.exit(code, world.live, code ? 'Stopped' : undefined);
    world.reap();
  }
  t.deepEqual(
    world.pods.map(({ status }) => status.phase),
    ['Succeeded', 'Succeeded', 'Succeeded', 'Failed'],
  );
  t.regex(world.pods[3].metadata.name, /^w-31557606-\w{5}$/);
});

const happenings = (...names) =>
  fc.array(fc.tuple(fc.constantFrom(...names), fc.nat(9)), { maxLength: 40, size: 'max' });
const pick = (pods, number) => (pods.length > 0 ? [pods[number % pods.length]] : []);

test('in any order of events, an update stays within its limits, and ends with the last template', (t) => {
  const specs = fc.record({ replicas: fc.integer({ min: 1, max: 5 }), maxSurge: fc.nat(2), maxUnavailable: fc.nat(2) });
  const kinds = fc.constantFrom('Deployment', 'StatefulSet');
  const property = fc.property(
    kinds,
    specs,
    happenings('edit', 'ready', 'reap'),
    (kind, { replicas, ...limits }, events) => {
      const isSet = kind === 'StatefulSet';
      const { maxSurge, maxUnavailable } = isSet ? { maxSurge: 0, maxUnavailable: 1 } : limits;
      const world = new World(kind, { replicas, ...(!isSet && { strategy: { rollingUpdate: limits } }) });
      const settle = () => {
        for (let round = 0; round < 2 * replicas + 2; round++) {
          world.ready();
          world.reap();
        }
      };
      settle();
      for (const [event, number] of events) {
        if (event === 'edit') world.edit({ image: `v${number % 3}` });
        if (event === 'ready') world.ready(pick(world.live, number));
        if (event === 'reap') world.reap(pick(world.pods.filter(isStopping), number));
        t.true(world.live.length <= replicas + maxSurge);
        t.true(world.live.filter(world.isReady).length >= replicas - (maxUnavailable || Number(maxSurge === 0)));
        t.is(new Set(world.pods.map(({ metadata }) => metadata.name)).size, world.pods.length);
      }
      settle();
      t.is(
        world.show(),
        Array(replicas)
          .fill(`${world.spec.image ?? 'v1'}+`)
          .join(' '),
      );
    },
  );
  fc.assert(property, { seed: 1, numRuns: 60 });
});

test('in any order of events, each index of a Job succeeds exactly once, and never has two pods at a time', (t) => {
  const specs = fc.record({ completions: fc.integer({ min: 1, max: 6 }), parallelism: fc.integer({ min: 1, max: 4 }) });
  const events = happenings('succeed', 'fail', 'wait', 'reap', 'remove', 'return');
  const property = fc.property(specs, events, (sizes, order) => {
    const spec = { ...sizes, completionMode: 'Indexed', backoffLimit: 100 };
    const world = new World('Job', spec);
    const succeeded = [];
    const listUnfinished = () => world.pods.filter(({ status }) => !status);
    const succeed = (pods) => {
      succeeded.push(...pods.map(getIndex));
      world.exit(0, pods);
    };
    for (const [event, number] of order) {
      const chosen = pick(listUnfinished(), number);
      if (event === 'succeed') succeed(chosen);
      if (event === 'fail') world.exit(1, chosen);
      if (event === 'wait') world.wait(600);
      if (event === 'reap') world.reap();
      if (event === 'remove' || event === 'return') world.edit(event === 'return' ? spec : undefined);
      const running = listUnfinished().map(getIndex);
      t.true(running.length <= sizes.parallelism && new Set(running).size === running.length);
    }
    world.edit(spec);
    for (let round = 0; round <= sizes.completions; round++) {
      world.wait(600);
      succeed(listUnfinished());
    }
    t.deepEqual(
      [succeeded.sort((a, b) => a - b).join(), world.result],
      [[...Array(sizes.completions).keys()].join(), 'CompletionsReached'],
    );
  });
  fc.assert(property, { seed: 1, numRuns: 60 });
});
