import { mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import { refuseNewerFormat, UserError } from '../../errors/errors.js';
import { publishFile, readIfPresent } from '../../host/files.js';
import { tryParseJson } from '../../host/json.js';
import type { Pod, PodStatus } from '../../kube/types.js';
import { listPods, type WorkloadRecords } from '../workloads/record.js';
import type { Declared } from './declared.js';

/** Version 1 has no workloads. A ledger with none is written as that, so that going back to an older release works. */
const VERSION = 2;

export interface Entry {
  digest: string;
  /** With its last status once it has finished. */
  pod: Pod;
  /** The agent's namespace when the manifest last declared the pod. */
  defaultNamespace?: string;
  /** Somebody has asked for a new pod in its place. */
  restarts?: true;
}

/** A pod that must not run again if its manifest comes back unchanged. */
export interface Tombstone {
  digest: string;
  uid: string;
  creationTimestamp?: string;
  status: PodStatus;
}

/** What a folder's source remembers in place of an API server. It holds no ConfigMap's or Secret's content. */
export interface Ledger {
  /** By key: the pod that was made of a manifest. */
  pods: Record<string, Entry>;
  /** By key, the oldest first. */
  tombstones: Record<string, Tombstone>;
  workloads: WorkloadRecords;
  /** By key: the Services and Endpoints, which are served even if their file is broken when the agent starts. */
  services: Record<string, Declared>;
  /** The name of each object's file, by key. */
  origins: Record<string, string>;
}

/** A ledger that cannot be read is never started afresh, since every finished job would then run again. */
export function readLedger(path: string): Ledger {
  const text = readIfPresent(path);
  if (text === undefined) return { pods: {}, tombstones: {}, workloads: {}, services: {}, origins: {} };
  const stored = tryParseJson<Partial<Ledger> & { version?: number }>(text) ?? {};
  const { version = 0, pods, tombstones = {}, workloads = {}, services = {}, origins } = stored;
  refuseNewerFormat(path, version, VERSION);
  if (!pods || !origins) throw new UserError(`${path} is damaged; remove it to run all its pods anew`);
  return { pods, tombstones, workloads, services, origins };
}

export function writeLedger(path: string, ledger: Ledger): void {
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  const version = Object.keys(ledger.workloads).length > 0 ? VERSION : 1;
  publishFile(path, JSON.stringify({ version, ...ledger }), { durable: true });
}

export function listLedgerPods({ pods, workloads }: Ledger): Pod[] {
  return [...Object.values(pods).map(({ pod }) => pod), ...listPods(workloads)];
}
