import { type Config, hasControlPlane } from '../../config/config.js';
import type { Pod } from '../../kube/types.js';
import { untilAborted } from '../../time/timers.js';
import type { AgentModule, Context } from '../context.js';

/** Neither a domain's credential nor a joined node's may create pods. */
export function mayWriteMirrorPods(config: Config): boolean {
  return hasControlPlane(config) && !config.domain && !config.joined;
}

/** Whether a static pod is to have a mirror pod. A node that serves one namespace would not see it in another. */
export function isMirrored(config: Config, { metadata }: Pod): boolean {
  const { namespace = metadata.namespace } = config.cluster;
  return (
    mayWriteMirrorPods(config) && config.pods.mirrorPods && !config.policy.sealed && namespace === metadata.namespace
  );
}

/** Loads nothing on a node that has neither static pods nor mirror pods left from before. */
export function mirrorPodsModule({ config, logs, readiness }: Context): AgentModule {
  return {
    name: 'mirror-pods',
    inputs: ['api', 'api-pods', 'pods', 'registration'],
    start(inputs, signal) {
      const source = inputs.get('api-pods');
      const work = async (): Promise<void> => {
        // Until the manifests have been read, every mirror pod would look left over.
        await Promise.race([Promise.allSettled([source.listed, readiness.ready]), untilAborted(signal)]);
        if (signal.aborted || !readiness.reached) return untilAborted(signal);
        if (!config.pods.manifests && !source.hasMirrorPods) return untilAborted(signal);
        const { MirrorManager } = await import('../../sources/api/mirror-manager.js');
        return new MirrorManager({
          client: inputs.get('api'),
          source,
          runner: inputs.get('pods'),
          nodeName: config.node.name,
          nodeUid: inputs.get('registration').nodeUid,
          isMirrored: (pod) => isMirrored(config, pod),
          log: logs.for('mirror-pods'),
        }).run(signal);
      };
      return { done: work() };
    },
  };
}
