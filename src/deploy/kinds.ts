// The types of object that these modules name.
import type { Collection } from './deployer.js';

const API_VERSIONS = {
  ConfigMap: 'v1',
  Event: 'v1',
  Namespace: 'v1',
  Node: 'v1',
  PersistentVolume: 'v1',
  PersistentVolumeClaim: 'v1',
  Pod: 'v1',
  ReplicationController: 'v1',
  Secret: 'v1',
  Service: 'v1',
  DaemonSet: 'apps/v1',
  Deployment: 'apps/v1',
  ReplicaSet: 'apps/v1',
  StatefulSet: 'apps/v1',
  CronJob: 'batch/v1',
  Job: 'batch/v1',
  Ingress: 'networking.k8s.io/v1',
  CustomResourceDefinition: 'apiextensions.k8s.io/v1',
  Certificate: 'cert-manager.io/v1',
  ClusterIssuer: 'cert-manager.io/v1',
  C7NHelmRelease: 'choerodon.io/v1alpha1',
} as const;

export type Kind = keyof typeof API_VERSIONS;

/** Without a namespace, the collection spans all of them. */
export function toCollection(kind: Kind, namespace?: string): Collection {
  return { apiVersion: API_VERSIONS[kind], kind, namespace };
}
