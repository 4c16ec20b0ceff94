// How each architecture that this machine can run numbers its system calls.
import { readFileSync } from 'node:fs';
import { packageFile } from '../../../host/package.js';

export interface Architecture {
  /** The kernel's `AUDIT_ARCH_` value. */
  audit: number;
  is32Bit: boolean;
  /** The calls that the kernel's headers knew when the keeper was built. */
  numbers: Map<string, number>;
  /** The calls that can also be made through another, which takes `number` as its first argument. */
  multiplexed: Map<string, { through: string; number: number }>;
}

/** 32-bit x86, as profiles name it. */
export const X86 = 'SCMP_ARCH_X86';

/** All little-endian, which the order of an argument's halves relies on. */
const AUDIT_NATIVE: Partial<Record<string, number>> = {
  x64: 0xc000003e,
  arm64: 0xc00000b7,
  riscv64: 0xc00000f3,
  loong64: 0xc0000102,
};
const AUDIT_X86 = 0x40000003;

/** Runs of consecutive numbers, from linux/net.h and linux/ipc.h. */
const X86_MULTIPLEXED: [through: string, first: number, names: string][] = [
  ['socketcall', 1, 'socket bind connect listen accept getsockname getpeername socketpair send recv sendto recvfrom'],
  ['socketcall', 13, 'shutdown setsockopt getsockopt sendmsg recvmsg accept4 recvmmsg sendmmsg'],
  ['ipc', 1, 'semop semget semctl semtimedop'],
  ['ipc', 11, 'msgsnd msgrcv msgget msgctl'],
  ['ipc', 21, 'shmat shmdt shmget shmctl'],
];

let native: Architecture | undefined;
let x86: Architecture | undefined;

/** The machine's own architecture, and those of `listed` that it can also run. */
export function selectArchitectures(listed: string[] = []): Architecture[] {
  const audit = AUDIT_NATIVE[process.arch];
  if (audit === undefined) throw new Error(`seccomp is not supported on ${process.arch}`);
  native ??= { audit, is32Bit: false, numbers: readNumbers('syscalls.txt'), multiplexed: new Map() };
  if (process.arch !== 'x64' || !listed.includes(X86)) return [native];
  x86 ??= {
    audit: AUDIT_X86,
    is32Bit: true,
    numbers: readNumbers('syscalls-x86.txt'),
    multiplexed: new Map(
      X86_MULTIPLEXED.flatMap(([through, first, names]) =>
        names.split(' ').map((name, index) => [name, { through, number: first + index }] as const),
      ),
    ),
  };
  return [native, x86];
}

function readNumbers(file: string): Map<string, number> {
  const table = readFileSync(packageFile(`dist/native/${file}`), 'utf8');
  return new Map([...table.matchAll(/^"(\w+)" (\d+)$/gm)].map(([, name = '', number]) => [name, Number(number)]));
}
