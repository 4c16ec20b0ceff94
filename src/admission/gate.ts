import type { Pod } from '../kube/types.js';
import { type Plugin, type PluginContext, PodRefusal } from '../pod-api/plugin.js';
import type { NodeFacts } from '../pod-api/runner.js';
import { admit } from './admit.js';
import type { AdmissionPolicy } from './policy.js';

export const WAITING_FOR_ROOM = 'waiting for pods that are stopping to make room';

/**
 * Admits a pod beside the node's `occupants`. One that would fit but for pods that are already stopping is not refused,
 * as kubelet would refuse it, but fails with a plain error, and so waits for them.
 */
export function admitAmong(
  pod: Pod,
  occupants: { pod: Pod; isLeaving: boolean }[],
  node: NodeFacts,
  policy: AdmissionPolicy,
): void {
  const listPods = (some: typeof occupants): Pod[] => some.map((occupant) => occupant.pod);
  try {
    admit(pod, listPods(occupants), node, policy);
  } catch (error) {
    if (!(error instanceof PodRefusal)) throw error;
    admit(pod, listPods(occupants.filter(({ isLeaving }) => !isLeaving)), node, policy);
    throw new Error(`${WAITING_FOR_ROOM}: ${error.message}`);
  }
}

export async function consultPlugins(plugins: Plugin[], context: PluginContext): Promise<void> {
  for (const plugin of plugins) await plugin.admit?.(context);
}

/**
 * Whether a controller would answer this pod's failure with a copy, which would be refused in turn. Such a pod is kept
 * Pending instead. The controllers of other pods that end, such as Kuscia's tasks, wait to hear of the failure.
 */
export function isReplacedOnFailure({ metadata, spec }: Pod): boolean {
  const controller = metadata.ownerReferences?.find((owner) => owner.controller);
  if (!controller) return false;
  return (
    (spec.restartPolicy ?? 'Always') === 'Always' || (controller.apiVersion === 'batch/v1' && controller.kind === 'Job')
  );
}
