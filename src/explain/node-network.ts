// What the agent can see of its network, for a pod whose output tells of trouble with it.

import { listProcesses, selectProcessTree } from '../host/processes.js';
import { listListeners, listSocketInodes } from '../host/sockets.js';
import type { KubeClient } from '../kube/client.js';
import { apiPath } from '../kube/paths.js';
import type { Service } from '../kube/types.js';
import type { Runtime } from '../runtime/contract.js';

export interface NodeNetwork {
  /** The ports that are listened on in the node's own network. `pod` is `NAMESPACE/NAME`. */
  listeners: { port: number; pod?: string }[];
  /** Absent without a control plane. */
  cluster?: {
    hasDns: boolean;
    hasServiceProxy: boolean;
    services: { namespace: string; name: string; address?: string }[];
  };
}

export interface NetworkSources {
  runtime?: Runtime;
  api?: KubeClient;
  /** The only one that the node may read. */
  namespace?: string;
  hasDns: boolean;
}

/** Where kube-proxy answers health checks. */
const KUBE_PROXY_PORT = 10_256;

export async function inspectNetwork({ runtime, api, namespace, hasDns }: NetworkSources): Promise<NodeNetwork> {
  const processes = listProcesses();
  const holders = new Map<number, string>();
  for (const { pod, ready } of (await runtime?.listSandboxes()) ?? []) {
    const roots = (ready && (await runtime?.listRootPids(pod.uid))) || [];
    const pids = selectProcessTree(processes, ({ pid }) => roots.includes(pid)).map(({ pid }) => pid);
    for (const inode of listSocketInodes(pids)) holders.set(inode, `${pod.namespace}/${pod.name}`);
  }
  const listeners = (await listListeners('self')).map(({ port, inode }) => ({ port, pod: holders.get(inode) }));
  if (!api) return { listeners };

  // A node that may not list Services can still tell the rest.
  const { items } = await api
    .get<{ items: Service[] }>(apiPath('v1', 'services', namespace), { timeoutMs: 5000 })
    .catch(() => ({ items: [] }));
  const services = items.map(({ metadata, spec }) => ({
    namespace: metadata.namespace ?? '',
    name: metadata.name,
    address: spec?.clusterIP === 'None' ? undefined : spec?.clusterIP,
  }));
  const hasServiceProxy = listeners.some(({ port }) => port === KUBE_PROXY_PORT);
  return { listeners, cluster: { hasDns, hasServiceProxy, services } };
}
