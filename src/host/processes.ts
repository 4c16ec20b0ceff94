import { readdirSync } from 'node:fs';
import { readIfPresent } from './files.js';

/** Linux reports these units to programs whatever the kernel's own tick is. */
const NS_PER_TICK = 10_000_000;

export interface ProcessFacts {
  pid: number;
  parent: number;
  session: number;
  /** When it started, in clock ticks since boot. With the PID and {@link bootId}, this names a process for good. */
  startTicks: number;
  /** Its own, and that of the children it has waited for. */
  cpuUsageNs: number;
  pageFaults: number;
  majorPageFaults: number;
}

let boot: string | undefined;

/** Differs after every restart of the machine. */
export function bootId(): string {
  boot ??= readIfPresent('/proc/sys/kernel/random/boot_id')?.trim() ?? '';
  return boot;
}

export function listProcesses(): ProcessFacts[] {
  return readdirSync('/proc').flatMap((name) => {
    const stat = /^\d+$/.test(name) ? readIfPresent(`/proc/${name}/stat`) : undefined;
    if (!stat) return [];
    // The name, in brackets, may hold spaces and brackets itself. The fields after it are numbered from 3.
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
    const field = (number: number): number => Number(fields[number - 3]);
    return {
      pid: Number(name),
      parent: field(4),
      session: field(6),
      startTicks: field(22),
      cpuUsageNs: (field(14) + field(15) + field(16) + field(17)) * NS_PER_TICK,
      pageFaults: field(10),
      majorPageFaults: field(12),
    };
  });
}

/** The processes for which `isTop` holds, and all their descendants. */
export function selectProcessTree(
  processes: ProcessFacts[],
  isTop: (process: ProcessFacts) => boolean,
): ProcessFacts[] {
  const tree = new Set(processes.filter(isTop));
  for (const member of tree) for (const other of processes) if (other.parent === member.pid) tree.add(other);
  return [...tree];
}

/** A process and its parent; neither if it has ended. A container's parent is a subreaper, so orphans are its children. */
export function listWithParent(pid: number): number[] {
  const parent = /^PPid:\s+(\d+)/m.exec(readIfPresent(`/proc/${pid}/status`) ?? '')?.[1];
  return parent === undefined ? [] : [pid, Number(parent)].filter((each) => each > 1);
}

export function residentBytes(pid: number): number {
  return Number(/^VmRSS:\s+(\d+)/m.exec(readIfPresent(`/proc/${pid}/status`) ?? '')?.[1] ?? 0) * 1024;
}

export function killIfAlive(pid: number): void {
  try {
    // To kill(2), 0 and less mean whole groups of processes.
    if (pid > 0) process.kill(pid, 'SIGKILL');
  } catch {
    // It has ended, or was never ours to end.
  }
}
