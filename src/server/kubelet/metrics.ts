import { errorMessage } from '../../errors/errors.js';
import type { Sample } from '../../meta/usage.js';
import type { MetricFamily } from '../prometheus.js';
import { usageOfPods } from './pod-usage.js';
import type { ServedNode } from './route.js';

interface Series {
  labels?: Record<string, string>;
  usage: Sample;
}

/** What metrics-server scrapes. */
export async function resourceMetrics(served: ServedNode): Promise<MetricFamily[]> {
  const measured = await usageOfPods(served).catch((error: unknown) => {
    served.log.warn(`cannot measure the containers: ${errorMessage(error)}`);
    return undefined;
  });
  const pods = (measured ?? []).map(({ pod: { metadata }, total, containers }) => ({
    labels: { namespace: metadata.namespace, pod: metadata.name },
    usage: total,
    containers,
  }));
  const containers = pods.flatMap((pod) =>
    pod.containers.map(({ name, ...rest }) => ({ labels: { container: name, ...pod.labels }, ...rest })),
  );
  return [
    ...usageFamilies('container', containers),
    {
      name: 'container_start_time_seconds',
      type: 'gauge',
      help: 'When the container started, since the epoch.',
      samples: containers.flatMap(({ labels, startTime }) =>
        startTime ? [{ labels, value: Date.parse(startTime) / 1000 }] : [],
      ),
    },
    ...usageFamilies('node', [{ usage: served.usage.node() }]),
    ...usageFamilies('pod', pods),
    {
      name: 'resource_scrape_error',
      type: 'gauge',
      help: '1 if the containers could not be measured.',
      samples: [{ value: measured ? 0 : 1 }],
    },
  ];
}

function usageFamilies(subject: string, series: Series[]): MetricFamily[] {
  return [
    {
      name: `${subject}_cpu_usage_seconds_total`,
      type: 'counter',
      help: `Processor time that the ${subject} has used.`,
      samples: series.map(({ labels, usage }) => ({ labels, value: usage.cpuUsageNs / 1e9, at: usage.sampledAt })),
    },
    {
      name: `${subject}_memory_working_set_bytes`,
      type: 'gauge',
      help: `Memory that the ${subject} uses, less inactive file pages.`,
      samples: series.map(({ labels, usage }) => ({
        labels,
        value: usage.memory.workingSetBytes,
        at: usage.sampledAt,
      })),
    },
  ];
}
