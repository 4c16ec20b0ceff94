// Katalyst's two custom resources. Both are of the whole cluster, and named after their node.
import { apiPath } from '../kube/paths.js';

export const NODE_RESOURCE = {
  kind: 'CustomNodeResource',
  group: 'node.katalyst.kubewharf.io',
  plural: 'customnoderesources',
};
export const NODE_CONFIG = {
  kind: 'CustomNodeConfig',
  group: 'config.katalyst.kubewharf.io',
  plural: 'customnodeconfigs',
};

export type ResourceKind = typeof NODE_RESOURCE;

export function getApiVersion({ group }: ResourceKind): string {
  return `${group}/v1alpha1`;
}

export function getResourcePath(kind: ResourceKind, ...names: string[]): string {
  return apiPath(getApiVersion(kind), kind.plural, undefined, ...names);
}
