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
