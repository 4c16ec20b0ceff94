import type { Activity } from '../../log/activity.js';
import { Counter, Histogram, type MetricFamily, MetricVector } from '../prometheus.js';

/** Prometheus's default buckets, and longer ones for pulls and stops. */
const SHORT_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];
const LONG_SECONDS = [...SHORT_SECONDS, 30, 60, 300, 600];

const createCounters = (): MetricVector<Counter> => new MetricVector(() => new Counter());
const createHistograms = (bounds: number[]): MetricVector<Histogram> => new MetricVector(() => new Histogram(bounds));

/** Adds up what the agent does, under kubelet's names. */
export class ActivityCounters {
  readonly #listPodUids: () => string[] | undefined;
  readonly #requests = createCounters();
  readonly #requestTimes = createHistograms(LONG_SECONDS);
  readonly #operations = createCounters();
  readonly #operationErrors = createCounters();
  readonly #operationTimes = createHistograms(LONG_SECONDS);
  readonly #relistTimes = new Histogram(LONG_SECONDS);
  readonly #evictions = createCounters();
  /** By pod UID, so that the failures that restart a container outlast it. */
  readonly #probes = new Map<string, { results: MetricVector<Counter>; times: MetricVector<Histogram> }>();

  /** `listPodUids` answers undefined while the pods cannot be listed. */
  constructor(listPodUids: () => string[] | undefined) {
    this.#listPodUids = listPodUids;
  }

  record(activity: Activity): void {
    switch (activity.kind) {
      case 'request': {
        const { method, code, seconds } = activity;
        const host = URL.canParse(activity.server) ? new URL(activity.server).host : '';
        this.#requests.get({ code: code ? String(code) : '<error>', host, method }).value += 1;
        return this.#requestTimes.get({ host, verb: method }).observe(seconds);
      }
      case 'runtime': {
        const labels = { operation_type: activity.operation };
        this.#operations.get(labels).value += 1;
        this.#operationErrors.get(labels).value += Number(activity.failed);
        return this.#operationTimes.get(labels).observe(activity.seconds);
      }
      case 'relist':
        return this.#relistTimes.observe(activity.seconds);
      case 'eviction':
        this.#evictions.get({ eviction_signal: activity.signal }).value += 1;
        return;
      case 'probe':
        return this.#recordProbe(activity);
    }
  }

  collectNodeMetrics(): MetricFamily[] {
    return [
      toFamily('counter', 'rest_client_requests_total', 'Requests to API servers, by status.', this.#requests),
      toFamily('histogram', 'rest_client_request_duration_seconds', 'How long those took.', this.#requestTimes),
      toFamily('counter', 'kubelet_runtime_operations_total', 'Calls of the runtime.', this.#operations),
      toFamily('counter', 'kubelet_runtime_operations_errors_total', 'Those that failed.', this.#operationErrors),
      toFamily('histogram', 'kubelet_runtime_operations_duration_seconds', 'How long they took.', this.#operationTimes),
      toFamily('histogram', 'kubelet_pleg_relist_duration_seconds', 'Listings of all containers.', this.#relistTimes),
      toFamily('counter', 'kubelet_evictions', 'Evicted pods, by what was short.', this.#evictions),
    ];
  }

  collectProbeMetrics(pods: { namespace: string; pod: string; uid: string }[]): MetricFamily[] {
    return [
      toFamily('counter', 'prober_probe_total', 'Probes, by result.', {
        samples: () =>
          pods.flatMap(
            ({ uid, ...labels }) => this.#probes.get(uid)?.results.samples({ ...labels, pod_uid: uid }) ?? [],
          ),
      }),
      toFamily('histogram', 'prober_probe_duration_seconds', 'How long probes took.', {
        samples: () => pods.flatMap(({ uid, ...labels }) => this.#probes.get(uid)?.times.samples(labels) ?? []),
      }),
    ];
  }

  #recordProbe({ podUid, container, type, passed, seconds }: Activity & { kind: 'probe' }): void {
    let probes = this.#probes.get(podUid);
    if (!probes) {
      this.#forgetDepartedPods();
      probes = { results: createCounters(), times: createHistograms(SHORT_SECONDS) };
      this.#probes.set(podUid, probes);
    }
    const labels = { container, probe_type: type };
    const verdict = passed ? 'successful' : 'failed';
    probes.results.get({ ...labels, result: passed === undefined ? 'unknown' : verdict }).value += 1;
    probes.times.get(labels).observe(seconds);
  }

  #forgetDepartedPods(): void {
    const present = new Set(this.#listPodUids() ?? this.#probes.keys());
    for (const uid of this.#probes.keys()) if (!present.has(uid)) this.#probes.delete(uid);
  }
}

function toFamily(type: MetricFamily['type'], name: string, help: string, of: Pick<Counter, 'samples'>): MetricFamily {
  return { name, help, type, samples: of.samples() };
}
