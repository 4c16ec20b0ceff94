import test from 'ava';
import { applyMutableFields, hasRelevantChange } from '../../../src/pods/worker/changes.js';
import { recordOf } from './fixtures.js';

const { pod } = recordOf({ a: null });

test('an image, a deadline and an ephemeral container are taken, and nothing else', (t) => {
  const spec = {
    ...pod.spec,
    activeDeadlineSeconds: 5,
    hostPID: true,
    restartPolicy: 'Always',
    containers: [{ name: 'a', image: 'newer', command: ['other'] }, { name: 'extra' }],
    ephemeralContainers: [{ name: 'debug' }],
  };
  const changed = applyMutableFields(pod, { metadata: { ...pod.metadata, name: '../elsewhere' }, spec });
  t.like(changed, {
    metadata: { name: 'p' },
    spec: { activeDeadlineSeconds: 5, hostPID: undefined, restartPolicy: 'Never' },
  });
  t.deepEqual(
    [changed.spec.containers, changed.spec.ephemeralContainers],
    [[{ name: 'a', image: 'newer' }], [{ name: 'debug' }]],
  );
});

test("a new status is no change of the author's, but a label with no value is", (t) => {
  t.false(hasRelevantChange(pod, applyMutableFields(pod, { ...structuredClone(pod), status: { phase: 'Running' } })));
  t.true(hasRelevantChange(pod, { ...pod, metadata: { ...pod.metadata, labels: { flag: '' } } }));
});

test('containers are matched by name, in whatever order the API server lists them', (t) => {
  const { pod: before } = recordOf({ a: null, b: null, debug1: null });
  const containers = [
    { name: 'b', image: 'newer' },
    { name: 'a', image: 'app' },
  ];
  const ephemeralContainers = [
    { name: 'debug2' },
    { name: 'debug2' },
    { name: 'a' },
    { name: 'debug1', image: 'other' },
  ];
  const { spec } = applyMutableFields(before, { ...before, spec: { ...before.spec, containers, ephemeralContainers } });
  t.deepEqual(spec.containers, containers.toReversed());
  t.deepEqual(spec.ephemeralContainers, [{ name: 'debug1', image: 'app' }, { name: 'debug2' }]);
});
