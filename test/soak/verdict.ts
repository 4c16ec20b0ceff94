import type { Footprint } from './footprint.js';
import type { Truth } from './tasks.js';

export interface Result {
  name: string;
  /** The pod's last status; absent if it was cancelled or stuck. */
  status?: any;
  /** Why it was given up on. */
  stuck?: string;
  metDestructiveFault: boolean;
}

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

const MIB = 2 ** 20;

/** What may grow while still counting as flat: bounded caches, spare keepers and the allocator's slack. */
const ALLOWANCE: Footprint = { heapBytes: 2 * MIB, residentBytes: 48 * MIB, descriptors: 8 };

/** The measures that grew by more than their allowance. */
export function growthBetween(before: Footprint, after: Footprint): string[] {
  return Object.keys(ALLOWANCE).filter((measure) => after[measure] - before[measure] > ALLOWANCE[measure]);
}
