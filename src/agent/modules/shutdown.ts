import type { LocalNode } from '../../node/local-node.js';
import { type Plugin, PodRefusal } from '../../pod-api/plugin.js';
import type { AgentModule, Context } from '../context.js';

/** As under kubelet, a machine without logind still runs pods. The module's error then says so. */
export function shutdownModule({ config, logs }: Context): AgentModule {
  return {
    name: 'shutdown',
    inputs: ['node', 'pods'],
    async start(inputs, signal) {
      const { guardShutdown } = await import('../../node/shutdown.js');
      const options = {
        groups: config.node.shutdownGracePeriods,
        node: inputs.get('node').node,
        runner: inputs.get('pods'),
      };
      return { done: guardShutdown({ ...options, log: logs.for('shutdown') }, signal) };
    },
  };
}

export function refuseInShutdown(node: Pick<LocalNode, 'isShuttingDown'>): Plugin {
  return {
    name: 'shutdown',
    admit(): void {
      if (node.isShuttingDown) throw new PodRefusal('NodeShutdown', 'the node is shutting down');
    },
  };
}
