import { mkdirSync, rmSync } from 'node:fs';
import { join, posix } from 'node:path';
import { errorMessage, UserError } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import { listIfPresent, publishFile, readIfPresent } from '../../host/files.js';
import type { Declared } from '../../sources/manifests/declared.js';
import { isKustomization, parseManifest } from '../../sources/manifests/folder.js';
import { buildKustomization } from '../../sources/manifests/kustomize.js';
import { computeDigest } from '../digest.js';
import { getObjectKey, type Manifest } from '../manifest.js';
import { getObjectId } from './desired-state.js';
import type { SyncResult, SyncTarget } from './follower.js';
import type { Repository } from './repository.js';
import { normalizeFolder, type Revision, type RevisionFile } from './revision.js';

/** A kustomization may name any file of the repository, so all are written out for it. */
const MAX_CHECKOUT = { files: 50_000, bytes: 256 * 2 ** 20 };

export interface FolderTargetOptions {
  folder: string;
  /** For objects that name none. */
  namespace: string;
  repository: Repository;
  /** The folder of the repository that is followed. */
  path: string;
}

/**
 * Keeps a folder of manifests for a node that stands alone. Each object has a file of its own, so that it outlasts a
 * broken file, a move between files, and a restart while the remote is away.
 */
export class FolderTarget implements SyncTarget {
  readonly #options: FolderTargetOptions;
  #built: { commit: string; content: Buffer } | undefined;

  constructor(options: FolderTargetOptions) {
    this.#options = options;
  }

  /** Writes in one go, so that the folder's reader, in this process, never sees half a revision. */
  async sync(revision: Revision): Promise<SyncResult> {
    const { folder, namespace } = this.#options;
    const result: SyncResult = { changed: [], errors: [] };
    const wanted = new Map<string, { declared: Declared; id: string; path: string; commit: string }[]>();
    let isWhole = true;

    const root = normalizeFolder(this.#options.path);
    const kustomization = revision.files.find(
      ({ path }) => isKustomization(path) && path === root + posix.basename(path),
    );
    for (const file of kustomization ? [kustomization] : revision.files) {
      const { path, commit } = file;
      try {
        const content = kustomization ? await this.#build(revision.commit, root) : getContent(file);
        const { objects, unsupported } = await parseManifest(
          content,
          kustomization ? `${path} (as built)` : path,
          namespace,
        );
        for (const { message } of unsupported) result.errors.push({ id: '', path, commit, error: message });
        for (const declared of objects) {
          const object = declared.object as Manifest;
          const name = `${declared.kind}-${computeDigest(getObjectKey(object, object.metadata.namespace))}.json`;
          wanted.set(name, [...(wanted.get(name) ?? []), { declared, id: getObjectId(object), path, commit }]);
        }
      } catch (error) {
        rethrowIfExhausted(error);
        isWhole = false;
        result.errors.push({ id: '', path, commit, error: errorMessage(error) });
      }
    }

    for (const [name, copies] of wanted) {
      for (const [index, { declared, ...origin }] of copies.entries()) {
        const twin = copies[index === 0 ? 1 : 0];
        const text = JSON.stringify(declared.written);
        if (twin) result.errors.push({ ...origin, error: `it is also defined in ${twin.path}; remove one of the two` });
        else if (text !== readIfPresent(join(folder, name))) {
          publishFile(join(folder, name), text, { durable: true });
          result.changed.push(origin);
        }
      }
    }
    const unwanted = isWhole ? listIfPresent(folder).filter((name) => !wanted.has(name)) : [];
    for (const name of unwanted) rmSync(join(folder, name), { force: true });
    return result;
  }

  async #build(commit: string, root: string): Promise<Buffer> {
    if (this.#built?.commit === commit) return this.#built.content;
    const { repository, folder } = this.#options;
    const listing = await repository.git(['ls-tree', '-r', '-z', '--long', '--full-tree', commit]);
    const sizes = [...listing.toString().matchAll(/(?:^|\0)\d+ blob \w+ +(\d+)\t/g)].map(([, size]) => Number(size));
    if (sizes.length > MAX_CHECKOUT.files || sizes.reduce((sum, size) => sum + size, 0) > MAX_CHECKOUT.bytes) {
      const limits = `${MAX_CHECKOUT.files} files and ${MAX_CHECKOUT.bytes / 2 ** 20} MiB`;
      throw new UserError(
        `a repository with a kustomization is limited to ${limits}; commit the built manifests instead`,
      );
    }

    const checkout = `${folder}.checkout`;
    const clear = (): void => rmSync(checkout, { recursive: true, force: true });
    clear();
    mkdirSync(checkout, { mode: 0o700 });
    try {
      await repository.git(['read-tree', commit]);
      // Links become plain files, so that none leads to a file of this machine.
      await repository.git([
        '-c',
        'core.symlinks=false',
        `--work-tree=${checkout}`,
        'checkout-index',
        '--all',
        '--force',
      ]);
      this.#built = { commit, content: await buildKustomization(join(checkout, root), root || '.') };
      return this.#built.content;
    } finally {
      clear();
      await repository.git(['read-tree', '--empty']);
    }
  }
}

function getContent({ content }: RevisionFile): Buffer {
  if (content instanceof UserError) throw content;
  return content;
}
