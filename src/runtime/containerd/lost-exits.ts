import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import type { Exited, RuntimeContainer } from '../contract.js';
import type { CriClient } from '../cri/client.js';
import { unlessGone } from '../cri/errors.js';
import type { Received } from '../cri/wire.js';
import type { Listed } from './lists.js';
import { retryOnCorruptCniCache } from './network-cache.js';
import { Tasks, UNSEEN_EXIT } from './tasks.js';
import type { Timing } from './timing.js';

/**
 * Finds the exits that CRI would never tell of, by asking containerd's task service. A restart of containerd can lose
 * one in two ways, and each lasts until its next restart:
 *
 * - It fails to load a container, calls it unknown, and does not wait for it. Stopping it makes containerd look.
 * - It drops an exit that comes while it starts (https://github.com/containerd/containerd/issues/10390), calls the
 *   container running, and can neither stop nor remove it. That one is emptied, and hidden until it can be removed.
 */
export class LostExits {
  readonly #client: CriClient;
  readonly #tasks: Tasks;
  readonly #timing: Timing;
  readonly #log: Logger;
  /** Seen running since containerd last started, so it will hear of their exits. */
  readonly #seenRunning = new Set<string>();
  /** Every exit reaches CRI a little late, so each is only suspected at first. */
  readonly #exits = new Map<string, { exit: Exited; sandboxId: string; since: number; isLost: boolean }>();
  /** Of unknown containers whose task is gone. Stopping one would have containerd make up an exit code. */
  readonly #unseenExits = new Map<string, Exited>();
  /** Containers and sandboxes that callers have removed, and containerd still lists. */
  readonly #hidden = new Set<string>();
  #isReviewing = false;

  constructor(client: CriClient, timing: Timing, log: Logger) {
    this.#client = client;
    this.#tasks = new Tasks(client);
    this.#timing = timing;
    this.#log = log;
  }

  runtimeMayHaveRestarted(): void {
    this.#seenRunning.clear();
  }

  /** Takes a full list, and tells of each container whose exit it finds. What fails is tried again with the next. */
  async review(all: Listed[], onFound: (item: Listed) => void): Promise<void> {
    if (this.#isReviewing) return;
    this.#isReviewing = true;
    const running = all.filter(({ state }) => state === 'CONTAINER_RUNNING');
    keepOnly(running, this.#seenRunning, this.#exits);
    keepOnly(all, this.#hidden, this.#unseenExits);
    for (const item of all) {
      try {
        if (item.state === 'CONTAINER_UNKNOWN' && (await this.#settleIfEnded(item.id))) onFound(item);
        if (item.state === 'CONTAINER_RUNNING' && (await this.#isExitLost(item))) onFound(item);
        if (this.#hidden.has(item.id) && this.#listLost(item.id).length === 0) await this.#remove(item);
      } catch (error) {
        this.#log.debug(`cannot check ${item.id} for a lost exit: ${errorMessage(error)}`);
      }
    }
    this.#isReviewing = false;
  }

  isHidden(id: string): boolean {
    return this.#hidden.has(id);
  }

  corrected(container: RuntimeContainer): RuntimeContainer {
    const { id, state } = container;
    const unseen = this.#unseenExits.get(id);
    if (unseen && state.is === 'unknown') return { ...container, state: unseen };
    const known = this.#exits.get(id);
    if (!known?.isLost || state.is !== 'running') return container;
    return { ...container, state: { ...known.exit, startedAt: state.startedAt } };
  }

  /** Stands in for the removal of a container or a sandbox that containerd cannot remove. False for any other. */
  async abandon(id: string): Promise<boolean> {
    const lost = this.#listLost(id);
    if (lost.length === 0) return false;
    const timeoutMs = this.#timing.actionMs;
    // With the task gone, stopping the sandbox no longer waits for the container.
    for (const containerId of lost) await this.#tasks.delete(containerId, timeoutMs);
    const stopSandbox = (): Promise<unknown> =>
      this.#client.call('StopPodSandbox', { podSandboxId: id }, { timeoutMs });
    if (!lost.includes(id)) await retryOnCorruptCniCache(id, this.#log, stopSandbox);
    this.#hidden.add(id);
    return true;
  }

  /** kubelet stops such a container at once. Here a task that still runs is left to finish. */
  async #settleIfEnded(containerId: string): Promise<boolean> {
    const { readMs, actionMs } = this.#timing;
    const exit = !this.#unseenExits.has(containerId) && (await this.#tasks.waitForExit(containerId, readMs));
    if (!exit) return false;
    if (exit.reason === UNSEEN_EXIT.reason) this.#unseenExits.set(containerId, exit);
    else await this.#client.call('StopContainer', { containerId, timeout: 0 }, { timeoutMs: actionMs });
    return true;
  }

  async #isExitLost({ id, podSandboxId: sandboxId }: Received<'Container'>): Promise<boolean> {
    const { readMs, lostExitMs } = this.#timing;
    const known = this.#exits.get(id);
    if (this.#seenRunning.has(id) || (known && (known.isLost || performance.now() - known.since < lostExitMs)))
      return false;
    const exit = await this.#tasks.waitForExit(id, readMs);
    if (!exit) {
      this.#exits.delete(id);
      this.#seenRunning.add(id);
    } else if (!known) {
      this.#exits.set(id, { exit, sandboxId, since: performance.now(), isLost: false });
    } else {
      this.#log.warn(
        `containerd missed the exit of container ${id}, and will list it as running until it is restarted`,
      );
      known.isLost = true;
    }
    return known?.isLost ?? false;
  }

  /** The container itself, or those in the sandbox. */
  #listLost(id: string): string[] {
    return [...this.#exits].flatMap(([lost, { isLost, sandboxId }]) =>
      isLost && [lost, sandboxId].includes(id) ? lost : [],
    );
  }

  async #remove(item: Listed): Promise<void> {
    const options = { timeoutMs: this.#timing.actionMs };
    await ('podSandboxId' in item
      ? this.#client.call('RemoveContainer', { containerId: item.id }, options)
      : this.#client.call('RemovePodSandbox', { podSandboxId: item.id }, options)
    ).catch(unlessGone);
  }
}

function keepOnly(listed: Listed[], ...collections: (Set<string> | Map<string, unknown>)[]): void {
  const ids = new Set(listed.map(({ id }) => id));
  for (const collection of collections) for (const id of collection.keys()) if (!ids.has(id)) collection.delete(id);
}
