import { join, resolve } from 'node:path';
import type { UnpackedImage } from '../../../images/contract.js';
import type { ContainerConfig, Mount, SandboxConfig } from '../../config.js';
import type { NamespaceIsolation } from '../isolation.js';
import type { Directive } from '../keeper/wire.js';
import { flag, getWorkingDirectory } from './command.js';
import { deviceNodes } from './devices.js';
import { type HiddenPaths, isWithin, machineRoot } from './machine-root.js';

export interface RootPlan {
  config: ContainerConfig;
  unpacked: UnpackedImage;
  /** With absolute targets, outer ones first. */
  mounts: Mount[];
  sandbox: { folder: string; namespaces: SandboxConfig['namespaces'] };
  /** What the container sees in /sys/fs/cgroup. */
  cgroupView: Directive[];
  /** See `SCAFFOLD`. */
  scaffold: string;
  /** See `MOUNT_POINT`. */
  mountPoint: string;
  hidden: HiddenPaths;
}

/** Where a container's root is when it is a copy, or is put together from the machine's. */
export const ROOT_FOLDER = 'root';

const INERT = 'nosuid nodev noexec';
const DEVICE_LINKS: Directive[] = [
  ['symlink', '/dev', 'fd', '/proc/self/fd'],
  ...['stdin', 'stdout', 'stderr'].map((name, fd): Directive => ['symlink', '/dev', name, `/proc/self/fd/${fd}`]),
  ['symlink', '/dev', 'ptmx', 'pts/ptmx'],
];

export function usesOverlay(isolation: { overlay?: boolean }, { layers }: UnpackedImage): boolean {
  return layers.length > 0 && isolation.overlay === true;
}

/** The container's whole file system, in the order in which the keeper is to build it. */
export function rootDirectives(plan: RootPlan, isolation: NamespaceIsolation): Directive[] {
  const { config, mounts, unpacked } = plan;
  const { readOnlyRoot, privileged, maskedPaths, readOnlyPaths } = config.security;
  const cwd = getWorkingDirectory(config, unpacked.image.config);
  const isCovered = ([, target]: Directive): boolean =>
    mounts.some(({ containerPath }) => isWithin(String(target), containerPath));
  return [
    ...mountBase(plan, isolation, cwd),
    ...listImageVolumes(plan).map((path): Directive => ['writable', path]),
    ...[...kernelFolders(plan, isolation), ...deviceNodes(config), ...DEVICE_LINKS].filter(
      (directive) => !isCovered(directive),
    ),
    ...mounts.map(toBindDirective),
    ['mkdir', cwd],
    ...(privileged ? [] : readOnlyPaths).map((path): Directive => ['protect', path]),
    ...(privileged ? [] : maskedPaths).map((path): Directive => ['mask', path]),
    ...flag('read-only-root', readOnlyRoot),
  ];
}

/** The image's `VOLUME`s that no mount of the pod covers, as absolute paths, outer ones first. */
export function listImageVolumes({ unpacked, mounts }: RootPlan): string[] {
  return Object.keys(unpacked.image.config.Volumes ?? {})
    .map((path) => resolve('/', path))
    .filter((path) => path !== '/' && !mounts.some(({ containerPath }) => isWithin(path, containerPath)))
    .sort();
}

function mountBase(plan: RootPlan, isolation: NamespaceIsolation, cwd: string): Directive[] {
  const { unpacked, mounts, scaffold, mountPoint, hidden } = plan;
  if (unpacked.layers.length === 0) {
    const targets = [cwd, ...listImageVolumes(plan), ...mounts.map((mount) => mount.containerPath)];
    return [['root', ROOT_FOLDER], ...machineRoot(hidden, targets, isolation.name === 'namespaces')];
  }
  if (!usesOverlay(isolation, unpacked)) return [['root', ROOT_FOLDER]];
  const options = isolation.name === 'userns' ? ',userxattr' : '';
  return [
    ['root', mountPoint],
    // An image may hold one layer twice, and overlayfs refuses that; the upper copy is the one that counts.
    ...[...new Set(unpacked.layers.toReversed()), scaffold].map((layer): Directive => ['layer', layer]),
    // Unless it is volatile, unmounting an overlay waits for the whole disk beneath it to be written.
    ['overlay-options', `${options},volatile`],
    ['overlay-options', options],
  ];
}

function kernelFolders({ config, sandbox, cgroupView }: RootPlan, isolation: NamespaceIsolation): Directive[] {
  // A user namespace may mount these afresh only for namespaces that it owns.
  const isRoot = isolation.name === 'namespaces';
  const freshProc = isolation.freshProc && (isRoot || config.pidNamespace !== 'node');
  const access = config.security.privileged ? INERT : `${INERT} ro`;
  return [
    freshProc ? ['mount', '/proc', 'proc', INERT, ''] : ['bind', '/proc', '/proc', ''],
    isRoot ? ['mount', '/sys', 'sysfs', access, ''] : ['bind', '/sys', '/sys', 'rro optional'],
    ...cgroupView,
    ['mount', '/dev', 'tmpfs', 'nosuid', 'mode=755,size=65536k'],
    ['mount', '/dev/pts', 'devpts', 'nosuid noexec', `newinstance,ptmxmode=0666,mode=0620${isRoot ? ',gid=5' : ''}`],
    ['mount', '/dev/mqueue', 'mqueue', `${INERT} optional`, ''],
    sandbox.namespaces.ipc === 'node'
      ? ['bind', '/dev/shm', '/dev/shm', 'optional']
      : ['shm', '/dev/shm', join(sandbox.folder, 'shm')],
  ];
}

function toBindDirective({
  hostPath,
  subPath = '',
  noLinks,
  containerPath,
  readOnly,
  recursiveReadOnly,
  propagation,
}: Mount): Directive {
  const flags = [
    noLinks && 'nolinks',
    readOnly && 'ro',
    readOnly && recursiveReadOnly && 'rro',
    propagation === 'hostToContainer' && 'slave',
    propagation === 'bidirectional' && 'shared',
  ];
  return ['bind', containerPath, hostPath, flags.filter(Boolean).join(' '), subPath];
}
