import { formatCores, parseQuantity, type Quantity, wholeValue } from '../../../kube/quantity.js';
import type { Node, Pod } from '../../../kube/types.js';
import { sumResources } from '../../../pod-api/resources.js';

const ROLE_PREFIX = 'node-role.kubernetes.io/';

/**
 * The payload of `node_sync`. The platform fails on a quantity that is absent, and misreads suffixes such as `Ti` and
 * `G`, so each is given, and memory in bytes.
 */
export function summariseNodes(nodes: Node[], unfinishedPods: Pod[]): object[] {
  const podsByNode = new Map(nodes.map(({ metadata }) => [metadata.name, [] as Pod[]]));
  for (const pod of unfinishedPods) podsByNode.get(pod.spec.nodeName ?? '')?.push(pod);
  return nodes.map((node) => summarise(node, podsByNode.get(node.metadata.name) ?? []));
}

function summarise({ metadata, status = {} }: Node, pods: Pod[]): object {
  const { capacity = {}, allocatable = {}, conditions = [] } = status;
  const sum = (side: 'requests' | 'limits', resource: string): number =>
    pods.reduce((total, { spec }) => total + (sumResources(spec, side)[resource] ?? 0), 0);
  const toCores = (quantity: Quantity = 0): string => formatCores(parseQuantity(quantity));
  const toWhole = (quantity: Quantity = 0): string => String(wholeValue(quantity));
  const roles = Object.entries(metadata.labels ?? {}).flatMap(([name, value]) => {
    if (name.startsWith(ROLE_PREFIX)) return [name.slice(ROLE_PREFIX.length)];
    return name === 'kubernetes.io/role' ? [value] : [];
  });
  return {
    nodeName: metadata.name,
    status: conditions.findLast((condition) => condition.status === 'True')?.type ?? 'Unknown',
    role: roles.sort().join(',') || 'none',
    createTime: metadata.creationTimestamp?.replace('T', ' ').replace('Z', ' +0000 UTC'),
    cpuCapacity: toCores(capacity.cpu),
    cpuAllocatable: toCores(allocatable.cpu),
    cpuRequest: formatCores(sum('requests', 'cpu')),
    cpuLimit: formatCores(sum('limits', 'cpu')),
    memoryCapacity: toWhole(capacity.memory),
    memoryAllocatable: toWhole(allocatable.memory),
    memoryRequest: toWhole(sum('requests', 'memory')),
    memoryLimit: toWhole(sum('limits', 'memory')),
    podCapacity: toWhole(capacity.pods),
    podAllocatable: toWhole(allocatable.pods),
    podCount: pods.length,
  };
}
