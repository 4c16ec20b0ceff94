import type { Logger } from 'pino';
import type { KubeClient } from '../../kube/client.js';
import type { Metadata } from '../../kube/types.js';
import type { Stored } from '../fleet.js';

export interface RegistrarOptions {
  client: KubeClient;
  systemNamespace: string;
  /** Where machines reach the API server, and the PEM of its authority. */
  apiServerUrl: string;
  apiServerCa: string;
  credentialLifetimeMs: number;
  /** The service accounts whose tokens a node may get for its pods. */
  podAccounts: string[];
  /** Installs no admission policy, for an API server that cannot enforce one. */
  unrestrictedNodes?: boolean;
  log: Logger;
}

export interface Context extends RegistrarOptions {
  registrationNamespace: string;
  signal: AbortSignal;
  /** The time by the API server's clock. */
  now: () => number;
}

/** On all that the registrar makes: the UID of the token, registration or Cluster that it lasts as long as. */
export const HOLDER_LABEL = 'skiff/granted-to';

export function buildMetadata(holder: Stored, name: string, namespace?: string): Metadata {
  const { apiVersion = '', kind = '', metadata } = holder;
  return {
    name,
    namespace,
    labels: { 'fleet.cattle.io/managed': 'true', [HOLDER_LABEL]: metadata.uid },
    // Where a garbage collector runs, a deletion then takes effect even while the registrar is away.
    ownerReferences:
      namespace === metadata.namespace ? [{ apiVersion, kind, name: metadata.name, uid: metadata.uid }] : undefined,
  };
}
