// The index on disk is a log-structured merge tree. A table is a sorted file of entries for one range of receipts, and
// is named FIRST-LAST after it. Tables never change and appear by a rename, so neither a crash nor a reader meets half
// of one. Neighbours of like size are merged, which keeps their number logarithmic.
import { closeSync, fstatSync, openSync, readSync, rmSync } from 'node:fs';
import { open, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';
import { waitForLock } from '../../host/locks.js';
import { syncFolder } from './layout.js';
import type { Head, Position } from './segments.js';

/** An entry is a key, a receipt's number and its offset, each big-endian, so that they sort as bytes. */
export const KEY_BYTES = 20;
export const NUMBER_BYTES = 6;
export const ENTRY_BYTES = KEY_BYTES + 2 * NUMBER_BYTES;
const CHUNK_ENTRIES = 2048;
/** A table ends with its version, its count of entries, and the offset and digest of its last receipt. */
const FOOTER = /^v1 (\d{15}) (\d{15}) ([0-9a-f]{64})$/;
const FOOTER_BYTES = 99;

export interface Table {
  name: string;
  fd: number;
  count: number;
  first: number;
  last: Head & Position;
}

/** The tables that cover receipts from 1 on with no gap. Damaged ones are left out, with all that follow them. */
export function openTables(folder: string): Table[] {
  for (let names = listIfPresent(folder); ; ) {
    const tables: Table[] = [];
    try {
      for (const { name, first, last } of parseNames(names)) {
        const covered = tables.at(-1)?.last.number ?? 0;
        const table = first <= covered + 1 && last > covered && openTable(folder, name, first, last);
        if (table) tables.push(table);
      }
      return tables;
    } catch (error) {
      closeTables(tables);
      // A merge may have replaced it since it was listed.
      const listed = names.join();
      names = listIfPresent(folder);
      if (!hasCode(error, 'ENOENT') || names.join() === listed) throw error;
    }
  }
}

export function closeTables(tables: Table[]): void {
  for (const { fd } of tables.splice(0)) closeSync(fd);
}

/** The entries whose keys lie between `low` and `high`, both included. */
export function* searchTable(table: Table, low: Buffer, high: Buffer): Generator<Buffer> {
  const key = Buffer.allocUnsafe(KEY_BYTES);
  const isBelow = (at: number, bound: Buffer, orEqual: boolean): boolean => {
    readSync(table.fd, key, 0, KEY_BYTES, at * ENTRY_BYTES);
    return key.compare(bound) < (orEqual ? 1 : 0);
  };
  const start = bisect(0, table.count, (at) => isBelow(at, low, false));
  if (start === table.count || !isBelow(start, high, true)) return;
  const end = bisect(start, table.count, (at) => isBelow(at, high, true));
  yield* readEntries(table, start, end);
}

/** The first place from `start` on at which `isBefore` is false, or `end`. */
export function bisect(start: number, end: number, isBefore: (at: number) => boolean): number {
  while (start < end) {
    const middle = Math.floor((start + end) / 2);
    if (isBefore(middle)) start = middle + 1;
    else end = middle;
  }
  return start;
}

/** Publishes sorted `chunks` of entries. No two writers may use the same `draft` name at once. */
export async function writeTable(
  folder: string,
  draft: string,
  { first, last }: Pick<Table, 'first' | 'last'>,
  chunks: Iterable<Buffer>,
): Promise<void> {
  const pad = (number: number): string => String(number).padStart(15, '0');
  function* addFooter(): Generator<Buffer> {
    let count = 0;
    for (const chunk of chunks) {
      count += chunk.length / ENTRY_BYTES;
      yield chunk;
    }
    yield Buffer.from(`v1 ${pad(count)} ${pad(last.offset)} ${last.digest}`);
  }
  const path = join(folder, draft);
  const file = await open(path, 'w', 0o600);
  try {
    await writeFile(file, addFooter());
    await file.datasync();
    await rename(path, join(folder, `${first}-${last.number}`));
  } catch (error) {
    await rm(path, { force: true });
    throw error;
  } finally {
    await file.close();
  }
}

export interface MergeOptions {
  signal?: AbortSignal;
  /** Rewrites the tables that hold receipts up to `through`, with only the entries that `keeps` accepts. */
  purge?: { through: number; keeps(entry: Buffer): boolean };
}

/** Appends and searches go on meanwhile, in any process. */
export async function mergeTables(folder: string, { signal, purge }: MergeOptions = {}): Promise<void> {
  const lock = await waitForLock(join(folder, 'lock'), { signal });
  try {
    for (let purged = 0; ; ) {
      const names = listIfPresent(folder);
      const tables = openTables(folder);
      try {
        removeSuperseded(folder, names, tables);
        const stale = purge && tables.find(({ first, last }) => last.number > purged && first <= purge.through);
        const [older, newer] = stale ? [stale] : choosePair(tables);
        if (!older) return;
        const range = { first: older.first, last: (newer ?? older).last };
        const entries = newer ? mergeEntries(readEntries(older), readEntries(newer)) : readEntries(older);
        await writeTable(folder, 'merge.draft', range, packEntries(entries, { signal, purge }));
        // The new table must outlast a power cut before those that it replaces go.
        syncFolder(folder);
        if (stale) purged = stale.last.number;
      } finally {
        closeTables(tables);
      }
    }
  } finally {
    lock.release();
  }
}

/** The smallest neighbours of which the older is at most twice the newer. */
function choosePair(tables: Table[]): Table[] {
  const pairs = tables.slice(1).map((newer, at) => ({ older: tables[at] as Table, newer }));
  const [best] = pairs
    .filter(({ older, newer }) => older.count <= 2 * newer.count)
    .sort((a, b) => a.older.count + a.newer.count - b.older.count - b.newer.count);
  return best ? [best.older, best.newer] : [];
}

function removeSuperseded(folder: string, names: string[], tables: Table[]): void {
  const covered = tables.at(-1)?.last.number ?? 0;
  for (const { name, last } of parseNames(names)) {
    if (last <= covered && !tables.some((table) => table.name === name)) rmSync(join(folder, name), { force: true });
  }
}

function* mergeEntries(left: Generator<Buffer>, right: Generator<Buffer>): Generator<Buffer> {
  let next = right.next();
  for (const entry of left) {
    for (; !next.done && next.value.compare(entry) < 0; next = right.next()) yield next.value;
    yield entry;
  }
  for (; !next.done; next = right.next()) yield next.value;
}

/** Ends a chunk after so many entries read, kept or not, since each write is the event loop's turn. */
function* packEntries(entries: Iterable<Buffer>, { signal, purge }: MergeOptions): Generator<Buffer> {
  let kept: Buffer[] = [];
  let seen = 0;
  for (const entry of entries) {
    if (!purge || purge.keeps(entry)) kept.push(entry);
    if (++seen % CHUNK_ENTRIES > 0) continue;
    signal?.throwIfAborted();
    yield Buffer.concat(kept);
    kept = [];
  }
  yield Buffer.concat(kept);
}

function* readEntries({ fd, count }: Table, start = 0, end = count): Generator<Buffer> {
  for (let at = start; at < end; at += CHUNK_ENTRIES) {
    const chunk = Buffer.allocUnsafe(Math.min(CHUNK_ENTRIES, end - at) * ENTRY_BYTES);
    const length = readSync(fd, chunk, 0, chunk.length, at * ENTRY_BYTES);
    for (let offset = 0; offset < length; offset += ENTRY_BYTES) yield chunk.subarray(offset, offset + ENTRY_BYTES);
  }
}

/** In the order of their first receipts, and the wider first. */
function parseNames(names: string[]): { name: string; first: number; last: number }[] {
  const ranges = names.flatMap((name) => {
    const [, first, last] = /^(\d+)-(\d+)$/.exec(name) ?? [];
    return first ? [{ name, first: Number(first), last: Number(last) }] : [];
  });
  return ranges.sort((a, b) => a.first - b.first || b.last - a.last);
}

function openTable(folder: string, name: string, first: number, number: number): Table | undefined {
  const fd = openSync(join(folder, name), 'r');
  let table: Table | undefined;
  try {
    const footer = Buffer.alloc(FOOTER_BYTES);
    const entryBytes = fstatSync(fd).size - FOOTER_BYTES;
    readSync(fd, footer, 0, FOOTER_BYTES, Math.max(0, entryBytes));
    const [, count, offset, digest] = FOOTER.exec(footer.toString()) ?? [];
    if (digest && Number(count) * ENTRY_BYTES === entryBytes) {
      table = { name, fd, count: Number(count), first, last: { number, offset: Number(offset), digest } };
    }
    return table;
  } finally {
    if (!table) closeSync(fd);
  }
}
