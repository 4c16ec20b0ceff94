// Runs that have ended and have no receipt yet. A run is durable here before its pod's status says that it ended, so
// the receipt is certain, and hashing its inputs holds up nothing.
import { existsSync, mkdirSync, rmSync, statSync } from 'node:fs';
import { rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { flush, listIfPresent, readIfPresent } from '../../host/files.js';
import { sha256 } from '../../host/sha256.js';
import { delayAfter } from '../../time/backoff.js';
import { Semaphore } from '../../time/semaphore.js';
import { sleep } from '../../time/timers.js';
import { FileDigests } from './digests.js';
import { type FileList, type FileSet, listFileSet } from './file-sets.js';
import type { ReceiptPaths } from './layout.js';
import type { ReceiptLog } from './log.js';
import type { FileDigest, Input, RunFacts } from './statement.js';

export interface PendingRun<Files = FileSet> {
  run: string;
  facts: Omit<RunFacts, 'inputs' | 'logs' | 'unpublished'>;
  /** The names in `opened` have the root of `granted`. A file that changed at `sinceMs` or later is marked so. */
  inputs?: { opened: string[]; granted: Files; sinceMs: number };
  logs: Files;
  unpublished: Files[];
}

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
      // Listed now, so that a receipt that is delayed neither misses a file that has gone nor names a later one.
      const listed: PendingRun<FileList> = {
        ...pending,
        inputs: pending.inputs && { ...pending.inputs, granted: await listFileSet(pending.inputs.granted) },
        logs: await listFileSet(pending.logs),
        unpublished: await Promise.all(pending.unpublished.map(listFileSet)),
      };
      await writeFile(`${file}.draft`, JSON.stringify(listed), { mode: 0o600, flush: true });
      await rename(`${file}.draft`, file);
    }
    await flush(this.#folder);
    this.#begin(name);
  }

  /** Waits up to `timeoutMs` for the receipts that are being made. The rest fall to the next agent. */
  async close(timeoutMs: number): Promise<void> {
    const finished = Promise.all(this.#working.values());
    await Promise.race([finished, sleep(timeoutMs, this.#closing.signal)]);
    this.#closing.abort();
    await this.#digests.close();
    await finished;
  }

  #begin(name: string): void {
    if (!this.#working.has(name))
      this.#working.set(
        name,
        this.#appendUntilDone(name).finally(() => this.#working.delete(name)),
      );
  }

  async #appendUntilDone(name: string): Promise<void> {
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
    const pending = JSON.parse(text) as PendingRun<FileList>;
    if ((await this.#receipts.findRun(pending.run)) === undefined)
      await this.#receipts.append(pending.run, await this.#completeFacts(pending));
    rmSync(file);
    this.#onAppended();
  }

  async #completeFacts({ facts, inputs, logs, unpublished }: PendingRun<FileList>): Promise<RunFacts> {
    const opened = inputs
      ? await this.#digest({ ...inputs.granted, names: inputs.opened, faults: [] }, inputs.sinceMs)
      : [];
    const granted = inputs ? await this.#digest(inputs.granted, inputs.sinceMs) : [];
    return {
      ...facts,
      inputs: [
        ...opened.map((file): Input => ({ ...file, access: 'opened' })),
        ...granted.map((file): Input => ({ ...file, access: 'granted' })),
      ],
      logs: await this.#digest(logs),
      unpublished: (await Promise.all(unpublished.map((list) => this.#digest(list)))).flat(),
    };
  }

  async #digest({ root, prefix, names, faults }: FileList, sinceMs?: number): Promise<FileDigest[]> {
    this.#closing.signal.throwIfAborted();
    const files = await this.#digests.digest(root, names, sinceMs);
    return [...files, ...faults].map((file) => ({ ...file, name: join(prefix, file.name) }));
  }
}

export function listPendingRuns({ pending }: ReceiptPaths): string[] {
  return listIfPresent(pending).filter((name) => name.endsWith('.json'));
}
