import { apiPath } from '../../src/kube/paths.js';
import { sleep } from '../../src/time/timers.js';
import type { ControlPlane } from '../support/control-plane.js';
import { watchPods } from '../support/pod-watch.js';
import { isFinished, isReady } from '../support/pods.js';
import { waitFor } from '../support/wait.js';
import type { StartNode } from './nodes.js';
import { meterOverhead, WORKLOAD } from './overhead.js';

export type Figures = Record<string, number>;
export type Trial = Awaited<ReturnType<typeof startTrial>>;

let trials = 0;

/** A fresh node that is Ready, and the means to time pods on it, from before their creation to the watch's event. */
export async function startTrial(cluster: ControlPlane, startNode: StartNode, image: string) {
  const { client } = cluster;
  const nodeName = `node-${trials++}`;
  const overhead = meterOverhead();
  const node = await startNode(cluster, nodeName);
  await waitFor(
    `${nodeName} to be Ready`,
    async () => isReady(await client.get(apiPath('v1', 'nodes', undefined, nodeName))),
    { everyMs: 200 },
  );
  const pods = await watchPods(cluster, node.namespace);
  let made = 0;

  async function time(pod: any, reached: (pod: any) => boolean): Promise<number> {
    const { name } = pod.metadata;
    const since = performance.now();
    const [{ status }] = await Promise.all([
      pods.until(name, (it) => reached(it) || isFinished(it), 600),
      client.create(pods.path(), pod),
    ]);
    const elapsed = performance.now() - since;
    if (!reached({ status })) throw new Error(`${name} ended as ${JSON.stringify(status)}`);
    return elapsed;
  }

  const podOf = (container?: object, spec?: object) => ({
    metadata: { name: `pod-${made++}` },
    spec: {
      nodeName,
      hostNetwork: true,
      restartPolicy: 'Never',
      terminationGracePeriodSeconds: 1,
      containers: [{ name: 'main', image, command: WORKLOAD, ...container }],
      ...spec,
    },
  });

  async function removePods(): Promise<void> {
    await client.delete(pods.path(), undefined, { timeoutMs: 300_000 });
    await Promise.all(pods.names().map((name) => pods.untilGone(name, 600)));
  }

  return {
    cluster,
    nodeName,
    namespace: node.namespace,
    root: node.root,
    image,
    overhead,
    podOf,
    timeStart: (pod: object = podOf()) => time(pod, isReady),
    timeJob: (pod: object = podOf({ command: ['true'] })) => time(pod, ({ status }) => status.phase === 'Succeeded'),
    removePods,
    async close() {
      await removePods();
      pods.close();
      await node.stop();
    },
  };
}

/** Takes samples one after another. One more comes first and is not counted, since it may have to pull. */
export async function takeSamples<Sample>(count: number, sample: () => Promise<Sample>): Promise<Sample[]> {
  await sample();
  const samples: Sample[] = [];
  while (samples.length < count) {
    // What a node does after reporting one pod must not be charged to the next.
    await sleep(200);
    samples.push(await sample());
  }
  return samples;
}

export function median(samples: number[]): number {
  const sorted = samples.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export function takeMedians(samples: Figures[]): Figures {
  return Object.fromEntries(Object.keys(samples[0]).map((name) => [name, median(samples.map((each) => each[name]))]));
}
