import type { Container, ContainerStatus, Pod, PodSpec, PodStatus } from '../kube/types.js';
import type { PortMapping } from '../runtime/config.js';

/** Init, regular and ephemeral containers, in that order. */
export function allContainers(spec: PodSpec): Container[] {
  return [...(spec.initContainers ?? []), ...spec.containers, ...(spec.ephemeralContainers ?? [])];
}

/** Whether an init container goes on running beside the regular ones. */
export function isSidecar(initContainer: Container): boolean {
  return initContainer.restartPolicy === 'Always';
}

/** Of init, regular and ephemeral containers, in that order. */
export function allStatuses(status: PodStatus): ContainerStatus[] {
  const { initContainerStatuses = [], containerStatuses = [], ephemeralContainerStatuses = [] } = status;
  return [...initContainerStatuses, ...containerStatuses, ...ephemeralContainerStatuses];
}

/** The claim that the control plane makes for a generic ephemeral volume. */
export function getEphemeralClaimName({ metadata }: Pod, volumeName: string): string {
  return `${metadata.name}-${volumeName}`;
}

/** Whether a pod has reached a phase that it never leaves. */
export function hasFinished(status: PodStatus | undefined): boolean {
  return status?.phase === 'Succeeded' || status?.phase === 'Failed';
}

/** The node's ports that a pod holds for as long as it runs. */
export function listHostPorts({ spec }: Pick<Pod, 'spec'>): PortMapping[] {
  const mappings: PortMapping[] = [];
  for (const container of [...(spec.initContainers?.filter(isSidecar) ?? []), ...spec.containers]) {
    for (const { protocol = 'TCP', containerPort, hostPort, hostIP } of container.ports ?? []) {
      if (hostPort) mappings.push({ protocol, containerPort, hostPort, ...(hostIP && { hostIP }) });
    }
  }
  return mappings;
}
