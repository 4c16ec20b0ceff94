import { appendFileSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { refuseNewerFormat } from '../../errors/errors.js';
import { flush, publishFile, readIfPresent } from '../../host/files.js';
import { tryParseJson } from '../../host/json.js';
import type { PodRecord } from '../../pod-api/record.js';

const FILE = 'checkpoint';
const VERSION = 1;
/** A file with more changes than this is rewritten as one line. */
const MAX_CHANGES = 64;

/**
 * A pod's record, on disk as lines of JSON: the whole of it, and then each change. Appending is one system call, and a
 * line torn by a power cut costs that change alone.
 */
export class Checkpoint {
  readonly #file: string;
  #record: PodRecord;
  /** Undefined while the file does not hold the record, and must be written whole. */
  #changes: number | undefined;
  #foldersFlushed: Promise<unknown> | undefined;

  /** Undefined if the folder has no readable checkpoint. */
  static load(folder: string): Checkpoint | undefined {
    const file = join(folder, FILE);
    const lines = (readIfPresent(file) ?? '').split('\n');
    const [whole, ...changes] = lines.map(tryParseJson<Partial<PodRecord> & { version?: number }>);
    if (!whole?.pod) return undefined;
    const { version, ...record } = whole;
    refuseNewerFormat(file, version ?? VERSION, VERSION);
    const checkpoint = new Checkpoint(folder, changes.reduce(applyChange, record as PodRecord));
    checkpoint.#changes = changes.length;
    return checkpoint;
  }

  constructor(folder: string, record: PodRecord) {
    this.#file = join(folder, FILE);
    this.#record = record;
  }

  get record(): Readonly<PodRecord> {
    return this.#record;
  }

  /**
   * Takes a change, of which `runs` holds only the runs that changed. It then survives the agent's death, unless the
   * disk refused it: the pod goes on regardless, since what must not be forgotten is followed by {@link sync}.
   * Nothing is written for a pod that has not been admitted.
   */
  update(change: Partial<PodRecord>): void {
    this.#record = applyChange(this.#record, change);
    if (!this.#record.admitted) return;
    try {
      this.#write(change);
    } catch {
      this.#changes = undefined;
    }
  }

  /** Takes a newer version of the pod that differs in nothing worth storing. */
  refresh(pod: PodRecord['pod']): void {
    this.#record = { ...this.#record, pod };
  }

  /** Resolves once the record would survive a power cut. */
  async sync(): Promise<void> {
    if (this.#changes === undefined) this.#write({});
    this.#foldersFlushed ??= this.#flushFolders();
    await Promise.all([flush(this.#file), this.#foldersFlushed]);
  }

  #write(change: Partial<PodRecord>): void {
    if (this.#changes !== undefined && this.#changes < MAX_CHANGES) {
      appendFileSync(this.#file, `\n${JSON.stringify(change)}`);
      this.#changes++;
      return;
    }
    const whole = JSON.stringify({ version: VERSION, ...this.#record });
    mkdirSync(dirname(this.#file), { recursive: true });
    // Until something has run there is nothing that a torn file could lose.
    if (Object.keys(this.#record.runs).length > 0) publishFile(this.#file, whole, { durable: true });
    else writeFileSync(this.#file, whole, { mode: 0o600 });
    this.#changes = 0;
    this.#foldersFlushed = this.#flushFolders();
  }

  /** Flushes the folders that lead to the file. It runs while the sandbox is made, so no start waits for it. */
  #flushFolders(): Promise<unknown> {
    const folder = dirname(this.#file);
    const flushed = nextTurn().then(() => Promise.all([flush(folder), flush(dirname(folder))]));
    flushed.catch(() => {
      this.#foldersFlushed = undefined;
    });
    return flushed;
  }
}

function applyChange(record: PodRecord, change: Partial<PodRecord> | undefined): PodRecord {
  return { ...record, ...change, runs: change?.runs ? { ...record.runs, ...change.runs } : record.runs };
}
