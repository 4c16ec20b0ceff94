import type { Pod, PodCondition, PodStatus } from '../../kube/types.js';
import { allStatuses, hasFinished } from '../../pod-api/pod.js';
import type { PodRecord } from '../../pod-api/record.js';
import { SHUT_DOWN } from '../../pod-api/runner.js';
import { timestamp } from '../../time/timestamp.js';
import { findHiddenCause } from './messages.js';
import { isInit, letsNextStart, type PodContainer } from './progress.js';

export type ConditionState = Pick<PodCondition, 'reason' | 'message' | 'observedGeneration'> & { isTrue: boolean };

interface Facts {
  record: PodRecord;
  hasSandbox: boolean;
  isInitialized: boolean;
  resizing: Record<string, ConditionState>;
  now: number;
}

/** The conditions that kubelet owns, with its reasons and messages. A transition time moves only with the status. */
export function generateConditions(status: PodStatus, members: PodContainer[], facts: Facts): PodCondition[] {
  const { pod, verdict, conditions: before } = facts.record;
  const containersReady = generateContainersReady(status, members);
  const states: Record<string, ConditionState> = {
    PodReadyToStartContainers: { isTrue: facts.hasSandbox && !hasFinished(status) },
    Initialized: generateInitialized(status, members, facts),
    Ready: containersReady.isTrue ? checkReadinessGates(pod) : withCauses(containersReady, members),
    ContainersReady: containersReady,
    PodScheduled: { isTrue: true },
    ...facts.resizing,
  };
  if (verdict?.reason === 'Evicted' || verdict?.reason === SHUT_DOWN.reason)
    states.DisruptionTarget = { isTrue: true, reason: 'TerminationByKubelet', message: verdict.message };

  return Object.entries(states).map(
    ([type, { isTrue, reason, message, observedGeneration = pod.metadata.generation }]) => {
      const value = isTrue ? 'True' : 'False';
      const earlier =
        before.find((condition) => condition.type === type) ??
        pod.status?.conditions?.find((condition) => condition.type === type);
      const lastTransitionTime = (earlier?.status === value && earlier.lastTransitionTime) || timestamp(facts.now);
      return { type, status: value, reason, message, lastTransitionTime, observedGeneration };
    },
  );
}

function generateInitialized(
  { phase }: PodStatus,
  members: PodContainer[],
  { record, isInitialized }: Facts,
): ConditionState {
  if (phase === 'Succeeded') return { isTrue: true, reason: 'PodCompleted' };
  if (isInitialized) return { isTrue: true };
  const incomplete = members.filter((member) => isInit(member) && !letsNextStart(record.pod, member));
  return {
    isTrue: false,
    reason: 'ContainersNotInitialized',
    message: `containers with incomplete status: ${formatNames(incomplete)}`,
  };
}

function generateContainersReady(status: PodStatus, members: PodContainer[]): ConditionState {
  if (hasFinished(status))
    return { isTrue: false, reason: status.phase === 'Succeeded' ? 'PodCompleted' : 'PodFailed' };
  const ready = new Set(allStatuses(status).flatMap((container) => (container.ready ? container.name : [])));
  const unready = members.filter(
    ({ role, container }) => (role === 'regular' || role === 'sidecar') && !ready.has(container.name),
  );
  if (unready.length === 0) return { isTrue: true };
  return {
    isTrue: false,
    reason: 'ContainersNotReady',
    message: `containers with unready status: ${formatNames(unready)}`,
  };
}

/** Only `Ready` says more than kubelet would, so tools that match on the other messages still do. */
function withCauses(state: ConditionState, members: PodContainer[]): ConditionState {
  const causes = members.flatMap(({ container, run }) => {
    const cause = findHiddenCause(run);
    return cause ? `${container.name}: ${cause}` : [];
  });
  return causes.length === 0 ? state : { ...state, message: [state.message ?? [], causes].flat().join('; ') };
}

function checkReadinessGates({ spec, status }: Pod): ConditionState {
  const faults = (spec.readinessGates ?? []).flatMap(({ conditionType }) => {
    const gate = status?.conditions?.find(({ type }) => type === conditionType);
    if (!gate) return `corresponding condition of pod readiness gate "${conditionType}" does not exist.`;
    return gate.status === 'True'
      ? []
      : `the status of pod readiness gate "${conditionType}" is not "True", but ${gate.status}`;
  });
  return faults.length === 0
    ? { isTrue: true }
    : { isTrue: false, reason: 'ReadinessGatesNotReady', message: faults.join(', ') };
}

function formatNames(members: PodContainer[]): string {
  return `[${members.map(({ container }) => container.name).join(' ')}]`;
}
