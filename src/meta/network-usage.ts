import { readlinkSync } from 'node:fs';
import { hasCode } from '../errors/errors.js';
import { Cgroup } from '../host/cgroups.js';
import { readIfPresent } from '../host/files.js';
import type { ContainerStats } from '../runtime/contract.js';

export interface Traffic {
  bytes: number;
  packets: number;
  errors: number;
  dropped: number;
}

export interface InterfaceUsage {
  name: string;
  receive: Traffic;
  transmit: Traffic;
}

/** As in cAdvisor: loopback, and the node's ends of containers' links. */
const IGNORED_INTERFACES = /^(lo$|veth|docker|nerdctl)/;

/** The interfaces of a process's network namespace; the node's unless `pid` is given. */
export function readInterfaces(pid: number | 'self' = 'self'): InterfaceUsage[] {
  const lines = (readIfPresent(`/proc/${pid}/net/dev`) ?? '').matchAll(/^ *([^\s:]+): *(\d.*)$/gm);
  return [...lines].flatMap(([, name = '', columns = '']) => {
    const numbers = columns.split(/ +/).map(Number);
    const toTraffic = ([bytes = 0, packets = 0, errors = 0, dropped = 0]: number[]): Traffic => ({
      bytes,
      packets,
      errors,
      dropped,
    });
    return IGNORED_INTERFACES.test(name)
      ? []
      : [{ name, receive: toTraffic(numbers), transmit: toTraffic(numbers.slice(8)) }];
  });
}

/** The interfaces of the pod that has these containers. None if it shares the node's, whose traffic is not its own. */
export function readPodInterfaces(containers: Pick<ContainerStats, 'cgroup'>[]): InterfaceUsage[] {
  for (const { cgroup } of containers) {
    const pid = cgroup && new Cgroup(cgroup.version, cgroup.folders).listPids().find((each) => each > 0);
    const namespace = pid && readNetworkNamespace(pid);
    if (namespace) return namespace === readNetworkNamespace('self') ? [] : readInterfaces(pid);
  }
  return [];
}

function readNetworkNamespace(pid: number | 'self'): string | undefined {
  try {
    return readlinkSync(`/proc/${pid}/ns/net`);
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ESRCH', 'EACCES')) return undefined;
    throw error;
  }
}
