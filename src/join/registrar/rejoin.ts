// A clone has its original's client ID and node name. Only the original's lease tells that it is not the same machine
// joining again.
import { apiPath } from '../../kube/paths.js';
import type { KubeObject } from '../../kube/types.js';
import { getHolder, type Lease } from '../../node/lease-holder.js';
import type { ClusterRegistration } from '../fleet.js';
import type { Context } from './context.js';

const LEASE_DURATION_MS = 40_000;
/** Time for a machine that has just been given its credential to take the lease. */
const FIRST_LEASE_MS = 10_000;

type StoredLease = Lease & { metadata: { managedFields?: { time?: string }[] } };

/** Whether the machine that holds `accounts` still runs. It is `unknown` until its lease is renewed or runs out. */
export async function checkEarlierMachine(
  { client, signal, now }: Context,
  registration: ClusterRegistration,
  nodeName: string,
  accounts: KubeObject[],
): Promise<'running' | 'gone' | 'unknown'> {
  if (accounts.length === 0) return 'gone';
  const path = apiPath('coordination.k8s.io/v1', 'leases', 'kube-node-lease', nodeName);
  const lease = await client.find<StoredLease>(path, { signal });
  // The API server's own times: `renewTime` is by the machine's clock.
  const joinedAt = latest(accounts.map(({ metadata }) => metadata.creationTimestamp));
  const renewedAt = latest(lease?.metadata.managedFields?.map(({ time }) => time) ?? []);
  const isReleased = lease && getHolder(lease)?.released;
  if (renewedAt < joinedAt) return now() < joinedAt + FIRST_LEASE_MS ? 'unknown' : 'gone';
  if (isReleased || now() > renewedAt + LEASE_DURATION_MS) return 'gone';
  return renewedAt > Date.parse(registration.metadata.creationTimestamp) ? 'running' : 'unknown';
}

function latest(timestamps: (string | undefined)[]): number {
  return Math.max(0, ...timestamps.map((time) => (time ? Date.parse(time) : 0)));
}
