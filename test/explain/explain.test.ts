import test from 'ava';
import { findCause, withCause } from '../../src/errors/causes.js';
import { explain } from '../../src/explain/explain.js';
import { findSymptom } from '../../src/explain/symptoms.js';
import { PodEventRecorder } from '../../src/pod-api/event-recorder.js';

const causes = (state: object, more: object = {}, container: object = {}) =>
  explain({
    pod: { metadata: { namespace: 'a', name: 'p', uid: 'u' }, spec: { containers: [{ name: 'c', ...container }] } },
    status: { phase: 'Pending', containerStatuses: [{ name: 'c', restartCount: 0, containerID: 'x://1', state }] },
    history: [],
    timeline: [],
    ...more,
  } as any).findings;

test('a cause code outlives wrapping', (t) => {
  const inner = withCause(new Error('a'), 'missing-key', 'Secret s', 'k');
  t.deepEqual(findCause(new Error('b', { cause: inner })), { code: 'missing-key', names: ['Secret s', 'k'] });
  t.is(findCause(Object.assign(new Error('c'), { code: 'ENOSPC' }))?.code, 'disk-full');
  t.is(findCause(new Error('d')), undefined);
});

test('the code decides, whatever the message says and however many events follow', (t) => {
  const events = new PodEventRecorder(() => {});
  const message = 'no space left, or so';
  events.warn('Failed', message, 'c', { code: 'missing-key', names: ['Secret s', 'k'] });
  for (let count = 0; count < 100; count++) events.warn('Unhealthy', `try ${count}`, 'other');
  t.is(events.history.length, 30);
  t.like(causes({ waiting: { reason: 'CreateContainerConfigError', message } }, { history: events.history }), [
    { cause: 'missing-key', summary: 'The Secret s has no key k.' },
  ]);
});

test('what was stored without codes is still explained', (t) => {
  const ended = (reason: string, cause: string) =>
    causes(
      { terminated: { exitCode: 137, reason } },
      { runs: { c: { attempt: 0, end: { cause } } } },
      { resources: { limits: { memory: '1Gi' } } },
    );
  t.like(ended('Error', 'Liveness probe failed: no'), [
    { cause: 'liveness-probe', evidence: ['Liveness probe failed: no'] },
  ]);
  t.like(ended('OOMKilled', 'The container was within its own limit, but …'), [{ cause: 'node-out-of-memory' }]);
  t.like(causes({ waiting: { reason: 'CreateContainerConfigError', message: 'secret "s" not found' } }), [
    { cause: 'container-config', evidence: ['secret "s" not found'] },
  ]);
});

for (const [limits, advice] of [
  [{ memroy: '64Mi' }, 'Write memory.'],
  [{ memory: '128m' }, 'Write 128Mi.'],
  [{ memory: '512' }, 'Write a unit, as in 512Mi or 512Gi.'],
  [{ memory: '134217728', cpu: '128m', 'example.com/gpu': '1' }, undefined],
] as const) {
  test(`limits of ${JSON.stringify(limits)}: ${advice ?? 'no finding'}`, (t) => {
    const findings = causes({ running: {} }, {}, { resources: { limits, requests: limits } });
    t.deepEqual(
      findings.map((finding) => finding.advice),
      advice ? [advice] : [],
    );
  });
}

test("a ConfigMap's volume is read-only, though its mount says it is not", async (t) => {
  const symptom = await findSymptom({
    view: { pod: { spec: { volumes: [{ name: 'v', configMap: { name: 'c' } }] } }, history: [] },
    container: { volumeMounts: [{ name: 'v', mountPath: '/conf', readOnly: false }] },
    output: ["can't create /conf/a: Read-only file system"],
  } as any);
  t.is(symptom?.cause, 'read-only-volume');
});
