// What follows the runner's pods and changes none: the log, the record of deleted pods, and the metrics.

import { errorMessage } from '../../errors/errors.js';
import { recordDeletedPod } from '../../explain/deleted-pods.js';
import type { PodView } from '../../pod-api/runner.js';
import { Histogram, type MetricFamily } from '../../server/prometheus.js';
import type { AgentModule, Context } from '../context.js';

/** Logs each phase that a pod enters. */
export function podLogModule({ logs }: Context): AgentModule {
  const log = logs.for('pods');
  return {
    name: 'pod-log',
    inputs: ['pods'],
    start(inputs) {
      const runner = inputs.get('pods');
      const phases = new Map<string, string | undefined>();
      const observe = ({ pod: { metadata }, status: { phase, reason, message }, dropped }: PodView): void => {
        if (dropped) return void phases.delete(metadata.uid);
        if (phases.get(metadata.uid) === phase) return;
        phases.set(metadata.uid, phase);
        const why = reason ? `: ${reason}: ${message}` : '';
        log.info(`pod ${metadata.namespace}/${metadata.name} is ${phase}${why}`);
      };
      runner.list().forEach(observe);
      return { close: runner.onChange(observe) };
    },
  };
}

/** Keeps the last view of each deleted pod, for `agent why`. */
export function departuresModule({ layout, logs }: Context): AgentModule {
  return {
    name: 'departures',
    inputs: ['pods'],
    start(inputs) {
      const runner = inputs.get('pods');
      const note = (view: PodView): void => {
        try {
          recordDeletedPod(layout, view);
        } catch (error) {
          logs.for('pods').warn(`cannot keep the last state of pod ${view.pod.metadata.name}: ${errorMessage(error)}`);
        }
      };
      const stopListening = runner.onChange((view) => {
        // A dropped pod changes several times while it stops. Only its last view is among the recently dropped.
        if (view.dropped && runner.recentlyDropped()[0]?.status === view.status) note(view);
      });
      return {
        // `agent play` ends as soon as its pods have stopped, before the runner has forgotten them.
        close() {
          stopListening();
          for (const view of runner.list()) if (view.dropped || view.pod.metadata.deletionTimestamp) note(view);
        },
      };
    },
  };
}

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
