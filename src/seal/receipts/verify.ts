// Checks a node's whole chain.
import { basename } from 'node:path';
import { readFileVersion } from '../../host/files.js';
import { isSignedBy, type Receipt } from './envelope.js';
import { type PublicKeyRecord, readPublicKeys } from './keys.js';
import type { ReceiptPaths } from './layout.js';
import { type Pruned, readPruned } from './pruned.js';
import { findSegment, type Head, listSegments, locateSegment, readSegment } from './segments.js';
import { closeTables, openTables } from './tables.js';
import { createChecker, type Trust } from './trust.js';

const MAX_BREAKS = 20;

export interface VerifyOptions extends Trust {
  /** A receipt that the log must hold, as the Node named it. */
  expected?: { number?: number; digest: string };
  /** Checks only the receipts before the first that was recorded at this time or later. */
  beforeMs?: number;
}

export interface ChainReport {
  /** How many receipts were read. */
  count: number;
  /** The last of them, or the last that was pruned. */
  head?: Head;
  pruned?: Head & { prunedAt?: string };
  /** The first few, in the order of the log; none if the chain is whole. */
  breaks: string[];
  breakCount: number;
}

/** `keys` are trusted besides the node's own. */
export function verifyChain(paths: ReceiptPaths, options: VerifyOptions = {}): ChainReport {
  const readVersion = (): string => [paths.pruned, paths.publicKeys].map(readFileVersion).join();
  for (;;) {
    const version = readVersion();
    const report = walkChain(paths, options);
    // Pruning or a new key in the middle of the walk looks like a break.
    if (report.breakCount === 0 || version === readVersion()) return report;
  }
}

function walkChain(paths: ReceiptPaths, { authorities, keys = [], expected, beforeMs }: VerifyOptions): ChainReport {
  const report: ChainReport = { count: 0, breaks: [], breakCount: 0 };
  const note = (problem: string): void => {
    if (++report.breakCount <= MAX_BREAKS) report.breaks.push(problem);
  };
  const trusted = [...readPublicKeys(paths), ...keys];
  const check = createChecker({ authorities, keys: trusted });
  const indexed = readIndexedNumber(paths);

  const pruned = readPruned(paths);
  const prunedProblem = checkPruned(pruned, trusted);
  if (prunedProblem) note(`${basename(paths.pruned)} ${prunedProblem}`);
  else if (pruned.number > 0)
    report.pruned = { number: pruned.number, digest: pruned.digest, prunedAt: pruned.prunedAt };

  let previous: Head = report.pruned ?? { number: 0, digest: '' };
  const start = previous.number;
  const isExpected = ({ number, digest }: Head): boolean =>
    digest === expected?.digest && number === (expected.number ?? number);
  let hasExpected = isExpected(previous);
  for (const { receipt, problem, place } of readLines(paths, findSegment(start + 1))) {
    if (!receipt) {
      note(`${place} is not a receipt: ${problem}`);
      continue;
    }
    // Left by pruning that was interrupted.
    if (receipt.number <= start && report.count === 0) continue;
    if (beforeMs !== undefined && Date.parse(receipt.statement.predicate.recordedAt) >= beforeMs) break;
    const fault = check(receipt);
    const broken = fault ? `receipt ${receipt.number} ${fault}` : checkLink(receipt, previous);
    if (broken) note(`${place}: ${broken}`);
    report.count += 1;
    hasExpected ||= isExpected(receipt);
    if (receipt.number > previous.number) previous = receipt;
  }
  if (previous.number > 0) report.head = { number: previous.number, digest: previous.digest };
  if (beforeMs !== undefined) return report;
  if (expected && !hasExpected) note(explainAbsence(expected.number, start, previous.number));
  else if (indexed > previous.number) note(explainAbsence(indexed, start, previous.number));
  return report;
}

function* readLines(
  paths: ReceiptPaths,
  from: number,
): Generator<{ receipt?: Receipt; problem?: string; place: string }> {
  const segments = listSegments(paths).filter((segment) => segment >= from);
  for (const segment of segments) {
    const name = basename(locateSegment(paths, segment));
    let count = 0;
    for (const { receipt, problem, isTorn } of readSegment(paths, segment)) {
      if (!isTorn || segment !== segments.at(-1)) yield { receipt, problem, place: `${name}, line ${++count}` };
    }
  }
}

function checkLink({ number, statement }: Receipt, previous: Head): string | undefined {
  const due = previous.number + 1;
  if (number < due) return `receipt ${number} is repeated or out of order`;
  if (number > due) {
    const absent = number === due + 1 ? `receipt ${due} is` : `receipts ${due} to ${number - 1} are`;
    return `${absent} missing before receipt ${number}`;
  }
  if ((statement.predicate.chain.previous?.sha256 ?? '') === previous.digest) return undefined;
  return `receipt ${number} follows another receipt ${previous.number} than the log holds`;
}

function checkPruned({ envelope, number, problem }: Pruned, keys: PublicKeyRecord[]): string | undefined {
  if (problem) return `is damaged: ${problem}`;
  if (!envelope || keys.some(({ key, last }) => number <= last && isSignedBy(envelope, key))) return undefined;
  return "is not signed by this node's key";
}

function explainAbsence(number: number | undefined, pruned: number, last: number): string {
  if (number === undefined)
    return 'no receipt has the given digest: the log was cut short or rewritten, or it was pruned';
  if (number > last) return `the log was cut short: it ends at receipt ${last}, and once reached ${number}`;
  if (number < pruned) return `receipt ${number} was pruned, so its digest cannot be checked; give a newer one`;
  return `receipt ${number} does not have the given digest: the log was rewritten`;
}

function readIndexedNumber(paths: ReceiptPaths): number {
  const tables = openTables(paths.index);
  const number = tables.at(-1)?.last.number ?? 0;
  closeTables(tables);
  return number;
}
