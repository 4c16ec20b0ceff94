import { refuseNewerFormat, UsageError } from '../../errors/errors.js';

/** What a machine that has joined keeps. */
export interface Membership {
  server: string;
  /** PEM; empty for the system's authorities. */
  ca: string;
  token: string;
  namespace: string;
  clusterName: string;
  nodeName: string;
  labels: Record<string, string>;
  checkInIntervalMs: number;
}

const EXTENSION = 'skiff/join';
const VERSION = 1;

/** As a kubeconfig, so that kubectl can show what the node may do. */
export function toKubeconfig({ server, ca, token, namespace, ...rest }: Membership): string {
  const authority = ca ? Buffer.from(ca).toString('base64') : undefined;
  const kubeconfig = {
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'default',
    contexts: [{ name: 'default', context: { cluster: 'cluster', user: 'user', namespace } }],
    clusters: [{ name: 'cluster', cluster: { server, 'certificate-authority-data': authority } }],
    users: [{ name: 'user', user: { token } }],
    extensions: [{ name: EXTENSION, extension: { version: VERSION, ...rest } }],
  };
  return `${JSON.stringify(kubeconfig, undefined, 2)}\n`;
}

export function fromKubeconfig(text: string, origin: string): Membership {
  let version: number;
  let membership: Membership;
  try {
    const {
      contexts: [{ context }],
      clusters: [{ cluster }],
      users: [{ user }],
      extensions: [{ extension }],
    } = JSON.parse(text);
    const { clusterName, nodeName, labels, checkInIntervalMs } = extension;
    const ca = Buffer.from(cluster['certificate-authority-data'] ?? '', 'base64').toString();
    version = extension.version;
    membership = {
      server: cluster.server,
      ca,
      token: user.token,
      namespace: context.namespace,
      clusterName,
      nodeName,
      labels,
      checkInIntervalMs,
    };
  } catch {
    throw new UsageError(`${origin} is not a credential that this agent stored; remove it, and join again`);
  }
  refuseNewerFormat(origin, version, VERSION, UsageError);
  return membership;
}
