import { ApiSource } from '../../sources/api/source.js';
import { untilAborted } from '../../time/timers.js';
import type { AgentModule, Context } from '../context.js';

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
