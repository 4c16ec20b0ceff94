import test from 'ava';
import { describeMachine } from '../../src/meta/machine.js';
import { buildProperties, buildZones } from '../../src/meta/publish.js';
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

const machineWith = (files: Record<string, string>, addresses = {}) =>
  describeMachine(kernelOf({ 'sys/devices/system/cpu/online': '0\n', ...files }), addresses);
const findProperty = (machine, name: string) =>
  buildProperties(machine).find(({ propertyName }) => propertyName === name);

test('a speed that an old kernel prints unsigned is still unknown', (t) => {
  const { interfaces } = machineWith({
    'sys/class/net/eth0/device/enable': '1\n',
    'sys/class/net/eth0/speed': '4294967295\n',
    'sys/class/net/eth1/device/enable': '1\n',
    'sys/class/net/eth1/speed': '65535\n',
    'sys/class/net/eth2/device/enable': '1\n',
    'sys/class/net/eth2/speed': '100000\n',
  });
  t.deepEqual(
    interfaces.map(({ speed }) => speed),
    [undefined, undefined, 100_000],
  );
});

test('an interface that is no PCI function is enabled while its link is not down', (t) => {
  const states = ['up', 'unknown', 'down', 'lowerlayerdown'];
  const files = states.flatMap((state, index) => [
    [`sys/class/net/eth${index}/device/modalias`, 'virtio:d00000001v00001AF4\n'],
    [`sys/class/net/eth${index}/operstate`, `${state}\n`],
  ]);
  t.deepEqual(
    machineWith(Object.fromEntries(files)).interfaces.map(({ enabled }) => enabled),
    [true, true, false, false],
  );
});

test("an address with a label is its interface's", (t) => {
  const addresses = {
    eth1: [{ family: 'IPv4', address: '192.0.2.1' }],
    'eth1:0': [{ family: 'IPv4', address: '192.0.2.2' }],
    eth10: [{ family: 'IPv4', address: '192.0.2.3' }],
  };
  const { interfaces } = machineWith({ 'sys/class/net/eth1/operstate': 'up\n' }, addresses);
  t.deepEqual(interfaces[0].ipv4, ['192.0.2.1', '192.0.2.2']);
});

test('neither a path to an NVMe disk nor an optical drive is a disk', (t) => {
  const { disks } = machineWith({
    'sys/block/nvme0c0n1/hidden': '1\n',
    'sys/block/nvme0n1/hidden': '0\n',
    'sys/block/sr0/size': '2097151\n',
  });
  t.deepEqual(
    disks.map(({ name }) => name),
    ['nvme0n1'],
  );
});

test('the published bandwidth is that of the fastest enabled interface', (t) => {
  const interfaces = [
    { name: 'bond0', speed: 20_000, enabled: true },
    { name: 'ens1', speed: 10_000, enabled: true },
    { name: 'ens2', speed: 10_000, enabled: true },
    { name: 'ens3', speed: 100_000, enabled: false },
  ];
  t.is(findProperty({ ...machineWith({}), interfaces }, 'nbw').propertyQuantity, '20000');
  t.is(findProperty(machineWith({}), 'nbw').propertyQuantity, '-1');
});

test('the published topology has a value for each interface, without its addresses', (t) => {
  const machine = describeMachine(twoSockets(), { ens1: [{ family: 'IPv4', address: '192.0.2.7' }] });
  const Addr = { IPV4: null, IPV6: null };
  t.deepEqual(
    findProperty(machine, 'topology').propertyValues.map((value) => JSON.parse(value)),
    [
      { Iface: 'ens1', Speed: 25_000, NumaNode: 1, Enable: true, Addr },
      { Iface: 'ens2', Speed: -1, NumaNode: -1, Enable: false, Addr },
    ],
  );
});

test('the published count of NUMA nodes leaves out one of memory alone', (t) => {
  const machine = machineWith({
    'sys/devices/system/node/node0/cpulist': '0\n',
    'sys/devices/system/node/node1/cpulist': '\n',
  });
  t.deepEqual([machine.topology.numNumaNodes, findProperty(machine, 'numa').propertyQuantity], [2, '1']);
});
