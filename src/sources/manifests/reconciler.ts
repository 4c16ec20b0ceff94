import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import type { Pod, PodStatus } from '../../kube/types.js';
import { hasFinished } from '../../pod-api/pod.js';
import { listOwnedPods, type WorkloadRecords } from '../workloads/record.js';
import { Tracker } from '../workloads/tracker.js';
import type { DeclaredWorkload } from '../workloads/workload.js';
import type { Contents } from './catalog.js';
import { createPod, type Declared, getObjectKey, isWorkload, markDeleted } from './declared.js';
import { type Entry, type Ledger, readLedger, writeLedger } from './ledger.js';
import { RecreateBackoff } from './recreate-backoff.js';
import { createTombstone, keepNewest, restore } from './tombstones.js';

export interface ReconcilerOptions {
  ledgerPath: string;
  /** For objects that name none. */
  namespace: string;
  nodeName: string;
  amendPod?: (pod: Pod) => Pod;
  /** Asks for another round soon. */
  wake(): void;
  log: Logger;
}

/** Undefined until the folder has been read. */
type DeclaredObjects = Contents['objects'] | undefined;

/** Owns a folder's ledger: it decides which pods there are, from the manifests and from what the node reports. */
export class Reconciler {
  readonly #options: ReconcilerOptions;
  readonly #tracker: Tracker;
  readonly #recreateBackoff = new RecreateBackoff();
  /** By UID, until they are in the ledger. */
  readonly #stopped = new Set<string>();
  readonly #finished = new Map<string, PodStatus>();
  readonly #restarts = new Set<string>();
  #ledger: Ledger;
  #faults: string[] = [];

  constructor(options: ReconcilerOptions) {
    this.#options = options;
    this.#ledger = readLedger(options.ledgerPath);
    this.#tracker = new Tracker(options.nodeName);
  }

  get ledger(): Ledger {
    return this.#ledger;
  }

  /** What the last round did not start because the agent's namespace has changed. */
  get faults(): readonly string[] {
    return this.#faults;
  }

  /** When a workload next needs a round. */
  get wakeAt(): number | undefined {
    return this.#tracker.wakeAt;
  }

  report(uid: string, status: PodStatus): void {
    this.#tracker.report(uid, status);
    if (hasFinished(status)) this.#finished.set(uid, status);
  }

  finishDeletion(uid: string): void {
    this.#stopped.add(uid);
    this.#tracker.finishDeletion(uid);
  }

  restart(uid: string): void {
    this.#restarts.add(uid);
  }

