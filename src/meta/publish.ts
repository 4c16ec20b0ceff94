// The machine's topology, as a CustomNodeResource.
import type { KubeClient } from '../kube/client.js';
import { apiPath } from '../kube/paths.js';
import { formatBytes } from '../kube/quantity.js';
import type { Machine, NetworkInterface } from './machine.js';
import { getApiVersion, getResourcePath, NODE_RESOURCE } from './resources.js';

const NEEDED_RIGHTS = [{ verb: 'create' }, { verb: 'patch' }, { verb: 'patch', subresource: 'status' }];

/**
 * Returns false, and writes nothing, without the rights. It asks for them first, since a refused call raises alarms in
 * audit logs. It applies without force, so fields that another agent reports stay that agent's, and the call fails.
 */
export async function publishTopology(
  client: KubeClient,
  name: string,
  machine: Machine,
  signal: AbortSignal,
): Promise<boolean> {
  const { group, plural, kind } = NODE_RESOURCE;
  for (const right of NEEDED_RIGHTS) {
    const review = { spec: { resourceAttributes: { group, resource: plural, name, ...right } } };
    const path = apiPath('authorization.k8s.io/v1', 'selfsubjectaccessreviews');
    const { status } = await client.create<{ status: { allowed: boolean } }>(path, review, { signal });
    if (!status.allowed) return false;
  }
  const identity = { apiVersion: getApiVersion(NODE_RESOURCE), kind, metadata: { name } };
  const options = { query: { fieldManager: 'skiff' }, signal };
  const spec = { nodeResourceProperties: buildProperties(machine) };
  await client.patch(getResourcePath(NODE_RESOURCE, name), 'apply', { ...identity, spec }, options);
  // Skiff pins no container to processors, so it has no policy and no allocations.
  const status = { topologyZone: buildZones(machine), topologyPolicy: 'None' };
  await client.patch(getResourcePath(NODE_RESOURCE, name, 'status'), 'apply', { ...identity, status }, options);
  return true;
}

/** As Katalyst's agent reports them: `numa` counts the nodes that have processors, and -1 is an unknown bandwidth. */
export function buildProperties({ topology, memoryBytes, instructionSets, interfaces }: Machine): object[] {
  const numaNodes = new Set(topology.cpus.map(({ numaNode }) => numaNode));
  const megabits = Math.max(-1, ...interfaces.filter(({ enabled }) => enabled).map(({ speed = -1 }) => speed));
  return [
    { propertyName: 'cpu', propertyQuantity: String(topology.numCpus) },
    { propertyName: 'memory', propertyQuantity: formatBytes(memoryBytes) },
    { propertyName: 'numa', propertyQuantity: String(numaNodes.size) },
    { propertyName: 'nbw', propertyQuantity: String(megabits) },
    { propertyName: 'cis', propertyValues: instructionSets },
    { propertyName: 'topology', propertyValues: interfaces.map(formatInterface) },
  ];
}

/** Katalyst's InterfaceInfo. The addresses stay on the machine, since the control plane may be another party's. */
function formatInterface({ name, speed = -1, numaNode = -1, enabled }: NetworkInterface): string {
  const addresses = { IPV4: null, IPV6: null };
  return JSON.stringify({ Iface: name, Speed: speed, NumaNode: numaNode, Enable: enabled, Addr: addresses });
}

/** Sockets hold NUMA nodes and interfaces. What belongs to no socket, such as a node of memory alone, goes to the first. */
export function buildZones({ topology: { cpus, numaNodes }, interfaces }: Machine): object[] {
  const sockets = [...new Set(cpus.map(({ socket }) => socket))];
  const findSocket = (numa: number | undefined): number | undefined =>
    cpus.find(({ numaNode }) => numaNode === numa)?.socket ?? sockets[0];
  return sockets.map((socket) => {
    const nodes = numaNodes
      .filter(({ id }) => findSocket(id) === socket)
      .map((node) => {
        const capacity = { cpu: String(node.cpus.length), memory: formatBytes(node.memoryBytes) };
        return { type: 'Numa', name: String(node.id), resources: { capacity, allocatable: capacity } };
      });
    const cards = interfaces
      .filter(({ numaNode }) => findSocket(numaNode) === socket)
      .map(({ name }) => ({ type: 'NIC', name }));
    return { type: 'Socket', name: String(socket), children: [...nodes, ...cards] };
  });
}
