import type { TypedObject } from '../../kube/apply.js';
import type { Metadata } from '../../kube/types.js';
import { type Cluster, GROUP } from '../fleet.js';
import { allow, grant } from '../rbac.js';
import { buildMetadata, type Context } from './context.js';

/** The ClusterRole over a node's name. Only one can have that name, so it is also the name's reservation. */
export function getNodeRoleName(nodeName: string): string {
  return `skiff:node:${nodeName}`;
}

/** All that a joined node may do: its roles, each followed by its binding. The reservation comes first. */
export function buildRbacObjects(
  context: Context,
  cluster: Cluster,
  nodeName: string,
  account: Metadata,
): [reservation: TypedObject, ...others: TypedObject[]] {
  const { podAccounts, registrationNamespace } = context;
  const { namespace, name } = cluster.metadata;
  // A role's name may be longer than 63 characters, and one that was cut could be another machine's.
  const own = (where: string): Metadata => buildMetadata(cluster, `skiff-${namespace}-${name}`, where);
  const inNamespace = [
    allow('get list watch delete', 'pods'),
    allow('patch', 'pods/status'),
    allow('get list watch', 'configmaps'),
    allow('get list watch', 'secrets'),
    allow('get list watch', 'services'),
    allow('create patch', 'events'),
    allow('patch', `clusters.${GROUP}/status`, [name]),
    // A rule that names nothing would cover everything.
    ...(podAccounts.length > 0 ? [allow('create', 'serviceaccounts/token', podAccounts)] : []),
  ];
  const overNode = [
    allow('create get list watch patch', 'nodes', [nodeName]),
    allow('patch', 'nodes/status', [nodeName]),
  ];
  const overLease = [allow('create get update patch', 'leases.coordination.k8s.io', [nodeName])];
  return [
    ...grant(buildMetadata(cluster, getNodeRoleName(nodeName)), overNode, account),
    ...grant(own(namespace), inNamespace, account),
    ...grant(own('kube-node-lease'), overLease, account),
    ...grant(own(registrationNamespace), [allow('create', 'serviceaccounts/token', [account.name])], account),
  ];
}
