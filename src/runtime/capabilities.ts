import type { SecurityConfig } from './config.js';

/** In the order of their numbers. */
const NAMES = (
  'CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE NET_BIND_SERVICE ' +
  'NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN ' +
  'SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE ' +
  'MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE'
).split(' ');

/** What containerd and Docker grant. */
export const DEFAULT_CAPABILITIES =
  'CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE NET_RAW SYS_CHROOT MKNOD AUDIT_WRITE SETFCAP'.split(
    ' ',
  );

/** `ALL` is applied first, so "drop ALL, add one" and "add ALL, drop one" both mean what they say. */
export function computeCapabilities({ privileged, capabilities }: SecurityConfig): Set<string> {
  if (privileged) return new Set(NAMES);
  const [add, drop] = [capabilities.add.map(capabilityName), capabilities.drop.map(capabilityName)];
  const base = add.includes('ALL') ? NAMES : DEFAULT_CAPABILITIES;
  return new Set(
    [...(drop.includes('ALL') ? [] : base), ...add].filter((name) => NAMES.includes(name) && !drop.includes(name)),
  );
}

/** Added names that are no capability. As under runc, they grant nothing and stop nothing. */
export function unknownCapabilities({ capabilities }: SecurityConfig): string[] {
  return capabilities.add.map(capabilityName).filter((name) => name !== 'ALL' && !NAMES.includes(name));
}

/** The bits, in hexadecimal. */
export function toCapabilityMask(capabilities: Set<string>): string {
  let mask = 0;
  for (const name of capabilities) mask += 2 ** NAMES.indexOf(name);
  return mask.toString(16);
}

/** A capability's one spelling: `cap_net_admin` is `NET_ADMIN`. */
export function capabilityName(name: string): string {
  return name.toUpperCase().replace(/^CAP_/, '');
}
