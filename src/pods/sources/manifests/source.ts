import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import { messageOf } from '../../../errors/errors.js';
import { FolderWatch } from '../../../host/folder-watch.js';
import type { Layout } from '../../../host/layout.js';
import type { Pod, PodStatus } from '../../../kube/types.js';
import { sleep } from '../../../time/timers.js';
import type { PodEvent, PodListener, PodObjects, PodSource } from '../../source.js';
import { hasFinished } from '../../statuses.js';
import { Catalog, type Contents } from './catalog.js';
import { createPod, markDeleted } from './declared.js';
import { listManifests } from './folder.js';
import { type Ledger, readLedger, writeLedger } from './ledger.js';
import { LocalObjects } from './objects.js';
import { SecondChances } from './second-chances.js';

/** The folder is looked at this often even with inotify, which says nothing of links' targets or network disks. */
const RESCAN_MS = 2000;
/** Saving a file takes several steps. A change counts once the folder has been still this long, or after all rounds. */
const SETTLE_MS = 100;
const MAX_SETTLE_ROUNDS = 20;

export interface ManifestSourceOptions {
  folder: string;
  /** Tells this source from others, and names its ledger. It must stay the same across restarts. */
  name?: string;
  /** For objects that name none. */
  namespace?: string;
  nodeName: string;
  layout: Layout;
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
  readonly #objects = new LocalObjects();
  readonly #secondChances = new SecondChances();
  /** By UID, until they are in the ledger. */
  readonly #stopped = new Set<string>();
  readonly #finished = new Map<string, PodStatus>();
  #ledger: Ledger;
  #versions: Map<string, string> | undefined;
  #contents: Contents | undefined;
  #watch: FolderWatch | undefined;
  #faults: string[] = [];
  #warned = new Set<string>();

  constructor(options: ManifestSourceOptions) {
    this.name = options.name ?? 'manifests';
    this.#options = options;
    this.#ledgerPath = join(options.layout.state, 'sources', `${this.name}.json`);
    this.#ledger = readLedger(this.#ledgerPath);
    this.#catalog = new Catalog(options.folder, options.namespace);
    // Pods of an earlier run ask for their objects as soon as the source is connected.
    const unread = (key: string): [string, Error] => [key, new Error(`${key}: ${options.folder} cannot be read`)];
    this.#objects.replace(new Map(Object.keys(this.#ledger.origins).map(unread)));
  }

  /** Everything that is wrong with the files at this moment, each with its place. */
  get faults(): readonly string[] {
    return this.#faults;
  }

  /** Gives `listener` the folder's pods before it first yields, and then every change until `signal` aborts. */
  async follow(listener: PodListener, signal: AbortSignal): Promise<void> {
    const watch = new FolderWatch(this.#options.folder);
    this.#watch = watch;
    try {
      for (let isFirst = true; !signal.aborted; await watch.wait(RESCAN_MS, signal)) {
        const faults: string[] = [];
        try {
          const versions = listManifests(this.#options.folder);
          if (!isDeepStrictEqual(versions, this.#versions))
            this.#load(isFirst ? versions : await this.#settled(versions));
        } catch (error) {
          faults.push(messageOf(error));
        }
        try {
          if (this.#reconcile() || isFirst) listener.replace(Object.values(this.#ledger.pods).map(({ pod }) => pod));
          isFirst = false;
        } catch (error) {
          faults.push(`no change can be applied: ${messageOf(error)}`);
        }
        this.#warn([...faults, ...(this.#contents?.faults ?? [])]);
      }
    } finally {
      this.#watch = undefined;
      watch.close();
    }
  }

  objectsFor(pod: Pod, onChange: () => void): PodObjects {
    return this.#objects.viewFor(pod, onChange);
  }

  /** A finished pod's status is kept, so that it does not run again even if the node has forgotten it. */
  report(pod: Pod, status: PodStatus): void {
    if (!hasFinished(status)) return;
    this.#finished.set(pod.metadata.uid, status);
    this.#watch?.wake();
  }

  finishDeletion(pod: Pod): void {
    this.#stopped.add(pod.metadata.uid);
    this.#watch?.wake();
  }

  record({ metadata }: Pod, { type, reason, message }: PodEvent): void {
    const level = type === 'Warning' ? 'warn' : 'debug';
    this.#options.log[level](`pod ${metadata.namespace}/${metadata.name}: ${reason}: ${message}`);
  }

  async #settled(versions: Map<string, string>, roundsLeft = MAX_SETTLE_ROUNDS): Promise<Map<string, string>> {
    await sleep(SETTLE_MS);
    const now = listManifests(this.#options.folder);
    return roundsLeft === 0 || isDeepStrictEqual(now, versions) ? now : this.#settled(now, roundsLeft - 1);
  }

  #load(versions: Map<string, string>): void {
    this.#contents = this.#catalog.update(versions, this.#ledger.origins);
    this.#versions = versions;
    this.#objects.replace(this.#contents.objects);
  }

  /** Brings the ledger up to date, on disk before anyone acts on it. Answers whether it changed. */
  #reconcile(): boolean {
    const pods: Ledger['pods'] = {};
    for (const [key, entry] of Object.entries(this.#ledger.pods)) {
      if (!this.#stopped.has(entry.pod.metadata.uid)) pods[key] = { ...entry, pod: this.#updated(key, entry) };
    }
    for (const [key, wanted] of this.#contents?.objects ?? []) {
      if (wanted instanceof Error || wanted.kind !== 'Pod') continue;
      pods[key] ??= { digest: wanted.digest, pod: createPod(wanted.object, this.#options.nodeName) };
    }
    const ledger = { pods, origins: this.#contents?.origins ?? this.#ledger.origins };
    const hasChanged = !isDeepStrictEqual(ledger, this.#ledger);
    if (hasChanged) writeLedger(this.#ledgerPath, ledger);
    this.#ledger = ledger;
    this.#stopped.clear();
    this.#finished.clear();
    return hasChanged;
  }

  /** With its final status if it has one, and deleted if its manifest has changed or gone, or it is to be replaced. */
  #updated(key: string, entry: Ledger['pods'][string]): Pod {
    const status = entry.pod.status ? undefined : this.#finished.get(entry.pod.metadata.uid);
    const pod = status ? { ...entry.pod, status } : entry.pod;
    if (status) this.#secondChances.note(key, pod, performance.now());
    const wanted = this.#contents?.objects.get(key);
    if (!this.#contents || wanted instanceof Error) return pod;
    const isWanted = wanted?.digest === entry.digest;
    if (!isWanted) this.#secondChances.forget(key);
    return isWanted && !this.#secondChances.isDue(key, pod, performance.now()) ? pod : markDeleted(pod);
  }

  /** Says each thing once, for as long as it holds. */
  #warn(faults: string[]): void {
    this.#faults = faults;
    const warnings = [
      ...faults.map((fault) => `${fault} (its pods stay as they are)`),
      ...(this.#contents?.skipped ?? []),
    ];
    for (const warning of warnings) if (!this.#warned.has(warning)) this.#options.log.warn(warning);
    this.#warned = new Set(warnings);
  }
}
