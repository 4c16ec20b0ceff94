import type { Cgroup } from '../../host/cgroups.js';
import { formatBytes } from '../../kube/quantity.js';
import type { RunState } from '../contract.js';
import { UNKNOWN_OUTCOME } from '../contract.js';
import type { Journal } from './keeper/journal.js';

const START_ERROR_CODE = 128;

/** A container's state, from its keeper's journal. */
export function computeRunState(journal: Journal, explainOom: (ownLimit: boolean) => string): RunState {
  const { end, startedAt, startingAt, oom } = journal;
  if (!end) return startedAt === undefined ? { is: 'created' } : { is: 'running', startedAt, oomKills: oom?.kills };
  const exited = { is: 'exited', finishedAt: end.at } as const;
  switch (end.how) {
    case 'failed':
      return {
        ...exited,
        exitCode: START_ERROR_CODE,
        reason: 'StartError',
        message: end.message,
        causeCode: end.causeCode,
      };
    case 'lost':
      return { ...exited, ...UNKNOWN_OUTCOME, startedAt: startedAt ?? startingAt, message: end.message };
    case 'exited': {
      const { exitCode, cpuSeconds, peakMemoryBytes } = end;
      const ran = { ...exited, startedAt, exitCode, cpuSeconds, peakMemoryBytes };
      if (exitCode === 0) return { ...ran, reason: 'Completed' };
      if (!oom) return { ...ran, reason: 'Error' };
      const causeCode = oom.ownLimit ? undefined : 'node-out-of-memory';
      return { ...ran, reason: 'OOMKilled', message: explainOom(oom.ownLimit), causeCode };
    }
  }
}

/** Says whose memory ran out. `ownBytes` is given if it was the container's; `parent` is the cgroup around it. */
export function oomMessage(ownBytes: number | undefined, parent: Cgroup | undefined): string {
  if (ownBytes)
    return `The container reached its own memory limit of ${formatBytes(ownBytes)}. Raise resources.limits.memory.`;
  const sharedBytes = parent?.limits().memoryBytes;
  const limit = sharedBytes
    ? `the memory limit of ${formatBytes(sharedBytes)} that it shares with its pod or the node's other pods was reached`
    : 'the machine ran out of memory';
  return `The container was within its own limit, but ${limit}. Give the node more memory, or run less at once.`;
}
