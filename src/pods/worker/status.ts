import type { Container, ContainerState, ContainerStatus, PodStatus } from '../../kube/types.js';
import { hasFinished } from '../../pod-api/pod.js';
import { type Ending, type Hold, isLive, POD_TASKS, type PodRecord, startTask } from '../../pod-api/record.js';
import { qosClassOf } from '../../pod-api/resources.js';
import { UNKNOWN_OUTCOME } from '../../runtime/contract.js';
import type { Backoff } from '../../time/backoff.js';
import { formatDuration } from '../../time/duration.js';
import { timestamp } from '../../time/timestamp.js';
import { conditionsOf } from './conditions.js';
import { describeEnding } from './messages.js';
import {
  backoffAfter,
  isEnding,
  isInit,
  isInitialized,
  type Member,
  membersOf,
  outcomeOf,
  restarts,
} from './progress.js';

export interface Standing {
  record: PodRecord;
  holds: ReadonlyMap<string, Hold>;
  hasSandbox: boolean;
  /** Whether the pod is being stopped for a reason that its record does not show. */
  isStopping: boolean;
  /** Whether the node has got back what the pod held. A final phase waits for that. */
  isReleased: boolean;
  nodeIp: string;
  /** The scheme of container IDs. */
  runtimeName: string;
  backoff: Backoff;
  now: number;
}

interface Summary extends Standing {
  isEnding: boolean;
  isInitialized: boolean;
  phase: NonNullable<PodStatus['phase']>;
}

/** A pod's status, as kubelet would give it. It reads no clock and changes nothing. */
export function statusOf(standing: Standing): PodStatus {
  const { record, nodeIp } = standing;
  const { pod, verdict } = record;
  if (!record.admitted && pod.status && hasFinished(pod.status)) return pod.status;
  const common = {
    observedGeneration: pod.metadata.generation,
    qosClass: pod.status?.qosClass ?? qosClassOf(pod),
    startTime: timestamp(record.startTime),
  };
  if (!record.admitted && verdict) return { ...common, ...verdict, phase: 'Failed' };

  const members = membersOf(record);
  const summary = summarise(standing, members);
  const statuses = (isWanted: (member: Member) => boolean): ContainerStatus[] | undefined => {
    const wanted = members.filter(isWanted);
    return wanted.length > 0 ? wanted.map((member) => containerStatusOf(member, summary)) : undefined;
  };
  const ips = podIpsOf(record, nodeIp);
  const hasAddress = standing.hasSandbox || pod.spec.hostNetwork || members.some(({ run }) => run);
  const status: PodStatus = {
    ...common,
    ...verdict,
    phase: summary.phase,
    hostIP: nodeIp,
    hostIPs: [{ ip: nodeIp }],
    podIP: hasAddress ? ips[0] : undefined,
    podIPs: hasAddress ? ips.map((ip) => ({ ip })) : undefined,
    initContainerStatuses: statuses(isInit),
    containerStatuses: statuses(({ role }) => role === 'regular'),
    ephemeralContainerStatuses: statuses(({ role }) => role === 'ephemeral'),
  };
  status.conditions = conditionsOf(status, members, summary);
  return status;
}

export function podIpsOf({ ips }: PodRecord, nodeIp: string): string[] {
  return ips.length > 0 ? ips : [nodeIp];
}

function summarise(standing: Standing, members: Member[]): Summary {
  const { record } = standing;
  const regular = members.filter(({ role }) => role === 'regular');
  const outcome = outcomeOf(record.pod, members);
  const ends = standing.isStopping || isEnding(record, members);

  let phase: Summary['phase'] = regular.every(({ run }) => run && (run.end || run.previous || hasBegun(run)))
    ? 'Running'
    : 'Pending';
  if (ends && standing.isReleased && !members.some(({ run }) => isLive(run))) {
    const hasSucceeded =
      !record.verdict && outcome !== 'Failed' && regular.every(({ run }) => run?.end?.exitCode === 0);
    phase = hasSucceeded ? 'Succeeded' : 'Failed';
  }
  return { ...standing, phase, isEnding: ends, isInitialized: isInitialized(record.pod, members) };
}

