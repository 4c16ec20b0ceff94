// Moving to another address or credential. A server of another cluster would list none of this node's pods, and so
// have them all stopped: the target must first show the very Node object that this node registered.
import { join } from 'node:path';
import { errorMessage, UserError } from '../errors/errors.js';
import { publishFile, readIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import { KubeClient } from '../kube/client.js';
import type { Endpoint } from '../kube/endpoint.js';
import { isOutage } from '../kube/errors.js';
import { apiPath, fieldIs } from '../kube/paths.js';
import type { Node } from '../kube/types.js';
import { delayAfter } from '../time/backoff.js';
import { sleep } from '../time/timers.js';

const ATTEMPTS = 10;
const BACKOFF = { initialMs: 100, maxMs: 5000, factor: 1.6, jitter: 0.1 };
const ATTEMPT_TIMEOUT_MS = 5000;

export interface NodeIdentity {
  name: string;
  /** That of the Node object that it last registered. A node that never has cannot lose anything by moving. */
  uid?: string;
  /** The only one whose pods it serves. */
  namespace?: string;
}

/** Resolves if `target` is this node's cluster, and lets it see its pods. Only reads are sent to it. */
export async function checkTarget(target: Endpoint, node: NodeIdentity, signal: AbortSignal): Promise<void> {
  const client = new KubeClient(target, { timeoutMs: ATTEMPT_TIMEOUT_MS });
  try {
    for (let attempt = 1; ; attempt++) {
      try {
        return await checkOnce(client, node, signal);
      } catch (error) {
        if (attempt === ATTEMPTS || !isOutage(error)) throw error;
        await sleep(delayAfter(attempt, BACKOFF), signal);
      }
    }
  } catch (cause) {
    throw new UserError(`not moving to ${target.server}: ${errorMessage(cause)}`, { cause });
  } finally {
    client.close();
  }
}

async function checkOnce(
  client: KubeClient,
  { name, uid, namespace }: NodeIdentity,
  signal: AbortSignal,
): Promise<void> {
  if (uid !== undefined) {
    const known = await client.find<Node>(apiPath('v1', 'nodes', undefined, name), { signal });
    if (!known) throw new UserError(`it does not know the node ${name}, so it may be another cluster`);
    if (known.metadata.uid !== uid) {
      throw new UserError(`it is another cluster: its node ${name} has the UID ${known.metadata.uid}, not ${uid}`);
    }
  }
  const query = { fieldSelector: fieldIs('spec.nodeName', name), limit: 1 };
  await client.get(apiPath('v1', 'pods', namespace), { query, signal });
}

/** The record outlives the agent, which may start again while the old server is already gone. */
export function recordNodeUid(layout: Layout, uid: string): void {
  if (readNodeUid(layout) !== uid) publishFile(join(layout.state, 'node-uid'), `${uid}\n`, { durable: true });
}

export function readNodeUid(layout: Layout): string | undefined {
  return readIfPresent(join(layout.state, 'node-uid'))?.trim();
}
