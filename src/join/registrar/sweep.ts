// Withdraws what was granted to tokens, registrations and Clusters that are gone. No garbage collector is needed.
import { deleteIfPresent, getCollectionPath, getObjectPath } from '../../kube/apply.js';
import { apiPath } from '../../kube/paths.js';
import type { KubeObject } from '../../kube/types.js';
import { list } from '../../kube/watch.js';
import { type ClusterRegistration, FLEET_RESOURCES, fleetPath } from '../fleet.js';
import { RBAC_API_GROUP } from '../rbac.js';
import { type Context, HOLDER_LABEL } from './context.js';
import { getNodeRoleName } from './rights.js';

/** Rights go first. An account goes last, so that a sweep that was cut short is known to be unfinished. */
const GRANTED = [
  ...['ClusterRoleBinding', 'RoleBinding', 'ClusterRole', 'Role'].map((kind) => ({
    apiVersion: `${RBAC_API_GROUP}/v1`,
    kind,
  })),
  ...['Secret', 'ServiceAccount'].map((kind) => ({ apiVersion: 'v1', kind })),
];

export async function sweep(context: Context): Promise<void> {
  const { client, signal, registrationNamespace } = context;
  // Grants are listed before their holders, so that none is seen without a holder that was made meanwhile.
  const grants = await Promise.all(
    GRANTED.map((type) => list(client, getCollectionPath(type), { labelSelector: HOLDER_LABEL, signal })),
  );
  const holders = await Promise.all(FLEET_RESOURCES.map((resource) => list(client, fleetPath(resource), { signal })));
  const live = new Set(holders.flatMap(({ items }) => items.filter(isLive).map(({ metadata }) => metadata.uid)));

  for (const granted of grants.flatMap(({ items }) => items)) {
    const { kind, metadata } = granted;
    // One that a finalizer holds has been withdrawn already.
    if (live.has(metadata.labels?.[HOLDER_LABEL]) || !isLive(granted)) continue;
    if (kind === 'ClusterRole' && (await keepsNodeName(context, metadata.name))) continue;
    if (kind === 'ServiceAccount' && metadata.namespace !== registrationNamespace) {
      await dropUnanswered(context, metadata.namespace);
    }
    await remove(context, granted);
  }
}

/** Deletes this very object, if it is still there. */
export function remove(
  { client, signal }: Context,
  { apiVersion = '', kind = '', metadata }: KubeObject,
): Promise<void> {
  const path = getObjectPath({ apiVersion, kind, metadata });
  return deleteIfPresent(client, path, { preconditions: { uid: metadata.uid } }, { signal });
}

function isLive({ metadata }: KubeObject): boolean {
  return metadata.deletionTimestamp === undefined;
}

/** A revoked machine's name stays reserved while its Node is there, so that it alone can come back to its pods. */
async function keepsNodeName({ client, signal }: Context, roleName: string): Promise<boolean> {
  const nodeName = roleName.slice(getNodeRoleName('').length);
  return (await client.find(apiPath('v1', 'nodes', undefined, nodeName), { signal })) !== undefined;
}

/**
 * A registration does not say which token sent it, and a token may have been used after its end while the registrar
 * was away. So those that wait are dropped; a machine with a live token sends its own again.
 */
async function dropUnanswered(context: Context, namespace: string | undefined): Promise<void> {
  const { client, signal } = context;
  const { items } = await list<ClusterRegistration>(client, fleetPath('clusterregistrations', namespace), { signal });
  for (const registration of items) if (registration.status?.granted === undefined) await remove(context, registration);
}
