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
import { Catalog, type Contents } from './catalog.js';
import { isWorkload } from './declared.js';
import { listManifests } from './folder.js';
import { listLedgerPods } from './ledger.js';
import { LocalObjects, type LocalObjectsOptions } from './objects.js';
import { Reconciler } from './reconciler.js';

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
  readonly #catalog: Catalog;
  readonly #objects: LocalObjects;
  readonly #reconciler: Reconciler;
  /** Those who wait for the next look at the folder. */
  readonly #waiting: (() => void)[] = [];
  /** The device and inode of the folder in which manifests were last seen. */
  #filledFolder: string | undefined;
  #versions: Map<string, string> | undefined;
  #contents: Contents | undefined;
  #watch: FolderWatch | undefined;
  #hasEnded = false;
  #faults: string[] = [];
  #warned = new Set<string>();

  constructor(options: ManifestSourceOptions) {
    this.name = options.name ?? 'manifests';
    this.#options = options;
    this.#reconciler = new Reconciler({
      ledgerPath: join(options.layout.state, 'sources', `${this.name}.json`),
      namespace: options.namespace ?? 'default',
      nodeName: options.nodeName,
      amendPod: options.amendPod,
      wake: () => this.#watch?.wake(),
      log: options.log,
    });
    this.#catalog = new Catalog(options.folder, options.namespace, options.isPrivate);
    this.#objects = new LocalObjects(this.name, options);
    // Pods of an earlier run ask for their objects as soon as the source is connected.
    const unread = (key: string): [string, Error] => [key, new Error(`${key}: ${options.folder} cannot be read`)];
    this.#offer(new Map(Object.keys(this.#reconciler.ledger.origins).map(unread)));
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
          hasNews = this.#reconciler.reconcile(this.#contents, this.#objects.listServices()) || hasNews;
          isFirst = false;
          // The node has adopted the pods that run. None is started from a folder that may have been emptied on purpose.
          if (hasNews && !isUnfilled) {
            listener.replace(listLedgerPods(this.#reconciler.ledger));
            hasNews = false;
          }
        } catch (error) {
          faults.push(`no change can be applied: ${errorMessage(error)}`);
        }
        this.#warn([
          ...faults,
          ...this.#reconciler.faults,
          ...(this.#contents?.faults ?? []),
          ...this.#objects.serviceFaults,
        ]);
        for (const resolve of waiting) resolve();
      }
    } finally {
      this.#watch = undefined;
      this.#hasEnded = true;
      watch.close();
      this.#reconciler.saveFinished();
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
    this.#reconciler.report(uid, status);
    if (this.#hasEnded) this.#reconciler.saveFinished();
    else this.#watch?.wake();
  }

  finishDeletion(pod: Pod): void {
    this.#reconciler.finishDeletion(pod.metadata.uid);
    this.#watch?.wake();
  }

  /** The Jobs that have ended and are still declared. One may have no pod left, as after its deadline. */
  listFinishedJobs(): { namespace: string; name: string; uid: string }[] {
    return Object.values(this.#reconciler.ledger.workloads)
      .filter(({ isRemoved }) => !isRemoved)
      .flatMap(({ namespace, jobs }) =>
        jobs.flatMap(({ name, uid, result }) => (result ? { namespace, name, uid } : [])),
      );
  }

  /** Takes the UID of a pod, or of a Job that has ended. */
  restart(uid: string): void {
    if (!this.#contents?.objects.size) throw new UserError(`${this.#options.folder} has no manifest to run it from`);
    this.#reconciler.restart(uid);
    this.#watch?.wake();
  }

  record({ metadata }: Pod, { type, reason, message }: PodEvent): void {
    const level = type === 'Warning' ? 'warn' : 'debug';
    this.#options.log[level](`pod ${metadata.namespace}/${metadata.name}: ${reason}: ${message}`);
  }

  #getPause(): number {
    return Math.min(RESCAN_MS, Math.max((this.#reconciler.wakeAt ?? Number.POSITIVE_INFINITY) - Date.now(), 1));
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
    return identity !== this.#filledFolder && listLedgerPods(this.#reconciler.ledger).some(({ status }) => !status);
  }

  async #load(versions: Map<string, string>): Promise<void> {
    this.#contents = await this.#catalog.update(versions, this.#reconciler.ledger.origins);
    if (this.#options.onlyPods) refuseWorkloads(this.#contents);
    this.#versions = versions;
    this.#offer(this.#contents.objects);
    await this.#objects.serve();
  }

  /** A Service that cannot be read stays as the ledger has it. */
  #offer(objects: Contents['objects']): void {
    const stored = Object.entries(this.#reconciler.ledger.services).filter(
      ([key]) => objects.get(key) instanceof Error,
    );
    this.#objects.replace(new Map([...objects, ...stored]));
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
