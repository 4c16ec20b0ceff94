// Whose pods a root folder holds. A start as another node, for another namespace or in another cluster would find
// none of them listed, and stop them all. So while any of them runs, such a start is refused.
import { join } from 'node:path';
import { UsageError } from '../errors/errors.js';
import { publishFile, readIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import type { KubeClient } from '../kube/client.js';
import { hasStatus } from '../kube/errors.js';
import { apiPath, fieldIs } from '../kube/paths.js';
import type { KubeObject } from '../kube/types.js';
import { list } from '../kube/watch.js';
import type { RunningPod } from '../pod-api/runner.js';
import { type NodeIdentity, readNodeUid } from './move.js';

const MAX_PODS_NAMED = 3;

export interface OwnershipOptions {
  layout: Layout;
  client: KubeClient;
  node: Pick<NodeIdentity, 'name' | 'namespace'>;
  /** Those that an API server gave to an earlier agent. */
  running: RunningPod[];
  /** Whether the credential may ask for anything outside its namespace. */
  seesApiService: boolean;
}

/** Needs no API server. */
export function checkNodeAndNamespace({ layout, node, running }: OwnershipOptions): void {
  const ofOtherNode = running.filter(({ nodeName }) => nodeName !== undefined && nodeName !== node.name);
  if (ofOtherNode[0]) {
    const { nodeName } = ofOtherNode[0];
    throw refuse(layout, ofOtherNode, `the node ${nodeName}, not ${node.name}`, `--node-name ${nodeName}`);
  }
  const outside = running.filter(({ namespace }) => namespace !== (node.namespace ?? namespace));
  if (outside.length > 0)
    throw refuse(layout, outside, `another namespace than ${node.namespace}`, 'the earlier namespace');
}

/**
 * Fails with a {@link UsageError} for another cluster, and with the client's error if it cannot tell. It only reads.
 * Addresses, credentials and authorities all change in a cluster's life, so it goes by objects' UIDs alone.
 */
export async function checkCluster(options: OwnershipOptions, signal: AbortSignal): Promise<void> {
  const { layout, client, running } = options;
  const file = join(layout.state, 'cluster-uid');
  const recorded = readIfPresent(file)?.trim() ?? '';
  const uid = options.seesApiService ? await fetchClusterUid(client, signal) : '';
  const isKnown = uid !== '' && uid === recorded;
  if (!isKnown && running.length > 0 && !(await knowsNodeOrPods(options, signal))) {
    const owner = `another cluster: ${client.endpoint.server} knows neither these pods nor their Node`;
    throw refuse(layout, running, owner, 'the earlier kubeconfig');
  }
  try {
    if (uid !== recorded) publishFile(file, `${uid}\n`, { durable: true });
  } catch {
    // A full disk must not stop the agent that could free it. The Node and the pods still tell the cluster.
  }
}

/** That of the Service `kubernetes`, which every node may read and which outlasts a deleted Node. Empty if unknown. */
async function fetchClusterUid(client: KubeClient, signal: AbortSignal): Promise<string> {
  try {
    const service = await client.get<KubeObject>(apiPath('v1', 'services', 'default', 'kubernetes'), { signal });
    return service.metadata.uid ?? '';
  } catch (error) {
    if (hasStatus(error, 403, 404)) return '';
    throw error;
  }
}

async function knowsNodeOrPods(
  { layout, client, node, running }: OwnershipOptions,
  signal: AbortSignal,
): Promise<boolean> {
  const stored = await client.find<KubeObject>(apiPath('v1', 'nodes', undefined, node.name), { signal });
  if (stored && stored.metadata.uid === readNodeUid(layout)) return true;
  const fieldSelector = fieldIs('spec.nodeName', node.name);
  const { items } = await list(client, apiPath('v1', 'pods', node.namespace), { fieldSelector, signal });
  const uids = new Set(running.map(({ uid }) => uid));
  return items.some(({ metadata }) => uids.has(metadata.uid ?? ''));
}

function refuse({ root }: Layout, pods: RunningPod[], owner: string, earlier: string): UsageError {
  const names = pods.slice(0, MAX_PODS_NAMED).map(({ namespace, name }) => `${namespace}/${name}`);
  const more = pods.length > names.length ? ` and ${pods.length - names.length} more` : '';
  return new UsageError(
    `${root} holds running pods (${names.join(', ')}${more}) of ${owner}. They are left running; ` +
      `start with ${earlier}, use another --root-dir, or end them first with "agent stop --all" and this --runtime or --config`,
  );
}
