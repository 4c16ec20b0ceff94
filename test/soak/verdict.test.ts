// The soak is only as good as its judge.
import test from 'ava';
import fc from 'fast-check';
import { sha256 } from '../../src/host/sha256.js';
import { planSoak } from './plan.js';
import { growthBetween, INPUT, judgeReceipts, judgeTask } from './verdict.js';

const ended = (exitCode, reason = 'Error', phase = exitCode === 0 ? 'Succeeded' : 'Failed') => ({
  status: { phase, containerStatuses: [{ state: { terminated: { exitCode, reason } } }] },
});
const unknown = ended(137, 'ContainerStatusUnknown');
const struck = { metDestructiveFault: true };

for (const [title, result, truth, finding] of [
  ['the exit code that the task gave', ended(7), { starts: 1, exitCode: 7 }, 'true outcome'],
  ['another exit code', ended(7), { starts: 1, exitCode: 0 }, 'wrong outcome'],
  ['a success that never ran', ended(0), { starts: 0 }, 'wrong outcome'],
  ['a phase at odds with the code', ended(7, 'Error', 'Succeeded'), { starts: 1, exitCode: 7 }, 'wrong outcome'],
  ['a refusal', { status: { phase: 'Failed' } }, { starts: 0 }, 'wrong outcome'],
  ['two starts of a cancelled task', {}, { starts: 2 }, 'ran twice'],
  ['an unknown end under a fault', { ...unknown, ...struck }, { starts: 1 }, 'said unknown'],
  ['an unknown end under none', unknown, { starts: 1 }, 'lost without cause'],
  ['a failed start under a fault', { ...ended(128, 'StartError'), ...struck }, { starts: 0 }, 'said not started'],
  ['a failed start that ran', { ...ended(128, 'StartError'), ...struck }, { starts: 1 }, 'wrong outcome'],
  ['a pod that never ends', { stuck: 'waited' }, { starts: 0 }, 'stuck'],
] as any) {
  test(`${title} counts as "${finding}"`, (t) => t.is(judgeTask(result, truth), finding));
}

test('a sealed run needs one receipt, which agrees with its status and its output', (t) => {
  const subject = [{ name: 'a', digest: { sha256: sha256(INPUT) }, annotations: { kind: 'output' } }];
  const good = { subject, predicate: { outcome: 'Succeeded', containers: [{ exitCode: 0 }] } };
  const judge = (receipts, more = {}) =>
    judgeReceipts(
      { name: 'a', metDestructiveFault: false, output: INPUT, ...ended(0), ...more },
      { starts: 1 },
      receipts,
    );
  t.is(judge([good]), undefined);
  t.is(judge([]), 'no receipt');
  t.is(judge([good, good]), 'more than one receipt');
  t.regex(judge([good], ended(7)), /at odds/);
  t.regex(judge([good], { output: '' }), /partial/);
  t.regex(judge([{ ...good, subject: [] }]), /other outputs/);
});

test('a heap that keeps 2 kB of each pod is not flat', (t) => {
  const before = { heapBytes: 9e6, residentBytes: 8e7, descriptors: 30 };
  t.deepEqual(growthBetween(before, before), []);
  t.deepEqual(growthBetween(before, { ...before, heapBytes: 9e6 + 1750 * 2000 }), ['heapBytes']);
});

test('a plan follows from its seed, and has every pod and every fault', (t) => {
  const faults = { all: ['a', 'b', 'c', 'd', 'e'], gentle: ['a', 'b'] };
  const struckIn = (episodes) => new Set<string>(episodes.flatMap(({ strikes }) => strikes.map(({ fault }) => fault)));
  const property = fc.property(fc.nat(), fc.integer({ min: 1, max: 600 }), (seed, pods) => {
    const plan = planSoak(seed, pods, faults);
    t.deepEqual(planSoak(seed, pods, faults), plan);
    const tasks = Object.values(plan).flatMap((round) => round.flatMap((episode) => episode.tasks));
    t.is(new Set(tasks.map(({ name }) => name)).size, pods);
    t.deepEqual([...struckIn(plan.storm)].sort(), faults.all);
    t.true([...struckIn([...plan.warmUp, ...plan.measured])].every((fault) => faults.gentle.includes(fault)));
  });
  fc.assert(property, { seed: 1, numRuns: 10 });
});
