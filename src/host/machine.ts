import { readFileSync } from 'node:fs';
import { networkInterfaces, release } from 'node:os';
import { rethrowIfExhausted } from '../errors/exhaustion.js';
import type { Cgroup } from './cgroups.js';

/** In the words of a Node's `nodeInfo`. What cannot be read is empty. */
export interface MachineIdentity {
  machineID: string;
  systemUUID: string;
  bootID: string;
  kernelVersion: string;
  osImage: string;
}

export function readMachineIdentity(): MachineIdentity {
  const osRelease = readFact('/etc/os-release') || readFact('/usr/lib/os-release');
  return {
    machineID: readFact('/etc/machine-id') || readFact('/var/lib/dbus/machine-id'),
    systemUUID: readFact('/sys/class/dmi/id/product_uuid'),
    bootID: readFact('/proc/sys/kernel/random/boot_id'),
    kernelVersion: release(),
    osImage: /^PRETTY_NAME=["']?(.*?)["']?$/m.exec(osRelease)?.[1] ?? 'Linux',
  };
}

/** The address of the default route's interface. A machine that is offline may have none; then any, or loopback. */
export function findDefaultAddress(routes = readFact('/proc/net/route'), interfaces = networkInterfaces()): string {
  const defaults = routes
    .split('\n')
    .map((line) => line.split('\t'))
    .filter(([, destination, , , , , , mask]) => destination === '00000000' && mask === '00000000')
    .sort((a, b) => Number(a[6]) - Number(b[6]))
    .map(([name = '']) => name);
  const others = Object.keys(interfaces).filter((name) => !/^(docker|cni|veth|virbr|br-)/.test(name));
  const usable = [...defaults, ...others]
    .flatMap((name) => interfaces[name] ?? [])
    .filter(({ internal, address }) => !internal && !/^(169\.254\.|fe80:)/.test(address));
  return (usable.find(({ family }) => family === 'IPv4') ?? usable[0])?.address ?? '127.0.0.1';
}

/** How many processors this process may run on. A quota on their time is not counted. */
export function countProcessors(): number {
  const allowed = /^Cpus_allowed_list:\s*(.*)$/m.exec(readFact('/proc/self/status'))?.[1] ?? '';
  const counts = [allowed, readFact('/sys/devices/system/cpu/online')]
    .filter(Boolean)
    .map((list) => parseRangeList(list).length);
  return counts.length > 0 ? Math.min(...counts) : 1;
}

/** The process IDs of the machine or of `cgroup`, whichever has fewer left. */
export function readPidCapacity(
  cgroup: Cgroup | undefined,
  limit: number | undefined,
): { capacity: number; available: number } {
  const capacity = Number(readFact('/proc/sys/kernel/pid_max'));
  const available = capacity - Number(/\/(\d+)/.exec(readFact('/proc/loadavg'))?.[1] ?? 0);
  if (limit === undefined) return { capacity, available };
  // A limit can be lowered beneath what is in use.
  const left = Math.max(0, limit - Number(cgroup?.read('pids', 'pids.current') ?? 0));
  return left < available ? { capacity: limit, available: left } : { capacity, available };
}

/** The members of a list such as `0-3,8`. */
export function parseRangeList(list: string): number[] {
  return (list.match(/\d+(?:-\d+)?/g) ?? []).flatMap((range) => {
    const [first = 0, last = first] = range.split('-').map(Number);
    return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
  });
}

/** Empty where a container hides the file, or it is for root alone. Fails only in a shortage. */
export function readFact(path: string): string {
  try {
    return readFileSync(path, 'utf8').trim();
  } catch (error) {
    rethrowIfExhausted(error);
    return '';
  }
}

export function isAppArmorEnabled(): boolean {
  return readFact('/sys/module/apparmor/parameters/enabled') === 'Y';
}
