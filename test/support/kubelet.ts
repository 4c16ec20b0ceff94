// The real kubelet, kept from changing the machine or disturbing other test files.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { readMounts } from '../../src/host/mounts.js';
import { temporaryFolder } from './folders.js';
import { type Program, startProgram } from './programs.js';

/** kubelet sets these for the whole machine unless it finds them so already. */
const KERNEL_SETTINGS = {
  'vm/overcommit_memory': '1',
  'vm/panic_on_oom': '0',
  'kernel/panic': '10',
  'kernel/panic_on_oops': '1',
  'kernel/keys/root_maxkeys': '1000000',
  'kernel/keys/root_maxbytes': '25000000',
};

/**
 * It gets a mount namespace with its own copies of those settings, and its own /var/lib/kubelet, which it uses whatever
 * its `--root-dir`. What it mounts elsewhere is seen outside. `ownFolder` is what it sees there.
 */
export function startKubelet(
  args: string[],
  { command = ['kubelet'], ownFolder = temporaryFolder(), env = {} } = {},
): Program {
  const copies = temporaryFolder(KERNEL_SETTINGS);
  const covers = Object.keys(KERNEL_SETTINGS)
    .filter((setting) => existsSync(join('/proc/sys', setting)))
    .map((setting) => `mount --bind "$0/${setting}" /proc/sys/${setting}`);
  const script = [
    'mount --make-private /proc',
    'mount --make-private /var/lib/kubelet',
    `mount --bind ${ownFolder} /var/lib/kubelet`,
    ...covers,
    'exec "$@"',
  ];
  return startProgram(
    'unshare',
    [
      '--mount',
      '--propagation=unchanged',
      'sh',
      '-c',
      script.join(' && '),
      copies,
      ...command,
      '--protect-kernel-defaults',
      ...args,
    ],
    env,
  );
}

/** A `cgroupRoot` in every hierarchy of the sandbox. A kubelet kills whatever it does not know beneath its own. */
export function makeCgroupRoot(name: string): string {
  for (const { mountPoint, type, options } of readMounts()) {
    if (!type.startsWith('cgroup') || !existsSync(join(mountPoint, 'cgroup.procs'))) continue;
    mkdirSync(join(mountPoint, name), { recursive: true });
    for (const file of options.includes('cpuset') ? ['cpuset.cpus', 'cpuset.mems'] : []) {
      writeFileSync(join(mountPoint, name, file), readFileSync(join(mountPoint, file)));
    }
  }
  return `/${name}`;
}
