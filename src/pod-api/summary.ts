import type { ContainerStatus } from '../kube/types.js';
import { allStatuses, isSidecar } from './pod.js';
import type { PodView } from './runner.js';

/** A pod as one row of a list. */
export interface PodSummary {
  namespace: string;
  name: string;
  uid: string;
  source: string;
  phase: string;
  terminating: boolean;
  /** What is wrong, or what it waits for. */
  reason?: string;
  readyContainers: number;
  containers: number;
  restarts: number;
  createdAt?: string;
  status: PodView['status'];
}

export function summarize({ pod: { metadata, spec }, status, source, dropped, orphaned }: PodView): PodSummary {
  const lasting = [...(spec.initContainers ?? []).filter(isSidecar), ...spec.containers].map(({ name }) => name);
  const statuses = allStatuses(status);
  return {
    namespace: metadata.namespace,
    name: metadata.name,
    uid: metadata.uid,
    source,
    phase: status.phase ?? 'Pending',
    terminating: dropped || metadata.deletionTimestamp !== undefined,
    reason: status.reason ?? (orphaned ? 'SourceNotFollowed' : undefined) ?? getStatusReason(status, lasting),
    readyContainers: statuses.filter(({ name, ready }) => ready && lasting.includes(name)).length,
    containers: lasting.length,
    restarts: statuses.reduce((sum, { restartCount }) => sum + restartCount, 0),
    createdAt: metadata.creationTimestamp ?? status.startTime,
    status,
  };
}

function getStatusReason(status: PodView['status'], lasting: string[]): string | undefined {
  if (status.phase === 'Succeeded') return undefined;
  const statuses = allStatuses(status);
  const findProblem = ({ name, state, ready }: ContainerStatus): string | undefined => {
    if (state?.terminated?.exitCode) return `${state.terminated.reason} (exit code ${state.terminated.exitCode})`;
    if (state?.running && !ready) return lasting.includes(name) ? 'NotReady' : 'Initializing';
    return state?.waiting?.reason;
  };
  const troubled = statuses.find(findProblem);
  return troubled && `${statuses.length > 1 ? `${troubled.name}: ` : ''}${findProblem(troubled)}`;
}
