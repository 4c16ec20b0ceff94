// The log's files. Each holds up to 1,000 receipts, one on a line, and is named after the first number that belongs in it.
import { closeSync, openSync, readSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage, hasCode } from '../../errors/errors.js';
import { listIfPresent } from '../../host/files.js';
import { parseReceipt, type Receipt } from './envelope.js';
import type { ReceiptPaths } from './layout.js';

export const SEGMENT_RECEIPTS = 1000;
const FIRST_READ_BYTES = 8192;
const MAX_READ_BYTES = 1 << 20;
const NEWLINE = 0x0a;
/** These characters end an envelope, and occur nowhere else in one. */
const ENVELOPE_END = '}]}';

/** Where a receipt was written. Pruning or damage may have moved it since, so the offset is only a hint. */
export interface Position {
  number: number;
  offset: number;
}

/** A receipt's place in the chain. */
export interface Head {
  number: number;
  digest: string;
}

export interface Line {
  segment: number;
  offset: number;
  /** In bytes, without the newline. */
  length: number;
  hasNewline: boolean;
  /** It is the start of an envelope with no end, as while it is written or after a crash. */
  isTorn: boolean;
  receipt?: Receipt;
  /** Why it is no receipt. */
  problem?: string;
}

export function findSegment(number: number): number {
  return Math.floor(Math.max(0, number - 1) / SEGMENT_RECEIPTS) * SEGMENT_RECEIPTS + 1;
}

export function locateSegment(paths: ReceiptPaths, segment: number): string {
  return join(paths.segments, `${String(segment).padStart(12, '0')}.jsonl`);
}

export function listSegments(paths: ReceiptPaths): number[] {
  const names = listIfPresent(paths.segments).filter((name) => /^\d{12}\.jsonl$/.test(name));
  return names.sort().map((name) => Number.parseInt(name, 10));
}

/** The lines of a segment from `offset` on; none if it is not there. Only one is in memory at a time. */
export function* readSegment(paths: ReceiptPaths, segment: number, offset = 0): Generator<Line> {
  let fd: number;
  try {
    fd = openSync(locateSegment(paths, segment), 'r');
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return;
    throw error;
  }
  try {
    let parts: Buffer[] = [];
    for (let position = offset, size = FIRST_READ_BYTES; ; size = Math.min(size * 2, MAX_READ_BYTES)) {
      const buffer = Buffer.allocUnsafe(size);
      let rest = buffer.subarray(0, readSync(fd, buffer, 0, size, position));
      if (rest.length === 0) break;
      position += rest.length;
      for (let end = rest.indexOf(NEWLINE); end >= 0; end = rest.indexOf(NEWLINE)) {
        const bytes = Buffer.concat([...parts, rest.subarray(0, end)]);
        parts = [];
        rest = rest.subarray(end + 1);
        yield parseLine(bytes, segment, offset, true);
        offset += bytes.length + 1;
      }
      if (rest.length > 0) parts.push(rest);
    }
    if (parts.length > 0) yield parseLine(Buffer.concat(parts), segment, offset, false);
  } finally {
    closeSync(fd);
  }
}

/** The line at `position`, if it still holds that receipt. */
export function readPosition(paths: ReceiptPaths, { number, offset }: Position): Line | undefined {
  const [line] = readSegment(paths, findSegment(number), offset);
  return line?.receipt?.number === number ? line : undefined;
}

/** The log from the receipt at `position` on or, if that has moved, from the start of its segment. */
export function* readLog(paths: ReceiptPaths, position: Position): Generator<Line> {
  const start = findSegment(position.number);
  const line = position.offset > 0 ? readPosition(paths, position) : undefined;
  if (line) yield line;
  yield* readSegment(paths, start, line ? line.offset + line.length + 1 : 0);
  for (const segment of listSegments(paths)) {
    if (segment > start) yield* readSegment(paths, segment);
  }
}

function parseLine(bytes: Buffer, segment: number, offset: number, hasNewline: boolean): Line {
  const isTorn = !hasNewline && !bytes.includes(ENVELOPE_END);
  const line: Line = { segment, offset, length: bytes.length, hasNewline, isTorn };
  try {
    const receipt = parseReceipt(bytes.toString());
    if (findSegment(receipt.number) === segment) line.receipt = receipt;
    else line.problem = `receipt ${receipt.number} belongs in another file`;
  } catch (error) {
    line.problem = errorMessage(error);
  }
  return line;
}
