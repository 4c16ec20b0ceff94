// The figures of the machine, its disks, processors and NUMA nodes.
import { readFact } from '../../host/machine.js';
import { type Meminfo, parseCpuTimes, parseMeminfo, TICKS_PER_SECOND } from '../counters.js';
import { type KernelFolders, listDisks, SECTOR_BYTES } from '../machine.js';
import { readNumaMemory } from '../topology.js';
import { type Figure, scale, toFigures } from './metric.js';

export function readSystemFigures({ proc, sys }: KernelFolders): Figure[] {
  const bytes = parseMeminfo(readFact(`${proc}/meminfo`));
  const [oneMinute, fiveMinutes, fifteenMinutes] = (readFact(`${proc}/loadavg`).match(/\S+/g) ?? []).map(Number);
  const gauges = {
    'cpu.load.1min': oneMinute,
    'cpu.load.5min': fiveMinutes,
    'cpu.load.15min': fifteenMinutes,
    'mem.total': bytes('MemTotal'),
    'mem.used': subtractFree(bytes),
    'mem.free': bytes('MemFree'),
    'mem.available': bytes('MemAvailable'),
    'mem.shmem': bytes('Shmem'),
    'mem.buffer': bytes('Buffers'),
    'mem.dirty': bytes('Dirty'),
    'mem.writeback': bytes('Writeback'),
    'mem.swap.total': bytes('SwapTotal'),
    'mem.swap.free': bytes('SwapFree'),
    'mem.slab.reclaimable': bytes('SReclaimable'),
    'mem.kswapdsteal': countKswapdSteals(readFact(`${proc}/vmstat`)),
    'mem.scale.factor': Number.parseInt(readFact(`${proc}/sys/vm/watermark_scale_factor`), 10),
  };
  const disks = listDisks(sys).flatMap((device) => {
    const [, , read, , , , written, , , busyMs] = readFact(`${sys}/block/${device}/stat`).split(/\s+/).map(Number);
    const counters = {
      'io.read': scale(read, SECTOR_BYTES),
      'io.write': scale(written, SECTOR_BYTES),
      'io.busy': scale(busyMs, 1 / 1000),
    };
    return toFigures({ device }, 'system', {}, counters);
  });
  return [...toFigures({}, 'system', gauges), ...disks];
}

export function readCpuFigures({ proc }: KernelFolders): Figure[] {
  const waits = new Map(readCpuLines(`${proc}/schedstat`).map(([cpu, line]) => [cpu, Number(line.split(' ')[8])]));
  return readCpuLines(`${proc}/stat`).flatMap(([cpu, line]) => {
    const { busy, ioWait } = parseCpuTimes(line);
    const counters = {
      'cpu.usage': (100 * busy) / TICKS_PER_SECOND,
      'cpu.iowait.ratio': ioWait / TICKS_PER_SECOND,
      'cpu.schedwait': scale(waits.get(cpu), 1e-9),
    };
    return toFigures({ cpu }, 'cpu', {}, counters);
  });
}

/** A kernel without NUMA has one node, as in the topology. */
export function readNumaFigures({ proc, sys }: KernelFolders): Figure[] {
  const found = readNumaMemory(sys);
  return (found.length > 0 ? found : [{ id: 0, meminfo: readFact(`${proc}/meminfo`) }]).flatMap(({ id, meminfo }) => {
    const bytes = parseMeminfo(meminfo);
    const sum = (...names: string[]): number => names.reduce((total, name) => total + (bytes(name) ?? 0), 0);
    return toFigures({ numa: id }, 'numa', {
      'mem.total': bytes('MemTotal'),
      'mem.used': subtractFree(bytes),
      'mem.free': bytes('MemFree'),
      'mem.shmem': bytes('Shmem'),
      // The kernel estimates this only for the whole machine.
      'mem.available': bytes('MemAvailable') ?? sum('MemFree', 'Inactive(file)', 'SReclaimable'),
      'mem.filepage': bytes('FilePages') ?? sum('Cached', 'Buffers'),
    });
  });
}

/** Node.js does not tell it, but the kernel reports a process's size both in kilobytes and in pages. */
export function getPageBytes({ proc }: KernelFolders): number {
  const bytes = Number(/^VmSize:\s*(\d+)/m.exec(readFact(`${proc}/self/status`))?.[1]) * 1024;
  const pages = Number.parseInt(readFact(`${proc}/self/statm`), 10);
  return 2 ** Math.round(Math.log2(bytes / pages));
}

/** Before Linux 4.8 each zone has a counter of its own, such as `pgsteal_kswapd_normal`. */
function countKswapdSteals(vmstat: string): number | undefined {
  const counts = [...vmstat.matchAll(/^pgsteal_kswapd(?:_\w+)? (\d+)/gm)].map(([, count]) => Number(count));
  return counts.length > 0 ? counts.reduce((sum, count) => sum + count) : undefined;
}

function subtractFree(bytes: Meminfo): number {
  return Number(bytes('MemTotal')) - Number(bytes('MemFree'));
}

function readCpuLines(file: string): [cpu: number, line: string][] {
  return [...readFact(file).matchAll(/^cpu(\d+) .*/gm)].map(([line, cpu]) => [Number(cpu), line]);
}
