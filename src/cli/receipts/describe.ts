// Receipts in words, for the terminal and the report. The results hold others' text, which the caller makes safe.
import type { Receipt } from '../../seal/receipts/envelope.js';
import type { Predicate, Statement } from '../../seal/receipts/statement.js';
import type { ChainReport } from '../../seal/receipts/verify.js';
import { formatDuration } from '../../time/duration.js';
import { formatCount, formatSize } from '../output.js';

export interface Section {
  title: string;
  rows: string[][];
}

const SUBJECT_TITLES = { output: 'Outputs', unpublished: 'Made, but not published', log: 'Logs' };

/** A receipt's single facts, as a label and a value. */
export function describeRun({ statement: { predicate }, digest }: Receipt): string[][] {
  const { pod, task, approval, isolation, node, startedAt, finishedAt } = predicate;
  const duration =
    startedAt && finishedAt && ` (${formatDuration(Math.max(0, Date.parse(finishedAt) - Date.parse(startedAt)))})`;
  const facts = {
    Pod: `${pod.namespace}/${pod.name} (${pod.uid})`,
    Task: task && `${task.id}${task.initiator ? `, started by ${task.initiator}` : ''}`,
    "Task's input": task?.inputDigest && `sha256:${task.inputDigest.sha256}`,
    Outcome: predicate.outcome,
    Started: startedAt && formatTime(startedAt),
    Finished: finishedAt && `${formatTime(finishedAt)}${duration ?? ''}`,
    Approval: approval?.name ?? 'none',
    Fingerprint: predicate.fingerprint,
    Isolation: `${isolation.runtime}: ${isolation.mechanisms.join(', ') || 'none'}`,
    'Not enforced': isolation.notEnforced.join('; '),
    Recorded: `${formatTime(predicate.recordedAt)} by ${node.name}, Skiff ${node.version}`,
    Digest: `sha256:${digest}`,
  };
  return Object.entries(facts).flatMap(([label, value]) => (value ? [[label, value]] : []));
}

/** A receipt's lists, each cut to `limit` rows. Empty ones are left out. */
export function describeLists({ subject, predicate }: Statement, limit: number): Section[] {
  const { containers, inputs, peers, refused, refusedOmitted, unhashed = [] } = predicate;
  const cut = <T>(title: string, items: T[], toRow: (item: T) => string[]): Section => {
    const rest = items.length > limit ? [[`and ${formatCount(items.length - limit, 'other')}`]] : [];
    return { title, rows: [...items.slice(0, limit).map(toRow), ...rest] };
  };
  const describeFile = (name: string, size?: number, digest?: string): string[] => [
    name,
    size === undefined ? '' : formatSize(size),
    digest ? `sha256:${digest.slice(0, 16)}` : '',
  ];
  const refusals = cut('Refused', refused, ({ kind, target, count }) => [target, kind, formatCount(count, 'time')]);
  if (refusedOmitted) refusals.rows.push([`and ${refusedOmitted} more, not recorded by name`]);
  return [
    cut('Containers', containers, describeContainer),
    cut('Inputs', inputs, ({ name, size, digest, access, changed, error }) => {
      const notes = [
        access === 'opened' ? 'opened' : 'granted; not known if opened',
        changed && 'changed since the start',
      ];
      return [
        ...describeFile(name, size, digest?.sha256),
        [...notes, error && `no digest: ${error}`].filter(Boolean).join('; '),
      ];
    }),
    ...Object.entries(SUBJECT_TITLES).map(([kind, title]) => {
      const files = subject.filter(({ annotations }) => annotations.kind === kind);
      return cut(title, files, ({ name, annotations, digest }) => describeFile(name, annotations.size, digest.sha256));
    }),
    cut('Made, but not hashed', unhashed, ({ name, kind, error }) => [name, kind, error]),
    cut('Peers', peers, ({ destination, connections, bytesSent, bytesReceived }) => [
      destination,
      formatCount(connections, 'connection'),
      `${formatSize(bytesSent)} sent`,
      `${formatSize(bytesReceived)} received`,
    ]),
    refusals,
  ].filter(({ rows }) => rows.length > 0);
}

export function describeChain({ count, head, pruned, breakCount }: ChainReport): string {
  const start = pruned ? ` Receipts up to ${pruned.number} were pruned at ${formatTime(pruned.prunedAt ?? '')}.` : '';
  if (breakCount > 0) return `The chain is broken in ${formatCount(breakCount, 'place')}.${start}`;
  const range = head && count > 1 ? `, ${head.number - count + 1} to ${head.number}` : '';
  return `The chain is whole: ${formatCount(count, 'receipt')}${range}.${start}`;
}

/** In whole seconds. */
export function formatTime(time: string): string {
  return time.replace(/\.\d+Z$/, 'Z');
}

function describeContainer(container: Predicate['containers'][number]): string[] {
  const { name, image, imageDigest, exitCode, reason, restartCount, cpuSeconds, peakMemoryBytes } = container;
  const facts = [
    exitCode === undefined ? 'no exit code' : `exit ${exitCode}`,
    reason,
    restartCount > 0 && formatCount(restartCount, 'restart'),
    cpuSeconds !== undefined && `${cpuSeconds.toFixed(1)} s of processor`,
    peakMemoryBytes !== undefined && `${formatSize(peakMemoryBytes)} at peak`,
  ];
  return [
    name,
    image,
    imageDigest?.replace(/([0-9a-f]{16})[0-9a-f]{48}$/, '$1') ?? '',
    facts.filter(Boolean).join(', '),
  ];
}
