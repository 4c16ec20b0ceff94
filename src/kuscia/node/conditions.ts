// A node's conditions in Kuscia's words. Messages hold no live figures, so a quiet node causes no writes.

import { type StatsFs, statfsSync } from 'node:fs';
import { basename, join } from 'node:path';
import { readFact } from '../../host/machine.js';
import type { Supply } from '../../node/measure.js';
import type { Condition } from '../../node/profile.js';

export const STANDING_CONDITIONS: Condition[] = [
  { type: 'NetworkUnavailable', status: false, reason: 'RouteCreated', message: 'the network is up' },
  { type: 'PIDPressure', status: false, reason: 'AgentHasSufficientPID', message: 'process IDs are not watched' },
];

export function computeMemoryCondition({ capacity, available }: Supply): Condition {
  const status = (capacity - available) / capacity >= 0.9;
  const reason = status ? 'AgentHasMemoryPressure' : 'AgentHasSufficientMemory';
  const message = `${status ? 'at least' : 'less than'} 90% of ${Math.floor(capacity / 2 ** 20)}Mi is used`;
  return { type: 'MemoryPressure', status, reason, message };
}

type Disk = Pick<StatsFs, 'bsize' | 'blocks' | 'bavail' | 'files' | 'ffree'>;

export function computeDiskConditions(path: string, disk: Disk | undefined = measureDisk(path)): Condition[] {
  const freeBytes = disk ? disk.bavail * disk.bsize : Infinity;
  const freeShare = disk ? disk.bavail / disk.blocks : 1;
  // Some file systems have no fixed number of inodes, and report none.
  const [freeInodes, freeInodeShare] = disk?.files ? [disk.ffree, disk.ffree / disk.files] : [Infinity, 1];
  const condition = (type: string, reasons: [string, string], faults: [boolean, string][]): Condition => {
    const fault = faults.find(([holds]) => holds)?.[1];
    return {
      type,
      status: fault !== undefined,
      reason: reasons[fault ? 0 : 1],
      message: `the disk of ${path} ${fault ?? 'has room'}`,
    };
  };
  return [
    condition(
      'DiskPressure',
      ['AgentHasDiskPressure', 'AgentHasNoDiskPressure'],
      [
        [freeInodeShare <= 0.05, 'has at least 95% of its inodes in use'],
        [freeShare <= 0.05 && freeBytes <= 3 * 2 ** 30, 'is at least 95% full, with at most 3Gi free'],
      ],
    ),
    condition(
      'OutOfDisk',
      ['AgentIsOutOfDisk', 'AgentHasSufficientDisk'],
      [
        [freeBytes <= 100 * 2 ** 20, 'has at most 100Mi free'],
        [freeInodes <= 1000, 'has at most 1000 inodes free'],
      ],
    ),
  ];
}

const KERNEL_ADVICE: [path: string, isMet: (value: number) => boolean][] = [
  ['net/ipv4/tcp_max_syn_backlog', (value) => value >= 2048],
  ['net/core/somaxconn', (value) => value >= 2048],
  ['net/ipv4/tcp_retries2', (value) => value <= 5],
  ['net/ipv4/tcp_slow_start_after_idle', (value) => value <= 0],
  ['net/ipv4/tcp_tw_reuse', (value) => value >= 1],
  ['fs/file-max', (value) => value >= 102_400],
];

export function computeKernelCondition(sysctls = '/proc/sys'): Condition {
  const checks = KERNEL_ADVICE.map(([path, isMet]) => {
    const value = readFact(join(sysctls, path)) || 'Unknown';
    return `${basename(path)}=${value}[${isMet(Number(value)) ? 'OK' : 'ERR'}]`;
  });
  const status = checks.every((check) => check.endsWith('[OK]'));
  const reason = `Kernel parameters ${status ? '' : 'not '}satisfy kuscia recommended requirements`;
  return { type: 'Kernel-Params', status, reason, message: checks.join(';') };
}

function measureDisk(path: string): Disk | undefined {
  try {
    return statfsSync(path);
  } catch {
    return undefined;
  }
}
