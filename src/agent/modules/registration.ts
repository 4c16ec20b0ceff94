import { Fatal } from '../../engine/outcomes.js';
import { errorMessage } from '../../errors/errors.js';
import type { Node } from '../../kube/types.js';
import { NodeImages } from '../../node/images.js';
import { NodeNameRefusedError } from '../../node/name-refused.js';
import { Registration } from '../../node/registration.js';
import type { AgentModule, Context } from '../context.js';
import { recordNodeUid } from '../move.js';

/** Keeps the Node and its lease. It waits out an outage itself, so nothing that depends on it restarts. */
export function registrationModule({ config, layout, logs, readiness }: Context): AgentModule {
  const runsPods = config.runtime.kind === 'kubernetes' ? 'backing-cluster' : 'runtime';
  const log = logs.for('registration');
  const onRegistered = ({ metadata }: Node): void => {
    try {
      if (metadata.uid) recordNodeUid(layout, metadata.uid);
    } catch (error) {
      log.warn(
        `cannot record the Node's UID, by which a move to another API server is checked: ${errorMessage(error)}`,
      );
    }
  };
  return {
    name: 'registration',
    inputs: ['api', 'mode', 'node', 'ownership', runsPods],
    essential: true,
    start(inputs, signal) {
      const { namespaceRightsOnly, ownNodeRights, eventComponent } = inputs.get('mode');
      const runtime = inputs.get(runsPods);
      // Like Kuscia's own node, a domain's lists no images. A sealed node's would tell of the owner's own pods.
      const maxImages = config.domain || config.policy.sealed ? 0 : config.node.maxImages;
      const images = 'images' in runtime && maxImages > 0 ? new NodeImages(runtime.images, maxImages, log) : undefined;
      const registration = new Registration({
        client: inputs.get('api'),
        node: inputs.get('node').node,
        runtime,
        listImages: () => (images ? images.list() : []),
        stateFolder: layout.state,
        port: config.kubeletApi.clientCaFile ? config.kubeletApi.port : undefined,
        watchNode: ownNodeRights || !namespaceRightsOnly,
        nodeEvents: !ownNodeRights,
        eventComponent,
        checkCluster: inputs.get('ownership'),
        onRegistered,
        log,
      });
      let unregistered: string | undefined = 'the node is not registered yet';
      const registered = registration.register(signal).then(() => {
        unregistered = undefined;
        readiness.update();
      });
      return {
        output: { registered, nodeUid: () => registration.stored?.metadata.uid },
        done: registered.then(() => registration.keep(signal)),
        close:
          'onChange' in runtime
            ? runtime.onChange(({ podUid }) => {
                images?.invalidate();
                if (podUid === undefined) registration.recheck();
              })
            : undefined,
        problem: () => registration.problem() ?? unregistered,
      };
    },
    filter: (error) => (error instanceof NodeNameRefusedError ? new Fatal(error) : error),
  };
}
