import { chmodSync, closeSync, fchownSync, lstatSync, mkdirSync, realpathSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { hasCode } from '../../errors/errors.js';
import { openFolderBeneath, pathWithin } from '../../host/beneath.js';
import { findMount, type MountEntry, readMounts } from '../../host/mounts.js';
import { sha256 } from '../../host/sha256.js';
import { isRoot } from '../../host/user-namespace.js';
import { isWithin, STAGING_FOLDER, statDataPath } from './paths.js';
import { type DataFacts, type DataGrants, type DataView, isStaged, listOverlayViews, planViews } from './views.js';

/** A view, with the folder that holds what the pod writes there if it is staged. */
export interface MountedView extends DataView {
  /** It holds the files in {@link FILES}, beside overlayfs's work folders. */
  staging?: string;
}

/** Folders of the data that need an overlay and cannot have one, with the cause as a clause. */
export interface OverlayGap {
  folders: string[];
  cause: string;
}

export const FILES = 'files';

/** The kernel refuses an overlay's upper folder on these. */
const UNFIT_FOR_UPPER = ['overlay', 'nfs', 'nfs4', 'cifs', 'smb3'];

/** The owner's data, and the places where tasks' outputs wait to join it. */
export class DataFolder {
  /** As pods see it. */
  readonly path: string;
  /** Free of links. */
  readonly realPath: string;
  readonly #staging: string;
  /** This node's folder in each {@link STAGING_FOLDER}. Others may share the data, and each removes only its own. */
  readonly #nodeKey: string;

  /** `staging` is in the agent's state. Both folders exist. */
  constructor(path: string, staging: string, nodeName: string) {
    this.path = path;
    this.realPath = realpathSync(path);
    this.#staging = realpathSync(staging);
    this.#nodeKey = sha256(`${nodeName} ${this.#staging}`).slice(0, 16);
  }

  /** Makes the folders that the grants let a pod create in, and its private ones. Safe to repeat. */
  prepareViews(podUid: string, grants: DataGrants): MountedView[] {
    if (grants.read.length + grants.create.length + grants.write.length === 0) return [];
    for (const folder of grants.create) if (!statDataPath(this.realPath, folder)) this.#makeFolder(folder);
    const mounts = readMounts();
    const facts = this.#gatherFacts(grants, mounts);
    return planViews(grants, facts).map((view) => {
      if (!isStaged(view)) return view;
      const parent = this.#listStagingParents(mounts).findLast((each) => isWithin(view.path, each));
      if (parent !== undefined && !facts.stagingParents.includes(parent))
        throw new Error(
          `its outputs must wait on the mount that holds ${view.path}, and the agent cannot make the folder ` +
            `${join(this.realPath, parent, STAGING_FOLDER)}; make it for the agent's user, or grant another folder`,
        );
      const root = parent === undefined ? this.#staging : this.#locateStaging(parent);
      const staging = join(root, podUid, sha256(view.path).slice(0, 16));
      // The folders above it keep the machine's users out, so it can be open to whichever user the container has.
      if (mkdirSync(join(staging, FILES), { recursive: true, mode: 0o700 })) chmodSync(join(staging, FILES), 0o777);
      return { ...view, staging };
    });
  }

  /** Undefined if every overlay that the grants need can be mounted. `runtimeGap` says why none can. */
  findOverlayGap(grants: DataGrants, runtimeGap: string | undefined): OverlayGap | undefined {
    if (grants.read.length === 0 || grants.create.length === 0) return undefined;
    const mounts = readMounts();
    const findCause = (path: string): string | undefined => {
      // An overlay's upper folder is on the same mount as its data.
      const { type = '' } = findMount(join(this.realPath, path), mounts) ?? {};
      if (runtimeGap || !UNFIT_FOR_UPPER.includes(type)) return runtimeGap;
      return `the data's file system (${type}) cannot keep outputs private there, as a local disk can`;
    };
    if (!['.', ...this.listMountPoints(mounts)].some(findCause)) return undefined;
    const overlays = listOverlayViews(planViews(grants, this.#gatherFacts(grants, mounts)));
    const folders = overlays.map(({ path }) => path).filter(findCause);
    const [cause] = folders.map(findCause);
    return cause ? { cause, folders } : undefined;
  }

  /** A folder to create in counts as there, since it will be made. */
  #gatherFacts({ create }: DataGrants, mounts: MountEntry[]): DataFacts {
    return {
      mountPoints: this.listMountPoints(mounts),
      // Made before any pod can see the place, so that every pod has it covered.
      stagingParents: this.#listStagingParents(mounts).filter((parent) => this.#tryMakeStaging(parent)),
      findKind: (path) => {
        const stats = statDataPath(this.realPath, path);
        if (!stats) return create.includes(path) ? 'folder' : undefined;
        return stats.isDirectory() ? 'folder' : 'file';
      },
    };
  }

  /** The folders that hold pods' private outputs, each under the pod's UID. */
  listStagingRoots(): string[] {
    const parents = this.#listStagingParents(readMounts()).filter((parent) => this.#hasStaging(parent));
    return [this.#staging, ...parents.map((parent) => this.#locateStaging(parent))];
  }

  #locateStaging(parent: string): string {
    return join(this.realPath, parent, STAGING_FOLDER, this.#nodeKey);
  }

  /** A link of that name does not count. */
  #hasStaging(parent: string): boolean {
    try {
      return lstatSync(join(this.realPath, parent, STAGING_FOLDER)).isDirectory();
    } catch (error) {
      if (!hasCode(error, 'ENOENT', 'ENOTDIR', 'EACCES')) throw error;
      return false;
    }
  }

  /** Those within the data, by their paths there. */
  listMountPoints(mounts: MountEntry[]): string[] {
    const inData = mounts.flatMap(({ mountPoint }) => pathWithin(this.realPath, mountPoint) || []);
    return [...new Set(inData)].filter((path) => !path.split('/').includes(STAGING_FOLDER)).sort();
  }

  /** The top of each part of the data that is on another mount than the agent's state, outer ones first. */
  #listStagingParents(mounts: MountEntry[]): string[] {
    const isApart = findMount(this.realPath, mounts) !== findMount(this.#staging, mounts);
    return [...(isApart ? ['.'] : []), ...this.listMountPoints(mounts)];
  }

  /** False where there is none and the agent cannot make one, as on a read-only mount or a mounted file. */
  #tryMakeStaging(parent: string): boolean {
    try {
      mkdirSync(join(this.realPath, parent, STAGING_FOLDER), 0o700);
    } catch (error) {
      if (!hasCode(error, 'EEXIST', 'EROFS', 'EACCES', 'EPERM', 'ENOTDIR', 'ENOENT')) throw error;
    }
    return this.#hasStaging(parent);
  }

  /** Each new folder is owned as the one above it is. */
  #makeFolder(path: string): void {
    const parent = dirname(path);
    if (!statDataPath(this.realPath, parent)) this.#makeFolder(parent);
    const { uid, gid, mode } = statSync(join(this.realPath, parent));
    const folder = openFolderBeneath(this.realPath, path, mode & 0o777);
    try {
      if (isRoot()) fchownSync(folder, uid, gid);
    } finally {
      closeSync(folder);
    }
  }
}
