import { UsageError } from '../../errors/errors.js';
import { apply, deleteIfPresent } from '../../kube/apply.js';
import { KubeClient } from '../../kube/client.js';
import { loadInClusterEndpoint } from '../../kube/in-cluster.js';
import { apiPath } from '../../kube/paths.js';
import type { ConfigMap, KubeObject, Secret } from '../../kube/types.js';
import { AGENT, BOOTSTRAP_SECRET, decodeData, encodeData } from '../fleet.js';
import type { CredentialStore } from './credential-store.js';
import { type Invitation, readInvitation } from './invitation.js';
import { fromKubeconfig, type Membership, toKubeconfig } from './membership.js';

/** The cluster that the manifest was applied to, and in which this agent is a pod. */
export function createSecretStore(): CredentialStore {
  const endpoint = loadInClusterEndpoint();
  if (!endpoint)
    throw new UsageError('--join-in-cluster is for an agent that runs as a pod; on a bare machine use --join FILE');
  const { namespace } = endpoint;
  const client = new KubeClient(endpoint);
  const secret = (name: string): string => apiPath('v1', 'secrets', namespace, name);
  const place = `the Secret ${namespace}/${AGENT}`;
  return {
    place,
    howToRejoin: 'make a manifest with a new token, and apply it to the cluster that this agent runs in',
    async load(): Promise<Membership | undefined> {
      const stored = await client.find<Secret>(secret(AGENT));
      return stored && fromKubeconfig(decodeData(stored).kubeconfig ?? '', place);
    },
    async save(membership): Promise<void> {
      const { clusterName, namespace: served } = membership;
      const data = encodeData({
        kubeconfig: toKubeconfig(membership),
        deploymentNamespace: served,
        clusterNamespace: served,
        clusterName,
      });
      await apply(client, { apiVersion: 'v1', kind: 'Secret', metadata: { namespace, name: AGENT }, data });
    },
    async invitation(): Promise<Invitation | undefined> {
      const bootstrap = await client.find<Secret>(secret(BOOTSTRAP_SECRET));
      const config = bootstrap && (await client.find<ConfigMap>(apiPath('v1', 'configmaps', namespace, AGENT)));
      return bootstrap && readInvitation(bootstrap, config, `the namespace ${namespace}`);
    },
    forgetInvitation: () => deleteIfPresent(client, secret(BOOTSTRAP_SECRET)),
    clientId: async () =>
      (await client.get<KubeObject>(apiPath('v1', 'namespaces', undefined, 'kube-system'))).metadata.uid ?? '',
    disconnect: () => client.close(),
  };
}
