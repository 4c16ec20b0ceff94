import { release } from 'node:os';
import { isAtLeast } from '../../../host/version.js';
import type { SandboxConfig } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import { listOverlayOptions, prepareOverlay } from '../../overlays.js';
import { MOUNT_POINT } from '../folders.js';
import type { Isolation } from '../isolation.js';
import type { Directive } from '../keeper/wire.js';
import { flag } from './command.js';

const SHM_OPTIONS = 'mode=1777,size=65536k';
const IPC_SYSCTL = /^(kernel\/(shm|msg|sem)|fs\/mqueue\/)/;

/** The namespaces that a sandbox's holder is to make, and their settings. */
export function holderDirectives(config: SandboxConfig, isolation: Isolation, ownNetwork: boolean): Directive[] {
  if (config.runtimeHandler) {
    throw new RuntimeError(
      'Invalid',
      `the process runtime has no handler ${config.runtimeHandler}; remove the pod's runtimeClassName`,
    );
  }
  const hasNamespaces = isolation.name !== 'proot';
  if (!hasNamespaces && (config.isolatedNetwork || config.overlays))
    throw new RuntimeError('Invalid', 'proot gives a pod neither a network nor overlays of its own');
  const ownIpc = hasNamespaces && config.namespaces.ipc === 'pod';
  const sysctls = Object.entries(config.sysctls).map(([name, value]): Directive => {
    const file = sysctlFile(name);
    const isOwn = file.startsWith('net/')
      ? ownNetwork
      : (IPC_SYSCTL.test(file) && ownIpc) || (file === 'kernel/domainname' && hasNamespaces);
    if (isOwn && !file.split('/').includes('..')) return ['sysctl', `/proc/sys/${file}`, value];
    const remedy = file.startsWith('net/') ? 'give the node a CNI configuration, or remove it' : 'remove it';
    throw new RuntimeError(
      'Invalid',
      `the sysctl ${name} would change the whole machine, not the pod alone; ${remedy}`,
    );
  });
  if (!hasNamespaces) return [];
  const overlays = holdsOverlays() ? (config.overlays?.list ?? []) : [];
  return [
    ...(isolation.name === 'userns'
      ? [['user-namespace', isolation.mapping.uids, isolation.mapping.gids] as const]
      : []),
    ['mount-point', `../../${MOUNT_POINT}`],
    ['own-uts', config.hostname],
    ...(ownIpc ? [['own-ipc', SHM_OPTIONS] as const] : []),
    ...flag('own-network', ownNetwork),
    ...flag('own-pids', config.namespaces.pid === 'pod' && isolation.freshProc),
    ...sysctls,
    ...overlays.map((overlay): Directive => ['overlay', ...prepareOverlay(overlay)]),
    ...listOverlayOptions(isolation.name === 'userns').map((options): Directive => ['overlay-options', options]),
  ];
}

/** Before Linux 5.2 a holder cannot pass a mount to a keeper, so a sandbox's overlays are mounted on the node. */
export function holdsOverlays(): boolean {
  return isAtLeast(release(), 5, 2);
}

/** The first separator tells which is meant; in a dotted name, a slash stands for a dot within one part. */
function sysctlFile(name: string): string {
  return /^[^.]*\//.test(name) ? name : name.replace(/[./]/g, (separator) => (separator === '.' ? '/' : '.'));
}
