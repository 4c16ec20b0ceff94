import test from 'ava';
import fc from 'fast-check';
import { getPodRequests, getQosClass, toMillis } from '../../../src/pod-api/resources.js';
import { containerResources, sandboxResources } from '../../../src/pods/config/limits.js';
import { podOf } from './fixtures.js';

const MACHINE_BYTES = 1000 * 2 ** 20;
const asking = (requests, limits, more) => ({ resources: { requests, limits }, ...more });
const fixed = asking({ cpu: '1', memory: '1Gi' }, { cpu: '1000m', memory: '1024Mi' });
const sidecar = { restartPolicy: 'Always' };
const resourcesOf = (pod, container = pod.spec.containers[0]) => containerResources(pod, container, MACHINE_BYTES);

for (const [title, pod, expected] of [
  ['nothing', podOf(), 'BestEffort'],
  ['zeros and devices', podOf(asking({ cpu: '0', 'a.b/c': '1' })), 'BestEffort'],
  ['equal amounts in other spellings', podOf(fixed), 'Guaranteed'],
  ['one container without limits', podOf([fixed, {}]), 'Burstable'],
  ['an init container without limits', podOf(fixed, { initContainers: [{ name: 'i' }] }), 'Burstable'],
  ['an ephemeral container', podOf(fixed, { ephemeralContainers: [{ name: 'e' }] }), 'Guaranteed'],
  ["the pod's own resources", podOf({}, fixed), 'Guaranteed'],
] as const) {
  test(`QoS with ${title} is ${expected}`, (t) => t.is(getQosClass(pod), expected));
}

test('an init container counts with the sidecars before it, and overhead on top', (t) => {
  const initContainers = [
    asking({ cpu: 1, memory: 1 }, {}, sidecar),
    asking({ cpu: 8 }),
    asking({ cpu: 2, memory: 2 }, {}, sidecar),
  ];
  const pod = podOf([asking({ cpu: 1, memory: 4 }), asking({ memory: 8 })], {
    initContainers,
    overhead: { memory: 16 },
  });
  t.deepEqual(getPodRequests(pod), { cpu: 9, memory: 31 });
});

test("a pod's own request replaces its containers' for that resource alone", (t) => {
  t.deepEqual(getPodRequests(podOf(asking({ cpu: 1, memory: 5 }), asking({ cpu: 3 }))), { cpu: 3, memory: 5 });
});

test('millicores add up exactly', (t) => {
  const check = (millis) => {
    const pod = podOf(millis.map((amount) => asking({ cpu: `${amount}m` })));
    t.is(
      toMillis(getPodRequests(pod).cpu),
      millis.reduce((a, b) => a + b),
    );
  };
  fc.assert(fc.property(fc.array(fc.nat(256_000), { minLength: 1 }), check), { seed: 1 });
});

test('limits become shares, quota and memory without swap', (t) => {
  t.deepEqual(resourcesOf(podOf(asking({ cpu: '100m', memory: '250Mi' }, { cpu: '1.1', memory: '1G' }))), {
    cpuShares: 102,
    cpuPeriodUs: 100_000,
    cpuQuotaUs: 110_000,
    memoryLimitBytes: 1e9,
    memorySwapLimitBytes: 1e9,
    oomScoreAdj: 750,
  });
  t.deepEqual(resourcesOf(podOf()), { cpuShares: 2, oomScoreAdj: 1000 });
  t.like(resourcesOf(podOf(asking({ cpu: '1m' }, { cpu: '1m' }))), { cpuShares: 2, cpuQuotaUs: 1000 });
  t.like(resourcesOf(podOf(asking({ cpu: '4000' }))), { cpuShares: 262_144 });
});

test("a container without limits takes its pod's", (t) => {
  const pod = podOf([{}, asking({ memory: '100Mi' })], asking({ memory: '300Mi' }, { cpu: '200m', memory: '400Mi' }));
  t.like(resourcesOf(pod), { cpuShares: 204, cpuQuotaUs: 20_000, memoryLimitBytes: 400 * 2 ** 20, oomScoreAdj: 900 });
});

test('a sandbox is limited only in what every container is', (t) => {
  const pod = podOf([fixed, asking({ cpu: 1 }, { memory: '1Gi' })]);
  t.deepEqual(sandboxResources(pod), { cpuShares: 2048, memoryLimitBytes: 2 ** 31, memorySwapLimitBytes: 2 ** 31 });
});

test('OOM scores keep the classes apart', (t) => {
  const critical = { priority: 2_000_001_000, priorityClassName: 'system-node-critical' };
  const pods = [podOf(fixed), podOf({}, critical), podOf(asking({ memory: '1Ti' })), podOf(asking({ cpu: 1 }))];
  t.deepEqual(
    pods.map((pod) => resourcesOf(pod).oomScoreAdj),
    [-997, -997, 3, 999],
  );
});

test('a sidecar is not killed before the containers that it serves', (t) => {
  const initContainers = [{ name: 'side', ...sidecar }];
  const pod = podOf([asking({ memory: '200Mi' }), asking({ memory: '500Mi' })], { initContainers });
  t.is(resourcesOf(pod, initContainers[0]).oomScoreAdj, 800);
});
