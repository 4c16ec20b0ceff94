import { fatalUnlessExhausted, findOutcome } from '../../engine/outcomes.js';
import { KubeClient } from '../../kube/client.js';
import type { AgentModule, Context } from '../context.js';
import { loadNodeEndpoint } from '../endpoint.js';

/** The client of the API server. It starts whether or not the server answers, so an outage restarts nothing. */
export function apiModule({ config }: Context): AgentModule {
  return {
    name: 'api',
    inputs: [...(config.joined ? ['join'] : []), ...(config.cluster.bootstrapKubeconfig ? ['bootstrap'] : [])],
    essential: true,
    async start(inputs) {
      const client = new KubeClient(config.joined ? inputs.get('join') : await loadNodeEndpoint(config));
      return { output: client, close: () => client.close(), report: () => ({ server: client.endpoint.server }) };
    },
    filter: (error) => findOutcome(error) ?? fatalUnlessExhausted(error),
  };
}
