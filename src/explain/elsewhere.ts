import type { KubeClient } from '../kube/client.js';
import { KubeError } from '../kube/errors.js';
import { apiPath, fieldIs } from '../kube/paths.js';
import type { Pod } from '../kube/types.js';

/** Where the control plane has a pod that this node lacks, as a sentence. Undefined if it may not or cannot be asked. */
export async function locatePod(
  api: KubeClient,
  wanted: { namespace?: string; name: string },
  thisNode: string | undefined,
): Promise<string | undefined> {
  try {
    const query = { fieldSelector: fieldIs('metadata.name', wanted.name) };
    const { items } = await api.get<{ items: Pod[] }>(apiPath('v1', 'pods', wanted.namespace), {
      query,
      timeoutMs: 5000,
    });
    return (
      items.map((pod) => describePlacement(pod, thisNode)).join('\n') ||
      `${api.endpoint.server} has no such pod either.`
    );
  } catch (error) {
    if (error instanceof KubeError) return undefined;
    throw error;
  }
}

function describePlacement({ metadata, spec, status }: Pod, thisNode: string | undefined): string {
  const pod = `Pod ${metadata.namespace}/${metadata.name}`;
  if (spec.nodeName && spec.nodeName === thisNode)
    return `${pod} is bound to this node, which has not received it; "agent status" may say why.`;
  if (spec.nodeName) return `${pod} is bound to another node, ${spec.nodeName}. Ask there.`;
  const { reason, message } = status?.conditions?.find(({ type }) => type === 'PodScheduled') ?? {};
  if (reason === 'Unschedulable') return `${pod} is unschedulable: ${message}`;
  if (reason) return `${pod} is not scheduled yet (${reason}): ${message}`;
  return `${pod} is not scheduled: no scheduler has looked at it. Check that ${spec.schedulerName} runs, or set nodeName.`;
}
