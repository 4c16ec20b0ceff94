import type { Pod } from '../kube/types.js';
import { PodRefusal } from '../pod-api/plugin.js';

/** Those that Kubernetes holds to have no effect on other pods. */
const SAFE = [
  'kernel.shm_rmid_forced',
  'net.ipv4.ip_local_port_range',
  'net.ipv4.ip_local_reserved_ports',
  'net.ipv4.ip_unprivileged_port_start',
  'net.ipv4.ping_group_range',
  'net.ipv4.tcp_fin_timeout',
  'net.ipv4.tcp_keepalive_intvl',
  'net.ipv4.tcp_keepalive_probes',
  'net.ipv4.tcp_keepalive_time',
  'net.ipv4.tcp_rmem',
  'net.ipv4.tcp_syncookies',
  'net.ipv4.tcp_wmem',
];

export function checkSysctls(pod: Pod, allowedUnsafe: string[]): void {
  for (const sysctl of pod.spec.securityContext?.sysctls ?? []) {
    const name = sysctlName(sysctl.name);
    const namespace = findSysctlNamespace(name);
    const refuse = (cause: string): never => {
      throw new PodRefusal('SysctlForbidden', `forbidden sysctl: "${name}" ${cause}`);
    };
    if (!namespace || ![...SAFE, ...allowedUnsafe].some((pattern) => matches(pattern, name))) refuse('not allowlisted');
    if (!hasOwnSysctl(pod, name)) refuse(`not allowed with host ${namespace} enabled`);
  }
}

/** Whether setting it in the pod leaves the machine's own value alone. */
export function hasOwnSysctl({ spec }: Pod, name: string): boolean {
  const namespace = findSysctlNamespace(sysctlName(name));
  return namespace !== undefined && !(namespace === 'net' ? spec.hostNetwork : spec.hostIPC);
}

/** The dotted form. In the other one, slashes separate and dots belong to a name, as in `net/ipv4/conf/eth0.1/…`. */
export function sysctlName(written: string): string {
  if (/[./]/.exec(written)?.[0] !== '/') return written;
  return written.replace(/[./]/g, (separator) => (separator === '/' ? '.' : '/'));
}

/** Any other sysctl is the whole machine's, so no setting allows it. */
export function findSysctlNamespace(name: string): 'net' | 'ipc' | undefined {
  if (!/^[\w-]+([./][\w-]+)*$/.test(name)) return undefined;
  if (name.startsWith('net.')) return 'net';
  return /^(kernel\.(shm|msg|sem)|fs\.mqueue\.)/.test(name) ? 'ipc' : undefined;
}

function matches(written: string, name: string): boolean {
  const pattern = sysctlName(written);
  return pattern.endsWith('*') ? name.startsWith(pattern.slice(0, -1)) : name === pattern;
}
