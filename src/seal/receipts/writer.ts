// The end of the log, as the holder of its lock sees it. After any failure it is thrown away and recovered from the
// disk, so a full disk and a crash are mended by the same code.
import { appendFileSync, createReadStream, mkdirSync, rmSync, truncateSync } from 'node:fs';
import { open, rename, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { flush, readFileVersion } from '../../host/files.js';
import type { Receipt } from './envelope.js';
import { type ReceiptPaths, syncFolder } from './layout.js';
import { type Pruned, readPruned } from './pruned.js';
import { ReceiptIndex } from './receipt-index.js';
import { findSegment, type Head, listSegments, locateSegment, readLog, readSegment } from './segments.js';

/** What the next start must read again, at most: about 250 receipts. */
const FLUSH_ENTRIES = 2500;
/** While the whole index is made again, larger tables save merges. */
const REBUILD_ENTRIES = 50_000;

export class LogWriter {
  readonly index: ReceiptIndex;
  /** The first damage that recovery met. It reads only the end of the log. */
  damage?: string;
  /** A table was added, so a merge may be due. */
  hasFlushed = false;
  readonly #paths: ReceiptPaths;
  readonly #pruned: Pruned;
  #nextNumber = 1;
  #version = '';

  private constructor(paths: ReceiptPaths) {
    this.#paths = paths;
    this.#pruned = readPruned(paths);
    this.index = new ReceiptIndex(paths.index);
  }

  static async recover(paths: ReceiptPaths): Promise<LogWriter> {
    for (const folder of [paths.segments, paths.index]) mkdirSync(folder, { recursive: true, mode: 0o700 });
    const writer = new LogWriter(paths);
    try {
      await writer.#replay();
      // A process that was killed may have written receipts and never synced them, and they now count as made.
      const newest = listSegments(paths).at(-1);
      if (newest) await flush(locateSegment(paths, newest));
      for (const folder of [paths.segments, paths.folder, dirname(paths.folder)]) syncFolder(folder);
    } catch (error) {
      writer.index.close();
      throw error;
    }
    writer.#version = writer.#readVersion();
    return writer;
  }

  get head(): Head | undefined {
    const { last = this.#pruned } = this.index;
    const { number, digest } = last.number >= this.#pruned.number ? last : this.#pruned;
    return number > 0 ? { number, digest } : undefined;
  }

  get nextNumber(): number {
    return this.#nextNumber;
  }

  /** Whether nobody else has changed the log since this last did. */
  isCurrent(): boolean {
    return this.#version === this.#readVersion();
  }

  /** Writes receipts of one segment with one sync. If that fails, none of them is left. */
  async write(receipts: Receipt[]): Promise<void> {
    const lines = receipts.map(({ envelope }) => Buffer.from(`${JSON.stringify(envelope)}\n`));
    const file = await open(locateSegment(this.#paths, findSegment(this.#nextNumber)), 'a', 0o600);
    let offset: number | undefined;
    try {
      offset = (await file.stat()).size;
      await file.appendFile(Buffer.concat(lines));
      await file.datasync();
      if (offset === 0) syncFolder(this.#paths.segments);
    } catch (error) {
      // After a failed sync the kernel still shows the lines, and a second sync succeeds without writing them.
      if (offset !== undefined) await file.truncate(offset);
      throw error;
    } finally {
      await file.close();
    }
    for (const [at, receipt] of receipts.entries()) {
      await this.index.add(receipt, offset);
      offset += (lines[at] as Buffer).length;
    }
    this.#nextNumber += receipts.length;
    this.#version = this.#readVersion();
  }

  /** Stores the index's new entries, if there are at least `minimum`. */
  async flush(minimum = FLUSH_ENTRIES): Promise<void> {
    if (this.index.entriesInMemory < minimum) return;
    await this.index.flush();
    this.hasFlushed = true;
    this.#version = this.#readVersion();
  }

  /** Removes the receipts up to `number` from the disk. It is safe to repeat. */
  async removeThrough(number: number): Promise<void> {
    const paths = this.#paths;
    const boundary = findSegment(number + 1);
    for (const segment of listSegments(paths)) if (segment < boundary) rmSync(locateSegment(paths, segment));
    let start = 0;
    for (const { receipt, offset, length } of readSegment(paths, boundary)) {
      if (receipt && receipt.number > number) break;
      if (receipt) start = offset + length + 1;
    }
    const [path, draft] = [locateSegment(paths, boundary), join(paths.segments, 'prune.draft')];
    try {
      if (start > 0) {
        await writeFile(draft, createReadStream(path, { start }), { mode: 0o600 });
        await flush(draft);
        await rename(draft, path);
      }
    } finally {
      rmSync(draft, { force: true });
    }
    syncFolder(paths.segments);
  }

  /** Reads what the tables do not hold yet. */
  async #replay(): Promise<void> {
    const stored = this.index.stored ?? { number: 0, offset: 0 };
    const durable = Math.max(stored.number, this.#pruned.number);
    /** The number of the line last read. A damaged line may have been a receipt, so it takes one too. */
    let used = this.#pruned.number;
    let segment = 0;
    let hasSeenStored = stored.number <= this.#pruned.number;
    for (const line of readLog(this.#paths, stored)) {
      if (line.segment !== segment) await this.flush(REBUILD_ENTRIES);
      segment = line.segment;
      const { receipt } = line;
      // Only the log's last line can be a write that never finished, and not if the tables know of it.
      if (line.isTorn && used >= durable && segment === listSegments(this.#paths).at(-1)) {
        truncateSync(locateSegment(this.#paths, segment), line.offset);
        continue;
      }
      if (!line.hasNewline) appendFileSync(locateSegment(this.#paths, segment), '\n');
      if (!receipt) {
        this.damage ??= `${locateSegment(this.#paths, segment)} is damaged at byte ${line.offset}: ${line.problem}`;
        used += 1;
        continue;
      }
      hasSeenStored ||= receipt.number === stored.number;
      used = receipt.number;
      if (receipt.number > stored.number) await this.index.add(receipt, line.offset);
    }
    if (!hasSeenStored) this.damage ??= `receipt ${stored.number} is missing from ${this.#paths.segments}`;
    this.#nextNumber = Math.max(used, this.head?.number ?? 0) + 1;
  }

  #readVersion(): string {
    const { index, pruned } = this.#paths;
    const segments = [this.#nextNumber - 1, this.#nextNumber].map((n) => locateSegment(this.#paths, findSegment(n)));
    return [...segments, index, pruned].map(readFileVersion).join();
  }
}
