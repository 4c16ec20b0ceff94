import { readFileSync } from 'node:fs';
import { constants } from 'node:os';
import { packageFile } from '../../../host/package.js';

/** A profile in the form of the OCI runtime specification. */
export interface SeccompProfile {
  defaultAction: string;
  defaultErrnoRet?: number;
  syscalls?: SeccompRule[];
}

export interface SeccompRule {
  names: string[];
  action: string;
  errnoRet?: number;
  /** All must hold. */
  args?: { index: number; value: number | bigint; valueTwo?: number | bigint; op: string }[];
}

/** A jump is a count of instructions to skip, or leads past the end of its rule. */
type Jump = number | 'mismatch';
type Instruction = [code: number, operand: number, ifTrue?: Jump, ifFalse?: Jump];

const [LOAD, AND, RETURN] = [0x20, 0x54, 0x06];
const [IF_EQUAL, IF_GREATER, IF_AT_LEAST] = [0x15, 0x25, 0x35];
/** Offsets in the kernel's `seccomp_data`. */
const [NUMBER, ARCHITECTURE, ARGUMENTS] = [0, 4, 16];
const MAX_INSTRUCTIONS = 4096;

/** All little-endian, which the order of an argument's halves relies on. */
const AUDIT_ARCHITECTURES: Partial<Record<string, number>> = {
  x64: 0xc000003e,
  arm64: 0xc00000b7,
  riscv64: 0xc00000f3,
  loong64: 0xc0000102,
};

const ERRNO = 0x00050000;
const ACTIONS: Partial<Record<string, number>> = {
  SCMP_ACT_KILL_PROCESS: 0x80000000,
  SCMP_ACT_KILL: 0,
  SCMP_ACT_KILL_THREAD: 0,
  SCMP_ACT_TRAP: 0x00030000,
  SCMP_ACT_ERRNO: ERRNO,
  SCMP_ACT_TRACE: 0x7ff00000,
  SCMP_ACT_LOG: 0x7ffc0000,
  SCMP_ACT_ALLOW: 0x7fff0000,
};

let numbers: Map<string, number> | undefined;

/**
 * Compiles a profile to classic BPF, in hexadecimal. The first rule that matches decides. Calls of another
 * architecture, and calls numbered `firstUnknown` or above, answer ENOSYS, so that a C library falls back to older ones.
 */
export function compileProfile(
  profile: SeccompProfile,
  firstUnknown = Math.max(...syscallNumbers().values()) + 1,
): string {
  const architecture = AUDIT_ARCHITECTURES[process.arch];
  if (architecture === undefined) throw new Error(`seccomp is not supported on ${process.arch}`);
  const program: Instruction[] = [
    [LOAD, ARCHITECTURE],
    [IF_EQUAL, architecture, 0, 2],
    [LOAD, NUMBER],
    [IF_AT_LEAST, firstUnknown, 0, 1],
    [RETURN, ERRNO + constants.errno.ENOSYS],
  ];
  for (const rule of profile.syscalls ?? []) {
    const body = compileBody(rule);
    for (const name of rule.names) {
      const number = syscallNumbers().get(name);
      if (number !== undefined) program.push([IF_EQUAL, number, 0, body.length], ...body);
    }
  }
  program.push([RETURN, resultOf(profile.defaultAction, profile.defaultErrnoRet)]);
  if (program.length > MAX_INSTRUCTIONS) throw new Error(`it needs more than ${MAX_INSTRUCTIONS} instructions`);

  const bytes = Buffer.alloc(program.length * 8);
  program.forEach(([code, operand, ifTrue = 0, ifFalse = 0], index) => {
    bytes.writeUInt16LE(code, index * 8);
    bytes.writeUInt8(Number(ifTrue), index * 8 + 2);
    bytes.writeUInt8(Number(ifFalse), index * 8 + 3);
    bytes.writeUInt32LE(operand, index * 8 + 4);
  });
  return bytes.toString('hex');
}

