import { randomUUID } from 'node:crypto';
import { mkdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage } from '../../errors/errors.js';
import { isResourceExhausted } from '../../errors/exhaustion.js';
import { listIfPresent } from '../../host/files.js';
import { bindBeneath, removeTree } from '../../host/mounts.js';
import type { ContainerConfig, Mount } from '../config.js';
import { RuntimeError } from '../contract.js';
import { SUB_PATHS } from './marks.js';

type Annotated = Pick<ContainerConfig, 'annotations'>;

/**
 * containerd mounts by path, and a workload could swap a sub-path for a link between any check and that mount. So each
 * is first bound, race-free, to a place that no workload can reach: a folder per container, named in its annotations.
 */
export class SubPaths {
  readonly #root: string;
  readonly #folders: Set<string>;

  constructor(root: string) {
    this.#root = root;
    this.#folders = new Set(listIfPresent(root));
  }

  get inUse(): boolean {
    return this.#folders.size > 0;
  }

  /** Returns the configuration with binds in the place of its sub-paths. */
  async bind(config: ContainerConfig): Promise<ContainerConfig> {
    if (!config.mounts.some(({ subPath }) => subPath)) return config;
    const name = randomUUID();
    const bound = { ...config, mounts: [] as Mount[], annotations: { ...config.annotations, [SUB_PATHS]: name } };
    mkdirSync(join(this.#root, name), { recursive: true, mode: 0o700 });
    this.#folders.add(name);
    for (const [index, { subPath, ...mount }] of config.mounts.entries()) {
      const hostPath = subPath ? join(this.#root, name, String(index)) : mount.hostPath;
      try {
        if (subPath) await bindBeneath(mount.hostPath, subPath, hostPath, mount.noLinks);
      } catch (error) {
        await this.release([bound]);
        throw new RuntimeError(
          isResourceExhausted(error) ? 'Unavailable' : 'Invalid',
          `cannot mount subPath "${subPath}" at ${mount.containerPath}: ${errorMessage(error)}`,
        );
      }
      bound.mounts.push({ ...mount, hostPath });
    }
    return bound;
  }

  async release(containers: Annotated[]): Promise<void> {
    for (const name of listFolders(containers)) await this.#remove(name);
  }

  /** Removes what a crash or a lost answer left. A younger folder may belong to a container that is still being made. */
  async sweep(existing: Annotated[], olderThanMs: number): Promise<void> {
    if (!this.inUse) return;
    const used = listFolders(existing);
    for (const name of this.#folders) {
      if (used.has(name)) continue;
      const madeAt = statSync(join(this.#root, name), { throwIfNoEntry: false })?.mtimeMs ?? 0;
      if (Date.now() - madeAt > olderThanMs) await this.#remove(name);
    }
  }

  async #remove(name: string): Promise<void> {
    if (!this.#folders.delete(name)) return;
    try {
      await removeTree(join(this.#root, name));
    } catch (error) {
      this.#folders.add(name);
      throw error;
    }
  }
}

function listFolders(containers: Annotated[]): Set<string> {
  return new Set(containers.flatMap(({ annotations }) => annotations[SUB_PATHS] ?? []));
}
