import { parseContainerId } from '../../kube/container-id.js';
import type { ContainerState, ContainerStatus, Pod, PodSpec, PodStatus } from '../../kube/types.js';
import { allContainers, allStatuses, hasFinished } from '../../pod-api/pod.js';
import type { PodRecord, Run } from '../../pod-api/record.js';
import type { Exited } from '../../runtime/contract.js';
import { restoreSizes } from './resize.js';

/**
 * The record of a pod that this node has no checkpoint for. Its status may still show containers that another agent,
 * or this one before its disk was wiped, has started: those count as started.
 */
export function createInitialRecord(pod: Pod, source: string, now: number): PodRecord {
  const runs = pod.status && !hasFinished(pod.status) ? parseRuns(pod.status, pod.spec) : {};
  const startTime = Date.parse(pod.status?.startTime ?? '') || now;
  return { source, ...restoreSizes(pod), startTime, admitted: false, runs, ips: [], conditions: [] };
}

/** The newest run of each container that a status shows to have started. */
export function parseRuns(status: PodStatus, spec: PodSpec): Record<string, Run> {
  const started = allStatuses(status).filter(({ containerID }) => containerID);
  return Object.fromEntries(started.map((each) => [each.name, parseRun(each, spec)]));
}

function parseRun(status: ContainerStatus, spec: PodSpec): Run {
  const { state, lastState, name } = status;
  const id = (status.containerID ?? '').replace(/^.*:\/\//, '');
  const container = allContainers(spec).find((each) => each.name === name);
  const previousEnd = state?.waiting ? undefined : parseTermination(lastState);
  return {
    id,
    sandboxId: '',
    attempt: status.restartCount,
    image: container?.image ?? status.image,
    imageRef: status.imageID,
    streak: 0,
    startedAt: Date.parse(state?.running?.startedAt ?? '') || undefined,
    started: status.started,
    ready: status.ready,
    end: parseTermination(state?.waiting ? lastState : state),
    ...(previousEnd && { previous: { id: parseContainerId(lastState?.terminated ?? {}), end: previousEnd } }),
  };
}

function parseTermination(state: ContainerState | undefined): Exited | undefined {
  if (!state?.terminated) return undefined;
  const { exitCode, reason = 'Error', message, startedAt = '', finishedAt = '' } = state.terminated;
  return {
    is: 'exited',
    exitCode,
    reason,
    message,
    startedAt: Date.parse(startedAt) || undefined,
    finishedAt: Date.parse(finishedAt) || 0,
  };
}
