// Reaching into the pods of this machine: their logs and their processes.
import { join } from 'node:path';
import type { Writable } from 'node:stream';
import type { Layout } from '../host/layout.js';
import { parseContainerId } from '../kube/container-id.js';
import type { ContainerStatus } from '../kube/types.js';
import { allStatuses } from '../pod-api/pod.js';
import { type LogOptions, PodAccessError, type PodRunner, type PodView } from '../pod-api/runner.js';
import { getLogDirectory } from './logs/folders.js';
import { readLog } from './logs/read.js';

export interface LogRequest {
  view: PodView;
  container: string;
  options: LogOptions;
  out: Writable;
  signal: AbortSignal;
}

export async function writeLogs(
  layout: Layout,
  runner: Pick<PodRunner, 'onChange'>,
  request: LogRequest,
): Promise<void> {
  const { view, container, options, out, signal } = request;
  const status = findContainerStatus(view, container);
  const path = join(
    getLogDirectory(layout, view.pod),
    container,
    `${chooseAttempt(view, status, options.previous)}.log`,
  );
  if (!options.follow || options.previous || !status.state?.running) return readLog(path, options, out, signal);

  let stopListening = (): void => {};
  const ended = new Promise<void>((resolve) => {
    stopListening = runner.onChange((changed) => {
      if (changed.pod.metadata.uid !== view.pod.metadata.uid) return;
      const { containerID, state } = findContainerStatus(changed, container);
      if (containerID !== status.containerID || !state?.running) resolve();
    });
  });
  try {
    await readLog(path, options, out, signal, { ended });
  } finally {
    stopListening();
  }
}

/** The runtime's ID of a container that must be running. */
export function getRunningId(view: PodView, container: string): string {
  const { containerID, state, lastState } = findContainerStatus(view, container);
  // One whose postStart hook has not finished shows as waiting, and this is how such a hook is looked into.
  const hasEnded = state?.terminated !== undefined || lastState?.terminated?.containerID === containerID;
  if (containerID && !hasEnded) return parseContainerId({ containerID });
  throw new PodAccessError('NotReady', `container "${container}" in pod "${view.pod.metadata.name}" is not running`);
}

function findContainerStatus({ pod, status }: PodView, container: string): ContainerStatus {
  const found = allStatuses(status).find(({ name }) => name === container);
  if (found) return found;
  throw new PodAccessError('NotFound', `container "${container}" in pod "${pod.metadata.name}" is not available`);
}

/** kubelet's choice, and its words when there is none. While a container waits to restart, its last run is both. */
function chooseAttempt(
  { pod }: PodView,
  { name, state, lastState, restartCount, containerID }: ContainerStatus,
  previous?: boolean,
): number {
  const subject = `container "${name}" in pod "${pod.metadata.name}"`;
  const last = lastState?.terminated;
  const lastAttempt = last?.containerID === containerID ? restartCount : restartCount - 1;
  if (previous && !last) throw new PodAccessError('NotReady', `previous terminated ${subject} not found`);
  if (previous || (state?.waiting && last)) return lastAttempt;
  if (containerID && !state?.waiting) return restartCount;
  if (!state?.waiting) throw new PodAccessError('NotReady', `${subject} is terminated`);
  const reasons: Partial<Record<string, string>> = {
    ErrImagePull: "image can't be pulled",
    ImagePullBackOff: 'trying and failing to pull image',
  };
  const { reason = '' } = state.waiting;
  throw new PodAccessError('NotReady', `${subject} is waiting to start: ${reasons[reason] ?? reason}`);
}
