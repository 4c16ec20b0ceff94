import { retainLogs } from '../../pods/logs/retention.js';
import type { AgentModule, Context } from '../context.js';

export function logRetentionModule({ config, layout, logs }: Context): AgentModule {
  return {
    name: 'log-retention',
    inputs: ['pods'],
    start(inputs, signal) {
      const runner = inputs.get('pods');
      const options = {
        podLogs: layout.podLogs,
        maxAgeMs: config.pods.logs.maxAge,
        isActive: (uid: string) => runner.list().some(({ pod }) => pod.metadata.uid === uid),
        log: logs.for('log-retention'),
      };
      return { done: retainLogs(options, signal) };
    },
  };
}
