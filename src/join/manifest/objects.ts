import type { TypedObject } from '../../kube/apply.js';
import { SERVICE_ACCOUNT_FOLDER } from '../../kube/in-cluster.js';
import type { Metadata } from '../../kube/types.js';
import { formatDuration } from '../../time/duration.js';
import { AGENT, BOOTSTRAP_SECRET, encodeData } from '../fleet.js';
import { allow, grant } from '../rbac.js';
import type { ManifestOptions } from './options.js';

export interface Plan extends Pick<ManifestOptions, 'labels' | 'clientId' | 'env' | 'tolerations'> {
  agentNamespace: string;
  bootstrap: Record<string, string>;
  image: string;
  imagePullPolicy: string | undefined;
  /** 0 leaves it to the agent. */
  checkInIntervalMs: number;
}

const USER = 1000;
const ROOT_DIR = '/var/lib/skiff';
/** What admission adds to most pods, spelled out for the clusters where it does not. */
const ACCOUNT_VOLUME = {
  name: 'account',
  projected: {
    sources: [
      { serviceAccountToken: { path: 'token' } },
      { configMap: { name: 'kube-root-ca.crt' } },
      { downwardAPI: { items: [{ path: 'namespace', fieldRef: { fieldPath: 'metadata.namespace' } }] } },
    ],
  },
};

export function buildObjects(plan: Plan): TypedObject[] {
  const { agentNamespace: namespace, labels, clientId } = plan;
  const named = (name: string): Metadata => ({ name, namespace });
  const agent = named(AGENT);
  const config = { labels, clientID: clientId, agentCheckinInterval: formatDuration(plan.checkInIntervalMs) };
  const ownObjects = [
    allow('get delete', 'secrets', [BOOTSTRAP_SECRET]),
    allow('get create patch', 'secrets', [AGENT]),
    allow('get', 'configmaps', [AGENT]),
  ];
  return [
    { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace } },
    { apiVersion: 'v1', kind: 'Secret', metadata: named(BOOTSTRAP_SECRET), data: encodeData(plan.bootstrap) },
    { apiVersion: 'v1', kind: 'ConfigMap', metadata: agent, data: { config: JSON.stringify(config) } },
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata: agent },
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata: named('default'), automountServiceAccountToken: false },
    ...grant(agent, ownObjects, agent),
    // That namespace's UID is the cluster's own identity.
    ...grant({ name: `${namespace}-${AGENT}-role` }, [allow('get', 'namespaces', ['kube-system'])], agent),
    {
      apiVersion: 'networking.k8s.io/v1',
      kind: 'NetworkPolicy',
      metadata: named('default-allow-all'),
      spec: { podSelector: {}, policyTypes: ['Ingress', 'Egress'], ingress: [{}], egress: [{}] },
    },
    {
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      metadata: agent,
      spec: {
        // Two agents must never have one name at once.
        strategy: { type: 'Recreate' },
        selector: { matchLabels: { app: AGENT } },
        template: { metadata: { labels: { app: AGENT } }, spec: buildPodSpec(plan) },
      },
    },
  ];
}

function buildPodSpec({ image, imagePullPolicy, env, tolerations = [] }: Plan): object {
  // The pod may share its host's network, where another node has the health port.
  const variables = { SKIFF_ROOT_DIR: ROOT_DIR, SKIFF_HEALTH_LISTEN: 'off', ...env };
  const preference = { matchExpressions: [{ key: 'fleet.cattle.io/agent', operator: 'In', values: ['true'] }] };
  const container = {
    name: AGENT,
    image,
    imagePullPolicy,
    args: ['run', '--join-in-cluster'],
    env: Object.entries(variables).map(([name, value]) => ({ name, value: value.replaceAll('$', '$$$$') })),
    securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: ['ALL'] } },
    volumeMounts: [
      { name: 'root', mountPath: ROOT_DIR },
      { name: 'tmp', mountPath: '/tmp' },
      { name: 'account', mountPath: SERVICE_ACCOUNT_FOLDER, readOnly: true },
    ],
  };
  return {
    serviceAccountName: AGENT,
    securityContext: { runAsNonRoot: true, runAsUser: USER, runAsGroup: USER },
    affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 1, preference }] } },
    tolerations: [
      { key: 'node.cloudprovider.kubernetes.io/uninitialized', operator: 'Equal', value: 'true', effect: 'NoSchedule' },
      { key: 'cattle.io/os', operator: 'Equal', value: 'linux', effect: 'NoSchedule' },
      ...tolerations,
    ],
    containers: [container],
    volumes: [{ name: 'root', emptyDir: {} }, { name: 'tmp', emptyDir: {} }, ACCOUNT_VOLUME],
  };
}
