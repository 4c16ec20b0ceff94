import { join } from 'node:path';
import type { Logger } from 'pino';
import { messageOf } from '../errors/errors.js';
import { removeTree } from '../host/mounts.js';
import { type Backoff, delayAfter } from '../time/backoff.js';

const RETRY: Backoff = { initialMs: 1000, maxMs: 300_000, jitter: 0.2 };

/** Removes the folders of pods that are gone. A removal that fails, as when PIDs run out, is tried until it works. */
export class FolderRemover {
  readonly #parent: string;
  readonly #isInUse: (uid: string) => boolean;
  readonly #log: Logger;
  #isClosed = false;

  /** `isInUse` is asked before each retry, since a pod may come back under its UID. */
  constructor(parent: string, isInUse: (uid: string) => boolean, log: Logger) {
    this.#parent = parent;
    this.#isInUse = isInUse;
    this.#log = log;
  }

  /** Resolves after the first try, and never rejects. */
  remove(uid: string): Promise<void> {
    return this.#attempt(uid, 1);
  }

  /** What is left falls to the next agent. */
  close(): void {
    this.#isClosed = true;
  }

  async #attempt(uid: string, attempt: number): Promise<void> {
    try {
      await removeTree(join(this.#parent, uid));
    } catch (error) {
      if (attempt === 1) this.#log.warn(`${messageOf(error)}; it is tried again`);
      const retry = (): void => {
        if (!this.#isClosed && !this.#isInUse(uid)) void this.#attempt(uid, attempt + 1);
      };
      setTimeout(retry, delayAfter(attempt, RETRY)).unref();
    }
  }
}
