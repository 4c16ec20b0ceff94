// kubelet's labels and annotations, by which crictl, log shippers and monitors know whose a container is.

import type { Container, Pod } from '../../kube/types.js';
import { CONTAINER_HASH, hashContainer } from '../../pod-api/container-hash.js';

export function sandboxLabels(pod: Pod): Record<string, string> {
  return { ...pod.metadata.labels, ...podIdentity(pod) };
}

export function containerLabels(pod: Pod, container: Container): Record<string, string> {
  return { ...podIdentity(pod), 'io.kubernetes.container.name': container.name };
}

export function containerAnnotations(pod: Pod, container: Container, attempt: number): Record<string, string> {
  const grace = pod.spec.terminationGracePeriodSeconds;
  const preStop = container.lifecycle?.preStop;
  return {
    [CONTAINER_HASH]: hashContainer(container),
    'io.kubernetes.container.restartCount': String(attempt),
    'io.kubernetes.container.terminationMessagePath': container.terminationMessagePath ?? '',
    'io.kubernetes.container.terminationMessagePolicy': container.terminationMessagePolicy ?? '',
    ...(grace !== undefined && { 'io.kubernetes.pod.terminationGracePeriod': String(grace) }),
    ...(preStop && { 'io.kubernetes.container.preStopHandler': JSON.stringify(preStop) }),
    ...(container.ports && { 'io.kubernetes.container.ports': JSON.stringify(container.ports) }),
  };
}

function podIdentity({ metadata }: Pod): Record<string, string> {
  return {
    'io.kubernetes.pod.name': metadata.name,
    'io.kubernetes.pod.namespace': metadata.namespace,
    'io.kubernetes.pod.uid': metadata.uid,
  };
}
