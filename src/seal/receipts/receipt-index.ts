// Finds receipts by run, pod, file and time: in the tables on disk, and in memory for the newest, which have none yet.
import { setImmediate } from 'node:timers/promises';
import { sha256 } from '../../host/sha256.js';
import type { Receipt } from './envelope.js';
import type { Head, Position } from './segments.js';
import { listOutputs, type Statement } from './statement.js';
import {
  bisect,
  closeTables,
  KEY_BYTES,
  NUMBER_BYTES,
  openTables,
  searchTable,
  type Table,
  writeTable,
} from './tables.js';

/** A key's first byte. `input` and `output` take a path or, after {@link toDigestTerm}, a digest. */
const KINDS = { run: 1, pod: 2, input: 3, output: 4, time: 5 };
const KEYS_PER_TURN = 2000;

export type Kind = Exclude<keyof typeof KINDS, 'time'>;

export class ReceiptIndex {
  readonly #folder: string;
  #tables: Table[];
  /** Entries in hexadecimal, which sorts as their bytes do. */
  #recent: string[] = [];
  #isSorted = true;
  #last?: Head & Position;

  constructor(folder: string) {
    this.#folder = folder;
    this.#tables = openTables(folder);
    this.#last = this.stored;
  }

  /** The newest receipt that the tables hold. */
  get stored(): (Head & Position) | undefined {
    return this.#tables.at(-1)?.last;
  }

  /** The newest receipt of all. */
  get last(): (Head & Position) | undefined {
    return this.#last;
  }

  get entriesInMemory(): number {
    return this.#recent.length;
  }

  async add({ number, digest, statement }: Omit<Receipt, 'envelope'>, offset: number): Promise<void> {
    const position = toHex(number, NUMBER_BYTES) + toHex(offset, NUMBER_BYTES);
    for (const key of listKeys(statement)) {
      this.#isSorted = false;
      if (this.#recent.push(key + position) % KEYS_PER_TURN === 0) await setImmediate();
    }
    if (number > (this.#last?.number ?? 0)) this.#last = { number, digest, offset };
  }

  /** In the order of the log. Receipts that were pruned may be among them. */
  find(kind: Kind, term: string): Position[] {
    const key = hashKey(kind, term);
    return this.#search(key, key);
  }

  /** Those recorded between two times, both included. */
  findPeriod(sinceMs: number, untilMs: number): Position[] {
    return this.#search(encodeTime(sinceMs), encodeTime(untilMs));
  }

  /** Moves the entries in memory to a new table. Their receipts must be durable, and the log's lock held. */
  async flush(): Promise<void> {
    const first = (this.stored?.number ?? 0) + 1;
    if (!this.#last || this.#last.number < first) return;
    const entries = Buffer.from(this.#sortRecent().join(''), 'hex');
    await writeTable(this.#folder, 'flush.draft', { first, last: this.#last }, [entries]);
    const tables = openTables(this.#folder);
    closeTables(this.#tables);
    this.#tables = tables;
    this.#recent = [];
    if (this.stored?.number !== this.#last.number) throw new Error(`${this.#folder} lost a table while it was in use`);
  }

  close(): void {
    closeTables(this.#tables);
  }

  #search(low: string, high: string): Position[] {
    const offsets = new Map<number, number>();
    const note = (entry: Buffer): unknown =>
      offsets.set(readNumber(entry), entry.readUIntBE(KEY_BYTES + NUMBER_BYTES, NUMBER_BYTES));
    for (const table of this.#tables) {
      for (const entry of searchTable(table, Buffer.from(low, 'hex'), Buffer.from(high, 'hex'))) note(entry);
    }
    const recent = this.#sortRecent();
    const start = bisect(0, recent.length, (at) => (recent[at] as string) < low);
    const end = bisect(start, recent.length, (at) => (recent[at] as string).slice(0, high.length) <= high);
    for (const entry of recent.slice(start, end)) note(Buffer.from(entry, 'hex'));
    return [...offsets].map(([number, offset]) => ({ number, offset })).sort((a, b) => a.number - b.number);
  }

  #sortRecent(): string[] {
    if (!this.#isSorted) this.#recent.sort();
    this.#isSorted = true;
    return this.#recent;
  }
}

/** No path holds a NUL, so a task cannot name a file after another's digest. */
export function toDigestTerm(digest: string): string {
  return `\0${digest}`;
}

/** A pruned run's key stays, so that the run gets no second receipt. */
export function survivesPruning(entry: Buffer, through: number): boolean {
  return entry[0] === KINDS.run || readNumber(entry) > through;
}

function* listKeys(statement: Statement): Generator<string> {
  const { run, recordedAt, pod, task, inputs, unhashed = [] } = statement.predicate;
  yield hashKey('run', run);
  yield encodeTime(Date.parse(recordedAt) || 0);
  for (const term of [pod.name, pod.uid, ...(task ? [task.id] : [])]) yield hashKey('pod', term);
  for (const [kind, files] of [
    ['input', inputs],
    ['output', listOutputs(statement)],
  ] as const) {
    for (const { name, digest } of files) {
      yield hashKey(kind, name);
      if (digest) yield hashKey(kind, toDigestTerm(digest.sha256));
    }
  }
  for (const { name, kind } of unhashed) if (kind === 'output') yield hashKey(kind, name);
}

/** Long enough that nobody can choose two terms with one key. */
function hashKey(kind: Kind, term: string): string {
  return toHex(KINDS[kind], 1) + sha256(term).slice(0, 2 * (KEY_BYTES - 1));
}

function encodeTime(epochMs: number): string {
  const clamped = Math.min(Math.max(0, Math.floor(epochMs)), Number.MAX_SAFE_INTEGER);
  return toHex(KINDS.time, 1) + toHex(clamped, KEY_BYTES - 1);
}

function readNumber(entry: Buffer): number {
  return entry.readUIntBE(KEY_BYTES, NUMBER_BYTES);
}

function toHex(value: number, bytes: number): string {
  return value.toString(16).padStart(2 * bytes, '0');
}
