// Pods that have no control plane: their two sources on this machine, and their network.

import { statSync } from 'node:fs';
import { join } from 'node:path';
import { hasControlPlane } from '../../config/config.js';
import { Fatal } from '../../engine/outcomes.js';
import { UsageError } from '../../errors/errors.js';
import { LocalNetworkHooks } from '../../local-network/hooks.js';
import { type PlayHost, PlaySource } from '../../sources/manifests/play.js';
import type { AgentModule, Context } from '../context.js';

/** Takes the pods of `agent play`. Without a `host`, it also adopts the detached plays of earlier nodes. */
export function playModule(context: Context, host?: PlayHost): AgentModule {
  const { config, layout, logs } = context;
  return {
    name: 'play',
    inputs: ['pods'],
    essential: true,
    async start(inputs) {
      const source = new PlaySource(inputs.get('pods'), {
        nodeName: config.node.name,
        layout,
        network: context.peek('local-network'),
        log: logs.for('play'),
        host,
      });
      if (!host) await source.resume();
      return { output: source, close: () => source.close(), report: () => ({ faults: source.faults }) };
    },
  };
}

/** A broken file leaves the node ready, so its faults go in the module's report and not in its `problem`. */
export function manifestsModule(context: Context, folder: string): AgentModule {
  const { config, layout, logs } = context;
  return {
    name: 'manifests',
    inputs: config.kubelet ? ['pods', 'runtime'] : ['pods'],
    essential: true,
    async start(inputs, signal) {
      if (!statSync(folder, { throwIfNoEntry: false })?.isDirectory()) {
        throw new Fatal(
          new UsageError(
            `--manifests: ${folder} is not a folder; create it, or run a single file with "agent play FILE"`,
          ),
        );
      }
      const runner = inputs.get('pods');
      const { ManifestSource } = await import('../../sources/manifests/source.js');
      const { node, cluster } = config;
      const log = logs.for('manifests');
      const options = { folder, nodeName: node.name, layout, network: context.peek('local-network') };
      const rules =
        config.kubelet &&
        (await (
          await import('../../kubelet/static-pods.js')
        ).adoptStaticPods({ ...options, runtime: inputs.get('runtime') }));
      const source = new ManifestSource({ ...options, ...rules, namespace: cluster.namespace, log });
      await source.preload();
      const done = source.follow(runner.connect(source), signal);
      return { output: source, done, report: () => ({ folder, faults: source.faults }) };
    },
  };
}

/** Addresses, names and Services for the pods of files and of git. */
export function localNetworkModule({ config, layout, logs }: Context): AgentModule {
  const { clusterDns, clusterDomain, resolverFile } = config.pods;
  return {
    name: 'local-network',
    inputs: ['runtime'],
    essential: true,
    async start(inputs) {
      const hooks = new LocalNetworkHooks({
        folder: join(layout.state, 'local-network'),
        log: logs.for('network'),
        runtime: inputs.get('runtime'),
        clusterDomain: clusterDomain || 'cluster.local',
        resolverFile,
        admits: (source) => source !== 'api' && !(source === 'git' && config.policy.sealed),
        usesCluster: (source) =>
          clusterDns.length > 0 || config.domain !== undefined || (hasControlPlane(config) && source === 'manifests'),
      });
      await hooks.open();
      return { output: hooks, close: () => hooks.close() };
    },
  };
}
