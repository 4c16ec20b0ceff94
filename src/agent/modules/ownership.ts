import { Fatal, fatalIfUsageError } from '../../engine/outcomes.js';
import { UsageError } from '../../errors/errors.js';
import { sleep } from '../../time/timers.js';
import type { AgentModule, Context } from '../context.js';
import { checkCluster, checkNodeAndNamespace } from '../ownership.js';

/** Running pods are adopted after this long even if the API server has not answered. */
const FIRST_ANSWER_MS = 2000;

/** Ends the agent if the running pods are another node's, namespace's or cluster's. */
export function ownershipModule({ config, layout }: Context): AgentModule {
  return {
    name: 'ownership',
    inputs: ['api', 'mode', 'pods'],
    essential: true,
    async start(inputs, signal) {
      const options = {
        layout,
        client: inputs.get('api'),
        node: { name: config.node.name, namespace: config.cluster.namespace },
        running: await inputs.get('pods').listRunning('api'),
        seesApiService: !config.domain && !inputs.get('mode').namespaceRightsOnly,
      };
      checkNodeAndNamespace(options);
      let checking: Promise<void> | undefined;
      const confirm = (): Promise<void> => {
        checking ??= checkCluster(options, signal).catch((error: unknown) => {
          if (error instanceof UsageError) throw new Fatal(error);
          checking = undefined;
          throw error;
        });
        return checking;
      };
      // Pods that are adopted read their ConfigMaps and Secrets at once, and must not get another cluster's.
      if (options.running.length > 0) {
        await Promise.race([confirm(), sleep(FIRST_ANSWER_MS, signal)]).catch((error: unknown) => {
          if (error instanceof Fatal) throw error;
        });
      }
      return { output: confirm };
    },
    filter: fatalIfUsageError,
  };
}