/** A container counts as running only once its postStart hook has finished. */
function hasBegun(run: NonNullable<Member['run']>): boolean {
  return run.startedAt !== undefined && !run.awaitsHook;
}

function containerStatusOf(member: Member, summary: Summary): ContainerStatus {
  const { container, role, run } = member;
  const idOf = (id: string): string => `${summary.runtimeName}://${id}`;
  const isUp = isLive(run) && hasBegun(run);
  const wait = waitingStateOf(member, summary);
  const last = wait && run?.end ? { id: run.id, end: run.end } : run?.previous;

  let state: ContainerState = { waiting: wait };
  if (isUp) state = { running: { startedAt: timestamp(run.startedAt) } };
  else if (run?.end && !wait) state = terminated(run.end, idOf(run.id));
  else if (!wait)
    state = {
      terminated: {
        ...UNKNOWN_OUTCOME,
        message: 'The container could not be located when the pod was terminated',
      },
    };
  return {
    name: container.name,
    image: run?.image ?? container.image ?? '',
    imageID: run?.imageRef ?? '',
    containerID: run && idOf(run.id),
    restartCount: run?.attempt ?? 0,
    started: role === 'ephemeral' ? undefined : isUp && run.started === true,
    ready: role === 'init' ? run?.end?.exitCode === 0 : role !== 'ephemeral' && isUp && run.ready === true,
    state,
    lastState: last ? terminated(last.end, idOf(last.id)) : {},
    ...(container.volumeMounts?.length && { volumeMounts: mountStatusesOf(container) }),
  };
}

/** `IfPossible` is reported as `Enabled`: a runtime that cannot make a mount read-only throughout refuses it. */
function mountStatusesOf({ volumeMounts = [] }: Container): ContainerStatus['volumeMounts'] {
  return volumeMounts.map(({ name, mountPath, readOnly, recursiveReadOnly = 'Disabled' }) => ({
    name,
    mountPath,
    ...(readOnly && { readOnly, recursiveReadOnly: recursiveReadOnly === 'Disabled' ? 'Disabled' : 'Enabled' }),
  }));
}

/** Undefined for a container that runs, or that is not waiting to. */
function waitingStateOf(member: Member, summary: Summary): ContainerState['waiting'] {
  const { container, run } = member;
  const { record, holds, now } = summary;
  const hasInitContainers = (record.pod.spec.initContainers?.length ?? 0) > 0;
  const plain = { reason: hasInitContainers ? 'PodInitializing' : 'ContainerCreating' };
  if (isLive(run)) return hasBegun(run) ? undefined : plain;
  if (summary.isEnding) return run || (hasFinished(summary) && summary.isInitialized) ? undefined : plain;
  if (run && !restarts(record.pod, member)) return undefined;

  const hold = [startTask(container.name), ...POD_TASKS].map((task) => holds.get(task)).find(Boolean);
  if (hold) return { reason: hold.reason === 'ContainerCreating' ? plain.reason : hold.reason, message: hold.message };
  if (!run?.end) return plain;
  const { waitMs } = backoffAfter(member, summary.backoff);
  // Unless the policy alone restarts it, the API server would never let a container leave the terminated state.
  if (waitMs === 0 || now >= run.end.finishedAt + waitMs) return run.stopFor ? plain : undefined;
  const { name, namespace, uid } = record.pod.metadata;
  const message = `back-off ${formatDuration(waitMs)} restarting failed container=${container.name} pod=${name}_${namespace}(${uid})`;
  return { reason: 'CrashLoopBackOff', message: `${message}; ${describeEnding(run.end)}` };
}

function terminated(
  { exitCode, reason, message, cause, startedAt, finishedAt }: Ending,
  containerID: string,
): ContainerState {
  return {
    terminated: {
      exitCode,
      reason,
      message: message ?? cause,
      containerID,
      startedAt: timestamp(startedAt ?? finishedAt),
      finishedAt: timestamp(finishedAt),
    },
  };
}
