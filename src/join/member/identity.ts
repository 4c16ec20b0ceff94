import { UsageError } from '../../errors/errors.js';
import { getClusterName } from '../fleet.js';
import type { CredentialStore } from './credential-store.js';
import { createFileStore } from './file-store.js';
import { createSecretStore } from './secret-store.js';

export interface JoinSettings {
  /** The manifest. */
  file?: string;
  inCluster: boolean;
}

/** What joining settles about a node, and must be known before anything starts. */
export interface Identity {
  namespace: string;
  labels: Record<string, string>;
  /** Absent where the machine's own name will do. */
  nodeName?: string;
}

export function openCredentialStore({ file, inCluster }: JoinSettings, credentialFile: string): CredentialStore {
  return inCluster ? createSecretStore() : createFileStore(credentialFile, file);
}

export async function loadIdentity(home: CredentialStore, { file, inCluster }: JoinSettings): Promise<Identity> {
  try {
    const stored = await home.load();
    if (stored) return { namespace: stored.namespace, labels: stored.labels, nodeName: stored.nodeName };
    const invitation = await home.invitation();
    if (!invitation) {
      const missing = file ? `there is no file ${file}` : 'this node has neither a credential nor a token';
      throw new UsageError(`${missing}; make a manifest with "agent manifest"`);
    }
    // A pod's host name changes whenever the pod is replaced.
    const nodeName = inCluster ? getClusterName(invitation.clientId ?? (await home.clientId(''))) : undefined;
    return { namespace: invitation.clusterNamespace, labels: invitation.labels, nodeName };
  } finally {
    home.disconnect();
  }
}
