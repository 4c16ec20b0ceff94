import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { listIfPresent, publishFile, readIfPresent } from '../../host/files.js';
import { parseManifest } from '../../sources/manifests/folder.js';
import { computeDigest } from '../digest.js';
import { stringifyExact } from '../exact-json.js';
import { readDesiredState } from './desired-state.js';
import type { SyncResult, SyncTarget } from './follower.js';
import type { Revision } from './revision.js';

const LOCAL_KINDS = ['Pod', 'ConfigMap', 'Secret'];

/**
 * Keeps a folder of manifests for a node that stands alone. Each object has a file of its own, so that it outlasts a
 * broken file, a move between files, and a restart while the remote is away.
 */
export class FolderTarget implements SyncTarget {
  readonly #folder: string;
  readonly #namespace: string;

  constructor(folder: string, namespace: string) {
    this.#folder = folder;
    this.#namespace = namespace;
  }

  /** Writes in one go, so that the folder's reader, in this process, never sees half a revision. */
  async sync(revision: Revision): Promise<SyncResult> {
    const { wanted, unreadable } = await readDesiredState(revision, this.#namespace, (content, path) =>
      parseManifest(content, path, this.#namespace),
    );
    const result: SyncResult = { changed: [], errors: [...unreadable] };
    const unwanted = new Set(listIfPresent(this.#folder));
    for (const { key, id, path, commit, object, refusal } of wanted) {
      const name = `${object.kind}-${computeDigest(key)}.json`;
      unwanted.delete(name);
      const isLocal = object.apiVersion === 'v1' && LOCAL_KINDS.includes(object.kind);
      const error = isLocal ? refusal : 'with no control plane, only Pods, ConfigMaps and Secrets are used';
      const text = stringifyExact(object);
      if (error) result.errors.push({ id, path, commit, error });
      else if (text !== readIfPresent(join(this.#folder, name))) {
        publishFile(join(this.#folder, name), text, { durable: true });
        result.changed.push({ id, path, commit });
      }
    }
    if (unreadable.length === 0) for (const name of unwanted) rmSync(join(this.#folder, name), { force: true });
    return result;
  }
}
