// What the running node answers a meta agent with. This file is loaded at the first question.
import { hasControlPlane } from '../config/config.js';
import { UserError } from '../errors/errors.js';
import { hasStatus } from '../kube/errors.js';
import { apiPath } from '../kube/paths.js';
import { formatCores } from '../kube/quantity.js';
import type { Node } from '../kube/types.js';
import { MetaAgent, type Sources } from '../meta/agent.js';
import type { CustomResource } from '../meta/cached.js';
import { getResourcePath, NODE_CONFIG, NODE_RESOURCE, type ResourceKind } from '../meta/resources.js';
import type { LocalNode } from '../node/local-node.js';
import { groupByPod } from '../server/kubelet/pod-usage.js';
import type { Context } from './context.js';
import { getKubeletSettings } from './modules/kubelet-api.js';

/** From the API server's cache, and given up soon: there may be a stale copy to answer with. */
const LIGHT_READ = { query: { resourceVersion: 0 }, timeoutMs: 5000 };

const agents = new WeakMap<Context, MetaAgent>();

/** What `GET /meta?fact=…` answers. */
export async function answerFact(context: Context, query: URLSearchParams): Promise<unknown> {
  const fact = query.get('fact');
  const sources = createMetaSources(context);
  // These are in this process's memory, so a cache could only make them older.
  if (fact === 'pods' || fact === 'containers' || fact === 'config') return { value: await sources[fact]() };
  if (fact !== 'node' && fact !== 'cnr' && fact !== 'cnc')
    throw new UserError(`the running agent has no information called "${fact}"`);
  const meta = agents.get(context) ?? new MetaAgent(sources);
  agents.set(context, meta);
  return meta[fact].read({ bypassCache: query.get('bypassCache') === 'true' });
}

function createMetaSources(context: Context): Sources {
  const { config } = context;
  const { name } = config.node;
  const custom = async (kind: ResourceKind): Promise<CustomResource> => {
    if (!hasControlPlane(config)) throw new UserError(`this node has no control plane, and so no ${kind.kind}`);
    try {
      return await context.use('api').get<CustomResource>(getResourcePath(kind, name), LIGHT_READ);
    } catch (cause) {
      if (!hasStatus(cause, 404)) throw cause;
      throw new UserError(
        `the cluster has no ${kind.kind} named ${name}, or lacks the CRD ${kind.plural}.${kind.group}`,
        { cause },
      );
    }
  };
  return {
    pods: async () =>
      context
        .use('pods')
        .list()
        .map(({ pod, status }) => ({ ...pod, status })),
    async containers() {
      const pods = groupByPod(await context.use('node').usage.containers(), context.use('pods').list());
      return pods.flatMap(({ pod, containers }) =>
        containers.map((each) => ({ podUid: pod.metadata.uid, name: each.status.name, stats: each.usage })),
      );
    },
    node: async () =>
      hasControlPlane(config)
        ? context.use('api').get<Node>(apiPath('v1', 'nodes', undefined, name), LIGHT_READ)
        : buildStandaloneNode(context.use('node').node),
    knownNode: context.peek('node')?.node.registered,
    config: async () => getKubeletSettings(context),
    cnr: () => custom(NODE_RESOURCE),
    cnc: () => custom(NODE_CONFIG),
  };
}

/** What a node with no control plane would register, as far as its pods are concerned. */
function buildStandaloneNode(node: LocalNode): Node {
  const { name, ip, labels, taints } = node.facts();
  const { capacity, allocatable } = node.state;
  const quantities = (amounts: Record<string, number>): Record<string, string> =>
    Object.fromEntries(Object.entries(amounts).map(([resource, amount]) => [resource, formatCores(amount)]));
  const status = {
    capacity: quantities(capacity),
    allocatable: quantities(allocatable),
    addresses: [{ type: 'InternalIP', address: ip }],
  };
  return { apiVersion: 'v1', kind: 'Node', metadata: { name, labels }, spec: { taints }, status };
}
