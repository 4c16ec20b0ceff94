// When and how a backing pod goes. Pure.
import type { Pod } from '../kube/types.js';
import { hasFinished } from '../pod-api/pod.js';

/** How long a pod that succeeded stays in the other cluster, for readers of a log that is kept nowhere else. */
const LINGER_MS = 10_000;

/** How long a backing pod stays after its pod has finished. It is kept only for the sake of its logs. */
export function getRetentionMs({ status }: Pod, collector: { isComplete: boolean } | undefined): number {
  if (!hasFinished(status)) return 0;
  if (collector) return collector.isComplete ? 0 : Infinity;
  return status?.phase === 'Failed' ? Infinity : LINGER_MS;
}

/** The grace period to delete a backing pod with, or undefined if it has already been given as little. */
export function chooseGracePeriod({ metadata, spec }: Pod, backing: Pod): number | undefined {
  // At least 1 s: with 0, the other cluster would delete the pod before it has stopped.
  const seconds = Math.max(metadata.deletionGracePeriodSeconds ?? spec.terminationGracePeriodSeconds ?? 30, 1);
  return seconds < (backing.metadata.deletionGracePeriodSeconds ?? Infinity) ? seconds : undefined;
}

export function describeLoss(name: string, terminating: Pod | undefined): string {
  const cause = terminating?.status?.conditions?.find(({ type }) => type === 'DisruptionTarget')?.message;
  return `pod ${name} was deleted in the other cluster${cause ? ` (${cause})` : ''}`;
}
