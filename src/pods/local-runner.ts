import { join } from 'node:path';
import type { Duplex, Writable } from 'node:stream';
import type { Logger } from 'pino';
import { checkFit } from '../admission/fit.js';
import { isPlainName } from '../admission/names.js';
import type { AdmissionPolicy } from '../admission/policy.js';
import { errorMessage } from '../errors/errors.js';
import { listIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import type { Pod } from '../kube/types.js';
import type { NodeHooks, PodUse } from '../pod-api/hooks.js';
import type { ImagePolicy, Plugin } from '../pod-api/plugin.js';
import { hasFinished } from '../pod-api/pod.js';
import { isLive } from '../pod-api/record.js';
import {
  type LogOptions,
  type NodeFacts,
  PodAccessError,
  type PodRunner,
  type PodView,
  type RunningPod,
  STOPPED,
  type StopOptions,
  type Target,
} from '../pod-api/runner.js';
import { absentSource, type PodListener, type PodSource } from '../pod-api/source.js';
import type { Runtime } from '../runtime/contract.js';
import type { ProcessStreams } from '../streams/contract.js';
import type { Backoff } from '../time/backoff.js';
import { Cleaner } from './cleaner.js';
import { type SetupSettings } from './config/settings.js';
import { createPodSetups } from './config/setups.js';
import { getRunningId, writeLogs } from './local-access.js';
import { NodePorts } from './probes/node-ports.js';
import { Checkpoint } from './worker/checkpoint.js';
import type { WorkerDeps } from './worker/context.js';
import { createInitialRecord } from './worker/initial-record.js';
import { PodWorker } from './worker/worker.js';

export interface LocalRunnerOptions {
  runtime: Runtime;
  layout: Layout;
  node(): NodeFacts;
  plugins: Plugin[];
  hooks?: readonly NodeHooks[];
  policy: AdmissionPolicy;
  /** Whether a pod is refused for lack of room or for its placement, as kubelet would; true unless given. */
  checksFit?: boolean;
  imagePolicy?: ImagePolicy;
  setup: SetupSettings;
  restartBackoff: Backoff;
  log: Logger;
}

/** The safety net under the runtime's events. */
const RELIST_MS = 30_000;
const KEPT_DROPPED = 50;

/** Runs pods on this machine, with a worker for each. */
export class LocalRunner implements PodRunner {
  readonly #options: LocalRunnerOptions;
  readonly #deps: WorkerDeps;
  readonly #cleaner: Cleaner;
  readonly #workers = new Map<string, PodWorker>();
  /** Pods from before a restart that have no worker yet. */
  readonly #unclaimed = new Map<string, Checkpoint>();
  readonly #sources = new Map<string, PodSource>();
  readonly #removals = new Map<string, Promise<void>>();
  readonly #dropped: PodView[] = [];
  readonly #listeners = new Set<(view: PodView) => void>();
  #stopFollowing: (() => void) | undefined;

  constructor(options: LocalRunnerOptions) {
    const { runtime, layout, plugins, policy, imagePolicy, log } = options;
    const node = (): NodeFacts => options.node();
    this.#options = options;
    const isWanted = (uid: string): boolean => this.#workers.has(uid) || this.#unclaimed.has(uid);
    this.#cleaner = new Cleaner({
      parent: layout.pods,
      runtime,
      nodePlugins: options.setup.nodePlugins,
      isWanted,
      log,
    });
    this.#deps = {
      runtime,
      node,
      imagePolicy,
      log,
      nodePorts: new NodePorts(runtime),
      setups: createPodSetups({ ...options.setup, layout, node, plugins, policy, log }),
      backoff: options.restartBackoff,
      policy,
      plugins,
      hooks: options.hooks ?? [],
      checkFit: (pod) => {
        if (options.checksFit !== false) checkFit(pod, this.#occupants(), node());
      },
      unreportedPods: () => [...this.#workers.values()].filter((worker) => !worker.hasEverReported).length,
      changed: (view) => this.#announce(view),
    };
  }

  /** Reads the checkpoints, and begins to follow the runtime. */
  async open(): Promise<void> {
    const { layout, runtime } = this.#options;
    for (const uid of listIfPresent(layout.pods)) {
      const checkpoint = Checkpoint.load(join(layout.pods, uid));
      if (checkpoint) this.#unclaimed.set(uid, checkpoint);
    }
    const relisting = setInterval(() => void this.#relist(), RELIST_MS).unref();
    const stopListening = runtime.onChange(({ podUid }) => {
      if (podUid) this.#workers.get(podUid)?.runtimeChanged();
      else for (const worker of this.#workers.values()) worker.wake();
    });
    this.#stopFollowing = () => {
      clearInterval(relisting);
      stopListening();
    };
  }

  connect(source: PodSource): PodListener {
    this.#sources.set(source.name, source);
    for (const [uid, worker] of this.#workers) {
      if (worker.record.source !== source.name || this.#removals.has(uid)) continue;
      worker.close();
      this.#unclaimed.set(uid, worker.checkpoint);
    }
    for (const [uid, checkpoint] of this.#unclaimed) {
      if (checkpoint.record.source !== source.name) continue;
      this.#unclaimed.delete(uid);
      this.#addWorker(uid, new PodWorker(this.#deps, source, checkpoint));
    }
    return {
      put: (pod) => this.#put(source, pod),
      drop: (uid) => void this.#drop(uid, false),
      replace: (pods) => {
        const listed = new Set(pods.map(({ metadata }) => metadata.uid));
        for (const [uid, worker] of this.#workers)
          if (worker.record.source === source.name && !listed.has(uid)) void this.#drop(uid, false);
        // Where room is short, it goes to those who asked first.
        const created = ({ metadata }: Pod): string => metadata.creationTimestamp ?? '';
        for (const pod of pods.toSorted((a, b) => Number(created(a) > created(b)) - Number(created(a) < created(b))))
          this.#put(source, pod);
      },
    };
  }

  /**
   * Watches the pods whose sources have not connected, so that they are listed, hold their room and can be stopped.
   * Those of which this runtime has nothing are left out: they have ended, or run on another runtime.
   */
  async watchOrphans(): Promise<void> {
    if (this.#unclaimed.size === 0) return;
    const present = new Set((await this.#options.runtime.listSandboxes()).map(({ pod }) => pod.uid));
    if (!this.#stopFollowing) return;
    for (const [uid, checkpoint] of this.#unclaimed) {
      if (!present.has(uid)) continue;
      this.#unclaimed.delete(uid);
      this.#addWorker(uid, new PodWorker(this.#deps, absentSource(checkpoint.record.source), checkpoint, true));
    }
  }

  list(): PodView[] {
    const views = [...this.#workers.values()].map((worker) => worker.view);
    return views.filter(({ orphaned, status }) => !(orphaned && hasFinished(status)));
  }

  async listRunning(source: string): Promise<RunningPod[]> {
    const records = [...this.#unclaimed.values(), ...this.#workers.values()]
      .map(({ record }) => record)
      .filter((record) => record.source === source);
    if (records.length === 0) return [];
    const containers = await this.#options.runtime.listContainers();
    const up = new Set(containers.filter(({ state }) => state.is === 'running').map(({ id }) => id));
    return records
      .filter(({ runs }) => Object.values(runs).some(({ id }) => up.has(id)))
      .map(({ pod: { metadata, spec } }) => {
        const { uid, namespace, name } = metadata;
        return { uid, namespace, name, nodeName: spec.nodeName };
      });
  }

  findSource(podUid: string): PodSource | undefined {
    return this.#sources.get(this.#worker(podUid).record.source);
  }

  recentlyDropped(): PodView[] {
    return [...this.#dropped];
  }

  onChange(listener: (view: PodView) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  checkAccess(podUid: string, use: PodUse): void {
    for (const hooks of this.#deps.hooks) hooks.checkAccess?.(podUid, use);
  }

  async logs({ podUid, container }: Target, options: LogOptions, out: Writable, signal: AbortSignal): Promise<void> {
    const view =
      this.#dropped.find(({ pod }) => pod.metadata.uid === podUid && !this.#workers.has(podUid)) ??
      this.#worker(podUid).view;
    await writeLogs(this.#options.layout, this, { view, container, options, out, signal });
  }

  async exec(
    { podUid, container }: Target,
    command: string[],
    streams: ProcessStreams,
    signal: AbortSignal,
  ): Promise<number> {
    return this.#options.runtime.exec(getRunningId(this.#worker(podUid).view, container), command, streams, signal);
  }

  async attach({ podUid, container }: Target, streams: ProcessStreams, signal: AbortSignal): Promise<void> {
    await this.#options.runtime.attach(getRunningId(this.#worker(podUid).view, container), streams, signal);
  }

  async dial(podUid: string, port: number): Promise<Duplex> {
    const { sandboxId, record } = this.#worker(podUid);
    if (!sandboxId) throw new PodAccessError('NotReady', `pod "${record.pod.metadata.name}" is not running`);
    return this.#options.runtime.dial(sandboxId, port);
  }

  async evict(podUid: string, message: string): Promise<void> {
    await this.#workers.get(podUid)?.evict(message);
  }

  async stop(podUid: string, options?: StopOptions): Promise<void> {
    await this.#worker(podUid).stop(options?.verdict ?? STOPPED, options?.maxGraceMs);
  }

  async drain(): Promise<void> {
    const own = [...this.#workers].filter(([, worker]) => !worker.isOrphaned);
    await Promise.all(own.map(([uid]) => this.#drop(uid, true)));
  }

  /** Removes what no checkpoint explains and no source wants. Call it once every source has listed its pods. */
  sweepOrphans(): Promise<void> {
    return this.#cleaner.sweep();
  }

  async close(): Promise<void> {
    this.#stopFollowing?.();
    this.#stopFollowing = undefined;
    this.#cleaner.close();
    for (const worker of this.#workers.values()) worker.close();
    await this.#deps.setups.close();
  }

  #put(source: PodSource, pod: Pod): void {
    const { uid } = pod.metadata;
    const known = this.#workers.get(uid);
    const removal = this.#removals.get(uid);
    // A finished job whose manifest has come back returns under its UID.
    if (removal && hasFinished(pod.status)) return void removal.then(() => this.#put(source, pod));
    if (known && !known.isOrphaned) return known.update(pod);
    if (known) {
      known.close();
      this.#unclaimed.set(uid, known.checkpoint);
    }
    // A pod that passes from one source to another keeps its history.
    const checkpoint =
      this.#unclaimed.get(uid) ??
      new Checkpoint(join(this.#options.layout.pods, uid), createInitialRecord(pod, source.name, Date.now()));
    if (this.#unclaimed.delete(uid)) checkpoint.update({ source: source.name, pod });
    this.#addWorker(uid, new PodWorker(this.#deps, source, checkpoint));
  }

  #addWorker(uid: string, worker: PodWorker): void {
    this.#workers.set(uid, worker);
    this.#announce(worker.view);
  }

  #drop(uid: string, gently: boolean): Promise<void> {
    const worker = this.#workers.get(uid);
    if (!worker) return Promise.resolve();
    const stopping = worker.drop(gently);
    const removal = this.#removals.get(uid) ?? stopping.then(() => this.#forget(uid, worker));
    this.#removals.set(uid, removal);
    return removal;
  }

  async #forget(uid: string, worker: PodWorker): Promise<void> {
    worker.close();
    // Admission may never have checked the UID, and a pod that lost its checkpoint has a folder even so.
    if (isPlainName(uid)) await this.#cleaner.removeFolder(uid);
    this.#workers.delete(uid);
    this.#removals.delete(uid);
    if (this.#dropped.unshift(worker.view) > KEPT_DROPPED) this.#dropped.pop();
    this.#announce(worker.view);
  }

  async #relist(): Promise<void> {
    const { runtime, log } = this.#options;
    try {
      await this.watchOrphans();
      const [sandboxes, containers] = await Promise.all([runtime.listSandboxes(), runtime.listContainers()]);
      const up = new Set(
        [...sandboxes.filter(({ ready }) => ready), ...containers.filter(({ state }) => state.is === 'running')].map(
          ({ id }) => id,
        ),
      );
      for (const worker of this.#workers.values()) {
        if (Object.values(worker.record.runs).some((run) => isLive(run) && !(up.has(run.id) && up.has(run.sandboxId))))
          worker.wake();
      }
    } catch (error) {
      log.debug(`cannot list the runtime's containers: ${errorMessage(error)}`);
    }
  }

  #occupants(): { pod: Pod; isLeaving: boolean }[] {
    return [...this.#workers.values()]
      .filter((worker) => worker.record.admitted && !hasFinished(worker.status))
      .map(({ record, isLeaving }) => ({ pod: record.pod, isLeaving }));
  }

  #worker(podUid: string): PodWorker {
    const worker = this.#workers.get(podUid);
    if (!worker) throw new PodAccessError('NotFound', `the pod ${podUid} is not on this node`);
    return worker;
  }

  #announce(view: PodView): void {
    for (const listener of this.#listeners) listener(view);
  }
}
