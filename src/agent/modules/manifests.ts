import { statSync } from 'node:fs';
import { Fatal } from '../../engine/outcomes.js';
import { UsageError } from '../../errors/errors.js';
import type { AgentModule, Context } from '../context.js';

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