  /** Brings the ledger up to date, on disk before anyone acts on it. Answers whether it changed. */
  reconcile(contents: Contents | undefined, services: Declared[]): boolean {
    const declared = contents?.objects;
    const pods: Ledger['pods'] = {};
    const tombstones = { ...this.#ledger.tombstones };
    /** The keys that get no new pod in this round. */
    const withheld = new Set<string>();
    this.#faults = [];
    for (const [key, before] of Object.entries(this.#ledger.pods)) {
      const entry = this.#applyUpdates(key, before);
      const moved = this.#findMoved(declared, key, entry);
      if (!this.#stopped.has(entry.pod.metadata.uid)) {
        pods[key] = moved && !entry.restarts ? entry : this.#deleteIfOutdated(declared, key, entry);
        if (moved) withheld.add(moved);
        if (moved && !entry.restarts) this.#faults.push(explainMove(entry.pod.metadata, moved));
        continue;
      }
      const tombstone = createTombstone(entry);
      if (!tombstone) continue;
      tombstones[key] = tombstone;
      // The node must drop the deleted pod before it can be given the same UID again.
      withheld.add(key);
      this.#options.wake();
    }
    for (const [key, wanted] of declared ?? []) {
      if (wanted instanceof Error || wanted.kind !== 'Pod' || pods[key] || withheld.has(key)) continue;
      const { digest } = wanted;
      const pod = restore(createPod(wanted.object, this.#options.nodeName), digest, tombstones[key]);
      pods[key] = { digest, pod: this.#options.amendPod?.(pod) ?? pod, defaultNamespace: this.#options.namespace };
      delete tombstones[key];
    }
    const ledger = {
      pods,
      tombstones: keepNewest(tombstones),
      workloads: this.#reconcileWorkloads(declared),
      services: Object.fromEntries(services.map((it) => [it.key, it])),
      origins: contents?.origins ?? this.#ledger.origins,
    };
    const hasChanged = !isDeepStrictEqual(ledger, this.#ledger);
    if (hasChanged) {
      writeLedger(this.#options.ledgerPath, ledger);
      this.#logResults(ledger.workloads);
    }
    this.#ledger = ledger;
    for (const news of [this.#stopped, this.#finished, this.#restarts]) news.clear();
    return hasChanged;
  }

  /** For an agent that is ending. If it stops its pods, a job may yet run to its end within its grace period. */
  saveFinished(): void {
    if (this.#finished.size === 0) return;
    const pods = Object.entries(this.#ledger.pods).map(
      ([key, entry]) => [key, this.#applyUpdates(key, entry)] as const,
    );
    const kept = Object.entries(this.#ledger.workloads).flatMap(([key, { isRemoved }]) => (isRemoved ? [] : key));
    const workloads = this.#tracker.reconcile(new Map(kept.map((key) => [key, 'unknown'])), this.#ledger.workloads);
    this.#ledger = { ...this.#ledger, pods: Object.fromEntries(pods), workloads };
    try {
      writeLedger(this.#options.ledgerPath, this.#ledger);
      this.#finished.clear();
    } catch (error) {
      this.#options.log.warn(`cannot record which jobs have finished: ${errorMessage(error)}`);
    }
  }

  #reconcileWorkloads(declared: DeclaredObjects): WorkloadRecords {
    const { workloads } = this.#ledger;
    const wanted = new Map<string, DeclaredWorkload | 'unknown'>();
    for (const [key, it] of declared ?? []) if (!(it instanceof Error) && isWorkload(it)) wanted.set(key, it);

    for (const [key, record] of Object.entries(workloads)) {
      if (record.isRemoved) continue;
      if (!declared || declared.get(key) instanceof Error) wanted.set(key, 'unknown');
      const moved = getObjectKey(record.kind, this.#options.namespace, record.name);
      const hasMoved =
        record.defaultNamespace === record.namespace && !wanted.has(key) && wanted.has(moved) && !workloads[moved];
      const pods = listOwnedPods(record).map(({ pod }) => pod);
      if (!hasMoved || pods.some(({ metadata }) => this.#restarts.has(metadata.uid))) continue;
      wanted.set(key, 'unknown').delete(moved);
      this.#faults.push(explainMove(pods[0]?.metadata ?? record, moved));
    }

    const records = this.#tracker.reconcile(wanted, workloads, this.#restarts);
    for (const [key, record] of Object.entries(records)) {
      if (typeof wanted.get(key) === 'object') record.defaultNamespace = this.#options.namespace;
    }
    return records;
  }

  /** Says how each Job has ended, since its pods alone do not tell. */
  #logResults(workloads: WorkloadRecords): void {
    for (const [key, { namespace, jobs }] of Object.entries(workloads)) {
      for (const { uid, name, result } of jobs) {
        if (!result || this.#ledger.workloads[key]?.jobs.some((job) => job.uid === uid && job.result)) continue;
        const level = result.type === 'Failed' ? 'warn' : 'info';
        this.#options.log[level](`Job ${namespace}/${name} is ${result.type}: ${result.reason}: ${result.message}`);
      }
    }
  }

  /** With its final status if it has one, and with a request to restart it. */
  #applyUpdates(key: string, entry: Entry): Entry {
    const { uid } = entry.pod.metadata;
    const status = entry.pod.status ? undefined : this.#finished.get(uid);
    const pod = status ? { ...entry.pod, status } : entry.pod;
    if (status) this.#recreateBackoff.note(key, pod, performance.now());
    return { ...entry, pod, ...(this.#restarts.has(uid) && { restarts: true }) };
  }

  /** Marks the pod as deleted if its manifest has changed or gone, or it is to be replaced. */
  #deleteIfOutdated(declared: DeclaredObjects, key: string, entry: Entry): Entry {
    const wanted = declared?.get(key);
    if (!declared || wanted instanceof Error) return entry;
    const isWanted = wanted?.digest === entry.digest;
    if (!isWanted) this.#recreateBackoff.forget(key);
    const stays = isWanted && !entry.restarts && !this.#recreateBackoff.isDue(key, entry.pod, performance.now());
    return stays ? { ...entry, defaultNamespace: this.#options.namespace } : { ...entry, pod: markDeleted(entry.pod) };
  }

  /** The key that the pod's manifest has now, if it has another only because the agent's namespace has changed. */
  #findMoved(
    declared: DeclaredObjects,
    key: string,
    { pod: { metadata }, defaultNamespace = metadata.namespace, restarts }: Entry,
  ): string | undefined {
    if (defaultNamespace !== metadata.namespace || declared?.has(key)) return undefined;
    if (metadata.deletionTimestamp && !restarts) return undefined;
    const moved = getObjectKey('Pod', this.#options.namespace, metadata.name);
    return declared?.has(moved) && !this.#ledger.pods[moved] ? moved : undefined;
  }
}

function explainMove({ namespace, name }: { namespace: string; name: string }, moved: string): string {
  return (
    `${moved} is not started: it was made in the namespace ${namespace}; ` +
    `start with --namespace ${namespace}, or move it with "agent restart ${namespace}/${name}"`
  );
}
