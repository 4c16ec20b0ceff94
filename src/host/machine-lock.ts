import { ftruncateSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { readIfPresent } from './files.js';
import type { Layout } from './layout.js';
import { tryLock, waitForLock } from './locks.js';
import { RotatingFile } from './rotating-file.js';

export interface LockRequest {
  /** Who asks: a module or a command. */
  worker: string;
  comment?: string;
}

/** Times are RFC 3339. */
export interface HeldLock extends LockRequest {
  pid: number;
  requested: string;
  acquired?: string;
  released?: string;
}

export interface LockReport {
  holder?: HeldLock;
  /** This process's own requests, the oldest first. */
  waiting: HeldLock[];
  /** The holds of every process, the newest first. */
  history: HeldLock[];
}

const HISTORY_ROTATION = { maxBytes: 256 * 1024, maxFiles: 2 };
const HISTORY_SHOWN = 1000;

/** Lets one piece of maintenance at a time work on a root folder, whichever process it runs in. Pods never wait for it. */
export class MachineLock {
  readonly #file: string;
  readonly #historyFile: string;
  readonly #waiting = new Set<HeldLock>();

  constructor({ state }: Layout) {
    this.#file = join(state, 'machine-lock');
    this.#historyFile = join(state, 'machine-lock.log');
  }

  /** Runs `work` with the lock. `signal` gives up the wait for it. A holder that dies releases it. */
  async hold<T>(request: LockRequest, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    const hold: HeldLock = { ...request, pid: process.pid, requested: new Date().toISOString() };
    this.#waiting.add(hold);
    const lock = await waitForLock(this.#file, { signal }).finally(() => this.#waiting.delete(hold));
    try {
      hold.acquired = new Date().toISOString();
      keepRecord(() => {
        ftruncateSync(lock.fd);
        writeSync(lock.fd, JSON.stringify(hold));
      });
      return await work();
    } finally {
      const history = new RotatingFile(this.#historyFile, HISTORY_ROTATION);
      keepRecord(() => {
        ftruncateSync(lock.fd);
        history.append(`${JSON.stringify({ ...hold, released: new Date().toISOString() })}\n`);
      });
      history.close();
      lock.release();
    }
  }

  async report(): Promise<LockReport> {
    let [holder] = readHolds(this.#file);
    // A holder that was killed leaves its record behind, but not its lock.
    const free = holder && (await tryLock(this.#file));
    if (free) {
      free.release();
      holder = undefined;
    }
    const history = [...readHolds(`${this.#historyFile}.1`), ...readHolds(this.#historyFile)];
    return { holder, waiting: [...this.#waiting], history: history.slice(-HISTORY_SHOWN).reverse() };
  }
}

/** The records are only for people. On a full disk the lock must still work: its holder may be the one to make room. */
function keepRecord(write: () => void): void {
  try {
    write();
  } catch {
    return;
  }
}

function readHolds(file: string): HeldLock[] {
  return (readIfPresent(file) ?? '').split('\n').flatMap((line) => {
    try {
      return [JSON.parse(line) as HeldLock];
    } catch {
      // The end of the file, or a line that a crash cut short.
      return [];
    }
  });
}
