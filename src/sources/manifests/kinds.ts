// What becomes of each kind of object on a machine with no control plane.
import type { GenericSchema } from 'valibot';
import { persistentVolume, persistentVolumeClaim } from './schema/claims.js';
import { configMap, pod, secret } from './schema/objects.js';
import { endpoints, service } from './schema/service.js';
import {
  cronJob,
  daemonSet,
  deployment,
  job,
  replicaSet,
  replicationController,
  statefulSet,
} from './schema/workloads.js';

export const USED_KINDS = new Map<string, { apiVersion: string; schema: GenericSchema }>([
  ['Pod', { apiVersion: 'v1', schema: pod }],
  ['ConfigMap', { apiVersion: 'v1', schema: configMap }],
  ['Secret', { apiVersion: 'v1', schema: secret }],
  ['Service', { apiVersion: 'v1', schema: service }],
  ['Endpoints', { apiVersion: 'v1', schema: endpoints }],
  ['PersistentVolumeClaim', { apiVersion: 'v1', schema: persistentVolumeClaim }],
  ['PersistentVolume', { apiVersion: 'v1', schema: persistentVolume }],
  ['ReplicationController', { apiVersion: 'v1', schema: replicationController }],
  ['Deployment', { apiVersion: 'apps/v1', schema: deployment }],
  ['ReplicaSet', { apiVersion: 'apps/v1', schema: replicaSet }],
  ['StatefulSet', { apiVersion: 'apps/v1', schema: statefulSet }],
  ['DaemonSet', { apiVersion: 'apps/v1', schema: daemonSet }],
  ['Job', { apiVersion: 'batch/v1', schema: job }],
  ['CronJob', { apiVersion: 'batch/v1', schema: cronJob }],
]);

/** The API groups that have, or once had, those kinds. A kind of the same name in another group is someone else's. */
export const OWN_GROUPS = ['', 'apps', 'batch', 'extensions'];

/** Leaving these out changes nothing for pods on one machine. */
export const INERT_KINDS = (
  'Namespace ServiceAccount Role RoleBinding ClusterRole ClusterRoleBinding PodDisruptionBudget PriorityClass ' +
  'StorageClass IngressClass PodTemplate ControllerRevision Event Lease CustomResourceDefinition ServiceMonitor ' +
  'PodMonitor PrometheusRule'
).split(' ');

/** What a cluster has for each of these, and this machine lacks. */
export const NEEDS = new Map([
  ['Ingress', 'an ingress controller'],
  ['NetworkPolicy', 'a network plugin that enforces it'],
  ['HorizontalPodAutoscaler', 'an autoscaler'],
  ...'EndpointSlice LimitRange ResourceQuota Node Binding PodSecurityPolicy'
    .split(' ')
    .map((kind) => [kind, 'a control plane'] as const),
]);
