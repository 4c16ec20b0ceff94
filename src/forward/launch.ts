import { decide, requireAllowed } from '../admission/gate.js';
import { KubeError } from '../kube/errors.js';
import type { CombinedHooks, StartRequest } from '../pod-api/hooks.js';
import { type PluginContext, PodRefusal } from '../pod-api/plugin.js';
import { type Bundle, buildBundle } from './draft.js';
import type { ForwardingOptions } from './options.js';
import type { Failure } from './status.js';

/** Admits a pod, and gives what is to be created for it. Room and placement are for the other cluster to judge. */
export async function admitBundle(
  context: PluginContext,
  { source, hooks }: { source: string; hooks: CombinedHooks },
  options: ForwardingOptions,
): Promise<Bundle> {
  const { pod, objects } = context;
  const gate = { ...context, policy: options.policy, plugins: options.plugins, hooks, isForwarded: true };
  // The other cluster pulls the images, so only their names are known here.
  const request: StartRequest = { stage: 'admission', pod, objects, resolveImage: async ({ image = '' }) => image };
  requireAllowed(await decide(request, gate));
  const filtered = {
    pod: hooks.filterPod(pod),
    objects: hooks.filterObjects(objects),
    withheldSecrets: hooks.listWithheldSecrets(),
  };
  const bundle = await buildBundle({ ...context, ...filtered }, source, options);
  requireAllowed(await decide({ ...request, stage: 'final', pod: { ...pod, spec: bundle.pod.spec } }, gate));
  return bundle;
}

/** What a failed launch means for the pod, if trying again cannot help. A full quota, for one, may pass. */
export function toPermanentFailure(error: unknown): Failure | undefined {
  const ending = { exitCode: 125, reason: 'Error' };
  if (error instanceof PodRefusal) return { reason: error.reason, message: error.message, ending };
  if (!(error instanceof KubeError)) return undefined;
  // A webhook chooses the status of its denial.
  const isDenied =
    [400, 413, 422].includes(error.status) || /denied (?:the )?request|violates PodSecurity/.test(error.message);
  return isDenied ? { reason: 'Pod was denied by provider', message: error.message, ending } : undefined;
}
