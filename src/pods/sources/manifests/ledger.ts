import { mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { UserError } from '../../../errors/errors.js';
import { publishFile, readIfPresent } from '../../../host/files.js';
import type { Pod } from '../../../kube/types.js';

const VERSION = 1;

/** What a folder's source remembers in place of an API server. It holds no ConfigMap's or Secret's content. */
export interface Ledger {
  /** By key: the pod that was made of a manifest, with its last status once it has finished. */
  pods: Record<string, { digest: string; pod: Pod }>;
  /** The name of each object's file, by key. */
  origins: Record<string, string>;
}

/** A ledger that cannot be read is never started afresh, since every finished job would then run again. */
export function readLedger(path: string): Ledger {
  const text = readIfPresent(path);
  if (text === undefined) return { pods: {}, origins: {} };
  let stored: Partial<Ledger> & { version?: number };
  try {
    stored = JSON.parse(text) ?? {};
  } catch {
    stored = {};
  }
  const { version = 0, pods, origins } = stored;
  if (version > VERSION) throw new UserError(`${path} was written by a newer Skiff; upgrade this one`);
  if (!pods || !origins) throw new UserError(`${path} is damaged; remove it to run all its pods anew`);
  return { pods, origins };
}

export function writeLedger(path: string, ledger: Ledger): void {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  publishFile(path, JSON.stringify({ version: VERSION, ...ledger }), { durable: true });
}
