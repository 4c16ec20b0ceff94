import type { PodView } from '../../pod-api/runner.js';
import type { AgentModule, Context } from '../context.js';

/** Logs each phase that a pod enters. */
export function podLogModule({ logs }: Context): AgentModule {
  const log = logs.for('pods');
  return {
    name: 'pod-log',
    inputs: ['pods'],
    start(inputs) {
      const runner = inputs.get('pods');
      const phases = new Map<string, string | undefined>();
      const observe = ({ pod: { metadata }, status: { phase, reason, message }, dropped }: PodView): void => {
        if (dropped) return void phases.delete(metadata.uid);
        if (phases.get(metadata.uid) === phase) return;
        phases.set(metadata.uid, phase);
        const why = reason ? `: ${reason}: ${message}` : '';
        log.info(`pod ${metadata.namespace}/${metadata.name} is ${phase}${why}`);
      };
      runner.list().forEach(observe);
      return { close: runner.onChange(observe) };
    },
  };
}
