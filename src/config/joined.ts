import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { UsageError } from '../errors/errors.js';
import { createLayout } from '../host/layout.js';
import type { CredentialStore } from '../join/member/credential-store.js';
import type { Settings } from './sections.js';

export type Joined = Pick<Settings, 'cluster' | 'node'> & {
  /** Where the node's token and its own credential are, if it joins or has joined a control plane. */
  joined?: CredentialStore;
};

/** The settings that joining decides. Undefined for a node that does not join, which loads nothing of it. */
export async function loadJoinedSettings(settings: Settings, rootDir: string): Promise<Joined | undefined> {
  const { cluster, node } = settings;
  const { file, inCluster } = settings.join;
  const credentialFile = join(createLayout(rootDir).state, 'fleet-agent.kubeconfig');
  const hasOtherCredential = cluster.kubeconfig !== undefined || cluster.inCluster;
  if (!file && !inCluster && (hasOtherCredential || !existsSync(credentialFile))) return undefined;
  if (hasOtherCredential || (file && inCluster)) {
    throw new UsageError('give only one of --join, --join-in-cluster, --kubeconfig and --in-cluster');
  }

  const { loadIdentity, openCredentialStore } = await import('../join/member/identity.js');
  const joined = openCredentialStore({ file, inCluster }, credentialFile);
  const { namespace, nodeName, labels } = await loadIdentity(joined, { file, inCluster });
  if ((cluster.namespace ?? namespace) !== namespace) {
    throw new UsageError(`this node joins the namespace ${namespace}, and can serve no other; leave out --namespace`);
  }
  return {
    joined,
    cluster: { ...cluster, namespace },
    node: { ...node, name: node.name ?? nodeName, labels: { ...labels, ...node.labels } },
  };
}
