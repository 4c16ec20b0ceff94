import { Evictor } from '../../node/eviction/evictor.js';
import { detectPressure } from '../../node/thresholds.js';
import type { AgentModule, Context } from '../context.js';

export function evictionModule({ config, layout, logs }: Context): AgentModule {
  const thresholds = config.node.pressure;
  return {
    name: 'eviction',
    inputs: ['image-collection', 'node', 'pods'],
    start(inputs, signal) {
      const { node, usage } = inputs.get('node');
      const collector = inputs.get('image-collection');
      const hasRoom = (): boolean => {
        const measurement = node.refresh();
        return !detectPressure('disk', measurement, thresholds) && !detectPressure('inodes', measurement, thresholds);
      };
      const evictor = new Evictor({
        node,
        runner: inputs.get('pods'),
        usage,
        layout,
        thresholds,
        reclaimDisk: () => collector.reclaim(hasRoom),
        log: logs.for('eviction'),
      });
      return { done: evictor.follow(signal) };
    },
  };
}
