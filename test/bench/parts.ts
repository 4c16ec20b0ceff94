// What is measured. A part runs each of its sides on a fresh node, and its ratios are the first over the second.
import { apiPath } from '../../src/kube/paths.js';
import { listAndWatch } from '../../src/kube/watch.js';
import { sleep } from '../../src/time/timers.js';
import type { Registry } from '../support/registry.js';
import { engineSizedImage } from './engine.js';
import { agent, agentOnContainerd, domainAgent, kubelet, type StartNode } from './nodes.js';
import { measureKeys, measureTaskBurst, measureTasks } from './tasks.js';
import { type Figures, median, type Trial, takeSamples } from './trial.js';

export interface Sizes {
  samples: number;
  pods: number;
  engineMb: number;
  restSeconds: number;
}

type Measure = (trial: Trial) => Promise<Figures>;

export interface Side {
  title: string;
  node: StartNode;
  measure: Measure;
}

type Part = (sizes: Sizes, registry: Registry) => Side[] | Promise<Side[]>;

const SCALE = 5;

export const PARTS: Record<string, Part> = {
  start: ({ samples }) =>
    againstKubelet(async (trial) => {
      const starts = await takeSamples(samples, () => trial.timeStart());
      const jobs = await takeSamples(samples, () => trial.timeJob());
      return { start_p50_ms: median(starts), start_max_ms: Math.max(...starts), job_p50_ms: median(jobs) };
    }),

  async engine({ engineMb, samples }, registry) {
    const image = await registry.push('bench/engine:1', engineSizedImage(engineMb));
    return againstKubelet(async (trial) => {
      const start = () => trial.timeStart(trial.podOf({ image }));
      await trial.timeJob();
      return { engine_cold_ms: await start(), engine_warm_ms: median(await takeSamples(samples, start)) };
    });
  },

  burst: (sizes) => againstKubelet((trial) => fill(trial, sizes.pods, sizes)),

  containerd: ({ samples }) =>
    againstKubelet(
      async (trial) => ({ start_p50_ms: median(await takeSamples(samples, () => trial.timeStart())) }),
      agentOnContainerd,
    ),

  seal: (sizes) => againstOpenNode(sizes),

  rootless: (sizes) => againstOpenNode(sizes, 1000),

  keys: ({ pods }) => [
    { title: 'task pods', node: domainAgent(true), measure: (trial) => measureTaskBurst(trial, 2 * pods) },
    { title: 'their keys', node: agent, measure: () => measureKeys(2 * pods) },
  ],

  scale: (sizes) =>
    [SCALE * sizes.pods, sizes.pods].map((count) => ({
      title: `${count} pods`,
      node: agent,
      async measure(trial) {
        const lease = watchLease(trial);
        const figures = await fill(trial, count, sizes).finally(() => lease.close());
        return {
          start_ms_per_pod: figures.burst_ms / count,
          kb_per_pod: ((figures.full_mb - figures.empty_mb) * 1024) / count,
          cpu_us_per_s_per_pod: (figures.full_cpu_ms_per_s * 1000) / count,
          lease_gap_ms: lease.largestGapMs(),
        };
      },
    })),
};

function againstKubelet(measure: Measure, node = agent): Side[] {
  return [
    { title: 'kubelet', node: kubelet, measure },
    { title: 'agent', node, measure },
  ];
}

function againstOpenNode(sizes: Sizes, uid?: number): Side[] {
  return [true, false].map((sealed) => ({
    title: sealed ? 'sealed' : 'open',
    node: domainAgent(sealed, uid),
    measure: (trial) => measureTasks(trial, sizes),
  }));
}

/** Starts `count` pods at once, between two rests. */
async function fill(trial: Trial, count: number, { restSeconds }: Sizes): Promise<Figures> {
  const { overhead } = trial;
  await sleep(restSeconds * 1000);
  const empty_mb = overhead.memoryMb();
  await trial.timeJob();
  const since = performance.now();
  await Promise.all(Array.from({ length: count }, () => trial.timeStart()));
  const burst_ms = performance.now() - since;
  await sleep(restSeconds * 1000);
  const full_cpu_ms_per_s = await overhead.cpuMsPerSecond(restSeconds);
  return { burst_ms, empty_mb, full_mb: overhead.memoryMb(), full_cpu_ms_per_s };
}

/** Times the lease's renewals as they reach a watcher. The start and the end of the watch bound gaps too. */
function watchLease({ cluster, nodeName }: Trial) {
  const seen = [performance.now()];
  const note = () => void seen.push(performance.now());
  const stopping = new AbortController();
  void listAndWatch(
    cluster.client,
    apiPath('coordination.k8s.io/v1', 'leases', 'kube-node-lease'),
    { replace() {}, drop() {}, put: note },
    { signal: stopping.signal, fieldSelector: `metadata.name=${nodeName}` },
  );
  return {
    close() {
      note();
      stopping.abort();
    },
    largestGapMs: () => Math.max(...seen.slice(1).map((time, index) => time - seen[index])),
  };
}
