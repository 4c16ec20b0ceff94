import test from 'ava';
import { benchOf, podOf } from './fixtures.js';

const devices = [
  { resource: 'example.com/sgx', count: 9, paths: ['/dev/sgx'] },
  { resource: 'example.com/gpu', count: 3, paths: ['/dev/ctl'], exclusivePaths: ['/dev/g0', '/dev/g1', '/dev/g2'] },
];
const wanting = (kind, count, more) => ({
  resources: { limits: { [`example.com/${kind}`]: count }, requests: { [`example.com/${kind}`]: count } },
  ...more,
});
const pathsOf = async (bench, container) => (await bench.config({}, container)).devices.map(({ hostPath }) => hostPath);

test('a device goes to the container that asks for it, and to no other', async (t) => {
  const pod = podOf([wanting('sgx', 1), {}]);
  const bench = benchOf(t, pod, {}, { devices });
  t.deepEqual((await bench.config()).devices, [{ hostPath: '/dev/sgx', containerPath: '/dev/sgx', permissions: 'rw' }]);
  t.deepEqual(await pathsOf(bench, pod.spec.containers[1]), []);
});

test("containers that run together get different units, and reuse an init container's", async (t) => {
  const initContainers = [
    wanting('gpu', 1, { name: 'side', restartPolicy: 'Always' }),
    wanting('gpu', 2, { name: 'init' }),
  ];
  const pod = podOf([wanting('gpu', 1), wanting('gpu', 1)], { initContainers });
  const bench = benchOf(t, pod, {}, { devices });
  const given = [];
  for (const container of [...initContainers, ...pod.spec.containers])
    given.push((await pathsOf(bench, container)).join(' '));
  t.deepEqual(given, ['/dev/ctl /dev/g0', '/dev/ctl /dev/g1 /dev/g2', '/dev/ctl /dev/g1', '/dev/ctl /dev/g2']);
});

test('a pod keeps its units through a restart of the agent, until it is removed', async (t) => {
  const holder = podOf(wanting('gpu', 2));
  const first = benchOf(t, holder, {}, { devices });
  const later = (pod) => benchOf(t, pod, {}, { devices, root: first.root });
  const held = await pathsOf(first);
  t.deepEqual(await pathsOf(later(podOf(wanting('gpu', 1)))), ['/dev/ctl', '/dev/g2']);
  t.deepEqual(await pathsOf(later(holder)), held);

  const waiter = later(podOf(wanting('gpu', 1)));
  await t.throwsAsync(pathsOf(waiter), { message: /too few example.com\/gpu devices are free/ });
  await first.setup.remove();
  t.deepEqual(await pathsOf(waiter), ['/dev/ctl', '/dev/g0']);
});
