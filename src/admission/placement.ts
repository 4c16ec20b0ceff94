// Whether this is a node that the pod asked for, in a state to take it.
import type { Pod } from '../kube/types.js';
import { PodRefusal } from '../pod-api/plugin.js';
import { getQosClass, isCritical } from '../pod-api/resources.js';
import type { NodeFacts } from '../pod-api/runner.js';
import { selectsNode, tolerates } from './selectors.js';

/** Memory pressure alone turns away only best-effort pods that do not tolerate it. */
export function checkPressure(pod: Pod, { pressures }: NodeFacts): void {
  if (pressures.length === 0 || isCritical(pod)) return;
  if (pressures.every((pressure) => pressure === 'MemoryPressure')) {
    const taint = { key: 'node.kubernetes.io/memory-pressure', effect: 'NoSchedule' } as const;
    if (getQosClass(pod) !== 'BestEffort' || tolerates(pod.spec.tolerations, taint)) return;
  }
  throw new PodRefusal('Evicted', `The node had condition: [${pressures.join(' ')}]. `);
}

export function checkOperatingSystem({ metadata, spec }: Pod): void {
  if ((metadata.labels?.['kubernetes.io/os'] ?? 'linux') !== 'linux') {
    throw new PodRefusal(
      'PodOSSelectorNodeLabelDoesNotMatch',
      "Failed to admit pod as the `kubernetes.io/os` label doesn't match node label",
    );
  }
  if (spec.os && spec.os.name !== 'linux') {
    throw new PodRefusal('PodOSNotSupported', "Failed to admit pod as the OS field doesn't match node OS");
  }
}

export function checkAffinity({ spec }: Pod, node: NodeFacts): void {
  const required = spec.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution;
  const hasLabels = Object.entries(spec.nodeSelector ?? {}).every(([key, value]) => node.labels[key] === value);
  if (hasLabels && (!required || selectsNode(required, node))) return;
  throw new PodRefusal(
    'NodeAffinity',
    "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector",
  );
}

/** Taints with other effects speak only to the scheduler. */
export function checkTaints({ spec }: Pod, { taints }: NodeFacts): void {
  if (taints.every((taint) => taint.effect !== 'NoExecute' || tolerates(spec.tolerations, taint))) return;
  throw new PodRefusal(
    'TaintToleration',
    "Predicate TaintToleration failed: node(s) had taints that the pod didn't tolerate",
  );
}
