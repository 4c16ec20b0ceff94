// Takes a workload's own words out of what its control plane is told. Exit codes, reasons and times stay.
import type { ContainerState, ContainerStatus, PodStatus } from '../kube/types.js';
import type { PodEvent } from '../pod-api/source.js';

const WITHHELD = `the node's owner can read the rest with "agent why"`;

/** After their first colon, these quote a probe's or a hook's output, or a file that could not be executed. */
const QUOTING_EVENTS = new Set(['Unhealthy', 'ProbeWarning', 'FailedPostStartHook', 'FailedPreStopHook']);
/** These may name a file that the workload made, anywhere in their text. */
const FILE_EVENTS = new Map([
  ['FailedFinalize', 'Its outputs or its receipt cannot be stored yet'],
  ['FailedUnmount', 'Its volumes cannot be removed yet'],
  ['FailedKillPod', 'Its containers cannot be stopped or removed yet'],
]);

export function redactStatus(status: PodStatus): PodStatus {
  const redactAll = (all?: ContainerStatus[]): ContainerStatus[] | undefined =>
    all?.map((each) => ({ ...each, state: redactState(each.state), lastState: redactState(each.lastState) }));
  const containersReady = status.conditions?.find(({ type }) => type === 'ContainersReady');
  return {
    ...status,
    initContainerStatuses: redactAll(status.initContainerStatuses),
    containerStatuses: redactAll(status.containerStatuses),
    ephemeralContainerStatuses: redactAll(status.ephemeralContainerStatuses),
    // `Ready` adds what probes said to the words of `ContainersReady`.
    conditions: status.conditions?.map((condition) =>
      condition.type === 'Ready' && condition.reason === containersReady?.reason
        ? { ...condition, message: containersReady?.message }
        : condition,
    ),
  };
}

export function redactEvent(event: PodEvent): PodEvent {
  const { reason, message } = event;
  const isQuoting = QUOTING_EVENTS.has(reason) || message.startsWith('Error: ');
  const kept = FILE_EVENTS.get(reason) ?? (isQuoting ? message.split(':')[0] : undefined);
  return kept === undefined ? event : { ...event, message: `${kept}; ${WITHHELD}` };
}

function redactState(state: ContainerState | undefined): ContainerState | undefined {
  const { terminated, waiting } = state ?? {};
  if (terminated) {
    const message = terminated.exitCode === 0 ? undefined : `exit code ${terminated.exitCode}; ${WITHHELD}`;
    return { terminated: { ...terminated, message } };
  }
  // kubelet's own words end at the semicolon.
  if (waiting?.reason === 'CrashLoopBackOff')
    return { waiting: { ...waiting, message: waiting.message?.split(';')[0] } };
  return state;
}
