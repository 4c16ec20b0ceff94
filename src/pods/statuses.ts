import type { ContainerStatus, PodStatus } from '../kube/types.js';

/** Of init, regular and ephemeral containers, in that order. */
export function allStatuses(status: PodStatus): ContainerStatus[] {
  const { initContainerStatuses = [], containerStatuses = [], ephemeralContainerStatuses = [] } = status;
  return [...initContainerStatuses, ...containerStatuses, ...ephemeralContainerStatuses];
}

/** Whether a pod has reached a phase that it never leaves. */
export function hasFinished(status: PodStatus | undefined): boolean {
  return status?.phase === 'Succeeded' || status?.phase === 'Failed';
}
