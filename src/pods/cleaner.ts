import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import { listIfPresent } from '../host/files.js';
import { removeTree } from '../host/mounts.js';
import type { NodePlugins } from '../node-plugins/node-plugins.js';
import type { Runtime } from '../runtime/contract.js';
import { type Backoff, delayAfter } from '../time/backoff.js';

const RETRY: Backoff = { initialMs: 1000, maxMs: 300_000, jitter: 0.2 };

export interface CleanerOptions {
  /** Holds a folder for each pod, named by its UID. */
  parent: string;
  runtime: Pick<Runtime, 'listSandboxes' | 'removeSandbox'>;
  nodePlugins: Pick<NodePlugins, 'listVolumeUsers' | 'releaseVolumes' | 'releaseUnusedVolumes'>;
  /** Asked anew before each retry, since a pod may come back under its UID. */
  isWanted(uid: string): boolean;
  log: Logger;
}

/**
 * Removes what is left of pods that are gone. Each removal resolves after its first try, and never rejects. One that
 * fails, as when PIDs run out, is tried until it works.
 */
export class Cleaner {
  readonly #options: CleanerOptions;
  #isClosed = false;

  constructor(options: CleanerOptions) {
    this.#options = options;
  }

  removeFolder(uid: string): Promise<void> {
    return this.#retryUntilDone(
      () => this.#remove(uid),
      () => !this.#options.isWanted(uid),
    );
  }

  /** Removes the sandboxes, mounts and folders of all pods that are not wanted. */
  sweep(): Promise<void> {
    return this.#retryUntilDone(() =>
      this.#sweepOnce().catch((cause: unknown) => {
        throw new Error(`cannot remove what earlier pods left: ${errorMessage(cause)}`, { cause });
      }),
    );
  }

  /** What is left falls to the next agent. */
  close(): void {
    this.#isClosed = true;
  }

  /** A failed removal does not stop the others. A pod's folder stays while it has a sandbox. */
  async #sweepOnce(): Promise<void> {
    const { runtime, parent, nodePlugins } = this.#options;
    const failures: unknown[] = [];
    const keep = (failure: unknown): void => void failures.push(failure);
    for (const { id, pod } of await runtime.listSandboxes())
      if (!this.#options.isWanted(pod.uid)) await runtime.removeSandbox(id).catch(keep);
    const inUse = new Set((await runtime.listSandboxes()).map(({ pod }) => pod.uid));
    const isUnused = (uid: string): boolean => !this.#options.isWanted(uid) && !inUse.has(uid);
    const withMounts = new Set(nodePlugins.listVolumeUsers());
    for (const uid of listIfPresent(parent))
      if (!withMounts.has(uid) && isUnused(uid)) await this.#remove(uid).catch(keep);
    // These wait for drivers, so they go last, and side by side.
    await Promise.all([
      ...[...withMounts].filter(isUnused).map((uid) => this.#remove(uid).catch(keep)),
      nodePlugins.releaseUnusedVolumes().catch(keep),
    ]);
    if (failures.length > 0) throw failures[0];
  }

  async #remove(uid: string): Promise<void> {
    await this.#options.nodePlugins.releaseVolumes(uid);
    await removeTree(join(this.#options.parent, uid));
  }

  async #retryUntilDone(work: () => Promise<void>, isStillDue = (): boolean => true, attempt = 1): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (attempt === 1) this.#options.log.warn(`${errorMessage(error)}; it is tried again`);
      const retry = (): void => {
        if (!this.#isClosed && isStillDue()) void this.#retryUntilDone(work, isStillDue, attempt + 1);
      };
      setTimeout(retry, delayAfter(attempt, RETRY)).unref();
    }
  }
}
