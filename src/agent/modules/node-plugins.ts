import type { KubeClient } from '../../kube/client.js';
import { NodePlugins } from '../../node-plugins/node-plugins.js';
import { sleep } from '../../time/timers.js';
import type { AgentModule, Context } from '../context.js';

const LOOK_AGAIN_MS = 100;

/** Device plugins and CSI drivers. Pods depend on it, so nothing about the API server is among its inputs. */
export function nodePluginsModule(context: Context, hasControlPlane: boolean): AgentModule {
  const { config, layout, logs } = context;

  const connect = async (signal: AbortSignal): Promise<KubeClient> => {
    while (!context.peek('registration')) {
      await sleep(LOOK_AGAIN_MS, signal);
      signal.throwIfAborted();
    }
    await context.use('registration').registered;
    return context.use('api');
  };

  return {
    name: 'node-plugins',
    inputs: ['node', 'runtime'],
    async start(inputs) {
      const plugins = new NodePlugins({
        folders: layout.kubelet,
        node: inputs.get('node').node,
        runtime: inputs.get('runtime'),
        configuredResources: config.devices.map(({ resource }) => resource),
        connect: hasControlPlane ? connect : undefined,
        isDraining: () => context.stopsPods,
        log: logs.for('node-plugins'),
      });
      await plugins.open().catch((error: unknown) => {
        plugins.close();
        throw error;
      });
      return { output: plugins, problem: () => plugins.problem, close: () => plugins.close() };
    },
  };
}
