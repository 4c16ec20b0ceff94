import { existsSync, renameSync, rmSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage, hasCode } from '../errors/errors.js';
import { listIfPresent } from '../host/files.js';
import type { LogRotation, RuntimeContainer } from './contract.js';
import { isVerbatim } from './verbatim-log.js';

/** The bounds of the time between two looks at the logs' sizes. */
const SOONEST_MS = 20;
const LATEST_MS = 2000;

interface Watched {
  path: string;
  size: number;
  seenAt: number;
  /** How long to wait before the next look. */
  waitMs: number;
  rotating?: Promise<void>;
}

/**
 * Bounds logs whose writer does not, by renaming a full file and asking for a new one.
 * It looks the more often the faster a log grows, so that a busy one overshoots by little and a quiet node sleeps.
 */
export class LogRotator {
  readonly #rotation: LogRotation;
  readonly #reopen: (id: string) => Promise<void>;
  readonly #log: Logger;
  readonly #watched = new Map<string, Watched>();
  #timer: NodeJS.Timeout | undefined;
  #dueAt = 0;
  #closed = false;

  constructor(rotation: LogRotation, reopen: (id: string) => Promise<void>, log: Logger) {
    this.#rotation = rotation;
    this.#reopen = reopen;
    this.#log = log;
  }

  /** Watches a container's log for as long as it runs. */
  track({ id, logPath, state }: Pick<RuntimeContainer, 'id' | 'logPath' | 'state'>): void {
    if (state.is === 'exited') this.#watched.delete(id);
    if (state.is !== 'running' || !logPath || this.#watched.has(id) || this.#closed) return;
    if (this.#rotation.maxBytes === 0) return;
    this.#watched.set(id, { path: logPath, size: 0, seenAt: state.startedAt, waitMs: SOONEST_MS });
    this.#lookIn(SOONEST_MS);
  }

  forget(id: string): void {
    this.#watched.delete(id);
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#timer);
    for (const { rotating } of this.#watched.values()) await rotating;
  }

  #lookIn(ms: number): void {
    // A stream of new containers must not keep putting off a look that is due.
    if (this.#timer && Date.now() + ms >= this.#dueAt) return;
    clearTimeout(this.#timer);
    this.#dueAt = Date.now() + ms;
    this.#timer = setTimeout(() => this.#look(), ms);
  }

  #look(): void {
    this.#timer = undefined;
    let waitMs = LATEST_MS;
    for (const [id, watched] of this.#watched) {
      watched.rotating ??= this.#rotateIfFull(id, watched).finally(() => {
        watched.rotating = undefined;
      });
      waitMs = Math.min(waitMs, watched.waitMs);
    }
    if (this.#watched.size > 0) this.#lookIn(waitMs);
  }

  async #rotateIfFull(id: string, watched: Watched): Promise<void> {
    const { maxBytes, maxFiles } = this.#rotation;
    try {
      const size = statSync(watched.path, { throwIfNoEntry: false })?.size;
      pace(watched, size ?? 0, maxBytes);
      // An earlier agent died between renaming the file and asking for the next.
      if (size === undefined) return await this.#reopen(id);
      if (size < maxBytes) return;
      const older = rotatedFiles(watched.path);
      const full = nextName(watched.path, older.at(-1));
      renameSync(watched.path, full);
      await this.#reopen(id).catch((error: unknown) => {
        if (!existsSync(watched.path)) renameSync(full, watched.path);
        throw error;
      });
      watched.size = 0;
      if (isVerbatim(dirname(watched.path))) return;
      for (const path of [...older, full].reverse().slice(maxFiles - 1)) rmSync(path, { force: true });
    } catch (error) {
      watched.waitMs = LATEST_MS;
      if (hasCode(error, 'NotFound', 'WrongState')) this.forget(id);
      else this.#log.debug(`cannot rotate ${watched.path}: ${errorMessage(error)}`);
    }
  }
}

/** Comes back before the log can grow by a quarter of the limit at its present rate, and slows down only by steps. */
function pace(watched: Watched, size: number, maxBytes: number): void {
  const now = Date.now();
  const grown = size - watched.size;
  const quarterMs = grown > 0 ? ((now - watched.seenAt) * maxBytes) / 4 / grown : LATEST_MS;
  watched.waitMs = Math.max(SOONEST_MS, Math.min(quarterMs, watched.waitMs * 2, LATEST_MS));
  watched.size = size;
  watched.seenAt = now;
}

/** The oldest first. */
function rotatedFiles(path: string): string[] {
  const prefix = `${basename(path)}.`;
  return listIfPresent(dirname(path))
    .filter((name) => name.startsWith(prefix))
    .sort()
    .map((name) => join(dirname(path), name));
}

/** Names only ever grow, also within one second and when the clock steps back: followers go by their order. */
function nextName(path: string, newest = ''): string {
  const now = new Date().toISOString().slice(0, 19).replace(/[-:]/g, '').replace('T', '-');
  const [stamp = '', count = '0'] = newest.slice(path.length + 1).split('.');
  return now > stamp ? `${path}.${now}` : `${path}.${stamp}.${String(Number(count) + 1).padStart(6, '0')}`;
}
