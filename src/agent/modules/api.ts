// The client of the API server, and the credential that a joined node gives it.
import { fatalUnlessExhausted, findOutcome } from '../../engine/outcomes.js';
import type { CredentialStore } from '../../join/member/credential-store.js';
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

/** Gets and keeps the node's own credential. With one stored, it starts whether or not the server answers. */
export function joinModule({ config, logs, readiness }: Context, home: CredentialStore): AgentModule {
  return {
    name: 'join',
    inputs: [],
    essential: true,
    async start(_, signal) {
      const { Member } = await import('../../join/member/member.js');
      const route = { server: config.cluster.apiServer, gateway: config.cluster.gateway };
      const options = {
        home,
        route,
        nodeName: config.node.name,
        onRecovery: () => readiness.update(),
        log: logs.for('join'),
      };
      const member = await Member.join(options, signal).catch((error) => {
        throw signal.aborted ? error : fatalUnlessExhausted(error);
      });
      return {
        output: member.endpoint,
        done: member.keep(signal),
        close: () => home.disconnect(),
        problem: () => member.problem(),
        report: () => ({ namespace: config.cluster.namespace, credential: home.place }),
      };
    },
  };
}
