import test from 'ava';
import fc from 'fast-check';
import { computePodActions } from '../../../src/pods/worker/actions.js';
import { generatePodStatus } from '../../../src/pods/worker/status.js';
import { ended, NOW, recordOf, running, situationOf, standingOf } from './fixtures.js';

const always = { restartPolicy: 'Always' };
const onFailure = { restartPolicy: 'OnFailure' };
const noSandbox = { observed: { sandboxes: [], containers: [] } };
const rule = { action: 'Restart', exitCodes: { operator: 'In', values: [42] } };
const withRule = { containers: [{ name: 'a', image: 'app', restartPolicy: 'Never', restartPolicyRules: [rule] }] };

function wordsFor(action) {
  const subject = action.member?.container.name ?? action.container?.name ?? action.id ?? action.verdict?.reason;
  const detail =
    action.stopFor?.cause ??
    (action.do === 'start' ? action.created?.id : undefined) ??
    (action.mayBeSignalled === false ? 'later' : undefined);
  return [action.do, subject, detail].filter(Boolean).join(' ');
}

/** The title, the record, what else is so, the actions, and how long until the worker must wake. */
const table: [string, any, object, string[], number?][] = [
  ['a new pod is admitted first', recordOf({ a: null }, {}, { admitted: false }), noSandbox, ['admit']],
  ['volumes come before the sandbox', recordOf({ a: null }), { ...noSandbox, volumes: 'unmade' }, ['syncVolumes']],
  ['then the sandbox', recordOf({ a: null }), noSandbox, ['runSandbox']],
  ['containers start one by one', recordOf({ a: null, b: null }), {}, ['start a']],
  [
    'a held container lets the next go',
    recordOf({ a: null, b: null }),
    { backoffs: new Map([['start a', { retryAt: NOW + 7 }]]) },
    ['start b'],
    7,
  ],
  [
    'a postStart hook holds the next back',
    recordOf({ a: running({ awaitsHook: true }), b: null }),
    {},
    ['postStart a'],
  ],
  ['a running pod needs nothing', recordOf({ a: running() }), {}, []],
  ['a container may be called constructor', recordOf({ constructor: null }), {}, ['start constructor']],
  ['a token is renewed on time', recordOf({ a: running() }), { volumes: { dueAt: NOW + 9 } }, [], 9],
  ['an init container holds the rest', recordOf({ init: running(), a: null }), {}, []],
  ['init containers go in order', recordOf({ init1: ended(0), init2: null, a: null }), {}, ['start init2']],
  ['a failed init container is tried again', recordOf({ init: ended(1), a: null }, always), {}, ['start init']],
  ['or ends the pod', recordOf({ init: ended(1), a: null }), {}, ['removeSandbox box']],
  ['a sidecar must have started', recordOf({ sidecar: running({ started: false }), a: null }), {}, []],
  ['and need not have ended', recordOf({ sidecar: running(), a: null }), {}, ['start a']],
  ['a sidecar restarts under Never', recordOf({ sidecar: ended(0), a: running() }), {}, ['start sidecar']],
  ['Never does not restart', recordOf({ a: ended(1), b: running() }), {}, []],
  [
    'unless the start was called off',
    recordOf({ a: { end: { ...ended(128).end, wasCalledOff: true } } }),
    {},
    ['start a'],
  ],
  ['a restart rule restarts', recordOf({ a: ended(42) }, withRule), {}, ['start a']],
  ['for its codes alone', recordOf({ a: ended(1) }, withRule), {}, ['removeSandbox box']],
  ['OnFailure leaves a success', recordOf({ a: ended(0), b: running() }, onFailure), {}, []],
  ['unless a probe ended it', recordOf({ a: ended(0, { stopFor: { cause: 'probe' } }) }, onFailure), {}, ['start a']],
  ['the first restart is at once', recordOf({ a: ended(1) }, always), {}, ['start a']],
  ['the second waits 10 s', recordOf({ a: ended(1, { streak: 1 }) }, always), {}, [], 9000],
  ['the wait stops at 300 s', recordOf({ a: ended(1, { streak: 40 }) }, always), {}, [], 299_000],
  [
    'a long run wipes the slate',
    recordOf({ a: ended(1, { streak: 9, startedAt: NOW - 700_000 }) }, always),
    {},
    ['start a'],
  ],
  ['so does a new image', recordOf({ a: ended(1, { streak: 9, image: 'old' }) }, always), {}, ['start a']],
  [
    'a new image marks the running one for a kill',
    recordOf({ a: running({ image: 'old' }) }),
    {},
    ['markForKill a spec'],
  ],
  ['but not an init container', recordOf({ init: running({ image: 'old' }), a: null }), {}, []],
  [
    'a container marked for a kill is stopped',
    recordOf({ a: running({ stopFor: { cause: 'spec' } }) }),
    {},
    ['stop a'],
  ],
  [
    'an ephemeral container need not wait for init',
    recordOf({ init: running(), a: null, debug: null }),
    {},
    ['start debug'],
  ],
  ['and runs once', recordOf({ a: running(), debug: ended(1) }, always), {}, []],
  ['a recorded run that has not begun is resumed', recordOf({ a: {} }), {}, ['resume a']],
  [
    'a new sandbox needs its init containers again',
    recordOf({ init: ended(0, { sandboxId: 'old' }), a: ended(137, { sandboxId: 'old' }) }, always),
    {},
    ['start init'],
  ],
  ['but not under Never', recordOf({ init: ended(0, { sandboxId: 'old' }), a: null }), {}, ['start a']],
  ['the deadline is waited for', recordOf({ a: running() }, { activeDeadlineSeconds: 61 }), {}, [], 1000],
  ['and kept', recordOf({ a: running() }, { activeDeadlineSeconds: 60 }), {}, ['fail DeadlineExceeded']],
  [
    'but not against a finished pod',
    recordOf({ a: ended(0) }, { activeDeadlineSeconds: 1 }),
    {},
    ['removeSandbox box'],
  ],
  [
    'sidecars outlast the rest',
    recordOf({ sidecar: running(), a: running() }),
    { stopBy: NOW },
    ['stop sidecar later', 'stop a'],
  ],
  [
    'and stop in reverse',
    recordOf({ sidecar1: running(), sidecar2: running(), a: ended(0) }),
    {},
    ['stop sidecar1 later', 'stop sidecar2'],
  ],
  ['a stopping pod starts nothing', recordOf({ a: {} }, always), { stopBy: NOW }, ['discard a']],
  ['a finished pod is reported before it is tidied', recordOf({ a: ended(0, {}, 10) }), {}, [], 90],
  ['volumes go last', recordOf({ a: ended(0) }), noSandbox, ['removeVolumes']],
  ['and then nothing is left', recordOf({ a: ended(0) }), { ...noSandbox, volumes: 'removed' }, []],
];

