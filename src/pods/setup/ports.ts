import type { Container, Pod } from '../../kube/types.js';
import type { PortMapping } from '../../runtime/config.js';
import type { PodEvent } from '../source.js';
import { isSidecar } from './containers.js';

/** The node's ports that a pod holds for as long as it runs. */
export function hostPortsOf({ spec }: Pod): PortMapping[] {
  const mappings: PortMapping[] = [];
  for (const container of [...(spec.initContainers?.filter(isSidecar) ?? []), ...spec.containers]) {
    for (const { protocol = 'TCP', containerPort, hostPort, hostIP } of container.ports ?? []) {
      if (hostPort) mappings.push({ protocol, containerPort, hostPort, ...(hostIP && { hostIP }) });
    }
  }
  return mappings;
}

/** On the node's network a program is reached at the port that it listens on, and at no other. */
export function reportUnmappedPorts({ name, ports = [] }: Container, record: (event: PodEvent) => void): void {
  for (const { hostPort, containerPort } of ports) {
    if (!hostPort || hostPort === containerPort) continue;
    const message = `hostPort ${hostPort} is not mapped: pods here share the node's network, so use port ${containerPort}.`;
    record({ type: 'Warning', reason: 'NotEnforced', message, container: name });
  }
}
