import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { delayAfter } from '../../time/backoff.js';
import { Semaphore } from '../../time/semaphore.js';
import { sleep, sleepUntil } from '../../time/timers.js';
import type { Repository } from './repository.js';
import { type Revision, readRevision, type SyncError } from './revision.js';

/** Where a revision goes: a cluster, or this node's manifest folder. */
export interface SyncTarget {
  /** With `all`, what has not changed in git is applied too, which repairs drift. */
  sync(revision: Revision, all: boolean): Promise<SyncResult>;
}

export interface SyncResult {
  /** The objects that are new or different since they were last applied, whether or not that worked now. */
  changed: Omit<SyncError, 'error'>[];
  errors: SyncError[];
}

export interface SyncEvent extends SyncResult {
  commit: string;
  startedAt: number;
}

export interface FollowOptions {
  /** The folder of manifests inside the repository. */
  path: string;
  pollIntervalMs: number;
  syncIntervalMs: number;
  syncAll: boolean;
}

export interface FollowerOptions extends FollowOptions {
  repository: Repository;
  target: SyncTarget;
  log: Logger;
  /** Shared by followers that must not all sync at once. */
  turns?: Semaphore;
  /** A sync fails, and is tried again, if this does. */
  beforeSync?: () => Promise<void>;
  /** Called after a sync that is worth reporting: the first, one of another commit, one with other errors, or one asked for. */
  onResult?: (news: SyncEvent) => void;
}

const RETRY = { initialMs: 1000, maxMs: 120_000, jitter: 0.2 };

/** Keeps a target at the revision that a repository wants. */
export class Follower {
  readonly #options: FollowerOptions;
  /** Git's commands share one clone, so they take turns. */
  readonly #clone = new Semaphore(1);
  #wanted: string | undefined;
  #revision: Revision | undefined;
  #errors: SyncError[] = [];
  #fetchFailure: string | undefined;
  #syncFailure: string | undefined;
  /** The outcome that was last announced, and the one last recorded at the remote. */
  #announced: string | undefined;
  #recorded: string | undefined;
  #recordFailure: string | undefined;
  #sleep = new AbortController();

  constructor(options: FollowerOptions) {
    this.#options = options;
  }

  /** Never rejects. While the remote is away, the last revision goes on being applied. */
  async run(signal: AbortSignal): Promise<void> {
    await Promise.all([this.#poll(signal), this.#keepApplied(signal)]);
  }

  /** Fetches now, and has the result of the next sync announced. */
  async refresh(): Promise<void> {
    await this.#fetch();
    this.#announced = undefined;
    this.#sleep.abort();
  }

  problem(): string | undefined {
    const [first, ...others] = this.#errors;
    const inFiles = first && `${describe(first)}${others.length > 0 ? ` (and ${others.length} more)` : ''}`;
    return this.#fetchFailure ?? this.#syncFailure ?? inFiles;
  }

  report(): Record<string, unknown> {
    const { url, ref } = this.#options.repository;
    return { url, ref, commit: this.#revision?.commit, errors: this.#errors.map(describe) };
  }

  async #poll(signal: AbortSignal): Promise<void> {
    const { pollIntervalMs, log } = this.#options;
    for (let failures = 0; !signal.aborted; ) {
      try {
        await this.#fetch();
        failures = 0;
      } catch (error) {
        if (signal.aborted) return;
        if (errorMessage(error) !== this.#fetchFailure) log.warn(`cannot fetch: ${errorMessage(error)}`);
        this.#fetchFailure = errorMessage(error);
        failures += 1;
      }
      await sleep(failures ? Math.min(delayAfter(failures, RETRY), pollIntervalMs) : pollIntervalMs, signal);
    }
  }

  async #fetch(): Promise<void> {
    const commit = await this.#clone.take(() => this.#options.repository.fetch());
    this.#fetchFailure = undefined;
    if (commit === this.#wanted) return;
    this.#wanted = commit;
    this.#sleep.abort();
  }

  async #keepApplied(signal: AbortSignal): Promise<void> {
    const { syncIntervalMs, syncAll, turns = new Semaphore(1), log } = this.#options;
    signal.addEventListener('abort', () => this.#sleep.abort(), { once: true });
    let fullSyncDue = 0;
    for (let failures = 0; !signal.aborted; ) {
      this.#sleep = new AbortController();
      const commit = this.#wanted;
      if (!commit) {
        await sleep(syncIntervalMs, this.#sleep.signal);
        continue;
      }
      const isDue = performance.now() >= fullSyncDue;
      try {
        await turns.take(() => this.#sync(commit, isDue || syncAll));
        if (isDue) fullSyncDue = performance.now() + syncIntervalMs;
        this.#syncFailure = undefined;
      } catch (error) {
        if (signal.aborted) return;
        if (errorMessage(error) !== this.#syncFailure) log.warn({ commit }, `cannot sync: ${errorMessage(error)}`);
        this.#syncFailure = errorMessage(error);
      }
      failures = this.#syncFailure || this.#errors.length > 0 ? failures + 1 : 0;
      const now = performance.now();
      const dueAt = this.#syncFailure ? now + syncIntervalMs : fullSyncDue;
      await sleepUntil(failures ? Math.min(now + delayAfter(failures, RETRY), dueAt) : dueAt, this.#sleep.signal);
    }
  }

  async #sync(commit: string, all: boolean): Promise<void> {
    const { repository, path, target, log, beforeSync, onResult } = this.#options;
    const startedAt = Date.now();
    await beforeSync?.();
    if (this.#revision?.commit !== commit) this.#revision = await readRevision(repository, commit, path);
    const result = await target.sync(this.#revision, all);
    this.#errors = result.errors;

    const note = JSON.stringify({ version: 1, commit, errors: result.errors });
    const isNews = note !== this.#announced;
    this.#announced = note;
    if (isNews) {
      log.info({ commit, changed: result.changed.length, errors: result.errors.length }, 'synced from git');
      for (const error of result.errors) log.warn({ commit }, describe(error));
    }
    if (note !== this.#recorded) await this.#record(commit, note);
    if (isNews) onResult?.({ ...result, commit, startedAt });
  }

  /** A read-only remote is not an error. Each later sync tries again. */
  async #record(commit: string, note: string): Promise<void> {
    const { repository, log } = this.#options;
    try {
      await this.#clone.take(() => repository.record(commit, note));
      this.#recorded = note;
      this.#recordFailure = undefined;
    } catch (error) {
      if (!this.#recordFailure) log.info(`the result is not recorded in the repository: ${errorMessage(error)}`);
      this.#recordFailure = errorMessage(error);
    }
  }
}

/** An error about a whole file starts with its place already. */
function describe({ id, path, error }: SyncError): string {
  return id ? `${path || 'pruning'}: ${id}: ${error}` : error;
}
