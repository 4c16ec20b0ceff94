import { EventEmitter, once, setMaxListeners } from 'node:events';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Duplex, Writable } from 'node:stream';
import { errorMessage } from '../errors/errors.js';
import type { Pod } from '../kube/types.js';
import { list, listAndWatch, type WatchListener } from '../kube/watch.js';
import type { PodUse } from '../pod-api/hooks.js';
import { hasFinished } from '../pod-api/pod.js';
import type { PodFailure } from '../pod-api/record.js';
import {
  type LogOptions,
  PodAccessError,
  type PodRunner,
  type PodView,
  type RunningPod,
  STOPPED,
  type Target,
} from '../pod-api/runner.js';
import type { PodListener, PodSource } from '../pod-api/source.js';
import { LogRotator } from '../runtime/log-rotator.js';
import type { ProcessStreams } from '../streams/contract.js';
import { Semaphore } from '../time/semaphore.js';
import type { PodAccess } from './access.js';
import { Backend } from './backend.js';
import { fitLabel, getOrigin, getPodUid, toLabelSelector } from './marks.js';
import type { ForwardingOptions } from './options.js';
import { removeOrphans } from './orphans.js';
import { Records } from './records.js';
import { Reporter } from './reporter.js';
import { Forwarder, type ForwarderDeps } from './worker.js';

const MOST_DROPPED = 50;

/** Runs each pod as a backing pod in another cluster, and passes back what becomes of it. */
export class ForwardingRunner implements PodRunner {
  readonly #closing = new AbortController();
  readonly #deps: ForwarderDeps;
  readonly #workers = new Map<string, Forwarder>();
  readonly #backingPods = new Map<string, Pod>();
  readonly #dropped: PodView[] = [];
  /** `view` for a pod's change; `progress` when a backing pod changes or a worker ends. */
  readonly #events = new EventEmitter().setMaxListeners(0);
  /** One at a time, so that no orphan's log is copied twice at once. */
  readonly #orphanRemovals = new Semaphore(1);
  #watching: Promise<void> | undefined;
  #problem: string | undefined;

