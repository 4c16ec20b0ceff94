import { UserError } from '../../errors/errors.js';
import { ownCgroup } from '../../host/cgroups.js';
import { sleep } from '../../time/timers.js';
import type { KernelFolders } from '../machine.js';
import { type RunningContainer, readCgroupFigures, readContainerFigures } from './cgroup.js';
import { getPageBytes, readCpuFigures, readNumaFigures, readSystemFigures } from './machine.js';
import { type Collector, type Metric, type MetricQuery, SUBJECT_FIELDS } from './metric.js';
import { Sampler } from './sampler.js';

/** Where metrics come from. */
export interface MetricsFetcher {
  /** The metric for each subject that has it. `cgroup` is needed for the names that end in `.cgroup`. */
  sample(name: string, cgroup?: string): Promise<Metric[]>;
  /** The names that have a value now, those of cgroups aside. */
  names(): Promise<string[]>;
}

export interface AggregateQuery extends MetricQuery {
  /** Only these pods; all unless given. */
  podUids?: string[];
  /** Only these processors; all unless given. */
  cpus?: number[];
  filter?: (metric: Metric) => boolean;
}

export type Aggregate = 'sum' | 'avg';

const ROUND_MS = 5000;

/** Reads /proc, /sys and cgroups, and only the part that a name needs. */
export function createKernelMetrics(
  folders: KernelFolders,
  containers: () => Promise<RunningContainer[]>,
): MetricsFetcher {
  const collectContainers: Collector = async () => {
    const pageBytes = getPageBytes(folders);
    return (await containers()).flatMap((container) => readContainerFigures(container, pageBytes));
  };
  const bySuffix = new Map([
    ['system', new Sampler(() => readSystemFigures(folders))],
    ['cpu', new Sampler(() => readCpuFigures(folders))],
    ['numa', new Sampler(() => readNumaFigures(folders))],
    ['container', new Sampler(collectContainers)],
  ]);
  return {
    async sample(name, path) {
      const suffix = name.slice(name.lastIndexOf('.') + 1);
      if (suffix !== 'cgroup') return (await bySuffix.get(suffix)?.sample(name)) ?? [];
      if (path === undefined) throw new UserError(`the metric ${name} is about a cgroup; give its path`);
      const cgroup = ownCgroup(path, `${folders.proc}/self`);
      return new Sampler(() => readCgroupFigures(path, cgroup, getPageBytes(folders))).sample(name);
    },
    // With no node to ask about containers, the machine still has its figures.
    names: async () =>
      (await Promise.all([...bySuffix.values()].map((sampler) => sampler.names().catch(() => [])))).flat(),
  };
}

/** Questions about metrics. Nothing is sampled but to answer one, or for a subscriber. */
export class Metrics {
  readonly #fetcher: MetricsFetcher;
  readonly #onError: (error: unknown) => void;
  readonly #extras: Sampler[] = [];
  readonly #subscriptions = new Set<{ query: MetricQuery; deliver: (metric: Metric) => void }>();

  /** `onError` gets the failures of subscribers' rounds. */
  constructor(fetcher: MetricsFetcher, onError: (error: unknown) => void) {
    this.#fetcher = fetcher;
    this.#onError = onError;
  }

  /** For each subject that has the metric and fits the query. */
  async list(query: MetricQuery): Promise<Metric[]> {
    const { name, cgroup } = query;
    const samples = await Promise.all([
      this.#fetcher.sample(name, cgroup),
      ...this.#extras.map((extra) => extra.sample(name)),
    ]);
    return samples
      .flat()
      .filter((metric) => SUBJECT_FIELDS.every((field) => (query[field] ?? metric[field]) === metric[field]));
  }

  /** Fails unless exactly one subject fits: what is not known is never zero. */
  async get(query: MetricQuery): Promise<Metric> {
    const [metric, ...others] = await this.list(query);
    if (!metric) throw new UserError(`there is no value for ${JSON.stringify(query)}`);
    if (others.length > 0)
      throw new UserError(`${others.length + 1} values match ${JSON.stringify(query)}; name one pod or container`);
    return metric;
  }

  /** Missing values are skipped. An average over containers divides by their pods. Fails if there is no value at all. */
  async aggregate(how: Aggregate, { podUids, cpus, filter, ...query }: AggregateQuery): Promise<Metric> {
    const metrics = (await this.list(query)).filter(
      (metric) =>
        (podUids?.includes(metric.podUid ?? '') ?? true) &&
        (cpus?.includes(metric.cpu ?? -1) ?? true) &&
        (filter?.(metric) ?? true),
    );
    if (metrics.length === 0) throw new UserError(`there is no value for ${JSON.stringify(query)}`);
    return { ...query, ...computeAggregate(how, metrics) };
  }

  async names(): Promise<string[]> {
    const names = await Promise.all([this.#fetcher, ...this.#extras].map((source) => source.names()));
    return [...new Set(names.flat())].sort();
  }

  /** Delivers each value that fits, every five seconds while the meta agent runs, until the returned function is called. */
  subscribe(query: MetricQuery, deliver: (metric: Metric) => void): () => void {
    const subscription = { query, deliver };
    this.#subscriptions.add(subscription);
    return () => this.#subscriptions.delete(subscription);
  }

  /** Its figures can then be asked for like any others. */
  addCollector(collect: Collector): void {
    this.#extras.push(new Sampler(collect));
  }

  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const rounds = [...this.#subscriptions].map(async (subscription) => {
        for (const metric of await this.list(subscription.query)) {
          if (this.#subscriptions.has(subscription) && !signal.aborted) subscription.deliver(metric);
        }
      });
      await Promise.all([sleep(ROUND_MS, signal), ...rounds.map((round) => round.catch(this.#onError))]);
    }
  }
}

export function computeAggregate(how: Aggregate, metrics: Metric[]): Pick<Metric, 'value' | 'time'> {
  const sum = metrics.reduce((total, { value }) => total + value, 0);
  const subjects = new Set(metrics.map((metric) => metric.podUid ?? metric)).size;
  return { value: how === 'sum' ? sum : sum / subjects, time: Math.max(...metrics.map(({ time }) => time)) };
}
