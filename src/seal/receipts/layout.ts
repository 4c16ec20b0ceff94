import { closeSync, fsyncSync, openSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { publishFile } from '../../host/files.js';

/** The files of a node's receipts. */
export interface ReceiptPaths {
  folder: string;
  /** Held by whoever changes the segments, the keys or the record of pruning. Readers take no lock. */
  lock: string;
  segments: string;
  pruned: string;
  privateKey: string;
  certificate: string;
  publicKeys: string;
  /** A file for each run that has ended and has no receipt yet. */
  pending: string;
  /** This and `digests` can be made again from the rest. */
  index: string;
  digests: string;
}

/** `state` is the node's state folder, var/agent. */
export function locateReceipts(state: string): ReceiptPaths {
  const folder = join(state, 'receipts');
  return {
    folder,
    lock: join(folder, 'lock'),
    segments: join(folder, 'log'),
    pruned: join(folder, 'pruned.json'),
    privateKey: join(folder, 'key.pem'),
    certificate: join(folder, 'certificate.pem'),
    publicKeys: join(folder, 'public-keys.jsonl'),
    pending: join(folder, 'pending'),
    index: join(folder, 'index'),
    digests: join(folder, 'digests'),
  };
}

/** Makes the names in a folder survive a power cut. */
export function syncFolder(path: string): void {
  const fd = openSync(path, 'r');
  try {
    fsyncSync(fd);
  } finally {
    closeSync(fd);
  }
}

/** Replaces a file so that, once this returns, no power cut brings the old content back. */
export function commitFile(path: string, content: string): void {
  publishFile(path, content, { durable: true });
  syncFolder(dirname(path));
}
