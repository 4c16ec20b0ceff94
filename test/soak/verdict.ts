import { sha256 } from '../../src/host/sha256.js';
import type { Footprint } from './footprint.js';
import type { Truth } from './tasks.js';

export interface Result {
  name: string;
  /** The pod's last status; absent if it was cancelled or stuck. */
  status?: any;
  /** Why it was given up on. */
  stuck?: string;
  metDestructiveFault: boolean;
  isSealed?: boolean;
  /** What a sealed task left in the data. */
  output?: string;
}

/** What each sealed task copies to its output. */
export const INPUT = 'rows\n';

const SOUND = ['true outcome', 'cancelled', 'said unknown', 'said not started'] as const;
const UNSOUND = ['ran twice', 'wrong outcome', 'lost without cause', 'stuck'] as const;
export const FINDINGS = [...SOUND, ...UNSOUND];
export type Finding = (typeof FINDINGS)[number];

export const isSound = (finding: Finding) => (SOUND as readonly Finding[]).includes(finding);

/** Compares what the API server was told of a task with what the task itself wrote down. */
export function judgeTask({ status, stuck, metDestructiveFault }: Result, truth: Truth): Finding {
  if (truth.starts > 1) return 'ran twice';
  if (stuck) return 'stuck';
  if (!status) return 'cancelled';
  const end = status.containerStatuses?.[0].state.terminated;
  if (!end || (status.phase === 'Succeeded') !== (end.exitCode === 0)) return 'wrong outcome';
  const excused = (finding: Finding) => (metDestructiveFault ? finding : 'lost without cause');
  if (end.reason === 'ContainerStatusUnknown') return excused('said unknown');
  if (end.reason === 'StartError') return truth.starts === 0 ? excused('said not started') : 'wrong outcome';
  return end.exitCode === truth.exitCode ? 'true outcome' : 'wrong outcome';
}

/** What is wrong with a sealed task's receipts or its output, if anything. A container that never ran may have one. */
export function judgeReceipts({ name, status, output }: Result, truth: Truth, receipts: any[]): string | undefined {
  if (receipts.length > 1) return 'more than one receipt';
  if (receipts.length < truth.starts) return 'no receipt';
  const { subject = [], predicate } = receipts[0] ?? {};
  const hasSucceeded = predicate?.outcome === 'Succeeded';
  if (status && hasSucceeded !== (status.phase === 'Succeeded')) return 'a receipt at odds with the status';
  const exitCode = predicate?.containers[0].exitCode;
  if (status && exitCode !== undefined && exitCode !== status.containerStatuses[0].state.terminated.exitCode)
    return 'a receipt at odds with the status';
  if (output !== (hasSucceeded ? INPUT : undefined)) return 'an output that is missing, partial or not due';
  const listed = subject.filter((it) => it.annotations.kind === 'output').map((it) => `${it.name} ${it.digest.sha256}`);
  return listed.join() === (hasSucceeded ? `${name} ${sha256(INPUT)}` : '')
    ? undefined
    : 'a receipt with other outputs';
}

const MIB = 2 ** 20;

/** What may grow while still counting as flat: bounded caches, spare keepers and the allocator's slack. */
const ALLOWANCE: Footprint = { heapBytes: 2 * MIB, residentBytes: 48 * MIB, descriptors: 8 };

/** The measures that grew by more than their allowance. */
export function growthBetween(before: Footprint, after: Footprint): string[] {
  return Object.keys(ALLOWANCE).filter((measure) => after[measure] - before[measure] > ALLOWANCE[measure]);
}
