import { formatBytes, formatCores } from '../../../kube/quantity.js';
import type { Node, Pod } from '../../../kube/types.js';
import { sumResources } from '../../../pod-api/resources.js';

const ROLE_PREFIX = 'node-role.kubernetes.io/';

/** The payload of `node_sync`. */
export function summariseNodes(nodes: Node[], unfinishedPods: Pod[]): object[] {
  const podsByNode = new Map(nodes.map(({ metadata }) => [metadata.name, [] as Pod[]]));
  for (const pod of unfinishedPods) podsByNode.get(pod.spec.nodeName ?? '')?.push(pod);
  return nodes.map((node) => summarise(node, podsByNode.get(node.metadata.name) ?? []));
}

function summarise({ metadata, status = {} }: Node, pods: Pod[]): object {
  const { capacity = {}, allocatable = {}, conditions = [] } = status;
  const sum = (side: 'requests' | 'limits', resource: string): number =>
    pods.reduce((total, { spec }) => total + (sumResources(spec, side)[resource] ?? 0), 0);
  const roles = Object.entries(metadata.labels ?? {}).flatMap(([name, value]) => {
    if (name.startsWith(ROLE_PREFIX)) return [name.slice(ROLE_PREFIX.length)];
    return name === 'kubernetes.io/role' ? [value] : [];
  });
  return {
    nodeName: metadata.name,
    status: conditions.findLast((condition) => condition.status === 'True')?.type ?? 'Unknown',
    role: roles.sort().join(',') || 'none',
    createTime: metadata.creationTimestamp?.replace('T', ' ').replace('Z', ' +0000 UTC'),
    cpuCapacity: capacity.cpu,
    cpuAllocatable: allocatable.cpu,
    cpuRequest: formatCores(sum('requests', 'cpu')),
    cpuLimit: formatCores(sum('limits', 'cpu')),
    memoryCapacity: capacity.memory,
    memoryAllocatable: allocatable.memory,
    memoryRequest: formatBytes(sum('requests', 'memory')),
    memoryLimit: formatBytes(sum('limits', 'memory')),
    podCapacity: capacity.pods,
    podAllocatable: allocatable.pods,
    podCount: pods.length,
  };
}
