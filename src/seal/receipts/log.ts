import { mkdirSync } from 'node:fs';
import { errorMessage } from '../../errors/errors.js';
import { readFileVersion } from '../../host/files.js';
import { waitForLock } from '../../host/locks.js';
import { packageVersion } from '../../host/package.js';
import { sha256 } from '../../host/sha256.js';
import { Semaphore } from '../../time/semaphore.js';
import { IN_TOTO, type Receipt, type Signer, signEnvelope } from './envelope.js';
import { generateKey, loadSigner, type SignerOptions } from './keys.js';
import type { ReceiptPaths } from './layout.js';
import { readPruned, writePruned } from './pruned.js';
import { survivesPruning } from './receipt-index.js';
import { findSegment, type Head, SEGMENT_RECEIPTS } from './segments.js';
import { createStatement, type RunFacts } from './statement.js';
import { mergeTables } from './tables.js';
import { LogWriter } from './writer.js';

/** Bounds how long one batch holds the event loop. */
const MAX_BATCH = 128;
/** The certificate is judged again after this long, or as soon as the clock goes back. */
const SIGNER_LIFE_MS = 3_600_000;

export interface ReceiptLogOptions extends Omit<SignerOptions, 'authority'> {
  /** Asked before each batch. When it gives another certificate object, the key is certified again if need be. */
  authority?: () => SignerOptions['authority'];
}

interface Request {
  run: string;
  facts: RunFacts;
  resolve(number: number): void;
  reject(error: unknown): void;
}

/**
 * Changes a node's receipts. Several processes may do so at once, as the agent and `agent receipts prune` do.
 * It touches no file until it is used.
 */
export class ReceiptLog {
  readonly #paths: ReceiptPaths;
  readonly #options: ReceiptLogOptions;
  readonly #closing = new AbortController();
  readonly #queue: Request[] = [];
  #writer?: LogWriter;
  #signer?: Signer & { version: string; loadedAt: number; issuer: unknown };
  #head?: Head;
  #lastDamage?: string;
  readonly #writing = new Semaphore(1);
  #draining?: Promise<void>;
  #merging?: Promise<void>;

  constructor(paths: ReceiptPaths, options: ReceiptLogOptions) {
    this.#paths = paths;
    this.#options = options;
  }

  /** The newest durable receipt as `NUMBER@sha256:DIGEST`, for the Node. Known after `open` or an `append`. */
  get head(): string | undefined {
    return this.#head && formatHead(this.#head);
  }

  /** Mends the end of the log, and makes the key and its certificate. The first `append` does so too. */
  async open(): Promise<void> {
    await this.#withWriter((writer) => this.#loadSigner(writer));
  }

  /**
   * Gives the run its one receipt, and resolves with that receipt's number once it is durable. Repeat it with the same
   * `run` after a failure or a crash: if the run has a receipt, nothing is written and `facts` are ignored.
   * It rejects with a TypeError, which no repeat will mend, if a fact has the wrong form.
   */
  append(run: string, facts: RunFacts): Promise<number> {
    return new Promise((resolve, reject) => {
      this.#queue.push({ run, facts, resolve, reject });
      this.#draining ??= this.#drain();
    });
  }

  /** The number of the run's receipt, if it has one. It saves gathering the facts again after a restart. */
  findRun(run: string): Promise<number | undefined> {
    return this.#withWriter((writer) => writer.index.find('run', run)[0]?.number);
  }

