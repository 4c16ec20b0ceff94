import type { PodView } from '../../pod-api/runner.js';
import { Histogram, type MetricFamily } from '../../server/prometheus.js';
import type { AgentModule } from '../context.js';

/** kubelet's bounds begin at half a second, by when nearly every pod here has started. */
const START_BOUNDS_SECONDS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];

/** Counts what cannot be told from the pods' present state. */
export function podMetricsModule(): AgentModule {
  const starts = new Histogram(START_BOUNDS_SECONDS);
  const output = (): MetricFamily[] => [
    {
      name: 'kubelet_pod_start_duration_seconds',
      help: 'From when the node first saw a pod until it was no longer pending.',
      type: 'histogram',
      samples: starts.samples(),
    },
    {
      name: 'kubelet_pod_worker_duration_seconds',
      help: "The same, under the name that alerts read: it is the work of kubelet's first sync of a pod.",
      type: 'histogram',
      samples: starts
        .samples()
        .map((sample) => ({ ...sample, labels: { operation_type: 'create', ...sample.labels } })),
    },
  ];
  return {
    name: 'pod-metrics',
    inputs: ['pods'],
    start(inputs) {
      const since = Date.now();
      const counted = new Set<string>();
      const observe = ({ pod, status, timeline, dropped }: PodView): void => {
        const { uid } = pod.metadata;
        if (dropped) return void counted.delete(uid);
        if (status.phase === 'Pending' || counted.has(uid)) return;
        counted.add(uid);
        // A pod that an earlier agent started, or one that was refused, has no start to time.
        const isNew = Date.parse(status.startTime ?? '') + 1000 > since;
        const seenAt = timeline[0]?.at;
        if (isNew && seenAt !== undefined && !status.reason) starts.observe((Date.now() - seenAt) / 1000);
      };
      return { output, close: inputs.get('pods').onChange(observe) };
    },
  };
}
