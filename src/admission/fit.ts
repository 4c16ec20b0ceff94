// Whether a pod fits beside those already on the node.
import type { Pod } from '../kube/types.js';
import { PodRefusal } from '../pod-api/plugin.js';
import { listHostPorts } from '../pod-api/pod.js';
import { getPodRequests, toMillis } from '../pod-api/resources.js';
import type { NodeFacts } from '../pod-api/runner.js';
import type { PortMapping } from '../runtime/config.js';
import { checkAffinity, checkOperatingSystem, checkPressure, checkTaints } from './placement.js';

/** The first shortage is the one reported. */
const CHECKED_FIRST = ['cpu', 'memory', 'ephemeral-storage'];

export const WAITING_FOR_ROOM = 'waiting for pods that are stopping to make room';

/**
 * Throws a `PodRefusal` unless the pod fits beside the node's `occupants`, with kubelet's reasons in kubelet's order. One
 * that would fit but for pods that are already stopping fails with a plain error instead, and so waits for them.
 */
export function checkFit(pod: Pod, occupants: { pod: Pod; isLeaving: boolean }[], node: NodeFacts): void {
  const checkBeside = (some: typeof occupants): void => {
    const others = some.map((each) => each.pod).filter(({ metadata }) => metadata.uid !== pod.metadata.uid);
    checkPressure(pod, node);
    checkOperatingSystem(pod);
    checkResources(pod, others, node);
    checkAffinity(pod, node);
    checkHostPorts(pod, others);
    checkTaints(pod, node);
  };
  try {
    checkBeside(occupants);
  } catch (error) {
    if (!(error instanceof PodRefusal)) throw error;
    checkBeside(occupants.filter(({ isLeaving }) => !isLeaving));
    throw new Error(`${WAITING_FOR_ROOM}: ${error.message}`);
  }
}

function checkResources(pod: Pod, others: Pod[], { allocatable }: NodeFacts): void {
  checkRoom('pods', 1, others.length, allocatable.pods ?? Number.POSITIVE_INFINITY);
  const requests = getPodRequests(pod);
  for (const resource of new Set([...CHECKED_FIRST, ...Object.keys(requests)])) {
    const whole = resource === 'cpu' ? toMillis : Math.ceil;
    const requested = whole(requests[resource] ?? 0);
    // An extended resource that the node does not list may be the whole cluster's, which only the scheduler counts.
    if (requested === 0 || (allocatable[resource] === undefined && resource.includes('/'))) continue;
    const used = others.reduce((sum, other) => sum + whole(getPodRequests(other)[resource] ?? 0), 0);
    checkRoom(resource, requested, used, whole(allocatable[resource] ?? 0));
  }
}

function checkHostPorts(pod: Pod, others: Pod[]): void {
  const wanted = listHostPorts(pod);
  if (wanted.length === 0) return;
  if (others.some((other) => listHostPorts(other).some((held) => wanted.some((port) => collide(port, held))))) {
    throw new PodRefusal(
      'NodePorts',
      "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports",
    );
  }
}

function checkRoom(resource: string, requested: number, used: number, capacity: number): void {
  if (used + requested <= capacity) return;
  throw new PodRefusal(
    `OutOf${resource}`,
    `Node didn't have enough resource: ${resource}, requested: ${requested}, used: ${used}, capacity: ${capacity}`,
  );
}

function collide(a: PortMapping, b: PortMapping): boolean {
  const onEveryAddress = ({ hostIP = '0.0.0.0' }: PortMapping): boolean => hostIP === '0.0.0.0';
  const shareAddress = a.hostIP === b.hostIP || onEveryAddress(a) || onEveryAddress(b);
  return a.hostPort === b.hostPort && a.protocol === b.protocol && shareAddress;
}
