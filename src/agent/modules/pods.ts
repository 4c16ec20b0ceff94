import { fatalUnlessExhausted } from '../../engine/outcomes.js';
import { errorMessage } from '../../errors/errors.js';
import { LocalRunner } from '../../pods/local-runner.js';
import { sleep } from '../../time/timers.js';
import type { AgentModule, Context } from '../context.js';
import { refuseInShutdown } from './shutdown.js';

/** The configured sources have connected by then. One that comes later still gets its pods. */
const SOURCES_DUE_MS = 3000;

/** The runner of this machine's pods. Nothing about the API server is among its inputs. */
export function podsModule(context: Context): AgentModule {
  const { config, layout, logs } = context;
  const { clusterDns, clusterDomain, resolverFile, maxPids, restartBackoff } = config.pods;
  return {
    name: 'pods',
    inputs: [
      'mode',
      'node',
      'node-plugins',
      'runtime',
      'local-network',
      ...(config.policy.sealed ? ['seal' as const] : []),
    ],
    essential: true,
    async start(inputs, signal) {
      const mode = inputs.get('mode');
      const { node } = inputs.get('node');
      const network = inputs.get('local-network');
      const findNodeLogins =
        config.kubelet || config.images.credentialProviders.config
          ? await (await import('../node-logins.js')).openNodeLogins(context).catch((error: unknown) => {
              throw fatalUnlessExhausted(error);
            })
          : undefined;
      const runner = new LocalRunner({
        runtime: inputs.get('runtime'),
        layout,
        node: () => node.facts(),
        plugins: [
          ...(config.node.shutdownGracePeriods.length > 0 ? [refuseInShutdown(node)] : []),
          ...mode.plugins,
          ...context.plugins,
        ],
        hooks: config.policy.sealed ? [inputs.get('seal'), network] : [network],
        policy: config.policy,
        checksFit: mode.checksFit,
        imagePolicy: mode.imagePolicy,
        setup: {
          clusterDns,
          clusterDomain,
          resolverFile,
          maxPids,
          devices: config.devices,
          nodePlugins: inputs.get('node-plugins'),
          findNodeLogins,
          ...mode.setup,
        },
        restartBackoff: { initialMs: restartBackoff.initial, maxMs: restartBackoff.max },
        log: logs.for('pods'),
      });
      await runner.open();
      context.readiness.ready.then(() => (signal.aborted ? undefined : runner.sweepOrphans())).catch(() => {});
      const listed = Promise.race([context.readiness.ready, sleep(SOURCES_DUE_MS, signal)])
        .then(() => (signal.aborted ? undefined : runner.watchOrphans()))
        .catch((error: unknown) => signal.aborted || logs.for('pods').debug(errorMessage(error)));
      network.follow(runner, listed);
      return {
        output: runner,
        report: () => ({ pods: runner.list().length }),
        // The sources have ended by now, so none can bring a drained pod back.
        async close() {
          if (context.stopsPods) await runner.drain();
          await runner.close();
        },
      };
    },
  };
}
