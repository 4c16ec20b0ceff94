import type { Pod } from '../kube/types.js';
import type { NodeFacts } from '../pod-api/runner.js';
import { checkHostPorts, checkResources } from './fit.js';
import { checkNames } from './names.js';
import { checkAffinity, checkOperatingSystem, checkPressure, checkTaints } from './placement.js';
import { type AdmissionPolicy, checkPermissions } from './policy.js';
import { checkSupport } from './support.js';
import { checkSysctls } from './sysctls.js';

/**
 * Decides whether a new pod may run here beside `activePods`, and throws a `PodRefusal` if not. Where kubelet
 * has the same check, the order and the reason are kubelet's. The message is the cause alone.
 */
export function admit(pod: Pod, activePods: Pod[], node: NodeFacts, policy: AdmissionPolicy): void {
  checkPolicy(pod, policy);
  checkPressure(pod, node);
  checkOperatingSystem(pod);
  const others = activePods.filter((other) => other.metadata.uid !== pod.metadata.uid);
  checkResources(pod, others, node);
  checkAffinity(pod, node);
  checkHostPorts(pod, others);
  checkTaints(pod, node);
}

/** The checks that depend on the spec alone. They hold for containers that are added to a running pod too. */
export function checkPolicy(pod: Pod, policy: AdmissionPolicy): void {
  checkNames(pod);
  checkPermissions(pod, policy);
  checkSupport(pod);
  checkSysctls(pod, policy.allowedUnsafeSysctls);
}
