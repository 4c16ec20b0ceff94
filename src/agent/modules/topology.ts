import { errorMessage } from '../../errors/errors.js';
import type { KubeClient } from '../../kube/client.js';
import { hasStatus } from '../../kube/errors.js';
import { NODE_RESOURCE } from '../../meta/resources.js';
import { delayAfter } from '../../time/backoff.js';
import { sleep, untilAborted } from '../../time/timers.js';
import type { AgentModule, Context } from '../context.js';

const RETRY = { initialMs: 5000, maxMs: 600_000, jitter: 0.1 };

/** Publishes the machine's topology once, if the cluster has Katalyst's CRD. Otherwise it costs one call, and loads nothing. */
export function topologyModule({ config, logs }: Context): AgentModule {
  return {
    name: 'topology',
    inputs: ['api', 'registration'],
    start(inputs, signal) {
      let outcome = 'not published yet';
      const work = async (): Promise<void> => {
        for (let failures = 1; !signal.aborted; failures++) {
          try {
            outcome = await publish(inputs.get('api'), config.node.name, signal);
            return;
          } catch (error) {
            outcome = `not published: ${errorMessage(error)}`;
            if (hasStatus(error, 400, 403, 404, 409, 422))
              return logs.for('topology').warn(`the topology is ${outcome}`);
          }
          await sleep(delayAfter(failures, RETRY), signal);
        }
      };
      const done = inputs.get('registration').registered.then(work, () => {});
      return { done: done.then(() => untilAborted(signal)), report: () => ({ outcome }) };
    },
  };
}

async function publish(client: KubeClient, name: string, signal: AbortSignal): Promise<string> {
  const { groups } = await client.get<{ groups: { name: string }[] }>('/apis', { signal });
  if (!groups.some((group) => group.name === NODE_RESOURCE.group)) return 'not published: the cluster has no such CRD';
  const [{ publishTopology }, { describeMachine }] = await Promise.all([
    import('../../meta/publish.js'),
    import('../../meta/machine.js'),
  ]);
  const isAllowed = await publishTopology(client, name, describeMachine(), signal);
  return isAllowed ? 'published' : `not published: the node may not create and patch ${NODE_RESOURCE.plural}`;
}
