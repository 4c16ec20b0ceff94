import test from 'ava';
import {
  computeDiskConditions,
  computeKernelCondition,
  computeMemoryCondition,
} from '../../src/kuscia/node/conditions.js';
import { createDomainProfile } from '../../src/kuscia/node/profile.js';
import { temporaryFolder } from '../support/folders.js';

const [MI, GI] = [2 ** 20, 2 ** 30];
const measurement = (changes = {}): any => ({
  cpuCores: 2.5,
  memory: { capacity: 4 * GI, available: GI },
  disk: { capacity: 100 * GI, available: 40 * GI },
  ...changes,
});

function profileOf(changes = {}, options = {}) {
  const settings: any = {
    identity: { domainId: 'alice' },
    capacity: { pods: 500, bandwidth: 1000 },
    reserve: { cpu: 0.5, memory: 500 * MI, bandwidth: 10 },
    dataFolder: temporaryFolder(),
    ...changes,
  };
  return createDomainProfile(settings, { name: 'n', runtime: 'process', ...options });
}

test("resources follow Kuscia's rules and a resized cgroup, but not the disk's every change", (t) => {
  const profile = profileOf();
  t.deepEqual(profile.resources(measurement()), {
    capacity: { cpu: 2, memory: 4 * GI, storage: 100 * GI, pods: 500, 'kuscia.io/bandwidth': 1000 },
    allocatable: { cpu: 2, memory: 4 * GI - 500 * MI, storage: 40 * GI, pods: 500, 'kuscia.io/bandwidth': 990 },
  });
  const later = measurement({ memory: { capacity: 100 * MI }, disk: { capacity: 100 * GI, available: GI } });
  t.like(profile.resources(later).allocatable, { memory: 0, storage: 40 * GI });
  t.throws(() => profileOf().resources(later), { message: /reservedResources\.memory/ });
  t.is(profileOf({ reserve: { cpu: 0.75, memory: 1, bandwidth: 1 } }).resources(measurement()).allocatable.cpu, 1.25);
});

test('under runk all the configured capacity is offered, and this machine is not judged', (t) => {
  const capacity = { cpu: 64, memory: 128 * GI, storage: GI, pods: 9, bandwidth: 5, ephemeralStorage: GI };
  const profile = profileOf({ capacity }, { runtime: 'kubernetes' });
  const resources = profile.resources(measurement());
  t.deepEqual(resources.allocatable, resources.capacity);
  t.like(resources.capacity, { cpu: 64, 'ephemeral-storage': GI });
  t.deepEqual(
    profile.conditions(measurement()).map(({ type }) => type),
    ['NetworkUnavailable', 'PIDPressure'],
  );
});

test("pressure starts at Kuscia's thresholds", (t) => {
  t.deepEqual(
    [11, 10].map((available) => computeMemoryCondition({ capacity: 100, available }).status),
    [false, true],
  );
  const disk = (blocks, bavail, files = 0, ffree = 0) =>
    computeDiskConditions('/d', { bsize: MI, blocks, bavail, files, ffree }).map(({ status }) => status);
  t.deepEqual(disk(1_000_000, 4000), [false, false]);
  t.deepEqual(disk(1_000_000, 3000), [true, false]);
  t.deepEqual(disk(1000, 100), [false, true]);
  t.deepEqual(disk(1000, 900, 100_000, 1000), [true, true]);
});

test('Kernel-Params names each parameter and its verdict', (t) => {
  t.deepEqual(
    computeKernelCondition(temporaryFolder({ 'net/core/somaxconn': '4096\n', 'net/ipv4/tcp_retries2': '15\n' })),
    {
      type: 'Kernel-Params',
      status: false,
      reason: 'Kernel parameters not satisfy kuscia recommended requirements',
      message:
        'tcp_max_syn_backlog=Unknown[ERR];somaxconn=4096[OK];tcp_retries2=15[ERR];tcp_slow_start_after_idle=Unknown[ERR];tcp_tw_reuse=Unknown[ERR];file-max=Unknown[ERR]',
    },
  );
});

test('the Node is kept on exit where that is asked for, and always for containerd', async (t) => {
  for (const profile of [profileOf({ keepNodeOnExit: true }), profileOf({}, { runtime: 'containerd' })]) {
    t.like(await profile.onExit(undefined, undefined), { cordon: { reason: 'AgentExit' } });
  }
});

test("another domain's Node is never taken over", (t) => {
  const metadata = { name: 'n', labels: { 'kuscia.secretflow/namespace': 'bob' } };
  t.throws(() => profileOf().takeOver({ metadata }), { message: /belongs to the domain bob/ });
});
