// The API server's pods, and the check that the pods on this machine are that cluster's.

import { Fatal, fatalIfUsageError } from '../../engine/outcomes.js';
import { UsageError } from '../../errors/errors.js';
import { ApiSource } from '../../sources/api/source.js';
import { sleep, untilAborted } from '../../time/timers.js';
import type { AgentModule, Context } from '../context.js';
import { checkCluster, checkNodeAndNamespace } from '../ownership.js';

/** Gives the runner the pods that the API server has bound to this node. */
export function apiPodsModule({ config, logs, readiness }: Context): AgentModule {
  return {
    name: 'api-pods',
    inputs: ['api', 'mode', 'pods', 'registration'],
    essential: true,
    start(inputs, signal) {
      const { namespaceRightsOnly, eventComponent } = inputs.get('mode');
      const { registered } = inputs.get('registration');
      const runner = inputs.get('pods');
      const source = new ApiSource({
        client: inputs.get('api'),
        nodeName: config.node.name,
        namespace: config.cluster.namespace,
        namespaceRightsOnly,
        eventComponent,
        log: logs.for('api-pods'),
      });
      let unlisted: string | undefined = "the API server has not listed this node's pods yet";
      void source.listed.then(() => {
        unlisted = undefined;
        readiness.update();
      });
      // Checkpointed pods are adopted at once, whether or not the server ever answers. New ones wait until the name
      // is this agent's, or two agents might run them. If it never is, `follow` only closes the source.
      const listener = runner.connect(source);
      const done = registered.catch(() => untilAborted(signal)).then(() => source.follow(listener, signal));
      return { output: source, done, problem: () => source.problem() ?? unlisted };
    },
  };
}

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
