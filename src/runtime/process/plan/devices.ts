import { lstatSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { listIfPresent } from '../../../host/files.js';
import type { ContainerConfig, Device } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import type { Directive } from '../keeper/wire.js';

export const STANDARD_NODES = ['null', 'zero', 'full', 'random', 'urandom', 'tty'].map((name) => `/dev/${name}`);

/** Any node may be made, as image builders expect; only the standard ones and terminals may be opened. */
const STANDARD_RULES: Directive[] = [
  ['allow-device', 'c', -1, -1, 'm'],
  ['allow-device', 'b', -1, -1, 'm'],
  ...[3, 5, 7, 8, 9].map((minor): Directive => ['allow-device', 'c', 1, minor, 'rwm']),
  ...[0, 2].map((minor): Directive => ['allow-device', 'c', 5, minor, 'rwm']),
  ['allow-device', 'c', 136, -1, 'rwm'],
];

/** What each container has of its own in /dev. */
const NOT_INHERITED = new Set(['pts', 'shm', 'mqueue', 'fd', 'ptmx', 'console']);

/** The nodes in the container's /dev. A privileged container has all of the machine's. */
export function deviceNodes({ devices, security, tty }: ContainerConfig): Directive[] {
  const machine = security.privileged ? listDeviceNodes('/dev') : STANDARD_NODES;
  return [
    ...devices.map(({ hostPath, containerPath }): Directive => ['device', resolve('/', containerPath), hostPath]),
    ...machine
      .filter((path) => !devices.some((device) => device.containerPath === path))
      .map((path): Directive => ['device', path, path]),
    ...(tty ? [['console', '/dev/console'] as const] : []),
  ];
}

export function deviceRules(devices: Device[]): Directive[] {
  return [...STANDARD_RULES, ...devices.map(toDeviceRule)];
}

function toDeviceRule({ hostPath, permissions }: Device): Directive {
  const node = statSync(hostPath, { bigint: true, throwIfNoEntry: false });
  if (!node?.isCharacterDevice() && !node?.isBlockDevice()) {
    throw new RuntimeError('Invalid', `${hostPath} is not a device on this node`);
  }
  const major = Number((node.rdev >> 8n) & 0xfffn);
  const minor = Number((node.rdev & 0xffn) | ((node.rdev >> 12n) & 0xffffff00n));
  return ['allow-device', node.isBlockDevice() ? 'b' : 'c', major, minor, permissions.replace(/[^rwm]/g, '') || 'rwm'];
}

function listDeviceNodes(folder: string): string[] {
  return listIfPresent(folder).flatMap((name) => {
    const path = join(folder, name);
    const entry = NOT_INHERITED.has(name) ? undefined : lstatSync(path, { throwIfNoEntry: false });
    if (entry?.isDirectory()) return listDeviceNodes(path);
    return entry?.isCharacterDevice() || entry?.isBlockDevice() ? [path] : [];
  });
}
