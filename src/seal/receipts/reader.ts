import { UserError } from '../../errors/errors.js';
import type { Receipt } from './envelope.js';
import type { ReceiptPaths } from './layout.js';
import { readPruned } from './pruned.js';
import { ReceiptIndex, toDigestTerm } from './receipt-index.js';
import { findSegment, locateSegment, type Position, readLog, readPosition, readSegment } from './segments.js';
import type { Input } from './statement.js';

/** Far more than the agent ever leaves outside the tables. */
const MAX_ENTRIES_IN_MEMORY = 2_000_000;

/** A file is known by any of these. */
export interface FileQuery {
  /** Relative to the data folder. */
  names: string[];
  digest?: string;
}

/** Finds and reads receipts as they stood when it was opened. It writes nothing, takes no lock, and checks no signature. */
export class ReceiptReader {
  /** The first damage that it met. What it gave may then be incomplete. */
  damage?: string;
  readonly #paths: ReceiptPaths;
  readonly #index: ReceiptIndex;
  readonly #pruned: number;
  /** Where the receipts are now, in segments in which one was not where the index said. */
  readonly #offsets = new Map<number, Map<number, number>>();

  private constructor(paths: ReceiptPaths) {
    this.#paths = paths;
    this.#pruned = readPruned(paths).number;
    this.#index = new ReceiptIndex(paths.index);
  }

  static async open(paths: ReceiptPaths): Promise<ReceiptReader> {
    const reader = new ReceiptReader(paths);
    await reader.#readNewest().catch((error: unknown) => {
      reader.close();
      throw error;
    });
    return reader;
  }

  /** Whether a receipt with this number was made and not pruned. */
  holds(number: number): boolean {
    return number > this.#pruned && number <= (this.#index.last?.number ?? 0);
  }

  /** By a pod's name or UID, or its task's ID. Like the other searches, it answers in the order of the log. */
  findPod(term: string): Position[] {
    return this.#dropPruned(this.#index.find('pod', term));
  }

  findPeriod(sinceMs = 0, untilMs = Infinity): Position[] {
    return this.#dropPruned(this.#index.findPeriod(sinceMs, untilMs));
  }

  findFile(kind: 'input' | 'output', { names, digest }: FileQuery): Position[] {
    const terms = digest ? [...names, toDigestTerm(digest)] : names;
    return this.#dropPruned(unite(terms.flatMap((term) => this.#index.find(kind, term))));
  }

  /**
   * The newest run before receipt `before` that made the content which was read: under the same name if there is one,
   * and else under any, unless it is empty. Content that changed during the run has no known maker.
   */
  findMaker({ name, digest, size, changed }: Input, before: number): Position | undefined {
    if (!digest || changed) return undefined;
    const makers = this.findFile('output', { names: [], digest: digest.sha256 }).filter((at) => at.number < before);
    if (makers.length === 0) return undefined;
    const sameName = new Set(this.#index.find('output', name).map(({ number }) => number));
    return makers.findLast(({ number }) => sameName.has(number)) ?? (size === 0 ? undefined : makers.at(-1));
  }

  /** The runs that made the inputs of these runs, and of those in turn, with the inputs that each one made. */
  findAncestors(runs: Position[]): Map<number, Position & { files: Set<string> }> {
    const ancestors = new Map<number, Position & { files: Set<string> }>();
    const queue = new Map(runs.map((position) => [position.number, position]));
    for (const position of queue.values()) {
      for (const input of this.read(position)?.statement.predicate.inputs ?? []) {
        const maker = this.findMaker(input, position.number);
        if (!maker) continue;
        const ancestor = ancestors.get(maker.number) ?? { ...maker, files: new Set() };
        ancestor.files.add(input.name);
        ancestors.set(maker.number, ancestor);
        queue.set(maker.number, maker);
      }
    }
    return ancestors;
  }

  /** Every receipt, read straight from the log. */
  *readAll(): Generator<Receipt> {
    for (const { receipt } of this.#readAfter({ number: this.#pruned, offset: 0 })) yield receipt;
  }

  *readEach(positions: Position[]): Generator<Receipt> {
    for (const position of positions) {
      const receipt = this.read(position);
      if (receipt) yield receipt;
      else this.damage ??= `receipt ${position.number} is missing or damaged`;
    }
  }

  read({ number, offset }: Position): Receipt | undefined {
    if (number <= this.#pruned) return undefined;
    const line = readPosition(this.#paths, { number, offset });
    if (line) return line.receipt;
    const moved = this.#scanSegment(findSegment(number)).get(number);
    return moved === undefined ? undefined : readPosition(this.#paths, { number, offset: moved })?.receipt;
  }

  close(): void {
    this.#index.close();
  }

  async #readNewest(): Promise<void> {
    for (const { receipt, offset } of this.#readAfter(this.#index.stored ?? { number: 0, offset: 0 })) {
      if (this.#index.entriesInMemory > MAX_ENTRIES_IN_MEMORY) {
        throw new UserError(
          `the index ${this.#paths.index} is missing or damaged; start the agent, which makes it again`,
        );
      }
      await this.#index.add(receipt, offset);
    }
  }

  *#readAfter(position: Position): Generator<{ receipt: Receipt; offset: number }> {
    const start = Math.max(position.number, this.#pruned);
    let due = start + 1;
    for (const { receipt, segment, offset, isTorn } of readLog(this.#paths, position)) {
      if (!receipt && !isTorn) this.damage ??= `${locateSegment(this.#paths, segment)} is damaged`;
      if (!receipt || receipt.number <= start) continue;
      if (receipt.number !== due) this.damage ??= `receipt ${due} is missing or out of order`;
      due = receipt.number + 1;
      yield { receipt, offset };
    }
  }

  #scanSegment(segment: number): Map<number, number> {
    let offsets = this.#offsets.get(segment);
    if (!offsets) {
      offsets = new Map();
      for (const { receipt, offset } of readSegment(this.#paths, segment))
        if (receipt) offsets.set(receipt.number, offset);
      this.#offsets.set(segment, offsets);
    }
    return offsets;
  }

  #dropPruned(positions: Position[]): Position[] {
    return positions.filter(({ number }) => number > this.#pruned);
  }
}

/** Each receipt once, in the order of the log. */
export function unite(positions: Position[]): Position[] {
  return [...new Map(positions.map((each) => [each.number, each])).values()].sort((a, b) => a.number - b.number);
}
