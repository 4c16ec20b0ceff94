// What keeps pods, images and logs within the machine's memory and disk.

import { ImageCollector } from '../../images/collection.js';
import type { ImageService } from '../../images/contract.js';
import { Evictor } from '../../node/eviction/evictor.js';
import { detectPressure } from '../../node/thresholds.js';
import { allContainers, hasFinished } from '../../pod-api/pod.js';
import { retainLogs } from '../../pods/logs/retention.js';
import type { AgentModule, Context } from '../context.js';

/** Holds all pods together within the node's allocatable memory, so that they cannot starve the agent. */
export function podLimitsModule(): AgentModule {
  return {
    name: 'pod-limits',
    inputs: ['node', 'runtime'],
    start(inputs) {
      const { node } = inputs.get('node');
      const runtime = inputs.get('runtime');
      const apply = (): void => runtime.limitPods?.({ memoryLimitBytes: node.state.allocatable.memory });
      apply();
      return { close: node.onMeasured((_, hasChanged) => hasChanged && apply()) };
    },
  };
}

export function evictionModule({ config, layout, logs }: Context): AgentModule {
  const thresholds = config.node.pressure;
  return {
    name: 'eviction',
    inputs: ['image-collection', 'node', 'pods'],
    start(inputs, signal) {
      const { node, usage } = inputs.get('node');
      const collector = inputs.get('image-collection');
      const hasRoom = (): boolean => {
        const measurement = node.refresh();
        return !detectPressure('disk', measurement, thresholds) && !detectPressure('inodes', measurement, thresholds);
      };
      const evictor = new Evictor({
        node,
        runner: inputs.get('pods'),
        usage,
        layout,
        thresholds,
        reclaimDisk: () => collector.reclaim(hasRoom),
        log: logs.for('eviction'),
      });
      return { done: evictor.follow(signal) };
    },
  };
}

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

export function logRetentionModule({ config, layout, logs }: Context): AgentModule {
  return {
    name: 'log-retention',
    inputs: ['pods'],
    start(inputs, signal) {
      const runner = inputs.get('pods');
      const options = {
        podLogs: layout.podLogs,
        maxAgeMs: config.pods.logs.maxAge,
        isActive: (uid: string) => runner.list().some(({ pod }) => pod.metadata.uid === uid),
        log: logs.for('log-retention'),
      };
      return { done: retainLogs(options, signal) };
    },
  };
}
