import { constants } from 'node:os';
import { type Architecture, selectArchitectures } from './architectures.js';

/** A profile in the form of the OCI runtime specification. */
export interface SeccompProfile {
  defaultAction: string;
  defaultErrnoRet?: number;
  /** Those whose calls it allows, besides the machine's own. */
  architectures?: string[];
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

const [LOAD, LOAD_CONSTANT, AND, JUMP, RETURN] = [0x20, 0x00, 0x54, 0x05, 0x06];
const [IF_EQUAL, IF_GREATER, IF_AT_LEAST] = [0x15, 0x25, 0x35];
/** Offsets in the kernel's `seccomp_data`. */
const [NUMBER, ARCHITECTURE, ARGUMENTS] = [0, 4, 16];
const MAX_INSTRUCTIONS = 4096;

const ERRNO = 0x00050000;
const UNKNOWN_CALL: Instruction = [RETURN, ERRNO + constants.errno.ENOSYS];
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

/**
 * Compiles a profile to classic BPF, in hexadecimal. The first rule that matches decides. Calls of an architecture that
 * the profile does not list, and calls numbered `firstUnknown` or above, answer ENOSYS, so that a C library falls back
 * to older ones.
 */
export function compileProfile(profile: SeccompProfile, firstUnknown?: number): string {
  const program: Instruction[] = [[LOAD, ARCHITECTURE]];
  for (const architecture of selectArchitectures(profile.architectures)) {
    const section = compileSection(profile, architecture, firstUnknown);
    // A conditional jump reaches only 255 instructions.
    program.push([IF_EQUAL, architecture.audit, 1, 0], [JUMP, section.length], ...section);
  }
  program.push(UNKNOWN_CALL);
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

/** The rules for one architecture. Every way through them returns. */
function compileSection(profile: SeccompProfile, architecture: Architecture, firstUnknown?: number): Instruction[] {
  const { numbers, is32Bit } = architecture;
  const section: Instruction[] = [
    [LOAD, NUMBER],
    [IF_AT_LEAST, firstUnknown ?? Math.max(...numbers.values()) + 1, 0, 1],
    UNKNOWN_CALL,
  ];
  for (const rule of (profile.syscalls ?? []).flatMap((each) => [each, ...multiplex(each, architecture)])) {
    const body = compileBody(rule, is32Bit);
    for (const name of rule.names) {
      const number = numbers.get(name);
      if (number !== undefined) section.push([IF_EQUAL, number, 0, body.length], ...body);
    }
  }
  return [...section, [RETURN, encodeAction(profile.defaultAction, profile.defaultErrnoRet)]];
}

/**
 * Repeats a rule for the calls that can also be made through `socketcall` or `ipc`. A filter cannot see their arguments
 * there, so a rule that tests them allows nothing, and refuses the whole call.
 */
function multiplex(rule: SeccompRule, { multiplexed }: Architecture): SeccompRule[] {
  if (rule.args?.length && ['SCMP_ACT_ALLOW', 'SCMP_ACT_LOG'].includes(rule.action)) return [];
  return rule.names.flatMap((name) => {
    const call = multiplexed.get(name);
    if (!call) return [];
    // The upper half of ipc's first argument is a version.
    const args = [{ index: 0, op: 'SCMP_CMP_MASKED_EQ', value: 0xffff, valueTwo: call.number }];
    return { ...rule, names: [call.through], args };
  });
}

/** What follows once the call's number has matched. If it does not return, it leaves that number loaded again. */
function compileBody(rule: SeccompRule, is32Bit: boolean): Instruction[] {
  const verdict: Instruction = [RETURN, encodeAction(rule.action, rule.errnoRet)];
  const tests = (rule.args ?? []).flatMap((test) => compileTest(test, is32Bit));
  if (tests.length === 0) return [verdict];
  const resolved = tests.map(([code, operand, ...jumps], index): Instruction => {
    const [ifTrue, ifFalse] = jumps.map((jump) => (jump === 'mismatch' ? tests.length - index : jump));
    return [code, operand, ifTrue, ifFalse];
  });
  return [...resolved, verdict, [LOAD, NUMBER]];
}

/**
 * Falls through if the test holds. Arguments are compared a half at a time. A 32-bit call ignores the upper half, though
 * a 64-bit program that makes one can set it, so there the test ignores it too.
 */
function compileTest(
  { index, value, valueTwo = 0, op }: NonNullable<SeccompRule['args']>[number],
  is32Bit: boolean,
): Instruction[] {
  if (!Number.isInteger(index) || index < 0 || index > 5) throw new Error(`a system call has no argument ${index}`);
  const loadLow: Instruction = [LOAD, ARGUMENTS + index * 8];
  const loadHigh: Instruction = is32Bit ? [LOAD_CONSTANT, 0] : [LOAD, ARGUMENTS + index * 8 + 4];
  const [high, low] = splitHalves(value, is32Bit);
  switch (op) {
    case 'SCMP_CMP_EQ':
      return [loadHigh, [IF_EQUAL, high, 0, 'mismatch'], loadLow, [IF_EQUAL, low, 0, 'mismatch']];
    case 'SCMP_CMP_NE':
      return [loadHigh, [IF_EQUAL, high, 0, 2], loadLow, [IF_EQUAL, low, 'mismatch', 0]];
    case 'SCMP_CMP_MASKED_EQ': {
      const [wantedHigh, wantedLow] = splitHalves(valueTwo, is32Bit);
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

function splitHalves(value: number | bigint, is32Bit: boolean): [high: number, low: number] {
  // JSON rounds the largest 64-bit values up to 2^64.
  const whole = BigInt(value) >= 2n ** 64n ? 2n ** 64n - 1n : BigInt.asUintN(64, BigInt(value));
  return [is32Bit ? 0 : Number(whole >> 32n), Number(whole & 0xffffffffn)];
}

function encodeAction(action: string, errno: number = constants.errno.EPERM): number {
  const result = ACTIONS[action];
  if (result === undefined) throw new Error(`the action ${action} is not supported`);
  return result === ERRNO ? result + (errno & 0xffff) : result;
}
