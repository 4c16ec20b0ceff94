import { PlaySource } from '../../sources/manifests/play.js';
import type { AgentModule, Context } from '../context.js';

/** Takes the pods of `agent play`. With `hostPid`, those of that process alone. */
export function playModule({ config, layout }: Context, hostPid?: number): AgentModule {
  return {
    name: 'play',
    inputs: ['pods'],
    essential: true,
    start(inputs) {
      const source = new PlaySource({ nodeName: config.node.name, layout, hostPid });
      source.open(inputs.get('pods').connect(source));
      return { output: source, close: () => source.close() };
    },
  };
}
