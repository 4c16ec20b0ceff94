// The one place where the owner's policy is applied. Every runner asks here, at admission and before each start.
import type { Pod } from '../kube/types.js';
import type { Decision, PodHooks, StartRequest } from '../pod-api/hooks.js';
import { type Plugin, type PluginContext, PodRefusal, WaitingError } from '../pod-api/plugin.js';
import { checkNames } from './names.js';
import { type AdmissionPolicy, checkPermissions, checkPluginMounts } from './policy.js';
import { checkSupport } from './support.js';
import { checkSysctls } from './sysctls.js';

export interface Gate extends Pick<PluginContext, 'node' | 'record'> {
  policy: AdmissionPolicy;
  plugins: readonly Plugin[];
  hooks: Pick<PodHooks, 'decide'>;
  /** The pod runs in another cluster, which judges for itself what it supports. */
  isForwarded?: boolean;
}

/** Fails only for a fault that may pass. Whether the pod fits is a separate question: see `checkFit`. */
export async function decide(asked: StartRequest, gate: Gate): Promise<Decision> {
  const { policy, node, record } = gate;
  // An ephemeral container answers only for itself, so that one that is refused holds up nothing else.
  const ephemeralContainers = asked.pod.spec.ephemeralContainers?.filter(({ name }) => name === asked.container?.name);
  const pod = { ...asked.pod, spec: { ...asked.pod.spec, ephemeralContainers } };
  try {
    checkNames(pod);
    checkPermissions(pod, policy);
    if (!gate.isForwarded) checkSupport(pod);
    checkSysctls(pod, policy.allowedUnsafeSysctls);
    checkPluginMounts(asked.pluginMounts ?? [], policy);
    if (asked.stage === 'admission')
      for (const plugin of gate.plugins) await plugin.admit?.({ pod, node, objects: asked.objects, record });
  } catch (error) {
    if (!(error instanceof PodRefusal)) throw error;
    return { is: 'reject', reason: error.reason, message: error.message };
  }
  return (await gate.hooks.decide?.({ ...asked, pod })) ?? { is: 'allow' };
}

/** Turns any other answer into the error that holds the pod back or fails it. */
export function requireAllowed(decision: Decision): Extract<Decision, { is: 'allow' }> {
  if (decision.is === 'allow') return decision;
  const { reason, message } = decision;
  if (decision.is === 'reject') throw new PodRefusal(reason, message);
  throw new WaitingError(reason, reason, message, { isRetried: false });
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
