// How far a pod has come, by Kubernetes' rules. The plan and the status both ask here, so they cannot disagree.
import type { Container, Pod } from '../../kube/types.js';
import { hasFinished, isSidecar } from '../../pod-api/pod.js';
import { getRun, isLive, type PodRecord, type Run } from '../../pod-api/record.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';

export type Role = 'init' | 'sidecar' | 'regular' | 'ephemeral';

export interface PodContainer {
  container: Container;
  role: Role;
  run: Run | undefined;
}

/** The pod's containers in the order in which they start, each with its newest run. */
export function listContainers(record: PodRecord): PodContainer[] {
  const { initContainers = [], containers, ephemeralContainers = [] } = record.pod.spec;
  const member = (container: Container, role: Role): PodContainer => ({
    container,
    role,
    run: getRun(record, container.name),
  });
  return [
    ...initContainers.map((container) => member(container, isSidecar(container) ? 'sidecar' : 'init')),
    ...containers.map((container) => member(container, 'regular')),
    ...ephemeralContainers.map((container) => member(container, 'ephemeral')),
  ];
}

export function isInit({ role }: PodContainer): boolean {
  return role === 'init' || role === 'sidecar';
}

/** Whether a run that has ended is followed by another, provided that its pod goes on. */
export function restarts(pod: Pod, { container, role, run }: PodContainer): boolean {
  if (!run?.end || role === 'ephemeral') return false;
  const { exitCode } = run.end;
  const cause = run.stopFor?.cause;
  if (role === 'sidecar' || cause === 'spec' || run.end.wasCalledOff) return true;
  if (role === 'init' && exitCode === 0 && !cause) return false;

  const matchesRule = container.restartPolicyRules?.some(({ action, exitCodes }) => {
    return (
      action === 'Restart' && exitCodes && (exitCodes.values ?? []).includes(exitCode) === (exitCodes.operator === 'In')
    );
  });
  const policy = container.restartPolicy ?? pod.spec.restartPolicy ?? 'Always';
  // A container that the node had to stop has failed, whatever code it then chose.
  return (
    matchesRule === true || policy === 'Always' || (policy === 'OnFailure' && (exitCode !== 0 || cause !== undefined))
  );
}

/** Whether an init container lets the next one start: it has succeeded or, as a sidecar, is up. */
export function letsNextStart(pod: Pod, member: PodContainer): boolean {
  const { role, run } = member;
  if (role === 'sidecar') return isLive(run) && run.started === true;
  return run?.end?.exitCode === 0 && !restarts(pod, member);
}

export function isInitialized(pod: Pod, members: PodContainer[]): boolean {
  return (
    members.some(({ role, run }) => role === 'regular' && run) ||
    members.filter(isInit).every((member) => letsNextStart(pod, member))
  );
}

/** How the pod's own work has ended; undefined while there is more to do. Sidecars may still be running. */
export function computeFinalPhase(pod: Pod, members: PodContainer[]): 'Succeeded' | 'Failed' | undefined {
  const isOver = (member: PodContainer): boolean => member.run?.end !== undefined && !restarts(pod, member);
  const hasFailed = ({ run }: PodContainer): boolean => run?.end?.exitCode !== 0;
  if (members.some((member) => member.role === 'init' && isOver(member) && hasFailed(member))) return 'Failed';
  const regular = members.filter(({ role }) => role === 'regular');
  if (!regular.every(isOver)) return undefined;
  return regular.some(hasFailed) ? 'Failed' : 'Succeeded';
}

/** The phase of a pod that is terminating, once none of its containers runs. */
export function computeTerminalPhase(record: PodRecord, members = listContainers(record)): 'Succeeded' | 'Failed' {
  if (record.verdict || computeFinalPhase(record.pod, members) === 'Failed') return 'Failed';
  return members.every(({ role, run }) => role !== 'regular' || run?.end?.exitCode === 0) ? 'Succeeded' : 'Failed';
}

/** Whether the pod was deleted, failed by the node, or already reported as finished. Nothing starts after that. */
function isCutShort({ pod, verdict }: PodRecord): boolean {
  return verdict !== undefined || pod.metadata.deletionTimestamp !== undefined || hasFinished(pod.status);
}

export function isTerminating(record: PodRecord, members = listContainers(record)): boolean {
  return isCutShort(record) || computeFinalPhase(record.pod, members) !== undefined;
}

/**
 * The wait before a run that has ended is followed by another, and that run's `streak`. As under kubelet, the first
 * restart is at once, and a run that lasts twice the longest wait resets the count.
 */
export function computeRestartBackoff(
  { container, run }: PodContainer,
  backoff: Backoff,
): { waitMs: number; streak: number } {
  if (!run?.end || run.image !== container.image) return { waitMs: 0, streak: 0 };
  const lastedMs = run.end.finishedAt - (run.startedAt ?? run.end.finishedAt);
  const streak = lastedMs > 2 * backoff.maxMs ? 0 : run.streak;
  return { waitMs: streak === 0 ? 0 : delayAfter(streak, backoff), streak: streak + 1 };
}

/** Whether this agent or an earlier one has published the pod's final phase. */
export function hasReportedFinalPhase({ conditions }: PodRecord): boolean {
  return conditions.some(({ reason }) => reason === 'PodCompleted' || reason === 'PodFailed');
}