  constructor(options: ForwardingOptions) {
    const { signal } = this.#closing;
    const { collectLogs, layout, log } = options;
    setMaxListeners(0, signal);
    this.#deps = {
      options,
      signal,
      backend: new Backend(options, signal),
      records: new Records(join(layout.state, 'forwarded')),
      backingPods: this.#backingPods,
      rotator: collectLogs && new LogRotator(collectLogs, async (path) => appendFileSync(path, ''), log),
      onGone: (uid) => {
        this.#workers.delete(uid);
        this.#events.emit('progress');
      },
    };
  }

  /** Finds this node's backing pods, and fails if the other cluster will not list them. */
  async open(): Promise<void> {
    const { backend, signal, options } = this.#deps;
    const labelSelector = toLabelSelector({
      ...backend.marks.owner,
      [backend.marks.nodeLabel]: fitLabel(options.node().name),
    });
    const { items, resourceVersion } = await list<Pod>(backend.client, backend.path('pods'), { labelSelector, signal });
    const listener = this.#createBackingListener();
    listener.replace(items);
    this.#watching = listAndWatch(backend.client, backend.path('pods'), listener, {
      labelSelector,
      resourceVersion,
      signal,
    });
  }

  /** Why the other cluster cannot be followed at this moment. */
  problem(): string | undefined {
    return this.#problem;
  }

  connect(source: PodSource): PodListener {
    const put = (pod: Pod): void => {
      const worker = this.#workers.get(pod.metadata.uid) ?? this.#createWorker(pod, source);
      worker.reporter.pod = pod;
      worker.reporter.source = source;
      worker.wake();
    };
    return {
      put,
      drop: (uid) => this.#drop(uid),
      replace: (pods) => {
        const listed = new Set(pods.map(({ metadata }) => metadata.uid));
        for (const [uid, { reporter }] of this.#workers) {
          if (reporter.source.name === source.name && !listed.has(uid)) this.#drop(uid);
        }
        for (const pod of pods) put(pod);
        void this.#orphanRemovals.take(() => removeOrphans(source.name, (uid) => this.#workers.has(uid), this.#deps));
      },
    };
  }

  list(): PodView[] {
    return Array.from(this.#workers.values(), ({ reporter }) => reporter.view).filter(({ dropped }) => !dropped);
  }

  async listRunning(source: string): Promise<RunningPod[]> {
    return [...this.#backingPods].flatMap(([uid, backing]) => {
      const origin = getOrigin(backing);
      if (origin?.source !== source || hasFinished(backing.status)) return [];
      return [{ uid, namespace: origin.namespace, name: origin.name }];
    });
  }

  findSource(podUid: string): PodSource | undefined {
    return this.#workers.get(podUid)?.reporter.source;
  }

  recentlyDropped(): PodView[] {
    return [...this.#dropped];
  }

  onChange(listener: (view: PodView) => void): () => void {
    this.#events.on('view', listener);
    return () => void this.#events.off('view', listener);
  }

  checkAccess(podUid: string, use: PodUse): void {
    for (const hooks of this.#deps.options.hooks ?? []) hooks.checkAccess?.(podUid, use);
  }

  async logs({ podUid, container }: Target, options: LogOptions, out: Writable, signal: AbortSignal): Promise<void> {
    await (await this.#access(podUid)).logs(container, options, out, signal);
  }

  async exec(
    { podUid, container }: Target,
    command: string[],
    streams: ProcessStreams,
    signal: AbortSignal,
  ): Promise<number> {
    return (await this.#access(podUid)).command(container, command, streams, signal);
  }

  async attach({ podUid, container }: Target, streams: ProcessStreams, signal: AbortSignal): Promise<void> {
    await (await this.#access(podUid)).command(container, undefined, streams, signal);
  }

  async dial(podUid: string, port: number): Promise<Duplex> {
    return (await this.#access(podUid)).dial(port);
  }

  evict(podUid: string, message: string): Promise<void> {
    return this.#fail(podUid, { reason: 'Evicted', message });
  }

  stop(podUid: string): Promise<void> {
    return this.#fail(podUid, STOPPED);
  }

  async #fail(podUid: string, verdict: PodFailure): Promise<void> {
    const worker = this.#workers.get(podUid);
    if (!worker || hasFinished(worker.reporter.status)) return;
    worker.fail(verdict);
    await this.#until(() => !worker.backing || hasFinished(worker.backing.status));
  }

  async drain(): Promise<void> {
    for (const uid of this.#workers.keys()) this.#drop(uid);
    await this.#until(() => this.#workers.size === 0);
  }

  async close(): Promise<void> {
    this.#closing.abort();
    this.#events.emit('progress');
    await Promise.all(Array.from(this.#workers.values(), (worker) => worker.close()));
    await this.#watching;
    await this.#deps.rotator?.close();
  }

  #createWorker(pod: Pod, source: PodSource): Forwarder {
    const announce = (view: PodView): unknown => this.#events.emit('view', view);
    const reporter = new Reporter(pod, source, () => this.#deps.options.node().ip, announce);
    const worker = new Forwarder(reporter, this.#deps);
    this.#workers.set(pod.metadata.uid, worker);
    announce(reporter.view);
    return worker;
  }

  #drop(uid: string): void {
    const worker = this.#workers.get(uid);
    if (!worker || worker.reporter.dropped) return;
    worker.reporter.dropped = true;
    if (this.#dropped.unshift(worker.reporter.view) > MOST_DROPPED) this.#dropped.pop();
    this.#events.emit('view', worker.reporter.view);
    worker.wake();
  }

  #createBackingListener(): WatchListener<Pod> {
    const { backend, options } = this.#deps;
    const getUid = (backing: Pod): string => getPodUid(backing, backend.marks);
    const changed = (uid: string): void => {
      this.#workers.get(uid)?.wake();
      this.#events.emit('progress');
    };
    return {
      replace: (pods) => {
        this.#backingPods.clear();
        for (const backing of pods) this.#backingPods.set(getUid(backing), backing);
        for (const uid of this.#workers.keys()) changed(uid);
      },
      put: (backing) => {
        this.#backingPods.set(getUid(backing), backing);
        changed(getUid(backing));
      },
      drop: (backing) => {
        this.#backingPods.delete(getUid(backing));
        changed(getUid(backing));
      },
      connected: () => {
        this.#problem = undefined;
      },
      failed: (error, failures) => {
        // One failure is routine, and must not take the node out of service.
        if (failures !== 3) return;
        this.#problem = `the other cluster does not answer: ${errorMessage(error)}`;
        options.log.warn(this.#problem);
      },
    };
  }

  async #until(isDone: () => boolean): Promise<void> {
    while (!isDone() && !this.#closing.signal.aborted) await once(this.#events, 'progress');
  }

  async #access(podUid: string): Promise<PodAccess> {
    const worker = this.#workers.get(podUid);
    if (!worker) throw new PodAccessError('NotFound', `no pod with the UID ${podUid} is on this node`);
    return new (await import('./access.js')).PodAccess(worker, this.#deps);
  }
}
