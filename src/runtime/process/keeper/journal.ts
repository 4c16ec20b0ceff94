import type { CauseCode } from '../../../errors/causes.js';
import type { Cgroup } from '../../../host/cgroups.js';
import { formatBytes } from '../../../kube/quantity.js';
import { type RunState, UNKNOWN_OUTCOME } from '../../contract.js';
import { type Failure, parseFailure } from './wire.js';

/**
 * What a keeper has recorded. Each line is `<event> <time> <details>`:
 *
 *     opened    protocol version, the keeper's PID
 *     created   the first process's PID and start in clock ticks, and a failure if it could not be prepared
 *     starting  written before the workload can run
 *     started
 *     oom       kills so far, and 1 if the limit was the container's own
 *     exited    the exit code, the processor time in microseconds, and the peak memory in bytes or 0
 *     failed    why the program could not be started
 *     lost      written by the agent: why the keeper is gone with none of the last two
 */
export interface Journal {
  created?: { pid: number; startTicks: number; failure?: Failure };
  startingAt?: number;
  startedAt?: number;
  oom?: { kills: number; ownLimit: boolean };
  end?: End;
}

export type End = { at: number } & (
  | { how: 'exited'; exitCode: number; cpuSeconds?: number; peakMemoryBytes?: number }
  | { how: 'failed'; message: string; causeCode?: CauseCode }
  | { how: 'lost'; message: string }
);

/** Takes in whole lines. Lines seen before change nothing, and a torn or unknown one is passed over. */
export function readEntries(journal: Journal, text: string): void {
  for (const line of text.split('\n').slice(0, -1)) {
    const [event, time, ...details] = line.split(' ');
    const at = Number(time);
    if (!Number.isFinite(at)) continue;
    switch (event) {
      case 'created': {
        const report = details.slice(2).join(' ');
        const failure = report ? parseFailure(report) : undefined;
        journal.created = { pid: Number(details[0]), startTicks: Number(details[1]), failure };
        break;
      }
      case 'starting':
        journal.startingAt = at;
        break;
      case 'started':
        journal.startedAt = at;
        break;
      case 'oom':
        if (Number(details[0]) > (journal.oom?.kills ?? 0)) {
          journal.oom = { kills: Number(details[0]), ownLimit: details[1] === '1' };
        }
        break;
      case 'exited': {
        const [exitCode = 0, microseconds, bytes] = details.map(Number);
        const usage = {
          ...(microseconds && { cpuSeconds: microseconds / 1e6 }),
          ...(bytes && { peakMemoryBytes: bytes }),
        };
        if (/^\d+$/.test(details[0] ?? '')) journal.end ??= { at, how: 'exited', exitCode, ...usage };
        break;
      }
      case 'failed': {
        const { message, causeCode } = parseFailure(details.join(' '));
        journal.end ??= { at, how: 'failed', message, ...(causeCode && { causeCode }) };
        break;
      }
      case 'lost':
        journal.end ??= { at, how: 'lost', message: details.join(' ') };
        break;
      default:
    }
  }
}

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
