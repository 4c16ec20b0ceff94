import { join } from 'node:path';
import { hasControlPlane } from '../../config/config.js';
import { LocalNetworkHooks } from '../../local-network/hooks.js';
import type { AgentModule, Context } from '../context.js';

/** Addresses, names and Services for the pods of files and of git. */
export function localNetworkModule({ config, layout, logs }: Context): AgentModule {
  const { clusterDns, clusterDomain, resolverFile } = config.pods;
  return {
    name: 'local-network',
    inputs: ['runtime'],
    essential: true,
    async start(inputs) {
      const hooks = new LocalNetworkHooks({
        folder: join(layout.state, 'local-network'),
        log: logs.for('network'),
        runtime: inputs.get('runtime'),
        clusterDomain: clusterDomain || 'cluster.local',
        resolverFile,
        admits: (source) => source !== 'api' && !(source === 'git' && config.policy.sealed),
        usesCluster: (source) =>
          clusterDns.length > 0 || config.domain !== undefined || (hasControlPlane(config) && source === 'manifests'),
      });
      await hooks.open();
      return { output: hooks, close: () => hooks.close() };
    },
  };
}
