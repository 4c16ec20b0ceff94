import test from 'ava';
import { selectPods } from '../../src/cli/select-pod.js';
import { translateSpelling } from '../../src/cli/spellings.js';

const view = (namespace: string, name: string, kind?: string, owner?: string, hash?: string): any => ({
  pod: {
    metadata: {
      namespace,
      name,
      labels: { 'pod-template-hash': hash },
      ownerReferences: kind && [{ kind, name: owner }],
    },
  },
  status: {},
});
const views = [
  view('a', 'web-1', 'ReplicaSet', 'web-5d8f', '5d8f'),
  view('a', 'web-2', 'ReplicaSet', 'web-77c9', '77c9'),
  view('a', 'web-api-1', 'ReplicaSet', 'web-api-5d8f', '5d8f'),
  view('a', 'web-canary-1', 'ReplicaSet', 'web-canary'),
  view('a', 'nightly-report-1', 'Job', 'nightly-report'),
  view('a', 'nightly-2-1', 'Job', 'nightly-2'),
  view('a', 'train-0', 'Job', 'train'),
  view('b', 'train-1', 'Job', 'train'),
  view('a', 'nightly-1', 'Job', 'nightly-29000000'),
  view('job', 'nightly-29000000'),
];
const select = (name: string, namespace?: string) =>
  selectPods([name], { namespace }, views).map(({ pod }) => pod.metadata.name);

test('a workload means its own pods', (t) => {
  t.deepEqual(select('deploy/web'), ['web-1', 'web-2']);
  t.deepEqual(select('cronjob/nightly'), ['nightly-1']);
  t.deepEqual(select('job.batch/train', 'b'), ['train-1']);
  t.throws(() => select('job/train'), { message: /in each of a, b; choose one with -n/ });
});

test('a namespace that is spelled like a kind comes first', (t) => {
  t.deepEqual(select('job/nightly-29000000'), ['nightly-29000000']);
});

for (const [typed, meant] of [
  ['get po -w', 'pods -w'],
  ['--root-dir ps --config=x ps -a', '--root-dir ps --config=x pods -a'],
  ['describe pod web', 'why --events web'],
  ['describe pod/web', 'why --events pod/web'],
  ['pod logs web', 'logs web'],
  ['kube play a.yaml', 'play a.yaml'],
  ['pull box:1', 'image pull box:1'],
  ['exec web -- ps -a', 'exec web -- ps -a'],
]) {
  test(`"${typed}" means "${meant}"`, (t) => {
    t.deepEqual(translateSpelling(typed.split(' ')), meant.split(' '));
  });
}
