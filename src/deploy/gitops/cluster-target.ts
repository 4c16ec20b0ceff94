import type { Logger } from 'pino';
import { errorMessage, UserError } from '../../errors/errors.js';
import { hasStatus } from '../../kube/errors.js';
import { isMapping } from '../../kube/plain-data.js';
import type { PodSpec } from '../../kube/types.js';
import { type Deployer, UnknownKindError } from '../deployer.js';
import { computeDigest } from '../digest.js';
import type { ReleaseController } from '../helm/controller.js';
import { LABEL } from '../labels.js';
import { addAnnotations, type Manifest } from '../manifest.js';
import { type DesiredState, getObjectId, readDesiredState } from './desired-state.js';
import type { SyncResult, SyncTarget } from './follower.js';
import { Ledger } from './ledger.js';
import { markOwned, Pruner } from './pruner.js';
import type { Revision } from './revision.js';

export interface ClusterTargetOptions {
  deployer: Deployer;
  /** For objects that name none. */
  namespace: string;
  /** Refuses objects that name another namespace. */
  confined: boolean;
  /** Leaves PersistentVolumes alone when pruning. */
  restricted: boolean;
  /** Marks what it applies. It prunes nothing that lacks this mark. */
  owner: () => string;
  ledgerFile: string;
  releases: ReleaseController;
  /** Adds the platform's labels. */
  decorate?: (object: Manifest, commit: string) => void;
  log: Logger;
}

/** Applies revisions to a cluster. One object's failure stops no other. */
export class ClusterTarget implements SyncTarget {
  readonly #options: ClusterTargetOptions;
  readonly #ledger: Ledger;
  readonly #pruner: Pruner;
  /** The keys of objects whose last apply failed. */
  readonly #failed = new Set<string>();
  /** The keys of changed objects that no result has named yet, as when an outage cut a sync short. */
  readonly #unreported = new Set<string>();

  constructor(options: ClusterTargetOptions) {
    this.#options = options;
    this.#ledger = new Ledger(options.ledgerFile);
    this.#pruner = new Pruner({ ...options, ledger: this.#ledger });
  }

  async sync(revision: Revision, all: boolean): Promise<SyncResult> {
    const { deployer, namespace } = this.#options;
    const { wanted, unreadable } = await readDesiredState(revision, namespace);
    const result: SyncResult = { changed: [], errors: [...unreadable] };
    // A misspelt kind or namespace must not get the intended object pruned.
    const sparedNames = new Set<string>();
    const sparedIds = new Set<string>();
    this.#pruner.track(wanted);
    for (const entry of wanted) {
      const { key, id, path, commit } = entry;
      try {
        if (await this.#apply(entry, all)) this.#unreported.add(key);
        if (this.#unreported.has(key)) result.changed.push({ id, path, commit });
        this.#failed.delete(key);
      } catch (error) {
        // With the server away, or the credential refused, every other object would fail alike.
        if (deployer.signal.aborted || hasStatus(error, 0, 401)) throw error;
        if (error instanceof UnknownKindError) sparedNames.add(entry.object.metadata.name);
        sparedIds.add(id);
        this.#failed.add(key);
        result.changed.push({ id, path, commit });
        // The API server quotes a value of the wrong type, which may be a password.
        result.errors.push({ id, path, commit, error: errorMessage(error).replace(/, got &.*/s, '') });
      }
    }
    if (unreadable.length === 0) {
      const isSpared = (object: Manifest): boolean =>
        sparedNames.has(object.metadata.name) || sparedIds.has(getObjectId(object));
      result.errors.push(...(await this.#pruner.prune(wanted, isSpared, revision.commit)));
      const keys = new Set(wanted.map(({ key }) => key));
      for (const key of this.#ledger.applied.keys()) if (!keys.has(key)) this.#ledger.applied.delete(key);
    }
    this.#ledger.save();
    this.#unreported.clear();
    return result;
  }

  /** Answers whether the object differs from the one last applied. */
  async #apply(entry: DesiredState, all: boolean): Promise<boolean> {
    const { deployer, releases } = this.#options;
    const { key, object, refusal } = entry;
    if (refusal) throw new UserError(refusal);
    const source = computeDigest(object);
    if (releases.handles(object)) await releases.installDefinition();
    await this.#complete(entry);
    const digest = computeDigest(object);
    const last = this.#ledger.applied.get(key);
    const changed = digest !== last?.digest;
    if (!changed && !all && !this.#failed.has(key)) return false;

    const { apiVersion, kind, metadata } = object;
    const collection = { apiVersion, kind, namespace: metadata.namespace };
    const hasRun = runsOnce(object) && source === last?.source && !(await deployer.find(collection, metadata.name));
    if (!hasRun) {
      this.#ledger.willUse(collection);
      if (releases.handles(object)) await releases.prepare(object);
      await deployer.apply(object, 'skiff-gitops');
    }
    this.#ledger.applied.set(key, { digest, source });
    if (changed && runsOnce(object)) this.#ledger.save();
    return changed;
  }

  /** Gives an object its namespace and marks, and takes off what `kubectl get -o yaml` leaves in a file. */
  async #complete({ object, commit }: DesiredState): Promise<void> {
    const { deployer, namespace, confined, owner, decorate } = this.#options;
    const { uid: _uid, resourceVersion: _version, managedFields: _fields, ...metadata } = object.metadata;
    metadata.namespace = (await deployer.isNamespaced(object)) ? metadata.namespace || namespace : undefined;
    if (confined && metadata.namespace && metadata.namespace !== namespace) {
      throw new UserError(`it names the namespace ${metadata.namespace}, but this repository deploys to ${namespace}`);
    }
    object.metadata = metadata;
    addAnnotations(object, { [LABEL.commit]: commit });
    markOwned(object, owner());
    encodeStringData(object);
    decorate?.(object, commit);
  }
}

/** Server-side apply removes a key that has left a Secret's `data`, but not one that has left its `stringData`. */
function encodeStringData(object: Manifest & { data?: unknown; stringData?: unknown }): void {
  const { apiVersion, kind, stringData } = object;
  const data = object.data ?? {};
  if (apiVersion !== 'v1' || kind !== 'Secret' || !isMapping(stringData) || !isMapping(data)) return;
  for (const [key, text] of Object.entries(stringData)) {
    // Any other value stays, for the API server to judge.
    if (typeof text !== 'string') continue;
    data[key] = Buffer.from(text).toString('base64');
    delete stringData[key];
  }
  object.data = data;
}

/** A task that has ended and been cleared away is not drift: making it again would run it again. */
function runsOnce({ kind, spec }: Manifest): boolean {
  return kind === 'Job' || (kind === 'Pod' && ((spec as PodSpec | undefined)?.restartPolicy ?? 'Always') !== 'Always');
}
