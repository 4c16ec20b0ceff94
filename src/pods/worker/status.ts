import type { Container, ContainerState, ContainerStatus, PodStatus } from '../../kube/types.js';
import { hasFinished } from '../../pod-api/pod.js';
import {
  type BackoffEntry,
  isLive,
  POD_OPERATIONS,
  type PodRecord,
  startOperationKey,
  type Termination,
} from '../../pod-api/record.js';
import { getQosClass } from '../../pod-api/resources.js';
import { listNodeIps, type NodeAddresses } from '../../pod-api/runner.js';
import { UNKNOWN_OUTCOME } from '../../runtime/contract.js';
import type { Backoff } from '../../time/backoff.js';
import { formatDuration } from '../../time/duration.js';
import { timestamp } from '../../time/timestamp.js';
import { generateConditions } from './conditions.js';
import { describeTermination } from './messages.js';
import {
  computeRestartBackoff,
  computeTerminalPhase,
  isInit,
  isInitialized,
  isTerminating,
  listContainers,
  type PodContainer,
  restarts,
} from './progress.js';
import { findResizeConditions, generateSizeStatus } from './resize.js';

export interface StatusInput {
  record: PodRecord;
  backoffs: ReadonlyMap<string, BackoffEntry>;
  hasSandbox: boolean;
  /** Whether the pod is being stopped for a reason that its record does not show. */
  isStopping: boolean;
  /** Whether the node has got back what the pod held, and its hooks are done. A final phase waits for that. */
  isReleased: boolean;
  nodeIp: string;
  secondaryNodeIp?: string;
  /** The scheme of container IDs. */
  runtimeName: string;
  backoff: Backoff;
  now: number;
}

interface Summary extends StatusInput {
  isEnding: boolean;
  isInitialized: boolean;
  phase: NonNullable<PodStatus['phase']>;
}

/** A pod's status, as kubelet would give it. It reads no clock and changes nothing. */
export function generatePodStatus(input: StatusInput): PodStatus {
  const { record, nodeIp } = input;
  const { pod, verdict } = record;
  if (!record.admitted && pod.status && hasFinished(pod.status)) return pod.status;
  const common = {
    observedGeneration: pod.metadata.generation,
    qosClass: pod.status?.qosClass ?? getQosClass(pod),
    startTime: timestamp(record.startTime),
  };
  if (!record.admitted && verdict) return { ...common, ...verdict, phase: 'Failed' };

  const members = listContainers(record);
  const summary = summarize(input, members);
  const statuses = (isWanted: (member: PodContainer) => boolean): ContainerStatus[] | undefined => {
    const wanted = members.filter(isWanted);
    return wanted.length > 0 ? wanted.map((member) => generateContainerStatus(member, summary)) : undefined;
  };
  const node = { ip: nodeIp, secondaryIp: input.secondaryNodeIp };
  const ips = getPodIps(record, node);
  const hasAddress = input.hasSandbox || pod.spec.hostNetwork || members.some(({ run }) => run);
  const status: PodStatus = {
    ...common,
    ...verdict,
    phase: summary.phase,
    hostIP: nodeIp,
    hostIPs: listNodeIps(node).map((ip) => ({ ip })),
    podIP: hasAddress ? ips[0] : undefined,
    podIPs: hasAddress ? ips.map((ip) => ({ ip })) : undefined,
    initContainerStatuses: statuses(isInit),
    containerStatuses: statuses(({ role }) => role === 'regular'),
    ephemeralContainerStatuses: statuses(({ role }) => role === 'ephemeral'),
  };
  const resizing = summary.isEnding ? {} : findResizeConditions(record, input.backoffs);
  status.conditions = generateConditions(status, members, { ...summary, resizing });
  return status;
}

export function getPodIps({ ips }: PodRecord, node: NodeAddresses): string[] {
  return ips.length > 0 ? ips : listNodeIps(node);
}

