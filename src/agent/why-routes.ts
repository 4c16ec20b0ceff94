import type { Route } from '../server/control/route.js';
import type { Context } from './context.js';

/** What `agent why` asks when a pod's own record does not hold the answer. */
export function whyRoutes(context: Context): Route[] {
  const { cluster, pods, domain, node } = context.config;
  return [
    {
      method: 'GET',
      path: '/why/network',
      handle: async () =>
        (await import('../explain/node-network.js')).inspectNetwork({
          runtime: context.peek('runtime'),
          api: context.peek('api'),
          namespace: cluster.namespace,
          // In Kuscia's container, the machine's own resolver is the domain's DNS.
          hasDns: pods.clusterDns.length > 0 || domain !== undefined,
        }),
    },
    {
      method: 'GET',
      path: '/why/placement',
      async handle({ query }) {
        const api = context.peek('api');
        const wanted = { name: query.get('name') ?? '', namespace: query.get('namespace') ?? cluster.namespace };
        return api && (await import('../explain/elsewhere.js')).locatePod(api, wanted, node.name);
      },
    },
  ];
}
