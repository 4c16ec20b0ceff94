// What the machine is: its processors, memory, disks and interfaces, from /proc and /sys.
import { existsSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { listIfPresent } from '../host/files.js';
import { type MachineIdentity, readFact, readMachineIdentity } from '../host/machine.js';
import { ARCHITECTURE } from '../images/oci/platform.js';
import { parseMeminfo } from './counters.js';
import { readTopology, type Topology } from './topology.js';

/** Where the kernel's file systems are mounted. */
export interface KernelFolders {
  proc: string;
  sys: string;
}

export interface Machine extends MachineIdentity {
  /** In OCI's words, such as `amd64`. */
  architecture: string;
  cpuModel: string;
  /** Those that programs commonly need, of `INSTRUCTION_SETS`. */
  instructionSets: string[];
  memoryBytes: number;
  hugePages: { pageBytes: number; count: number }[];
  topology: Topology;
  disks: { name: string; sizeBytes: number; rotational: boolean }[];
  interfaces: NetworkInterface[];
}

export interface NetworkInterface {
  name: string;
  /** In megabits a second, where the driver knows. */
  speed?: number;
  numaNode?: number;
  enabled: boolean;
  ipv4: string[];
  ipv6: string[];
}

export const KERNEL_FOLDERS: KernelFolders = { proc: '/proc', sys: '/sys' };
/** The kernel counts a disk in these, whatever its own sectors are. */
export const SECTOR_BYTES = 512;

/** What drivers report for a speed that they do not know: 0, or -1, also as an unsigned number of 16 or 32 bits. */
const UNKNOWN_SPEEDS = [0, -1, 2 ** 16 - 1, 2 ** 32 - 1];

/** By their flags in /proc/cpuinfo, x86's and then ARM's. */
const INSTRUCTION_SETS = new Map(
  Object.entries({
    sse4_2: 'sse4.2',
    avx: 'avx',
    avx2: 'avx2',
    avx512f: 'avx512',
    avx512ifma: 'avx512ifma',
    fma: 'fma',
    bmi2: 'bmi2',
    adx: 'adx',
    aes: 'aes',
    pclmulqdq: 'pclmul',
    sha_ni: 'sha',
    sgx: 'sgx',
    asimd: 'neon',
    sve: 'sve',
    sha2: 'sha',
    sm3: 'sm3',
    sm4: 'sm4',
  }),
);

/** Fails if the machine shows no processor at all. Anything else that is hidden is left empty. */
export function describeMachine(folders = KERNEL_FOLDERS, addresses = networkInterfaces()): Machine {
  const { proc, sys } = folders;
  const cpuInfo = readFact(`${proc}/cpuinfo`);
  const field = (names: string): string => new RegExp(`^(?:${names})\\s*: (.*)$`, 'm').exec(cpuInfo)?.[1] ?? '';
  const memoryBytes = parseMeminfo(readFact(`${proc}/meminfo`))('MemTotal') ?? 0;
  return {
    ...readMachineIdentity(),
    architecture: ARCHITECTURE,
    cpuModel: field('model name'),
    instructionSets: field('flags|Features')
      .split(' ')
      .flatMap((flag) => INSTRUCTION_SETS.get(flag) ?? [])
      .sort(),
    memoryBytes,
    hugePages: listIfPresent(`${sys}/kernel/mm/hugepages`).map((name) => ({
      pageBytes: Number(/\d+/.exec(name)?.[0]) * 1024,
      count: Number(readFact(`${sys}/kernel/mm/hugepages/${name}/nr_hugepages`)),
    })),
    topology: readTopology(sys, cpuInfo, memoryBytes),
    disks: listDisks(sys).map((name) => ({
      name,
      sizeBytes: Number(readFact(`${sys}/block/${name}/size`)) * SECTOR_BYTES,
      rotational: readFact(`${sys}/block/${name}/queue/rotational`) === '1',
    })),
    interfaces: listInterfaces(sys, addresses),
  };
}

/** Whole disks, without optical drives and those that are only files or memory. A hidden one is a path to an NVMe disk. */
export function listDisks(sys: string): string[] {
  return listIfPresent(`${sys}/block`).filter(
    (name) => !/^(?:loop|z?ram|nbd|sr)\d/.test(name) && readFact(`${sys}/block/${name}/hidden`) !== '1',
  );
}

/** Those that are hardware, or have an address of their own. That leaves out loopback and the pods' links. */
function listInterfaces(sys: string, addresses: ReturnType<typeof networkInterfaces>): NetworkInterface[] {
  return listIfPresent(`${sys}/class/net`).flatMap((name) => {
    const folder = `${sys}/class/net/${name}`;
    // Node.js lists an address under its label, such as `eth0:1`.
    const own = Object.entries(addresses)
      .flatMap(([label, each = []]) => (label.split(':')[0] === name ? each : []))
      .filter(({ internal, address }) => !internal && !address.startsWith('fe80:'));
    if (own.length === 0 && !existsSync(`${folder}/device`)) return [];
    const read = (file: string): string => readFact(`${folder}/${file}`);
    const speed = Number(read('speed'));
    const numaNode = Number.parseInt(read('device/numa_node'), 10);
    // Only a PCI function has this file. A driver that does not track its link has the state `unknown`.
    const enable = read('device/enable');
    const of = (family: string): string[] => own.filter((each) => each.family === family).map(({ address }) => address);
    return {
      name,
      speed: UNKNOWN_SPEEDS.includes(speed) ? undefined : speed,
      numaNode: numaNode >= 0 ? numaNode : undefined,
      enabled: enable ? enable !== '0' : ['up', 'unknown'].includes(read('operstate')),
      ipv4: of('IPv4'),
      ipv6: of('IPv6'),
    };
  });
}
