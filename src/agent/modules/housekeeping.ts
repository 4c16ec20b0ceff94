import type { AgentModule, Context } from '../context.js';

/** Keeps kubelet's folders as log collectors and a returning kubelet expect them. */
export function housekeepingModule({ layout, logs, readiness }: Context): AgentModule {
  return {
    name: 'housekeeping',
    inputs: ['pods', 'runtime'],
    async start(inputs, signal) {
      const { runHousekeeping } = await import('../../kubelet/housekeeping.js');
      const [runner, runtime] = [inputs.get('pods'), inputs.get('runtime')];
      const log = logs.for('housekeeping');
      return { done: runHousekeeping({ layout, runner, runtime, listed: readiness.ready, log }, signal) };
    },
  };
}
