import type { Logger } from 'pino';
import { errorMessage } from '../errors/errors.js';
import type { KubeClient } from '../kube/client.js';
import { hasStatus } from '../kube/errors.js';
import { apiPath } from '../kube/paths.js';
import type { KubeObject } from '../kube/types.js';
import { sleep, withTimeout } from '../time/timers.js';

export interface ElectionOptions {
  client: KubeClient;
  /** The Lease. */
  namespace: string;
  name: string;
  /** Unique to this process. */
  identity: string;
  /** How long a holder may stay silent; 15 unless given. It is renewed, or looked at, five times in that. */
  durationSeconds?: number;
  log: Logger;
}

interface Lease extends KubeObject {
  spec?: { holderIdentity?: string; leaseDurationSeconds?: number; renewTime?: string };
}

/**
 * Runs `lead` whenever this process holds the Lease, until `signal` aborts. It follows client-go's rules, so it can
 * stand against agents built on that. Silence is timed on this machine's clock, never by the holder's timestamps.
 */
export async function whileLeader(
  options: ElectionOptions,
  lead: (signal: AbortSignal) => Promise<void>,
  signal: AbortSignal,
): Promise<void> {
  const { client, namespace, name, identity, durationSeconds = 15, log } = options;
  const periodMs = (durationSeconds * 1000) / 5;
  const leases = apiPath('coordination.k8s.io/v1', 'leases', namespace);
  let seen = { version: '', at: 0 };

  const hold = async (deadline: AbortSignal): Promise<boolean> => {
    const request = { signal: deadline };
    const lease = await client.find<Lease>(`${leases}/${name}`, request);
    const { holderIdentity, leaseDurationSeconds = durationSeconds } = lease?.spec ?? {};
    const version = lease?.metadata.resourceVersion ?? '';
    if (version !== seen.version) seen = { version, at: performance.now() };
    const isFresh = performance.now() - seen.at < leaseDurationSeconds * 1000;
    if (holderIdentity && holderIdentity !== identity && isFresh) return false;
    const renewTime = new Date().toISOString().replace('Z', '000Z');
    const spec = { holderIdentity: identity, leaseDurationSeconds: durationSeconds, renewTime };
    if (lease) await client.update(`${leases}/${name}`, { ...lease, spec: { ...lease.spec, ...spec } }, request);
    else await client.create(leases, { metadata: { name }, spec }, request);
    return true;
  };

  let term: { end: AbortController; done: Promise<void> } | undefined;
  const resign = async (): Promise<void> => {
    term?.end.abort();
    await term?.done;
    term = undefined;
  };
  for (; !signal.aborted; await sleep(periodMs, signal)) {
    const holds = await withTimeout(3 * periodMs, signal, hold).catch((error: unknown) => {
      if (!hasStatus(error, 409)) log.debug(`cannot take or renew lease ${namespace}/${name}: ${errorMessage(error)}`);
      return false;
    });
    if (!holds) await resign();
    else if (!term) {
      const end = new AbortController();
      term = { end, done: lead(end.signal) };
    }
  }
  await resign();
}
