import test from 'ava';
import { allStatuses } from '../../../src/pod-api/pod.js';
import { createInitialRecord } from '../../../src/pods/worker/initial-record.js';
import { generatePodStatus } from '../../../src/pods/worker/status.js';
import { ended, NOW, recordOf, running, standingOf } from './fixtures.js';

const always = { restartPolicy: 'Always' };
const evicted = { verdict: { reason: 'Evicted', message: 'low on memory' } };
const held = (task: string, reason: string) => ({ backoffs: new Map([[task, { reason, message: 'why' }]]) });

/** The title, the record, what else is so, and then the phase, each container's state, and why it is not ready. */
const table: [string, any, object, string][] = [
  ['new', recordOf({ a: null }), {}, 'Pending ContainerCreating ContainersNotReady'],
  ['initializing', recordOf({ init: running(), a: null }), {}, 'Pending running PodInitializing ContainersNotReady'],
  ['running', recordOf({ a: running() }), {}, 'Running running ready'],
  [
    'one of two running',
    recordOf({ a: running(), b: null }),
    {},
    'Pending running ContainerCreating ContainersNotReady',
  ],
  [
    'in a postStart hook',
    recordOf({ a: running({ awaitsHook: true }) }),
    {},
    'Pending ContainerCreating ContainersNotReady',
  ],
  [
    'with an unready sidecar',
    recordOf({ sidecar: running({ ready: false }), a: running() }),
    {},
    'Running running running ContainersNotReady',
  ],
  [
    'with a gate',
    recordOf({ a: running() }, { readinessGates: [{ conditionType: 'g' }] }),
    {},
    'Running running ReadinessGatesNotReady',
  ],
  [
    'held by its image',
    recordOf({ a: null }),
    held('start a', 'ErrImagePull'),
    'Pending ErrImagePull ContainersNotReady',
  ],
  ['backing off', recordOf({ a: ended(1, { streak: 1 }) }, always), {}, 'Running CrashLoopBackOff ContainersNotReady'],
  [
    'stopped by a probe, and about to restart',
    recordOf({ a: ended(0, { stopFor: { cause: 'probe' } }) }, { restartPolicy: 'OnFailure' }),
    {},
    'Running ContainerCreating ContainersNotReady',
  ],
  ['about to restart', recordOf({ a: ended(1) }, always), {}, 'Running Error ContainersNotReady'],
  [
    'with an init container backing off',
    recordOf({ init: ended(1, { streak: 1 }), a: null }, always),
    {},
    'Pending CrashLoopBackOff PodInitializing ContainersNotReady',
  ],
  ['with a failed init container', recordOf({ init: ended(1), a: null }), {}, 'Failed Error PodInitializing PodFailed'],
  ['half failed', recordOf({ a: ended(1), b: running() }), {}, 'Running Error running ContainersNotReady'],
  ['succeeded', recordOf({ a: ended(0) }), {}, 'Succeeded Completed PodCompleted'],
  [
    'done, but for its sidecar',
    recordOf({ sidecar: running(), a: ended(0) }),
    {},
    'Running running Completed ContainersNotReady',
  ],
  [
    'succeeded, whatever its sidecar did',
    recordOf({ sidecar: ended(137), a: ended(0) }),
    {},
    'Succeeded Error Completed PodCompleted',
  ],
  [
    'done, but still holding a port',
    recordOf({ a: ended(0) }),
    { isReleased: false },
    'Running Completed ContainersNotReady',
  ],
  [
    'deleted and stopped cleanly',
    recordOf({ a: ended(0) }, always),
    { isStopping: true },
    'Succeeded Completed PodCompleted',
  ],
  ['deleted before it started', recordOf({ a: null }), { isStopping: true }, 'Failed ContainerStatusUnknown PodFailed'],
  ['evicted, though it exited 0', recordOf({ a: ended(0) }, always, evicted), {}, 'Failed Completed PodFailed'],
];

for (const [title, record, more, expected] of table) {
  test(`a pod that is ${title}`, (t) => {
    const status = generatePodStatus(standingOf(record, more));
    const states = allStatuses(status).map(
      ({ state }) => state?.waiting?.reason ?? state?.terminated?.reason ?? 'running',
    );
    const readiness = status.conditions?.find(({ type }) => type === 'Ready')?.reason ?? 'ready';
    t.is([status.phase, ...states, readiness].join(' '), expected);
  });
}

test('a back-off begins as kubelet words it, with the run that failed as the last state', (t) => {
  const [status] =
    generatePodStatus(standingOf(recordOf({ a: ended(9, { streak: 4, attempt: 4 }) }, always))).containerStatuses ?? [];
  t.like(status, {
    restartCount: 4,
    state: {
      waiting: {
        message: 'back-off 1m20s restarting failed container=a pod=p_ns(u); its last run ended with code 9 (Error)',
      },
    },
    lastState: { terminated: { exitCode: 9, containerID: 'rt://a' } },
  });
});

test('a refused pod has a reason and no containers', (t) => {
  const status = generatePodStatus(
    standingOf(recordOf({ a: null }, {}, { admitted: false, verdict: { reason: 'OutOfcpu', message: 'm' } })),
  );
  t.like(status, { phase: 'Failed', reason: 'OutOfcpu', containerStatuses: undefined });
});

test('only a condition that changes gets a new time', (t) => {
  const { conditions } = generatePodStatus(standingOf(recordOf({ a: running() })));
  const later = generatePodStatus(
    standingOf(recordOf({ a: running({ ready: false }) }, {}, { conditions }), { now: NOW + 60_000 }),
  );
  const moved = later.conditions?.filter(
    (condition, index) => condition.lastTransitionTime !== conditions?.[index].lastTransitionTime,
  );
  t.deepEqual(
    moved?.map(({ type }) => type),
    ['Ready', 'ContainersReady'],
  );
});

test('a status that another agent wrote is taken over unchanged', (t) => {
  const record = recordOf({ init: ended(0), a: running({ attempt: 3 }), b: ended(2) });
  const status = generatePodStatus(standingOf(record));
  const inherited = { ...createInitialRecord({ ...record.pod, status }, 'test', NOW), admitted: true };
  t.deepEqual(generatePodStatus(standingOf(inherited)).containerStatuses?.[0], status.containerStatuses?.[0]);
  t.is(generatePodStatus(standingOf(inherited)).containerStatuses?.[1].state?.terminated?.exitCode, 2);
});

test("a container's status lists its mounts, if it has any", (t) => {
  const record = recordOf({ a: running(), b: running() });
  const readOnly = { name: 'v', readOnly: true };
  record.pod.spec.containers[0].volumeMounts = [
    { name: 'v', mountPath: '/a', subPath: 'part', readOnly: false },
    { ...readOnly, mountPath: '/b' },
    { ...readOnly, mountPath: '/c', recursiveReadOnly: 'IfPossible' },
  ];
  const [a, b] = generatePodStatus(standingOf(record)).containerStatuses;
  t.deepEqual(a.volumeMounts, [
    { name: 'v', mountPath: '/a' },
    { ...readOnly, mountPath: '/b', recursiveReadOnly: 'Disabled' },
    { ...readOnly, mountPath: '/c', recursiveReadOnly: 'Enabled' },
  ]);
  t.false('volumeMounts' in b);
});

test('each condition names the generation that it was found for', (t) => {
  const record = recordOf({ a: running() });
  record.pod.metadata.generation = 3;
  t.deepEqual(
    generatePodStatus(standingOf(record)).conditions.map(({ observedGeneration }) => observedGeneration),
    [3, 3, 3, 3, 3],
  );
});
