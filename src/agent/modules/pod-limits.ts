import type { AgentModule } from '../context.js';

/** Holds all pods together within the node's allocatable memory, so that they cannot starve the agent. */
export function podLimitsModule(): AgentModule {
  return {
    name: 'pod-limits',
    inputs: ['node', 'runtime'],
    start(inputs) {
      const { node } = inputs.get('node');
      const runtime = inputs.get('runtime');
      const apply = (): void => runtime.limitPods?.({ memoryLimitBytes: node.state.allocatable.memory });
      apply();
      return { close: node.onMeasured((_, hasChanged) => hasChanged && apply()) };
    },
  };
}
