import { existsSync } from 'node:fs';
import type { Config } from '../config/config.js';
import { UserError } from '../errors/errors.js';
import { type Endpoint, getAddress } from '../kube/endpoint.js';
import { inClusterEndpoint } from '../kube/in-cluster.js';
import { loadKubeconfig } from '../kube/kubeconfig.js';

/** Reads where the configured API server is, and the node's credentials for it. */
export async function endpointFor({ kubeconfig, apiServer, inCluster, gateway }: Config['cluster']): Promise<Endpoint> {
  if (kubeconfig && !existsSync(kubeconfig)) {
    throw new UserError(
      `cannot read the kubeconfig: ${kubeconfig} does not exist; ` +
        (kubeconfig.endsWith('/etc/kubeconfig')
          ? 'Kuscia writes it as it starts, so start Kuscia first, and give its folder as --root-dir or a copy as --kubeconfig'
          : 'give --kubeconfig the one that the cluster\'s administrator made for this node, or join with "agent run --join FILE"'),
    );
  }
  let found: Endpoint | undefined;
  if (kubeconfig) found = await loadKubeconfig(kubeconfig);
  else if (inCluster) found = inClusterEndpoint();
  const server = apiServer ?? found?.server;
  if (!server) {
    throw new UserError('--in-cluster needs KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT, which a pod has');
  }
  const endpoint = { ...found, server, gateway };
  // Like kubectl, send no credential in the clear.
  return getAddress(endpoint).secure ? endpoint : { ...endpoint, credentials: undefined };
}
