// The signed record of where a pruned log now begins. Without it, a missing start is a break like any other.
import * as v from 'valibot';
import { errorMessage } from '../../errors/errors.js';
import { readIfPresent } from '../../host/files.js';
import { type Envelope, parseEnvelope, type Signer, signEnvelope } from './envelope.js';
import { commitFile, type ReceiptPaths } from './layout.js';
import type { Head } from './segments.js';
import { parse } from './statement.js';

const PAYLOAD_TYPE = 'application/vnd.skiff.receipts-pruned.v1+json';

const Pruning = v.object({
  number: v.pipe(v.number(), v.safeInteger(), v.minValue(1)),
  digest: v.string(),
  prunedAt: v.string(),
});

/** The last receipt that was pruned: number 0 if none was, or if the record has a `problem`. */
export interface Pruned extends Head {
  prunedAt?: string;
  envelope?: Envelope;
  problem?: string;
}

export function readPruned(paths: ReceiptPaths): Pruned {
  const text = readIfPresent(paths.pruned);
  if (text === undefined) return { number: 0, digest: '' };
  try {
    const { envelope, payload } = parseEnvelope(text, PAYLOAD_TYPE);
    return { ...parse(Pruning, JSON.parse(payload.toString())), envelope };
  } catch (error) {
    return { number: 0, digest: '', problem: errorMessage(error) };
  }
}

export function writePruned(paths: ReceiptPaths, { number, digest }: Head, signer: Signer): void {
  const payload = Buffer.from(JSON.stringify({ number, digest, prunedAt: new Date().toISOString() }));
  commitFile(paths.pruned, `${JSON.stringify(signEnvelope(PAYLOAD_TYPE, payload, signer))}\n`);
}
