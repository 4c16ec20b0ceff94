import { ApiSource } from '../../pods/sources/api/source.js';
import type { AgentModule, Context } from '../context.js';

/** Gives the runner the pods that the API server has bound to this node. */
export function apiPodsModule({ config, logs, readiness }: Context): AgentModule {
  return {
    name: 'api-pods',
    inputs: ['api', 'pods'],
    essential: true,
    start(inputs, signal) {
      const runner = inputs.get('pods');
      const source = new ApiSource({
        client: inputs.get('api'),
        nodeName: config.node.name,
        namespace: config.cluster.namespace,
        log: logs.for('api-pods'),
      });
      let unlisted: string | undefined = "the API server has not listed this node's pods yet";
      void source.listed.then(() => {
        unlisted = undefined;
        readiness.update();
      });
      // Connecting takes up the checkpointed pods, whether or not the server ever answers.
      return { done: source.follow(runner.connect(source), signal), problem: () => source.problem() ?? unlisted };
    },
  };
}
