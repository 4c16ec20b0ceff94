import { statSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { errorMessage, UserError } from '../../errors/errors.js';
import { FolderWatch } from '../../host/folder-watch.js';
import type { Pod, PodStatus } from '../../kube/types.js';
import { allStatuses, hasFinished } from '../../pod-api/pod.js';
import type { PodEvent, PodListener, PodObjects, PodSource } from '../../pod-api/source.js';
import { sleep } from '../../time/timers.js';
import { listOwnedPods, type WorkloadRecords } from '../workloads/record.js';
import { Tracker } from '../workloads/tracker.js';
import type { DeclaredWorkload } from '../workloads/workload.js';
import { Catalog, type Contents } from './catalog.js';
import { createPod, getObjectKey, isWorkload, markDeleted } from './declared.js';
import { listManifests } from './folder.js';
import { type Entry, type Ledger, listLedgerPods, readLedger, writeLedger } from './ledger.js';
import { LocalObjects, type LocalObjectsOptions } from './objects.js';
import { RecreateBackoff } from './recreate-backoff.js';
import { createTombstone, keepNewest, restore } from './tombstones.js';

/** The folder is looked at this often even with inotify, which says nothing of links' targets or network disks. */
const RESCAN_MS = 2000;
/** Saving a file takes several steps. A change counts once the folder has been still this long, or after all rounds. */
const SETTLE_MS = 100;
const MAX_SETTLE_ROUNDS = 20;

export interface ManifestSourceOptions extends LocalObjectsOptions {
  folder: string;
  /** Whether only this process writes the folder, so that what it holds is always meant. */
  isPrivate?: boolean;
  /** Tells this source from others, and names its ledger. It must stay the same across restarts. */
  name?: string;
  /** For objects that name none. */
  namespace?: string;
  nodeName: string;
  /** Which files are manifests; the visible YAML and JSON ones unless given. */
  fileNames?: RegExp;
  /** Rewrites each new pod before anyone sees it. */
  amendPod?: (pod: Pod) => Pod;
  /** Whether a workload or a Service is a fault, as it is among kubelet's static pods. */
  onlyPods?: boolean;
  log: Logger;
}

/**
 * Keeps the pods of a folder running, doing for them what an API server would. A pod keeps its UID for as long as its
 * manifest means the same, across restarts too. A changed pod is deleted, and its successor created once it has stopped.
 */
export class ManifestSource implements PodSource {
  readonly name: string;
  readonly #options: ManifestSourceOptions;
  readonly #ledgerPath: string;
  readonly #catalog: Catalog;
  readonly #objects: LocalObjects;
  readonly #tracker: Tracker;
  readonly #recreateBackoff = new RecreateBackoff();
  /** By UID, until they are in the ledger. */
  readonly #stopped = new Set<string>();
  readonly #finished = new Map<string, PodStatus>();
  readonly #restarts = new Set<string>();
  /** Those who wait for the next look at the folder. */
  readonly #waiting: (() => void)[] = [];
  #ledger: Ledger;
  /** The device and inode of the folder in which manifests were last seen. */
  #filledFolder: string | undefined;
  #versions: Map<string, string> | undefined;
  #contents: Contents | undefined;
  #watch: FolderWatch | undefined;
  #hasEnded = false;
  #faults: string[] = [];
  #namespaceFaults: string[] = [];
  #warned = new Set<string>();

  constructor(options: ManifestSourceOptions) {
    this.name = options.name ?? 'manifests';
    this.#options = options;
    this.#ledgerPath = join(options.layout.state, 'sources', `${this.name}.json`);
    this.#ledger = readLedger(this.#ledgerPath);
    this.#catalog = new Catalog(options.folder, options.namespace, options.isPrivate);
    this.#objects = new LocalObjects(this.name, options);
    this.#tracker = new Tracker(options.nodeName);
    // Pods of an earlier run ask for their objects as soon as the source is connected.
    const unread = (key: string): [string, Error] => [key, new Error(`${key}: ${options.folder} cannot be read`)];
    this.#offer(new Map(Object.keys(this.#ledger.origins).map(unread)));
  }

  /** Everything that is wrong with the files at this moment, each with its place. */
  get faults(): readonly string[] {
    return this.#faults;
  }

  /** Reads the folder. Call it before connecting the source, when pods of an earlier run ask for their objects. */
  async preload(): Promise<void> {
    try {
      const versions = listManifests(this.#options.folder, this.#options.fileNames);
      if (!this.#isUnfilled(versions)) await this.#load(versions);
    } catch {
      // `follow` tries again, and reports the fault.
    }
    await this.#objects.serve();
  }

  /** Gives `listener` the pods that were preloaded before it first yields, and then every change until `signal` aborts. */
  async follow(listener: PodListener, signal: AbortSignal): Promise<void> {
    const { folder } = this.#options;
    const watch = new FolderWatch(folder);
    this.#watch = watch;
    try {
      let hasNews = true;
      for (let isFirst = true; !signal.aborted; await watch.wait(this.#getPause(), signal)) {
        const waiting = this.#waiting.splice(0);
        const faults: string[] = [];
        let isUnfilled = false;
        try {
          let versions = listManifests(folder, this.#options.fileNames);
          const hasChanged = !isDeepStrictEqual(versions, this.#versions);
          if (hasChanged && !isFirst) versions = await this.#waitUntilSettled(versions);
          isUnfilled = this.#isUnfilled(versions);
          if (isUnfilled) faults.push(`${folder} holds no manifests; fill or mount it, or run "agent stop"`);
          else if (hasChanged || this.#catalog.isStale) await this.#load(versions);
          else if (!isFirst) await this.#objects.serve();
        } catch (error) {
          faults.push(errorMessage(error));
        }
        try {
          hasNews = this.#reconcile() || hasNews;
          isFirst = false;
          // The node has adopted the pods that run. None is started from a folder that may have been emptied on purpose.
          if (hasNews && !isUnfilled) {
            listener.replace(listLedgerPods(this.#ledger));
            hasNews = false;
          }
        } catch (error) {
          faults.push(`no change can be applied: ${errorMessage(error)}`);
        }
        this.#warn([
          ...faults,
          ...this.#namespaceFaults,
          ...(this.#contents?.faults ?? []),
          ...this.#objects.serviceFaults,
        ]);
        for (const resolve of waiting) resolve();
      }
    } finally {
      this.#watch = undefined;
      this.#hasEnded = true;
      watch.close();
      this.#saveFinished();
      for (const resolve of this.#waiting.splice(0)) resolve();
    }
  }

  /** Resolves once the node has been given what the folder holds now. */
  sync(): Promise<void> {
    this.#watch?.wake();
    return new Promise((resolve) => (this.#hasEnded ? resolve() : this.#waiting.push(resolve)));
  }

  openObjects(pod: Pod, onChange: () => void): PodObjects {
    return this.#objects.openObjects(pod, onChange);
  }

  /** A finished pod's status is kept, so that it does not run again even if the node has forgotten it. */
  report(pod: Pod, status: PodStatus): void {
    const { uid, ownerReferences } = pod.metadata;
    if (this.#hasEnded && (!hasFinished(status) || wasInterrupted(pod, status))) return;
    // Only workloads act on a pod's readiness.
    if (!hasFinished(status) && !ownerReferences) return;
    this.#tracker.report(uid, status);
    if (hasFinished(status)) this.#finished.set(uid, status);
    if (this.#hasEnded) this.#saveFinished();
    else this.#watch?.wake();
  }

  finishDeletion(pod: Pod): void {
    this.#stopped.add(pod.metadata.uid);
    this.#tracker.finishDeletion(pod.metadata.uid);
    this.#watch?.wake();
  }

  /** The Jobs that have ended and are still declared. One may have no pod left, as after its deadline. */
  listFinishedJobs(): { namespace: string; name: string; uid: string }[] {
    return Object.values(this.#ledger.workloads)
      .filter(({ isRemoved }) => !isRemoved)
      .flatMap(({ namespace, jobs }) =>
        jobs.flatMap(({ name, uid, result }) => (result ? { namespace, name, uid } : [])),
      );
  }

  /** Takes the UID of a pod, or of a Job that has ended. */
  restart(uid: string): void {
    if (!this.#contents?.objects.size) throw new UserError(`${this.#options.folder} has no manifest to run it from`);
    this.#restarts.add(uid);
    this.#watch?.wake();
  }

  record({ metadata }: Pod, { type, reason, message }: PodEvent): void {
    const level = type === 'Warning' ? 'warn' : 'debug';
    this.#options.log[level](`pod ${metadata.namespace}/${metadata.name}: ${reason}: ${message}`);
  }

  #getPause(): number {
    return Math.min(RESCAN_MS, Math.max((this.#tracker.wakeAt ?? Number.POSITIVE_INFINITY) - Date.now(), 1));
  }

  async #waitUntilSettled(versions: Map<string, string>, roundsLeft = MAX_SETTLE_ROUNDS): Promise<Map<string, string>> {
    await sleep(SETTLE_MS);
    const now = listManifests(this.#options.folder, this.#options.fileNames);
    return roundsLeft === 0 || isDeepStrictEqual(now, versions) ? now : this.#waitUntilSettled(now, roundsLeft - 1);
  }

  /**
   * Whether the folder is empty, but not the one that this agent saw manifests in. That is how a mount point looks
   * before its disk is there, and a fresh copy before its files are.
   */
  #isUnfilled(versions: Map<string, string>): boolean {
    if (this.#options.isPrivate) return false;
    const { dev, ino, birthtimeMs } = statSync(this.#options.folder);
    const identity = `${dev}:${ino}:${birthtimeMs}`;
    if (versions.size > 0) this.#filledFolder = identity;
    return identity !== this.#filledFolder && listLedgerPods(this.#ledger).some(({ status }) => !status);
  }

  async #load(versions: Map<string, string>): Promise<void> {
    this.#contents = await this.#catalog.update(versions, this.#ledger.origins);
    if (this.#options.onlyPods) refuseWorkloads(this.#contents);
    this.#versions = versions;
    this.#offer(this.#contents.objects);
    await this.#objects.serve();
  }

  /** A Service that cannot be read stays as the ledger has it. */
  #offer(objects: Contents['objects']): void {
    const stored = Object.entries(this.#ledger.services).filter(([key]) => objects.get(key) instanceof Error);
    this.#objects.replace(new Map([...objects, ...stored]));
  }

  /** Brings the ledger up to date, on disk before anyone acts on it. Answers whether it changed. */
  #reconcile(): boolean {
    const pods: Ledger['pods'] = {};
    const tombstones = { ...this.#ledger.tombstones };
    /** The keys that get no new pod in this round. */
    const withheld = new Set<string>();
    this.#namespaceFaults = [];
    for (const [key, before] of Object.entries(this.#ledger.pods)) {
      const entry = this.#applyUpdates(key, before);
      const moved = this.#findMoved(key, entry);
      if (!this.#stopped.has(entry.pod.metadata.uid)) {
        pods[key] = moved && !entry.restarts ? entry : this.#deleteIfOutdated(key, entry);
        if (moved) withheld.add(moved);
        if (moved && !entry.restarts) this.#namespaceFaults.push(explainMove(entry.pod.metadata, moved));
        continue;
      }
      const tombstone = createTombstone(entry);
      if (!tombstone) continue;
      tombstones[key] = tombstone;
      // The node must drop the deleted pod before it can be given the same UID again.
      withheld.add(key);
      this.#watch?.wake();
    }
    for (const [key, wanted] of this.#contents?.objects ?? []) {
      if (wanted instanceof Error || wanted.kind !== 'Pod' || pods[key] || withheld.has(key)) continue;
      const { digest } = wanted;
      const pod = restore(createPod(wanted.object, this.#options.nodeName), digest, tombstones[key]);
      pods[key] = { digest, pod: this.#options.amendPod?.(pod) ?? pod, defaultNamespace: this.#namespace };
      delete tombstones[key];
    }
    const services = Object.fromEntries(this.#objects.listServices().map((it) => [it.key, it]));
    const origins = this.#contents?.origins ?? this.#ledger.origins;
    const ledger = {
      pods,
      tombstones: keepNewest(tombstones),
      workloads: this.#reconcileWorkloads(),
      services,
      origins,
    };
    const hasChanged = !isDeepStrictEqual(ledger, this.#ledger);
    if (hasChanged) {
      writeLedger(this.#ledgerPath, ledger);
      this.#logResults(ledger.workloads);
    }
    this.#ledger = ledger;
    for (const news of [this.#stopped, this.#finished, this.#restarts]) news.clear();
    return hasChanged;
  }

  #reconcileWorkloads(): WorkloadRecords {
    const { workloads } = this.#ledger;
    const declared = this.#contents?.objects;
    const wanted = new Map<string, DeclaredWorkload | 'unknown'>();
    for (const [key, it] of declared ?? []) if (!(it instanceof Error) && isWorkload(it)) wanted.set(key, it);

    for (const [key, record] of Object.entries(workloads)) {
      if (record.isRemoved) continue;
      if (!declared || declared.get(key) instanceof Error) wanted.set(key, 'unknown');
      const moved = getObjectKey(record.kind, this.#namespace, record.name);
      const hasMoved =
        record.defaultNamespace === record.namespace && !wanted.has(key) && wanted.has(moved) && !workloads[moved];
      const pods = listOwnedPods(record).map(({ pod }) => pod);
      if (!hasMoved || pods.some(({ metadata }) => this.#restarts.has(metadata.uid))) continue;
      wanted.set(key, 'unknown').delete(moved);
      this.#namespaceFaults.push(explainMove(pods[0]?.metadata ?? record, moved));
    }

    const records = this.#tracker.reconcile(wanted, workloads, this.#restarts);
    for (const [key, record] of Object.entries(records)) {
      if (typeof wanted.get(key) === 'object') record.defaultNamespace = this.#namespace;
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

  /** For an agent that is ending. If it stops its pods, a job may yet run to its end within its grace period. */
  #saveFinished(): void {
    if (this.#finished.size === 0) return;
    const pods = Object.entries(this.#ledger.pods).map(
      ([key, entry]) => [key, this.#applyUpdates(key, entry)] as const,
    );
    const kept = Object.entries(this.#ledger.workloads).flatMap(([key, { isRemoved }]) => (isRemoved ? [] : key));
    const workloads = this.#tracker.reconcile(new Map(kept.map((key) => [key, 'unknown'])), this.#ledger.workloads);
    this.#ledger = { ...this.#ledger, pods: Object.fromEntries(pods), workloads };
    try {
      writeLedger(this.#ledgerPath, this.#ledger);
      this.#finished.clear();
    } catch (error) {
      this.#options.log.warn(`cannot record which jobs have finished: ${errorMessage(error)}`);
    }
  }

  get #namespace(): string {
    return this.#options.namespace ?? 'default';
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
  #deleteIfOutdated(key: string, entry: Entry): Entry {
    const wanted = this.#contents?.objects.get(key);
    if (!this.#contents || wanted instanceof Error) return entry;
    const isWanted = wanted?.digest === entry.digest;
    if (!isWanted) this.#recreateBackoff.forget(key);
    const stays = isWanted && !entry.restarts && !this.#recreateBackoff.isDue(key, entry.pod, performance.now());
    return stays ? { ...entry, defaultNamespace: this.#namespace } : { ...entry, pod: markDeleted(entry.pod) };
  }

  /** The key that the pod's manifest has now, if it has another only because the agent's namespace has changed. */
  #findMoved(
    key: string,
    { pod: { metadata }, defaultNamespace = metadata.namespace, restarts }: Entry,
  ): string | undefined {
    const objects = this.#contents?.objects;
    if (defaultNamespace !== metadata.namespace || objects?.has(key)) return undefined;
    if (metadata.deletionTimestamp && !restarts) return undefined;
    const moved = getObjectKey('Pod', this.#namespace, metadata.name);
    return objects?.has(moved) && !this.#ledger.pods[moved] ? moved : undefined;
  }

  /** Logs each warning once, and again only if it has cleared and come back. */
  #warn(faults: string[]): void {
    this.#faults = faults;
    const warnings = [
      ...faults.map((fault) => `${fault} (its pods stay as they are)`),
      ...(this.#contents?.warnings ?? []),
    ];
    for (const warning of warnings) if (!this.#warned.has(warning)) this.#options.log.warn(warning);
    this.#warned = new Set(warnings);
  }
}

function refuseWorkloads({ objects, faults }: Contents): void {
  for (const [key, it] of objects) {
    if (it instanceof Error || !(isWorkload(it) || it.kind === 'Service')) continue;
    objects.delete(key);
    faults.push(`${it.place}: ${key} cannot be a static pod; apply it to the cluster instead`);
  }
}

/** Whether a pod that ended while the agent was stopping it had work left. */
function wasInterrupted({ spec }: Pod, status: PodStatus): boolean {
  if (spec.restartPolicy === 'Always') return true;
  if (status.phase === 'Succeeded') return false;
  const exitCodes = allStatuses(status).flatMap(({ state }) => state?.terminated?.exitCode || []);
  // A code above 128 is that of a signal.
  return spec.restartPolicy !== 'Never' || !exitCodes.some((code) => code <= 128);
}

function explainMove({ namespace, name }: { namespace: string; name: string }, moved: string): string {
  return (
    `${moved} is not started: it was made in the namespace ${namespace}; ` +
    `start with --namespace ${namespace}, or move it with "agent restart ${namespace}/${name}"`
  );
}