  /** Signs later receipts with a new key. The old one is erased, and is no longer accepted for them. */
  async replaceKey(): Promise<void> {
    await this.#withWriter((writer) => {
      generateKey(this.#paths);
      this.#loadSigner(writer);
    });
  }

  /** Removes the receipts up to and including `last`. Repeating it finishes one that was interrupted. */
  async pruneThrough(last: Head): Promise<void> {
    await this.#withWriter(async (writer) => {
      await writer.flush(1);
      if (last.number > readPruned(this.#paths).number) writePruned(this.#paths, last, this.#loadSigner(writer));
      await writer.removeThrough(last.number);
    });
    const keeps = (entry: Buffer): boolean => survivesPruning(entry, last.number);
    await mergeTables(this.#paths.index, { signal: this.#closing.signal, purge: { through: last.number, keeps } });
  }

  /** Finishes the appends under way, and gives up a merge of the index. */
  async close(): Promise<void> {
    await this.#draining;
    this.#closing.abort();
    await this.#writing.take(async () => this.#dropWriter());
    await this.#merging;
  }

  async #drain(): Promise<void> {
    while (this.#queue.length > 0) {
      let batch: Request[] | undefined;
      try {
        await this.#withWriter(async (writer) => {
          const room = findSegment(writer.nextNumber) + SEGMENT_RECEIPTS - writer.nextNumber;
          batch = this.#queue.splice(0, Math.min(room, MAX_BATCH));
          await this.#appendBatch(writer, batch);
          await writer.flush().catch((error: unknown) => {
            this.#options.warn(`cannot store the index of receipts, and will try again: ${errorMessage(error)}`);
            throw error;
          });
        });
      } catch (error) {
        for (const request of batch ?? this.#queue.splice(0)) request.reject(error);
      }
    }
    this.#draining = undefined;
  }

  async #appendBatch(writer: LogWriter, batch: Request[]): Promise<void> {
    const signer = this.#loadSigner(writer);
    const receipts = new Map<string, Receipt>();
    const answers: [Request, number][] = [];
    let previous = writer.head;
    for (const request of batch) {
      const { run } = request;
      let number = (receipts.get(run) ?? writer.index.find('run', run)[0])?.number;
      if (number === undefined) {
        number = writer.nextNumber + receipts.size;
        try {
          const receipt = this.#createReceipt(request, number, previous, signer);
          receipts.set(run, receipt);
          previous = receipt;
        } catch (cause) {
          request.reject(new TypeError(`cannot make a receipt for run ${run}: ${errorMessage(cause)}`, { cause }));
          continue;
        }
      }
      answers.push([request, number]);
    }
    if (receipts.size > 0) await writer.write([...receipts.values()]);
    this.#head = writer.head;
    for (const [request, number] of answers) request.resolve(number);
  }

  #createReceipt({ run, facts }: Request, number: number, previous: Head | undefined, signer: Signer): Receipt {
    const certificate = { sha256: sha256(signer.certificate) };
    const header = {
      chain: { number, previous: previous && { sha256: previous.digest } },
      run,
      recordedAt: new Date().toISOString(),
      node: { name: this.#options.nodeName, version: packageVersion(), certificate },
    };
    const statement = createStatement(header, facts);
    const payload = Buffer.from(JSON.stringify(statement));
    return { number, statement, digest: sha256(payload), envelope: signEnvelope(IN_TOTO, payload, signer) };
  }

  /** Runs `work` under the lock, after all that was asked before it. */
  #withWriter<T>(work: (writer: LogWriter) => T | Promise<T>): Promise<T> {
    return this.#writing.take(async () => {
      this.#closing.signal.throwIfAborted();
      mkdirSync(this.#paths.folder, { recursive: true, mode: 0o700 });
      const lock = await waitForLock(this.#paths.lock, { signal: this.#closing.signal });
      try {
        const writer = this.#writer?.isCurrent() ? this.#writer : await this.#recover();
        const value = await work(writer);
        if (writer.hasFlushed && !this.#merging) {
          writer.hasFlushed = false;
          this.#merging = this.#merge();
        }
        return value;
      } catch (error) {
        this.#dropWriter();
        throw error;
      } finally {
        lock.release();
      }
    });
  }

  async #recover(): Promise<LogWriter> {
    this.#dropWriter();
    const writer = await LogWriter.recover(this.#paths);
    if (writer.damage && writer.damage !== this.#lastDamage) {
      this.#options.warn(`${writer.damage}; new receipts go on, and "agent receipts verify" tells more`);
    }
    this.#lastDamage = writer.damage;
    this.#head = writer.head;
    this.#writer = writer;
    return writer;
  }

  #dropWriter(): void {
    this.#writer?.index.close();
    this.#writer = undefined;
  }

  async #merge(): Promise<void> {
    const { signal } = this.#closing;
    await mergeTables(this.#paths.index, { signal }).catch((error: unknown) => {
      if (!signal.aborted) this.#options.warn(`cannot merge the index of receipts for now: ${errorMessage(error)}`);
    });
    this.#merging = undefined;
  }

  #loadSigner({ nextNumber }: LogWriter): Signer {
    const { privateKey, certificate, publicKeys } = this.#paths;
    const readVersion = (): string => [privateKey, certificate, publicKeys].map(readFileVersion).join();
    const authority = this.#options.authority?.();
    const issuer = authority?.certificate;
    const kept = this.#signer;
    const age = Date.now() - (kept?.loadedAt ?? 0);
    if (kept?.version === readVersion() && kept.issuer === issuer && age >= 0 && age < SIGNER_LIFE_MS) return kept;
    const signer = loadSigner(this.#paths, nextNumber, { ...this.#options, authority });
    this.#signer = { ...signer, version: readVersion(), loadedAt: Date.now(), issuer };
    return signer;
  }
}

export function formatHead({ number, digest }: Head): string {
  return `${number}@sha256:${digest}`;
}
