import { X509Certificate } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Config } from '../config/config.js';
import { UserError } from '../errors/errors.js';
import { createLayout } from '../host/layout.js';
import { getCommonName, hasExpired, readCurrent } from '../kube/certificate-store.js';
import { type Credential, type Endpoint, getAddress } from '../kube/endpoint.js';
import { loadInClusterEndpoint } from '../kube/in-cluster.js';
import { type AmendCredential, loadKubeconfig } from '../kube/kubeconfig.js';

/** Reads where the configured API server is, and the node's credentials for it. */
export async function loadEndpoint(
  {
    kubeconfig,
    apiServer,
    inCluster,
    gateway,
  }: Pick<Config['cluster'], 'kubeconfig' | 'apiServer' | 'inCluster' | 'gateway'>,
  amend?: AmendCredential,
): Promise<Endpoint> {
  if (kubeconfig && !existsSync(kubeconfig)) {
    throw new UserError(
      `cannot read the kubeconfig: ${kubeconfig} does not exist; ` +
        (kubeconfig.endsWith('/etc/kubeconfig')
          ? 'Kuscia writes it as it starts, so start Kuscia first, and give its folder as --root-dir or a copy as --kubeconfig'
          : 'give --kubeconfig the one that the cluster\'s administrator made for this node, or join with "agent run --join FILE"'),
    );
  }
  let found: Endpoint | undefined;
  if (kubeconfig) found = await loadKubeconfig(kubeconfig, amend);
  else if (inCluster) found = loadInClusterEndpoint();
  const server = apiServer ?? found?.server;
  if (!server) {
    throw new UserError('--in-cluster needs KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT, which a pod has');
  }
  const endpoint = { ...found, server, gateway };
  // Like kubectl, send no credential in the clear.
  return getAddress(endpoint).secure ? endpoint : { ...endpoint, credentials: undefined };
}

/** The node's own endpoint. A certificate that the node has renewed stands in for the kubeconfig's, which stays as it is. */
export function loadNodeEndpoint(config: Config): Promise<Endpoint> {
  return loadEndpoint(config.cluster, (credential) => preferRenewed(credential, config));
}

export function getCertDir({ cluster, rootDir }: Config): string {
  return cluster.certDir ?? join(createLayout(rootDir).state, 'pki');
}

function preferRenewed(credential: Credential, config: Config): Credential {
  if (!credential.cert) return credential;
  const given = new X509Certificate(credential.cert);
  // Each given certificate has its own successors, so that one which the operator puts in its place is used.
  const certDir = config.cluster.certDir ?? join(getCertDir(config), given.fingerprint256.replaceAll(':', ''));
  const renewed = config.cluster.rotateCertificates ? readCurrent(certDir, 'client') : undefined;
  const isUsable =
    renewed && getCommonName(renewed.certificate) === getCommonName(given) && !hasExpired(renewed.certificate);
  return isUsable ? { ...credential, cert: renewed.pem, key: renewed.pem, certDir } : { ...credential, certDir };
}
