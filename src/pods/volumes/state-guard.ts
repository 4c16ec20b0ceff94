import { existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { pathWithin, resolveLinks, tryResolveLinks } from '../../host/beneath.js';
import { findAliases, type MountEntry, readMounts } from '../../host/mounts.js';
import type { Pod } from '../../kube/types.js';
import { PodRefusal } from '../../pod-api/plugin.js';
import type { Mount } from '../../runtime/config.js';
import type { MemoryArea } from './memory-area.js';

/** What `hostIPC` mounts. */
const SHARED_MEMORY: Mount = { hostPath: '/dev/shm', containerPath: '/dev/shm', readOnly: false };

/**
 * Keeps the agent's own state from pods: its control socket, its credential, and every pod's volumes and Secrets.
 * A host path inside the state is refused, and one above it shows an empty folder in its place. Only an entry of
 * `allowedHostPaths` that itself lies in the state opens that part.
 */
export class StateGuard {
  readonly #state: string;
  readonly #memory: MemoryArea;
  readonly #allowed: string[];

  constructor(state: string, memory: MemoryArea, allowedHostPaths: string[]) {
    this.#state = state;
    this.#memory = memory;
    this.#allowed = allowedHostPaths;
  }

  /** Whether a host path leads into the state, to a part that the policy does not name. */
  forbids(path: string): boolean {
    const real = tryResolveLinks(path);
    const mounts = readMounts();
    const holds = (folder: string): boolean => pathWithin(folder, real) !== undefined;
    return this.#locate(mounts).some(holds) && !this.#locateNamed(mounts).some(holds);
  }

  /** Whether a host path leads into such a part of the state, or holds one. */
  exposes(path: string): boolean {
    return this.forbids(path) || this.findBelow(path).length > 0;
  }

  /** Throws a {@link PodRefusal} for a path that it forbids. */
  check(volume: string, path: string): void {
    if (this.forbids(path)) refuse(`volume "${volume}": host path ${path} leads into the agent's own state`, path);
  }

  /** The places below a host path, relative to it, at which it holds state that the policy does not name. */
  findBelow(path: string): string[] {
    const real = tryResolveLinks(path);
    const mounts = readMounts();
    const named = this.#locateNamed(mounts);
    return this.#locate(mounts).flatMap((folder) => (!named.includes(folder) && pathWithin(real, folder)) || []);
  }

  /** The mounts that a container needs on top of its own. `emptyFolder` is made if there are any. */
  cover({ spec }: Pod, mounts: Mount[], emptyFolder: string): Mount[] {
    if (
      !spec.hostIPC &&
      !spec.volumes?.some((volume) => volume.hostPath ?? volume.persistentVolumeClaim ?? volume.ephemeral)
    )
      return [];
    const shown = spec.hostIPC ? [SHARED_MEMORY, ...mounts] : mounts;

    const covers = shown.flatMap((mount) => {
      const source = join(mount.hostPath, mount.subPath ?? '');
      const targets = this.findBelow(source)
        .map((way) => join(mount.containerPath, way))
        .filter((target) => findMountAt(target, shown) === mount);
      // The cover would spread to the machine, and hide the state from the agent itself.
      if (targets.length > 0 && mount.propagation === 'bidirectional') {
        refuse(`the Bidirectional mount of ${source} holds the agent's own state`, this.#state);
      }
      return targets.map((containerPath) => ({ hostPath: emptyFolder, containerPath, readOnly: true }));
    });
    if (covers.length > 0) mkdirSync(emptyFolder, { recursive: true });
    return covers;
  }

  /** The outermost folders of the state, at every path by which the machine shows them. */
  #locate(mounts: MountEntry[]): string[] {
    const folders = [this.#state, ...this.#memory.listBorrowed()].map(resolveLinks).filter((path) => existsSync(path));
    const aliases = [...new Set(folders.flatMap((folder) => findAliases(folder, mounts)))];
    return aliases.filter((path) => !aliases.some((outer) => pathWithin(outer, path)));
  }

  #locateNamed(mounts: MountEntry[]): string[] {
    const folders = this.#locate(mounts);
    return this.#allowed
      .map(tryResolveLinks)
      .filter((path) => folders.some((folder) => pathWithin(folder, path) !== undefined))
      .flatMap((path) => findAliases(path, mounts));
  }
}

/** The innermost mount that holds a path of the container; of two at one place, the later. */
function findMountAt(path: string, mounts: Mount[]): Mount | undefined {
  return mounts
    .filter(({ containerPath }) => pathWithin(containerPath, path) !== undefined)
    .sort((a, b) => a.containerPath.length - b.containerPath.length)
    .at(-1);
}

function refuse(fact: string, path: string): never {
  throw new PodRefusal(
    'Forbidden',
    `${fact}, which this node's policy forbids; its operator can add ${path} to allowedHostPaths`,
  );
}
