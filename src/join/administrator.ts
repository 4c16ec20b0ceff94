import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { UsageError } from '../errors/errors.js';
import { type Endpoint, getAddress } from '../kube/endpoint.js';
import { loadInClusterEndpoint } from '../kube/in-cluster.js';
import { loadKubeconfig } from '../kube/kubeconfig.js';

/** The kubeconfig named, or else what kubectl would use: `KUBECONFIG`, `~/.kube/config`, or this pod's account. */
export async function loadAdministratorEndpoint(kubeconfig: string | undefined): Promise<Endpoint> {
  const usual = process.env.KUBECONFIG?.split(delimiter).filter(Boolean) ?? [];
  const path = kubeconfig ?? usual.find(existsSync) ?? usual[0] ?? [join(homedir(), '.kube/config')].find(existsSync);
  const endpoint = path ? await loadKubeconfig(path) : loadInClusterEndpoint();
  if (!endpoint)
    throw new UsageError("no control plane is known; name an administrator's kubeconfig with --kubeconfig");
  return endpoint;
}

/** Refuses an address that no machine could join at. */
export function checkJoinAddress(server: string): void {
  if (getAddress({ server }).secure) return;
  throw new UsageError(
    `${server} is not HTTPS, and a token is never sent in the clear; give --host an https:// address`,
  );
}
