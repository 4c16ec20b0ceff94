import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { hasStatus } from '../../kube/errors.js';
import { type Collection, type Deployer, UnknownKindError } from '../deployer.js';
import type { ReleaseController } from '../helm/controller.js';
import { type Kind, toCollection } from '../kinds.js';
import {
  addAnnotations,
  addLabels,
  getObjectKey,
  isProtectedStorage,
  type Manifest,
  PRUNE_ANNOTATION,
} from '../manifest.js';
import { compareApplyOrder, type DesiredState, getObjectId } from './desired-state.js';
import { getCollectionKey, type Ledger } from './ledger.js';
import type { SyncError } from './revision.js';

export interface PrunerOptions {
  deployer: Deployer;
  ledger: Ledger;
  namespace: string;
  restricted: boolean;
  owner: () => string;
  releases: ReleaseController;
  log: Logger;
}

const OWNER_LABEL = 'skiff/gitops-owner';
/** People and controllers copy labels and annotations to other objects. A copy's key does not match. */
const KEY_ANNOTATION = 'skiff/gitops-object';
/** Deleting one of these deletes much that the repository never owned. */
const NEVER_PRUNED = ['Namespace', 'CustomResourceDefinition'];
/** Searched once after each start, in case the ledger was lost. */
const USUAL_KINDS: Kind[] = [
  'C7NHelmRelease',
  'Certificate',
  'ConfigMap',
  'CronJob',
  'DaemonSet',
  'Deployment',
  'Ingress',
  'Job',
  'PersistentVolumeClaim',
  'Pod',
  'Secret',
  'Service',
  'StatefulSet',
];

export function markOwned(object: Manifest, owner: string): void {
  addLabels(object, { [OWNER_LABEL]: owner });
  addAnnotations(object, { [KEY_ANNOTATION]: getObjectKey(object, object.metadata.namespace) });
}

/** Deletes what a repository once applied and no longer holds. */
export class Pruner {
  readonly #options: PrunerOptions;
  /** The collections that have not been listed since the start. Filled in by the first pruning. */
  #unlisted: Map<string, Collection> | undefined;
  /**
   * The keys of what was there at the start, or has been wanted since. Anything else with this owner was applied by an
   * agent that follows the same ref and has fetched a newer commit.
   */
  readonly #tracked = new Set<string>();

  constructor(options: PrunerOptions) {
    this.#options = options;
  }

  track(wanted: DesiredState[]): void {
    for (const { key, object } of wanted) this.#tracked.add(key).add(getObjectKey(object));
  }

  async prune(wanted: DesiredState[], isSpared: (object: Manifest) => boolean, commit: string): Promise<SyncError[]> {
    const { deployer, releases, restricted, log } = this.#options;
    const errors: SyncError[] = [];
    const fail = (id: string, error: unknown): void => {
      deployer.signal.throwIfAborted();
      errors.push({ id, path: '', commit, error: errorMessage(error) });
    };
    // An object that has no namespace is known by its key without one.
    const kept = new Set(wanted.flatMap(({ key, object }) => [key, getObjectKey(object)]));
    const unwanted = (await this.#listOwned(fail)).filter(
      (object) =>
        this.#tracked.has(getObjectKey(object, object.metadata.namespace)) &&
        !kept.has(getObjectKey(object, object.metadata.namespace)) &&
        !isSpared(object) &&
        !object.metadata.deletionTimestamp &&
        !NEVER_PRUNED.includes(object.kind) &&
        !(restricted && object.kind === 'PersistentVolume'),
    );
    for (const object of unwanted.sort((a, b) => compareApplyOrder(b, a))) {
      const { name, namespace, uid } = object.metadata;
      if (isProtectedStorage(object)) {
        // No longer tracked, so that the warning is logged once.
        this.#tracked.delete(getObjectKey(object, namespace));
        log.warn(
          { commit, namespace },
          `${getObjectId(object)} has left git and is kept, as it lacks ${PRUNE_ANNOTATION}: "true"`,
        );
        continue;
      }
      try {
        if (releases.handles(object)) await releases.uninstall(object);
        await deployer.delete({ ...object, namespace }, name, uid);
        log.info({ commit, namespace }, `pruned ${getObjectId(object)}`);
      } catch (error) {
        fail(getObjectId(object), error);
      }
    }
    return errors;
  }

  async #listOwned(fail: (id: string, error: unknown) => void): Promise<Manifest[]> {
    const { deployer, ledger, owner, namespace } = this.#options;
    const usual = USUAL_KINDS.map((kind) => toCollection(kind, namespace));
    const unlisted = (this.#unlisted ??= new Map(
      [...usual, ...ledger.collections.values()].map((collection) => [getCollectionKey(collection), collection]),
    ));
    const owned = new Map<string, Manifest>();
    for (const [place, collection] of new Map([...unlisted, ...ledger.collections])) {
      try {
        const objects = await deployer.list(collection, `${OWNER_LABEL}=${owner()}`);
        if (objects.length > 0) ledger.collections.set(place, collection);
        else ledger.collections.delete(place);
        const isFirstList = unlisted.delete(place);
        for (const object of objects) {
          const key = getObjectKey(object, object.metadata.namespace);
          if (object.metadata.annotations?.[KEY_ANNOTATION] !== key) continue;
          owned.set(key, object);
          if (isFirstList) this.#tracked.add(key);
        }
      } catch (error) {
        if (hasStatus(error, 0, 401)) throw error;
        // The agent cannot prune a kind that its credential may not list, or that the cluster does not know.
        if (error instanceof UnknownKindError || hasStatus(error, 403, 404)) unlisted.delete(place);
        else fail(collection.kind.toLowerCase(), error);
      }
    }
    return [...owned.values()];
  }
}
