// Runs that have ended and have no receipt yet. A run is durable here before its pod's status says that it ended, so
// the receipt is certain, and hashing its inputs holds up nothing.
import { existsSync, mkdirSync, rmSync, statSync } from 'node:fs';
import { type FileHandle, open, readdir, rename } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage, hasCode } from '../../errors/errors.js';
import { listIfPresent, readIfPresent } from '../../host/files.js';
import { sha256 } from '../../host/sha256.js';
import { delayAfter } from '../../time/backoff.js';
import { Semaphore } from '../../time/semaphore.js';
import { sleep } from '../../time/timers.js';
import type { Inputs } from '../data/inputs.js';
import { STAGING_FOLDER } from '../data/paths.js';
import { FileDigests } from './digests.js';
import type { ReceiptPaths } from './layout.js';
import type { ReceiptLog } from './log.js';
import type { FileDigest, Input, RunFacts } from './statement.js';

/** Files or folders beneath `root`. */
export interface FileSet {
  root: string;
  paths: string[];
  /** Goes before each file's name in the receipt. */
  prefix?: string;
}

export interface PendingRun {
  run: string;
  facts: Omit<RunFacts, 'inputs' | 'logs' | 'unpublished'>;
  inputs?: Inputs & { root: string };
  logs: FileSet;
  unpublished: FileSet[];
}

/** Of each set. A receipt says so if there were more. */
const MAX_FILES = 100_000;
/** Lets the pod's final status go out first. */
const DELAY_MS = 30;
const RUNS_AT_ONCE = 8;
const RETRY = { initialMs: 500, maxMs: 30_000 };

export class ReceiptQueue {
  readonly #folder: string;
  readonly #receipts: ReceiptLog;
  readonly #digests: FileDigests;
  readonly #log: Logger;
  readonly #onAppended: () => void;
  readonly #working = new Map<string, Promise<void>>();
  readonly #limit = new Semaphore(RUNS_AT_ONCE);
  readonly #closing = new AbortController();

  /** Takes up the runs that an earlier agent left. */
  constructor(paths: ReceiptPaths, receipts: ReceiptLog, log: Logger, onAppended: () => void) {
    this.#folder = paths.pending;
    this.#receipts = receipts;
    this.#digests = new FileDigests(paths.digests);
    this.#log = log;
    this.#onAppended = onAppended;
    mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    const readTime = (name: string): number => statSync(join(this.#folder, name)).mtimeMs;
    for (const name of listPendingRuns(paths).sort((a, b) => readTime(a) - readTime(b))) this.#begin(name);
  }

  get size(): number {
    return this.#working.size;
  }

  /** Resolves once the run is certain to get its receipt. If it is added again, the first facts stand. */
  async add(pending: PendingRun): Promise<void> {
    const name = `${sha256(pending.run)}.json`;
    const file = join(this.#folder, name);
    if (!existsSync(file)) {
      await withFile(`${file}.draft`, 'w', async (handle) => {
        await handle.writeFile(JSON.stringify(pending));
        await handle.datasync();
      });
      await rename(`${file}.draft`, file);
    }
    await withFile(this.#folder, 'r', (handle) => handle.sync());
    this.#begin(name);
  }

  /** Waits up to `patienceMs` for the receipts that are being made. The rest fall to the next agent. */
  async close(patienceMs: number): Promise<void> {
    const finished = Promise.all(this.#working.values());
    await Promise.race([finished, sleep(patienceMs, this.#closing.signal)]);
    this.#closing.abort();
    await this.#digests.close();
    await finished;
  }

  #begin(name: string): void {
    if (!this.#working.has(name))
      this.#working.set(
        name,
        this.#persist(name).finally(() => this.#working.delete(name)),
      );
  }

  async #persist(name: string): Promise<void> {
    const { signal } = this.#closing;
    await sleep(DELAY_MS, signal);
    for (let failures = 1; !signal.aborted; failures++) {
      try {
        return await this.#limit.take(() => this.#append(join(this.#folder, name)));
      } catch (error) {
        if (failures === 1 && !signal.aborted) this.#log.warn(`a receipt is delayed: ${errorMessage(error)}`);
        await sleep(delayAfter(failures, RETRY), signal);
      }
    }
  }

  async #append(file: string): Promise<void> {
    this.#closing.signal.throwIfAborted();
    const text = readIfPresent(file);
    if (text === undefined) return;
    const { run, facts, inputs, logs, unpublished } = JSON.parse(text) as PendingRun;
    await this.#receipts.append(run, {
      ...facts,
      inputs: inputs ? await this.#digestInputs(inputs, facts) : [],
      logs: await this.#digest(logs),
      unpublished: (await Promise.all(unpublished.map((set) => this.#digest(set)))).flat(),
    });
    rmSync(file);
    this.#onAppended();
  }

  /** The task's own outputs are among the data by now. */
  async #digestInputs(
    { root, opened, granted }: NonNullable<PendingRun['inputs']>,
    { outputs, startedAt }: PendingRun['facts'],
  ): Promise<Input[]> {
    const sinceMs = startedAt ? Date.parse(startedAt) : undefined;
    const made = new Set(outputs.map(({ name }) => name));
    const known = new Set([...made, ...opened]);
    const certain = await this.#digests.digest(
      root,
      opened.filter((name) => !made.has(name)),
      sinceMs,
    );
    const possible = await this.#digest({ root, paths: granted }, (name) => !known.has(name), sinceMs);
    return [
      ...certain.map((file): Input => ({ ...file, access: 'opened' })),
      ...possible.map((file): Input => ({ ...file, access: 'granted' })),
    ];
  }

  async #digest(set: FileSet, keeps: (name: string) => boolean = () => true, sinceMs?: number): Promise<FileDigest[]> {
    const { root, prefix = '' } = set;
    const { names, faults } = await listFiles(set);
    this.#closing.signal.throwIfAborted();
    const files = await this.#digests.digest(root, names.filter(keeps), sinceMs);
    return [...files, ...faults].map((file) => ({ ...file, name: join(prefix, file.name) }));
  }
}

export function listPendingRuns({ pending }: ReceiptPaths): string[] {
  return listIfPresent(pending).filter((name) => name.endsWith('.json'));
}

async function listFiles({ root, paths }: FileSet): Promise<{ names: string[]; faults: FileDigest[] }> {
  const names = new Set<string>();
  const faults: FileDigest[] = [];
  async function visit(path: string): Promise<void> {
    try {
      for (const entry of await readdir(join(root, path), { withFileTypes: true })) {
        if (names.size >= MAX_FILES) return void faults.push({ name: path, error: 'holds more files than are listed' });
        if (entry.isFile()) names.add(join(path, entry.name));
        else if (entry.isDirectory() && entry.name !== STAGING_FOLDER) await visit(join(path, entry.name));
      }
    } catch (error) {
      if (hasCode(error, 'ENOTDIR')) names.add(path);
      else if (!hasCode(error, 'ENOENT', 'EACCES', 'ENAMETOOLONG', 'ELOOP')) throw error;
      else faults.push({ name: path, error: (error as NodeJS.ErrnoException).code });
    }
  }
  for (const path of paths) await visit(path);
  return { names: [...names].sort(), faults };
}

async function withFile(path: string, flags: string, work: (handle: FileHandle) => Promise<void>): Promise<void> {
  const handle = await open(path, flags, 0o600);
  await work(handle).finally(() => handle.close());
}
