import type { TypedObject } from '../kube/apply.js';
import type { Metadata } from '../kube/types.js';

export const RBAC_API_GROUP = 'rbac.authorization.k8s.io';

export interface Rule {
  apiGroups: string[];
  resources: string[];
  verbs: string[];
  resourceNames?: string[];
}

/** `resource` is written as kubectl takes it: `pods/status`, `leases.coordination.k8s.io`. */
export function allow(verbs: string, resource: string, resourceNames?: string[]): Rule {
  const [, plural = '', group = '', subresource = ''] = /^([^./]+)(?:\.([^/]+))?(\/.+)?$/.exec(resource) ?? [];
  return { apiGroups: [group], resources: [plural + subresource], verbs: verbs.split(' '), resourceNames };
}

/** A role and its binding to one service account. With no namespace in `metadata` they are the whole cluster's. */
export function grant(metadata: Metadata, rules: Rule[], account: Metadata): [role: TypedObject, binding: TypedObject] {
  const apiVersion = `${RBAC_API_GROUP}/v1`;
  const kind = metadata.namespace ? 'Role' : 'ClusterRole';
  const subjects = [{ kind: 'ServiceAccount', namespace: account.namespace, name: account.name }];
  return [
    { apiVersion, kind, metadata, rules },
    {
      apiVersion,
      kind: `${kind}Binding`,
      metadata,
      roleRef: { apiGroup: RBAC_API_GROUP, kind, name: metadata.name },
      subjects,
    },
  ];
}
