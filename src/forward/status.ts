// A forwarded pod's status, derived from its backing pod's. Pure.

import type { Container, ContainerStatus, Pod, PodCondition, PodStatus } from '../kube/types.js';
import { allStatuses } from '../pod-api/pod.js';
import { UNKNOWN_OUTCOME } from '../runtime/contract.js';

export interface StatusInput {
  pod: Pod;
  previous: PodStatus;
  hostIP: string;
  /** In RFC 3339. */
  now: string;
}

export interface Failure {
  reason: string;
  message: string;
  /** How its unfinished containers are shown to have ended. */
  ending?: { exitCode: number; reason: string };
}

export function hasStarted(status: PodStatus): boolean {
  return allStatuses(status).some(({ state, restartCount }) => !state?.waiting || restartCount > 0);
}

/** While nothing has been placed in the other cluster. */
export function buildWaitingStatus(input: StatusInput, message?: string, reason = 'ContainerCreating'): PodStatus {
  const waiting = ({ name, image = '' }: Container): ContainerStatus => {
    return { name, image, imageID: '', ready: false, restartCount: 0, state: { waiting: { reason, message } } };
  };
  const { containers, initContainers } = input.pod.spec;
  return complete(input, {
    phase: input.previous.phase ?? 'Pending',
    containerStatuses: containers.map(waiting),
    initContainerStatuses: initContainers?.map(waiting),
  });
}

export function buildMirroredStatus(input: StatusInput, { status = {} }: Pod): PodStatus {
  const { phase, reason, message, podIP, podIPs, conditions } = status;
  if (!status.containerStatuses?.length) {
    if (phase === 'Failed') return buildFailedStatus(input, { reason: reason ?? 'Failed', message: message ?? '' });
    const unplaced = conditions?.find(({ type, status: holds }) => type === 'PodScheduled' && holds === 'False');
    return buildWaitingStatus(input, unplaced && `the other cluster has not placed the pod: ${unplaced.message}`);
  }
  // The mounts there include some that this pod's spec lacks.
  const shown = (all?: ContainerStatus[]): ContainerStatus[] | undefined =>
    all?.map((one) => ({ ...one, volumeMounts: undefined }));
  return complete(input, {
    // A pod that has run stays Running while a new backing pod starts.
    phase: phase === 'Pending' && input.previous.phase === 'Running' ? 'Running' : phase,
    reason,
    message,
    podIP,
    podIPs,
    conditions,
    containerStatuses: shown(status.containerStatuses),
    initContainerStatuses: shown(status.initContainerStatuses),
  });
}

export function buildFailedStatus(
  input: StatusInput,
  { reason, message, ending = UNKNOWN_OUTCOME }: Failure,
): PodStatus {
  const last = input.previous.containerStatuses?.length ? input.previous : buildWaitingStatus(input);
  const ended = (container: ContainerStatus): ContainerStatus => {
    const { running, terminated } = container.state ?? {};
    const state = {
      terminated: terminated ?? { ...ending, message, startedAt: running?.startedAt, finishedAt: input.now },
    };
    return { ...container, ready: false, started: false, state };
  };
  return complete(input, {
    phase: 'Failed',
    reason,
    message,
    podIP: last.podIP,
    podIPs: last.podIPs,
    containerStatuses: last.containerStatuses?.map(ended),
    initContainerStatuses: last.initContainerStatuses?.map(ended),
  });
}

/** Adds what this node decides. `status.conditions`, if any, are the backing pod's. */
function complete({ pod, previous, hostIP, now }: StatusInput, status: PodStatus): PodStatus {
  const find = (type: string, conditions?: PodCondition[]): PodCondition | undefined =>
    conditions?.find((condition) => condition.type === type);
  const condition = (type: string, holds: boolean, why: string): PodCondition => {
    const value = holds ? 'True' : 'False';
    const [before, theirs] = [find(type, previous.conditions), find(type, status.conditions)];
    const lastTransitionTime = before?.status === value ? before.lastTransitionTime : now;
    return {
      type,
      status: value,
      lastTransitionTime,
      ...(!holds && { reason: theirs?.reason ?? why, message: theirs?.message }),
    };
  };
  const holdsThere = (type: string): boolean => find(type, status.conditions)?.status === 'True';
  const initialized = !pod.spec.initContainers?.length || holdsThere('Initialized');
  const gatesOpen = (pod.spec.readinessGates ?? []).every(
    ({ conditionType }) => find(conditionType, pod.status?.conditions)?.status === 'True',
  );
  const notReady = status.phase === 'Failed' ? 'PodFailed' : 'ContainersNotReady';
  const conditions = [
    condition('Initialized', initialized, 'ContainersNotInitialized'),
    condition('Ready', holdsThere('Ready') && gatesOpen, holdsThere('Ready') ? 'ReadinessGatesNotReady' : notReady),
    condition('ContainersReady', holdsThere('ContainersReady'), notReady),
    condition('PodScheduled', true, ''),
  ];
  const own = {
    conditions,
    hostIP,
    hostIPs: [{ ip: hostIP }],
    startTime: previous.startTime ?? now,
    qosClass: pod.status?.qosClass,
  };
  return withoutEmpties({ ...status, ...own });
}

/** Clusters differ in whether they write an empty field. Leaving all out lets two statuses be compared. */
function withoutEmpties(status: PodStatus): PodStatus {
  const isEmpty = (value: unknown): boolean =>
    value === null || (typeof value === 'object' && Object.keys(value).length === 0);
  return JSON.parse(JSON.stringify(status, (key, value) => (isEmpty(value) && key !== 'running' ? undefined : value)));
}
