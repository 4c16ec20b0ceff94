import { readFileSync } from 'node:fs';
import { constants, release } from 'node:os';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { errorMessage } from '../../../errors/errors.js';
import { rethrowIfExhausted } from '../../../errors/exhaustion.js';
import { isAtLeast } from '../../../host/version.js';
import type { SecurityConfig } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import { X86 } from './architectures.js';
import { compileProfile, type SeccompProfile, type SeccompRule } from './compile.js';

/** Calls that reach parts of the kernel which no namespace divides, or which have a poor record. */
const ALWAYS_REFUSED =
  'add_key keyctl request_key kexec_load kexec_file_load swapon swapoff pivot_root sysfs _sysctl uselib ustat ' +
  'userfaultfd nfsservctl create_module get_kernel_syms query_module move_pages migrate_pages ' +
  'io_uring_setup io_uring_enter io_uring_register vm86 vm86old';

const REFUSED_WITHOUT: Record<string, string> = {
  SYS_ADMIN:
    'mount umount umount2 open_tree move_mount fsopen fsconfig fsmount fspick mount_setattr unshare setns sethostname ' +
    'setdomainname quotactl quotactl_fd fanotify_init lookup_dcookie bpf perf_event_open',
  DAC_READ_SEARCH: 'open_by_handle_at',
  SYS_BOOT: 'reboot',
  SYS_CHROOT: 'chroot',
  SYS_MODULE: 'init_module finit_module delete_module',
  SYS_NICE: 'get_mempolicy set_mempolicy set_mempolicy_home_node mbind',
  SYS_PACCT: 'acct',
  SYS_PTRACE: 'kcmp pidfd_getfd process_madvise',
  SYS_RAWIO: 'iopl ioperm',
  SYS_TIME: 'settimeofday stime clock_settime clock_settime64',
  SYS_TTY_CONFIG: 'vhangup',
  SYSLOG: 'syslog',
};

const NAMESPACE_FLAGS = 0x7e020000;
const AF_VSOCK = 40;
/** Linux, 32-bit Linux, their forms that report an old version, and a query. */
const PERSONALITIES = [0, 0x8, 0x20000, 0x20008, 0xffffffff];
/** From here on calls are numbered alike on all processors, and are newer than proot 5.1. */
const FIRST_UNIFIED_SYSCALL = 424;

/** Compiled default filters. Most containers of a node have the same capabilities, and so the same filter. */
const defaultFilters = new Map<string, string>();

const allow = (name: string, test: NonNullable<SeccompRule['args']>[number]): SeccompRule => ({
  names: [name],
  action: 'SCMP_ACT_ALLOW',
  args: [test],
});
const refuse = (names: string, errnoRet?: number): SeccompRule => ({
  names: names.split(' '),
  action: 'SCMP_ACT_ERRNO',
  errnoRet,
});

/** The filter for a container with these capabilities, in hexadecimal. proot runs under it too, and needs `ptrace`. */
export function seccompFilter(
  choice: Exclude<SecurityConfig['seccomp'], 'unconfined'>,
  has: (capability: string) => boolean,
  { underProot = false, kernel = release() }: { underProot?: boolean; kernel?: string } = {},
): string {
  if (choice === 'runtimeDefault') {
    const refusesPtrace = !underProot && !has('SYS_PTRACE') && canPtraceBypassFilter(kernel);
    const key = [refusesPtrace, ...Object.keys(REFUSED_WITHOUT).filter(has)].join();
    const filter = defaultFilters.get(key) ?? compileProfile(defaultProfile(has, refusesPtrace));
    defaultFilters.set(key, filter);
    return filter;
  }
  try {
    return compileProfile(JSON.parse(legacyHookDecode(readFileSync(choice.file))) as SeccompProfile);
  } catch (error) {
    rethrowIfExhausted(error);
    throw new RuntimeError('Invalid', `cannot use the seccomp profile ${choice.file}: ${errorMessage(error)}`);
  }
}

/** Hides the calls whose paths proot would not translate, so that programs use older ones and see the image's files. */
export function prootFilter(): string {
  const syscalls = [refuse('statx renameat2 execveat name_to_handle_at', constants.errno.ENOSYS)];
  return compileProfile({ defaultAction: 'SCMP_ACT_ALLOW', architectures: [X86], syscalls }, FIRST_UNIFIED_SYSCALL);
}

/** Before Linux 4.8, a tracer could change a call after the filter had passed it. */
function canPtraceBypassFilter(kernel: string): boolean {
  return !isAtLeast(kernel, 4, 8);
}

function defaultProfile(has: (capability: string) => boolean, refusesPtrace: boolean): SeccompProfile {
  const noNamespaces = [
    allow('clone', { index: 0, op: 'SCMP_CMP_MASKED_EQ', value: NAMESPACE_FLAGS, valueTwo: 0 }),
    refuse('clone'),
    // Its flags are in memory, where a filter cannot read them.
    refuse('clone3', constants.errno.ENOSYS),
  ];
  return {
    defaultAction: 'SCMP_ACT_ALLOW',
    architectures: [X86],
    syscalls: [
      refuse(ALWAYS_REFUSED),
      ...(refusesPtrace ? [refuse('ptrace')] : []),
      ...Object.entries(REFUSED_WITHOUT).flatMap(([capability, names]) => (has(capability) ? [] : [refuse(names)])),
      ...(has('SYS_ADMIN') ? [] : noNamespaces),
      ...PERSONALITIES.map((value) => allow('personality', { index: 0, op: 'SCMP_CMP_EQ', value })),
      refuse('personality'),
      // 32-bit C libraries open every socket through it.
      { names: ['socketcall'], action: 'SCMP_ACT_ALLOW' },
      { ...refuse('socket'), args: [{ index: 0, op: 'SCMP_CMP_MASKED_EQ', value: 0xffffffff, valueTwo: AF_VSOCK }] },
    ],
  };
}