function summarize(input: StatusInput, members: PodContainer[]): Summary {
  const { record } = input;
  const regular = members.filter(({ role }) => role === 'regular');
  const ends = input.isStopping || isTerminating(record, members);

  let phase: Summary['phase'] = regular.every(({ run }) => run && (run.end || run.previous || hasBegun(run)))
    ? 'Running'
    : 'Pending';
  if (ends && input.isReleased && !members.some(({ run }) => isLive(run)))
    phase = computeTerminalPhase(record, members);
  return { ...input, phase, isEnding: ends, isInitialized: isInitialized(record.pod, members) };
}

/** A container counts as running only once its postStart hook has finished. */
function hasBegun(run: NonNullable<PodContainer['run']>): boolean {
  return run.startedAt !== undefined && !run.awaitsHook;
}

function generateContainerStatus(member: PodContainer, summary: Summary): ContainerStatus {
  const { container, role, run } = member;
  const formatContainerId = (id: string): string => `${summary.runtimeName}://${id}`;
  const isUp = isLive(run) && hasBegun(run);
  const wait = generateWaitingState(member, summary);
  const last = wait && run?.end ? { id: run.id, end: run.end } : run?.previous;

  let state: ContainerState = { waiting: wait };
  if (isUp) state = { running: { startedAt: timestamp(run.startedAt) } };
  else if (run?.end && !wait) state = terminated(run.end, formatContainerId(run.id));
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
    containerID: run && formatContainerId(run.id),
    restartCount: run?.attempt ?? 0,
    started: role === 'ephemeral' ? undefined : isUp && run.started === true,
    ready: role === 'init' ? run?.end?.exitCode === 0 : role !== 'ephemeral' && isUp && run.ready === true,
    state,
    lastState: last ? terminated(last.end, formatContainerId(last.id)) : {},
    ...generateSizeStatus(member),
    ...(container.volumeMounts?.length && { volumeMounts: generateMountStatuses(container) }),
  };
}

/** `IfPossible` is reported as `Enabled`: a runtime that cannot make a mount read-only throughout refuses it. */
function generateMountStatuses({ volumeMounts = [] }: Container): ContainerStatus['volumeMounts'] {
  return volumeMounts.map(({ name, mountPath, readOnly, recursiveReadOnly = 'Disabled' }) => ({
    name,
    mountPath,
    ...(readOnly && { readOnly, recursiveReadOnly: recursiveReadOnly === 'Disabled' ? 'Disabled' : 'Enabled' }),
  }));
}

/** Undefined for a container that runs, or that is not waiting to. */
function generateWaitingState(member: PodContainer, summary: Summary): ContainerState['waiting'] {
  const { container, run } = member;
  const { record, backoffs, now } = summary;
  const hasInitContainers = (record.pod.spec.initContainers?.length ?? 0) > 0;
  const plain = { reason: hasInitContainers ? 'PodInitializing' : 'ContainerCreating' };
  if (isLive(run)) return hasBegun(run) ? undefined : plain;
  if (summary.isEnding) return run || (hasFinished(summary) && summary.isInitialized) ? undefined : plain;
  if (run && !restarts(record.pod, member)) return undefined;

  const failure = [startOperationKey(container.name), ...POD_OPERATIONS].map((key) => backoffs.get(key)).find(Boolean);
  if (failure)
    return { reason: failure.reason === 'ContainerCreating' ? plain.reason : failure.reason, message: failure.message };
  if (!run?.end) return plain;
  const { waitMs } = computeRestartBackoff(member, summary.backoff);
  // Unless the policy alone restarts it, the API server would never let a container leave the terminated state.
  if (waitMs === 0 || now >= run.end.finishedAt + waitMs) return run.stopFor ? plain : undefined;
  const { name, namespace, uid } = record.pod.metadata;
  const message = `back-off ${formatDuration(waitMs)} restarting failed container=${container.name} pod=${name}_${namespace}(${uid})`;
  return { reason: 'CrashLoopBackOff', message: `${message}; ${describeTermination(run.end)}` };
}

function terminated(
  { exitCode, reason, message, cause, startedAt, finishedAt }: Termination,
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
