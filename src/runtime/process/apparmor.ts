import { existsSync } from 'node:fs';
import { runProgram } from '../../host/children.js';
import { isAppArmorEnabled } from '../../host/machine.js';
import type { SecurityConfig } from '../config.js';
import { RuntimeError } from '../contract.js';
import type { Isolation } from './isolation.js';
import type { Directive } from './keeper/wire.js';

const DEFAULT_NAME = 'skiff-default';

/** Forbids mounts, reaching processes outside the profile, and writing the machine's settings. */
const DEFAULT_PROFILE = `
profile ${DEFAULT_NAME} flags=(attach_disconnected, mediate_deleted) {
  capability,
  file,
  network,
  unix,
  umount,
  signal peer=${DEFAULT_NAME},
  signal (receive),
  ptrace peer=${DEFAULT_NAME},
  ptrace (readby, tracedby) peer=unconfined,

  deny mount,
  deny /proc/{kcore,sysrq-trigger} rwklx,
  deny /proc/{acpi,bus,fs,irq,scsi}/** wkl,
  deny /proc/sys/{abi,debug,dev,fs,user,vm}/** wkl,
  deny /proc/sys/kernel/{[^s],s[^h],sh[^m]}** wkl,
  deny /sys/{block,bus,class,dev,devices,hypervisor,kernel,module,power}/** wkl,
  deny /sys/{firmware,kernel/security,devices/virtual/powercap}/** rwklx,
}
`;

let defaultIsLoaded = false;

/**
 * Has the keeper enter the container's profile, and loads the default one at its first use. As under containerd, a
 * privileged container gets no default profile.
 */
export async function prepareAppArmor(
  { appArmor, privileged }: SecurityConfig,
  isolation: Isolation,
): Promise<Directive[]> {
  if (!appArmor || appArmor === 'unconfined' || (appArmor === 'runtimeDefault' && privileged)) return [];
  if (!isAppArmorEnabled()) throw new RuntimeError('Invalid', 'AppArmor is not enabled on this machine');
  if (isolation.name === 'proot')
    throw new RuntimeError('Invalid', 'an AppArmor profile cannot be applied under proot');
  if (appArmor === 'runtimeDefault' && !defaultIsLoaded) await loadDefaultProfile();
  // Since Linux 5.8 each security module has a folder of its own.
  const folder = existsSync('/proc/self/attr/apparmor') ? '/proc/self/attr/apparmor' : '/proc/self/attr';
  return [['apparmor', `${folder}/exec`, `exec ${appArmor === 'runtimeDefault' ? DEFAULT_NAME : appArmor.profile}`]];
}

async function loadDefaultProfile(): Promise<void> {
  const options = { input: DEFAULT_PROFILE, timeoutMs: 30_000 };
  const { error, stderr } = await runProgram('apparmor_parser', ['--replace', '--skip-cache'], options);
  if (error) {
    const cause = stderr.trim() || `apparmor_parser ${error.message}`;
    throw new RuntimeError('Failed', `cannot load the default AppArmor profile, which takes root: ${cause}`);
  }
  defaultIsLoaded = true;
}
