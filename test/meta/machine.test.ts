import test from 'ava';
import { describeMachine } from '../../src/meta/machine.js';
import { buildZones } from '../../src/meta/publish.js';
import { GiB, kernelOf, twoSockets } from './kernel.js';

test('two sockets with SMT', (t) => {
  const addresses = {
    ens1: [{ family: 'IPv4', address: '192.0.2.7' }],
    veth1: [{ family: 'IPv6', address: 'fe80::1' }],
  };
  const { topology, ...machine } = describeMachine(twoSockets(), addresses);
  t.like(topology, { numCpus: 8, numCores: 4, numSockets: 2, numNumaNodes: 2 });
  t.deepEqual(topology.cpus[6], { id: 6, core: 2, socket: 1, numaNode: 1 });
  t.deepEqual(topology.numaNodes[1], { id: 1, cpus: [2, 3, 6, 7], memoryBytes: 8 * GiB });
  t.deepEqual(
    topology.caches.map(({ sizeBytes, cpus }) => [sizeBytes, cpus]),
    [
      [2 ** 25, [0, 1, 4, 5]],
      [2 ** 25, [2, 3, 6, 7]],
    ],
  );
  t.deepEqual(machine.instructionSets, ['aes', 'avx', 'avx2', 'avx512']);
  t.deepEqual(machine.hugePages, [{ pageBytes: 2 ** 21, count: 16 }]);
  t.deepEqual(machine.disks, [{ name: 'sda', sizeBytes: GiB, rotational: false }]);
  t.deepEqual(machine.interfaces, [
    { name: 'ens1', speed: 25_000, numaNode: 1, enabled: true, ipv4: ['192.0.2.7'], ipv6: [] },
    { name: 'ens2', speed: undefined, numaNode: undefined, enabled: false, ipv4: [], ipv6: [] },
  ]);
});

test('each socket is a zone that holds its NUMA nodes and interfaces', (t) => {
  const zones = buildZones(describeMachine(twoSockets(), {}));
  t.deepEqual(
    zones.map(({ children }) => children.map(({ type, name }) => `${type} ${name}`)),
    [
      ['Numa 0', 'NIC ens2'],
      ['Numa 1', 'NIC ens1'],
    ],
  );
  t.deepEqual(zones[1].children[0].resources.capacity, { cpu: '4', memory: '8Gi' });
});

test('an ARM machine without NUMA, with a processor offline', (t) => {
  const folders = kernelOf({
    'proc/cpuinfo': 'processor\t: 0\nFeatures\t: fp asimd aes sha2\n',
    'sys/devices/system/cpu/online': '0,2-3\n',
    'sys/devices/system/cpu/cpu0/topology/physical_package_id': '-1\n',
  });
  const { topology, instructionSets } = describeMachine(folders, {});
  t.like(topology, { numCpus: 3, numCores: 3, numSockets: 1 });
  t.deepEqual(topology.numaNodes, [{ id: 0, cpus: [0, 2, 3], memoryBytes: 16 * GiB }]);
  t.deepEqual(instructionSets, ['aes', 'neon', 'sha']);
});

test('without /sys the processors come from /proc, and without either it fails', (t) => {
  t.is(describeMachine(kernelOf({ 'proc/cpuinfo': 'processor\t: 0\n\nprocessor\t: 1\n' }), {}).topology.numCpus, 2);
  t.throws(() => describeMachine(kernelOf({}), {}), { message: /cannot describe this machine/ });
});