for (const [title, record, more, actions, wakeInMs] of table) {
  test(title, (t) => {
    const made = computePodActions(situationOf(record, more));
    t.deepEqual([made.actions.map(wordsFor), made.wakeAt && made.wakeAt - NOW], [actions, wakeInMs]);
  });
}

test('a container whose creation was never answered is adopted if it fits, and removed if not', (t) => {
  const after = (imageName: string) => {
    const containers = [{ id: 'late', name: 'a', attempt: 0, sandboxId: 'box', imageName, state: { is: 'created' } }];
    return computePodActions(
      situationOf(recordOf({ a: null }), { observed: { sandboxes: [{ id: 'box', ready: true }], containers } }),
    ).actions.map(wordsFor);
  };
  t.deepEqual(after('app'), ['start a late']);
  t.deepEqual(after('other'), ['discard a']);
});

test('the containers of a dead sandbox are stopped before it is replaced', (t) => {
  const inDeadSandbox = (record) => {
    const situation = situationOf(record);
    situation.observed.sandboxes[0].ready = false;
    return computePodActions(situation).actions.map(wordsFor);
  };
  t.deepEqual(inDeadSandbox(recordOf({ a: running() }, always)), ['markForKill a sandbox']);
  t.deepEqual(inDeadSandbox(recordOf({ a: ended(137) }, always)), ['removeSandbox box']);
});

test('in any state, a task that has run is not started again, and a finished pod starts nothing', (t) => {
  const where = fc.record({
    sandboxId: fc.constantFrom('box', 'old'),
    stopFor: fc.constantFrom(undefined, { cause: 'probe' }, { cause: 'sandbox' }),
  });
  const run = fc.oneof(
    fc.constant(null),
    where.map(running),
    fc.tuple(fc.nat(1), where).map(([code, more]) => ended(code, more)),
  );
  const runs = fc.record({ init1: run, sidecar: run, init2: run, a: run, b: run, debug: run });
  const property = fc.property(runs, fc.constantFrom('Never', 'OnFailure', 'Always'), (containers, restartPolicy) => {
    const record = recordOf(containers, { restartPolicy });
    const starts = computePodActions(situationOf(record)).actions.filter((action) => action.do === 'start');
    const isOver = /Succeeded|Failed/.test(generatePodStatus(standingOf(record)).phase ?? '');
    const mayRepeat = ({ member }) => member.run.end && (member.role === 'sidecar' || restartPolicy !== 'Never');
    return starts.length <= (isOver ? 0 : 1) && starts.every((start) => !start.member.run || mayRepeat(start));
  });
  t.notThrows(() => fc.assert(property, { seed: 2, numRuns: 3000 }));
});
