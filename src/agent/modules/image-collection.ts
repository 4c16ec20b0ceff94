import { ImageCollector } from '../../images/collection.js';
import type { ImageService } from '../../images/contract.js';
import { allContainers, hasFinished } from '../../pod-api/pod.js';
import type { AgentModule, Context } from '../context.js';

export function imageCollectionModule({ config, logs, machineLock }: Context): AgentModule {
  const { highPercent, lowPercent, minAge } = config.images.collect;
  return {
    name: 'image-collection',
    inputs: ['mode', 'pods', 'runtime'],
    start(inputs, signal) {
      const { imagePolicy } = inputs.get('mode');
      const runner = inputs.get('pods');
      const runtime = inputs.get('runtime');

      const inUse = async (): Promise<string[]> => {
        const held = (await runtime.listContainers()).map(({ imageId }) => imageId);
        const unfinished = runner.list().filter(({ status }) => !hasFinished(status));
        const wanted = unfinished.flatMap(({ pod }) => allContainers(pod.spec).map(({ image = '' }) => image));
        return [...held, ...wanted, ...wanted.map((name) => imagePolicy?.resolve(name) ?? name)];
      };
      // A name that the policy moves elsewhere is found on the node, but never pulled.
      const mayPull = (name: string): boolean =>
        !imagePolicy || (imagePolicy.resolve(name) === name && !imagePolicy.whyNotPull(name));
      const images: Pick<ImageService, 'list' | 'usage' | 'remove'> = {
        list: () => runtime.images.list(),
        usage: () => runtime.images.usage(),
        remove: (id) =>
          machineLock.hold({ worker: 'image-collection', comment: id }, signal, () => runtime.images.remove(id)),
      };
      const log = logs.for('image-collection');
      const collector = new ImageCollector({ images, inUse, mayPull, highPercent, lowPercent, minAgeMs: minAge, log });
      return { output: collector, done: collector.run(signal) };
    },
  };
}
