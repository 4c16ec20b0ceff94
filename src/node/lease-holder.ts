// Who holds a node's lease. Its `holderIdentity` is only the node's name, which cannot tell two agents apart.
import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { publishFile, readIfPresent } from '../host/files.js';
import { tryParseJson } from '../host/json.js';
import { readMachineIdentity } from '../host/machine.js';
import type { KubeObject } from '../kube/types.js';

export interface Lease extends KubeObject {
  spec: { holderIdentity?: string; leaseDurationSeconds?: number; renewTime?: string };
}

export interface Holder {
  /** For people: the host name, the process and the machine ID. */
  who: string;
  /** Random, and kept in the root folder. The lock on that folder lets one agent at a time have it, on one machine. */
  root: string;
  boot: string;
  /** Random for each start. */
  run: string;
  /** It has stopped in good order. */
  released?: boolean;
}

const ANNOTATION = 'skiff/holder';
/** An agent that has missed four renewals is taken for dead, as the control plane would, whatever it claimed. */
const MAX_RENEWAL_WAIT_MS = 40_000;
/** Time for one renewal, which tells a copy of this machine from this machine before its reboot. */
const WAIT_AFTER_REBOOT_MS = 15_000;

export function createHolder(stateFolder: string): Holder {
  const path = join(stateFolder, 'node-id');
  let root = readIfPresent(path)?.trim();
  if (!root) {
    root = randomUUID();
    publishFile(path, `${root}\n`);
  }
  const { machineID, bootID } = readMachineIdentity();
  const who = `Skiff on host ${hostname()} (process ${process.pid}, machine ID ${machineID || 'unknown'})`;
  return { who, root, boot: bootID, run: randomUUID() };
}

/** Names the holder of one renewal. It includes the time, so that one which another agent left in place is seen as stale. */
export function buildHolderAnnotation(holder: Holder, renewTime: string): Record<string, string> {
  return { [ANNOTATION]: JSON.stringify({ ...holder, renewTime }) };
}

export function getHolder({ metadata, spec }: Lease): Holder | undefined {
  const holder = tryParseJson<Holder & { renewTime: string }>(metadata.annotations?.[ANNOTATION]);
  return holder?.renewTime === spec.renewTime ? holder : undefined;
}

/**
 * How much longer `lease` must go without a renewal before `self` may take it; 0 or less for at once.
 * `watchedMs` is how long it has been seen not to move, which holds even if the holder's clock is ahead.
 */
export function computeTakeoverDelay(lease: Lease, self: Holder, hasHeld: boolean, watchedMs: number): number {
  const holder = getHolder(lease);
  const { renewTime, leaseDurationSeconds = 0 } = lease.spec;
  if (!renewTime || holder?.released || holder?.run === self.run) return 0;
  // Once this agent has held the lease, another from the same root folder is a clone, not its predecessor.
  const isPredecessor = holder?.root === self.root && !hasHeld;
  if (isPredecessor && holder.boot === self.boot) return 0;
  const lastsMs = isPredecessor ? WAIT_AFTER_REBOOT_MS : leaseDurationSeconds * 1000;
  return Math.min(Date.parse(renewTime) + lastsMs - Date.now(), Math.min(lastsMs, MAX_RENEWAL_WAIT_MS) - watchedMs);
}
