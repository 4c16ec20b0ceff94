import { checkNames } from '../admission/names.js';
import { checkPermissions } from '../admission/policy.js';
import { KubeError } from '../kube/errors.js';
import type { Pod } from '../kube/types.js';
import { type PluginContext, PodRefusal } from '../pod-api/plugin.js';
import type { Backend } from './backend.js';
import { bundleFor } from './draft.js';
import type { ForwardingOptions } from './options.js';
import type { Failure } from './status.js';

/** Admits a pod and creates its backing pod. Room and placement are for the other cluster to judge. */
export async function launch(
  context: PluginContext,
  source: string,
  backend: Backend,
  options: ForwardingOptions,
): Promise<Pod> {
  checkNames(context.pod);
  checkPermissions(context.pod, options.policy);
  for (const plugin of options.plugins) await plugin.admit?.(context);
  return backend.create(await bundleFor(context, source, options));
}

/** What a failed launch means for the pod, if trying again cannot help. A full quota, for one, may pass. */
export function lastingFailure(error: unknown): Failure | undefined {
  const ending = { exitCode: 125, reason: 'Error' };
  if (error instanceof PodRefusal) return { reason: error.reason, message: error.message, ending };
  if (!(error instanceof KubeError)) return undefined;
  // A webhook chooses the status of its denial.
  const isDenied =
    [400, 413, 422].includes(error.status) || /denied (?:the )?request|violates PodSecurity/.test(error.message);
  return isDenied ? { reason: 'Pod was denied by provider', message: error.message, ending } : undefined;
}
