import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { errorMessage, UserError } from '../../errors/errors.js';
import type { Pod, PodStatus } from '../../kube/types.js';
import { allContainers } from '../../pod-api/pod.js';
import type { PodListener } from '../../pod-api/source.js';
import { getLogDirectory } from '../../pods/logs/folders.js';
import { markVerbatim } from '../../runtime/verbatim-log.js';
import { LONGEST_TIMER_MS } from '../../time/timers.js';
import { listPods, type WorkloadRecords } from '../workloads/record.js';
import { Tracker } from '../workloads/tracker.js';
import type { DeclaredWorkload } from '../workloads/workload.js';
import { createPod, type Declared, isWorkload, markDeleted } from './declared.js';
import { LocalObjects, type LocalObjectsOptions } from './objects.js';
import type { PlayEvent } from './play-protocol.js';

export interface RunningPlayOptions extends LocalObjectsOptions {
  nodeName: string;
}

/** One fixed set of manifests, run for a caller who waits. Nothing of it is stored. */
export class RunningPlay {
  readonly objects: LocalObjects;
  readonly tell: (news: PlayEvent) => void;
  readonly #options: RunningPlayOptions;
  readonly #listener: PodListener;
  readonly #tracker: Tracker;
  readonly #workloads = new Map<string, DeclaredWorkload>();
  /** By UID: the pods that are no workload's, and all that the node has been given. */
  readonly #barePods = new Map<string, Pod>();
  #given = new Map<string, Pod>();
  #records: WorkloadRecords = {};
  #timer: NodeJS.Timeout | undefined;
  #isStopping = false;
  #end: (() => void) | undefined;

  constructor(
    declared: Declared[],
    listener: PodListener,
    tell: (news: PlayEvent) => void,
    options: RunningPlayOptions,
  ) {
    this.tell = tell;
    this.#options = options;
    this.#listener = listener;
    this.#tracker = new Tracker(options.nodeName);
    this.objects = new LocalObjects(`play-${randomUUID()}`, options);
    this.objects.replace(new Map(declared.map((it) => [it.key, it])));
    for (const it of declared) {
      if (isWorkload(it)) this.#workloads.set(it.key, it);
      if (it.kind !== 'Pod') continue;
      const pod = createPod(it.object, options.nodeName);
      this.#barePods.set(pod.metadata.uid, pod);
    }
  }

  /** Resolves once it was stopped and its pods are gone, or it was abandoned. */
  async run(): Promise<void> {
    try {
      await this.objects.serve();
      if (this.objects.serviceFaults.length > 0) throw new UserError(this.objects.serviceFaults.join('\n'));
      await new Promise<void>((resolve) => {
        this.#end = resolve;
        this.#sync();
      });
    } finally {
      this.objects.replace(new Map());
      await this.objects.serve();
    }
  }

  has(uid: string): boolean {
    return this.#given.has(uid);
  }

  /** Deletes its pods gracefully. */
  stop(): void {
    this.#isStopping = true;
    this.#workloads.clear();
    for (const [uid, pod] of this.#barePods) {
      if (this.has(uid)) this.#barePods.set(uid, markDeleted(pod));
      else this.#barePods.delete(uid);
    }
    this.#syncAfter(0);
  }

  /** Leaves its pods for the next node to remove. */
  abandon(): void {
    this.stop();
    this.#finish();
  }

  report(uid: string, status: PodStatus): void {
    this.tell({ uid, status });
    this.#tracker.report(uid, status);
    if (!this.#barePods.has(uid)) this.#syncAfter(0);
  }

  finishDeletion(uid: string): void {
    this.#barePods.delete(uid);
    this.#tracker.finishDeletion(uid);
    this.#syncAfter(0);
  }

  /** Always deferred, since the change is reported from inside the runner's own call. */
  #syncAfter(ms: number): void {
    clearTimeout(this.#timer);
    if (this.#end) this.#timer = setTimeout(() => this.#sync(), Math.min(ms, LONGEST_TIMER_MS));
  }

  #sync(): void {
    const [earlier, given] = [this.#records, this.#given];
    this.#records = this.#tracker.reconcile(this.#workloads, earlier);
    if (this.#tracker.wakeAt) this.#syncAfter(this.#tracker.wakeAt - Date.now());
    this.#given = new Map(
      [...this.#barePods.values(), ...listPods(this.#records)].map((pod) => [pod.metadata.uid, pod]),
    );

    for (const uid of given.keys()) {
      if (this.has(uid)) continue;
      this.tell({ uid, stage: 'gone' });
      this.#listener.drop(uid);
    }
    for (const [uid, pod] of this.#given) {
      const before = given.get(uid);
      if (!before) this.#announce(pod);
      else if (pod.metadata.deletionTimestamp === before.metadata.deletionTimestamp) continue;
      else this.tell({ uid, stage: 'stopping' });
      this.#listener.put(pod);
    }
    for (const [key, { kind, jobs }] of Object.entries(this.#records)) {
      const result = kind === 'Job' && !this.#isStopping && !earlier[key]?.jobs[0]?.result && jobs[0]?.result;
      if (result) this.tell({ job: key, result });
    }
    if (this.#isStopping && this.#given.size === 0) this.#finish();
  }

  #announce(pod: Pod): void {
    const logFolder = getLogDirectory(this.#options.layout, pod);
    try {
      for (const { name } of allContainers(pod.spec)) markVerbatim(join(logFolder, name));
      this.tell({ pod, logFolder });
    } catch (error) {
      this.tell({ error: `cannot keep the output of pod ${pod.metadata.name}: ${errorMessage(error)}` });
    }
  }

  #finish(): void {
    clearTimeout(this.#timer);
    this.#end?.();
    this.#end = undefined;
  }
}
