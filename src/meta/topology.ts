import { UserError } from '../errors/errors.js';
import { listIfPresent } from '../host/files.js';
import { parseRangeList, readFact } from '../host/machine.js';
import { parseMeminfo } from './counters.js';

/** Of the whole machine's online processors, whether or not the agent may use them all. */
export interface Topology {
  /** Logical processors. */
  numCpus: number;
  numCores: number;
  numSockets: number;
  numNumaNodes: number;
  /** A core goes by the lowest of its processors, since the kernel's numbers repeat in each socket. */
  cpus: { id: number; core: number; socket: number; numaNode: number }[];
  /** A kernel without NUMA has one, which holds everything. */
  numaNodes: { id: number; cpus: number[]; memoryBytes: number }[];
  /** Each with the processors that share it. */
  caches: { level: number; type: string; sizeBytes: number; cpus: number[] }[];
}

export function readTopology(sys: string, cpuInfo: string, memoryBytes: number): Topology {
  const ids = listOnlineCpus(sys, cpuInfo);
  const found = readNumaMemory(sys).map(({ id, meminfo }) => ({
    id,
    cpus: parseRangeList(readFact(`${sys}/devices/system/node/node${id}/cpulist`)).filter((cpu) => ids.includes(cpu)),
    memoryBytes: parseMeminfo(meminfo)('MemTotal') ?? 0,
  }));
  const numaNodes = found.length > 0 ? found : [{ id: 0, cpus: ids, memoryBytes }];
  const cpus = ids.map((id) => {
    const folder = `${sys}/devices/system/cpu/cpu${id}/topology`;
    return {
      id,
      core: parseRangeList(readFact(`${folder}/thread_siblings_list`))[0] ?? id,
      // Some hypervisors say -1.
      socket: Math.max(0, Number(readFact(`${folder}/physical_package_id`))),
      numaNode: numaNodes.find((node) => node.cpus.includes(id))?.id ?? 0,
    };
  });
  return {
    numCpus: cpus.length,
    numCores: new Set(cpus.map(({ core }) => core)).size,
    numSockets: new Set(cpus.map(({ socket }) => socket)).size,
    numNumaNodes: numaNodes.length,
    cpus,
    numaNodes,
    caches: readCaches(sys, ids),
  };
}

/** Each NUMA node's figures, in the format of /proc/meminfo. */
export function readNumaMemory(sys: string): { id: number; meminfo: string }[] {
  const folder = `${sys}/devices/system/node`;
  return listIfPresent(folder)
    .flatMap((name) => (/^node\d+$/.test(name) ? Number(name.slice('node'.length)) : []))
    .sort((a, b) => a - b)
    .map((id) => ({ id, meminfo: readFact(`${folder}/node${id}/meminfo`).replace(/^Node \d+ /gm, '') }));
}

/** A sandbox may have no /sys. */
function listOnlineCpus(sys: string, cpuInfo: string): number[] {
  const list = readFact(`${sys}/devices/system/cpu/online`) || String(cpuInfo.match(/^processor\s*: \d+/gm) ?? '');
  if (!list)
    throw new UserError('cannot describe this machine: neither /sys nor /proc lists its processors; mount them');
  return parseRangeList(list);
}

function readCaches(sys: string, cpus: number[]): Topology['caches'] {
  return cpus.flatMap((cpu) => {
    const folder = `${sys}/devices/system/cpu/cpu${cpu}/cache`;
    return listIfPresent(folder).flatMap((index) => {
      const read = (file: string): string => readFact(`${folder}/${index}/${file}`);
      const sharers = parseRangeList(read('shared_cpu_list'));
      if (sharers[0] !== cpu) return [];
      return {
        level: Number(read('level')),
        type: read('type'),
        sizeBytes: (Number.parseInt(read('size'), 10) || 0) * 1024,
        cpus: sharers,
      };
    });
  });
}