/** What follows once the call's number has matched. If it does not return, it leaves that number loaded again. */
function compileBody(rule: SeccompRule): Instruction[] {
  const verdict: Instruction = [RETURN, resultOf(rule.action, rule.errnoRet)];
  const tests = (rule.args ?? []).flatMap(compileTest);
  if (tests.length === 0) return [verdict];
  const resolved = tests.map(([code, operand, ...jumps], index): Instruction => {
    const [ifTrue, ifFalse] = jumps.map((jump) => (jump === 'mismatch' ? tests.length - index : jump));
    return [code, operand, ifTrue, ifFalse];
  });
  return [...resolved, verdict, [LOAD, NUMBER]];
}

/** Falls through if the test holds. Arguments have 64 bits, and are compared a half at a time. */
function compileTest({ index, value, valueTwo = 0, op }: NonNullable<SeccompRule['args']>[number]): Instruction[] {
  if (!Number.isInteger(index) || index < 0 || index > 5) throw new Error(`a system call has no argument ${index}`);
  const loadLow: Instruction = [LOAD, ARGUMENTS + index * 8];
  const loadHigh: Instruction = [LOAD, ARGUMENTS + index * 8 + 4];
  const [high, low] = halvesOf(value);
  switch (op) {
    case 'SCMP_CMP_EQ':
      return [loadHigh, [IF_EQUAL, high, 0, 'mismatch'], loadLow, [IF_EQUAL, low, 0, 'mismatch']];
    case 'SCMP_CMP_NE':
      return [loadHigh, [IF_EQUAL, high, 0, 2], loadLow, [IF_EQUAL, low, 'mismatch', 0]];
    case 'SCMP_CMP_MASKED_EQ': {
      const [wantedHigh, wantedLow] = halvesOf(valueTwo);
      return [
        loadHigh,
        [AND, high],
        [IF_EQUAL, wantedHigh, 0, 'mismatch'],
        loadLow,
        [AND, low],
        [IF_EQUAL, wantedLow, 0, 'mismatch'],
      ];
    }
    case 'SCMP_CMP_GT':
    case 'SCMP_CMP_GE': {
      const last = op === 'SCMP_CMP_GT' ? IF_GREATER : IF_AT_LEAST;
      return [loadHigh, [IF_GREATER, high, 3, 0], [IF_EQUAL, high, 0, 'mismatch'], loadLow, [last, low, 0, 'mismatch']];
    }
    case 'SCMP_CMP_LT':
    case 'SCMP_CMP_LE': {
      const last = op === 'SCMP_CMP_LT' ? IF_AT_LEAST : IF_GREATER;
      return [loadHigh, [IF_GREATER, high, 'mismatch', 0], [IF_EQUAL, high, 0, 2], loadLow, [last, low, 'mismatch', 0]];
    }
    default:
      throw new Error(`the comparison ${op} is not known`);
  }
}

function halvesOf(value: number | bigint): [high: number, low: number] {
  // JSON rounds the largest 64-bit values up to 2^64.
  const whole = BigInt(value) >= 2n ** 64n ? 2n ** 64n - 1n : BigInt.asUintN(64, BigInt(value));
  return [Number(whole >> 32n), Number(whole & 0xffffffffn)];
}

function resultOf(action: string, errno: number = constants.errno.EPERM): number {
  const result = ACTIONS[action];
  if (result === undefined) throw new Error(`the action ${action} is not supported`);
  return result === ERRNO ? result + (errno & 0xffff) : result;
}

/** The calls that the C library's headers knew when the keeper was built. */
function syscallNumbers(): Map<string, number> {
  if (!numbers) {
    const table = readFileSync(packageFile('dist/native/syscalls.txt'), 'utf8');
    numbers = new Map([...table.matchAll(/^"(\w+)" (\d+)$/gm)].map(([, name = '', number]) => [name, Number(number)]));
  }
  return numbers;
}
