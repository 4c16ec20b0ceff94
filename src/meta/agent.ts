import type { Node, Pod } from '../kube/types.js';
import { Cached, CachedResource, type CustomResource, type Fetcher, type ResourceFetcher } from './cached.js';
import { describeMachine, KERNEL_FOLDERS, type KernelFolders, type Machine } from './machine.js';
import type { RunningContainer } from './metrics/cgroup.js';
import { createKernelMetrics, Metrics, type MetricsFetcher } from './metrics/metrics.js';
import { Pods } from './pods.js';

/** The parts of a meta agent that can be replaced. */
export interface Fetchers {
  pods: Fetcher<Pod[]>;
  node: Fetcher<Node>;
  /** The node's configuration, in the words of a KubeletConfiguration. */
  config: Fetcher<Record<string, unknown>>;
  metrics: MetricsFetcher;
  /** Katalyst's CustomNodeResource. */
  cnr: ResourceFetcher;
  /** Katalyst's CustomNodeConfig. */
  cnc: ResourceFetcher;
}

/** How to ask the owner of each fact. */
export interface Sources {
  pods(): Promise<Pod[]>;
  containers(): Promise<RunningContainer[]>;
  node(): Promise<Node>;
  /** The Node as it was last seen, for when the API server is away at the first question. */
  knownNode?: Node;
  config(): Promise<Record<string, unknown>>;
  cnr(): Promise<CustomResource>;
  cnc(): Promise<CustomResource>;
}

export interface MetaOptions {
  /** How long the list of pods is kept; 30 s unless given. */
  podTtlMs?: number;
  /** How long the two custom resources are kept; 15 s unless given. */
  resourceTtlMs?: number;
  /** Gets the failures that have no caller: those of listeners, subscribers and their rounds. */
  onError?: (error: unknown) => void;
  /** In place of /proc and /sys. */
  folders?: KernelFolders;
}

/** What this node is, runs and uses. It answers whether or not it runs; running only serves listeners and subscribers. */
export class MetaAgent {
  /** Read once. */
  readonly machine: Machine;
  readonly pods = new Pods({ read: (options) => this.#fetchers.pods.read(options) });
  readonly metrics: Omit<Metrics, 'run'>;
  readonly #metrics: Metrics;
  #fetchers: Fetchers;
  #hasRun = false;

  constructor(sources: Sources, options: MetaOptions = {}) {
    const { podTtlMs = 30_000, resourceTtlMs = 15_000, onError = () => {}, folders = KERNEL_FOLDERS } = options;
    this.machine = describeMachine(folders);
    this.#fetchers = {
      pods: new Cached(() => sources.pods(), podTtlMs),
      node: new Cached(() => sources.node(), 0, sources.knownNode),
      config: new Cached(() => sources.config(), 0),
      metrics: createKernelMetrics(folders, () => sources.containers()),
      cnr: new CachedResource(() => sources.cnr(), resourceTtlMs, onError),
      cnc: new CachedResource(() => sources.cnc(), resourceTtlMs, onError),
    };
    const current: MetricsFetcher = {
      sample: (name, cgroup) => this.#fetchers.metrics.sample(name, cgroup),
      names: () => this.#fetchers.metrics.names(),
    };
    this.#metrics = new Metrics(current, onError);
    this.metrics = this.#metrics;
  }

  get node(): Fetchers['node'] {
    return this.#fetchers.node;
  }

  get config(): Fetchers['config'] {
    return this.#fetchers.config;
  }

  get cnr(): ResourceFetcher {
    return this.#fetchers.cnr;
  }

  get cnc(): ResourceFetcher {
    return this.#fetchers.cnc;
  }

  /** Puts other fetchers in place of these. Once it has been run, it changes nothing and returns false. */
  replace(fetchers: Partial<Fetchers>): boolean {
    if (!this.#hasRun) this.#fetchers = { ...this.#fetchers, ...fetchers };
    return !this.#hasRun;
  }

  /** Runs until `signal` aborts. A second call returns at once. */
  async run(signal: AbortSignal): Promise<void> {
    if (this.#hasRun) return;
    this.#hasRun = true;
    await Promise.all([this.#metrics.run(signal), this.cnr.run?.(signal), this.cnc.run?.(signal)]);
  }
}
