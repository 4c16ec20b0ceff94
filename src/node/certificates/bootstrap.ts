import { mkdirSync } from 'node:fs';
import { dirname } from 'node:path';
import type { Logger } from 'pino';
import { publishFile } from '../../host/files.js';
import { getCurrentFile, saveCurrent } from '../../kube/certificate-store.js';
import { KubeClient } from '../../kube/client.js';
import type { Endpoint } from '../../kube/endpoint.js';
import { requestCertificate } from './request.js';

export interface BootstrapOptions {
  /** The API server, with a credential that may only ask for a certificate. */
  endpoint: Endpoint;
  nodeName: string;
  certDir: string;
  /** The file to write. */
  kubeconfig: string;
  log: Logger;
}

/** kubelet's TLS bootstrap: gets the node a certificate of its own, and writes a kubeconfig that names it. */
export async function bootstrap(options: BootstrapOptions, signal: AbortSignal): Promise<void> {
  const { endpoint, nodeName, certDir, kubeconfig, log } = options;
  const client = new KubeClient(endpoint);
  try {
    const onPending = (sentence: string): void => log.warn(`the node has no certificate: ${sentence}`);
    saveCurrent(certDir, 'client', await requestCertificate({ client, use: 'client', nodeName, onPending }, signal));
  } finally {
    client.close();
  }
  mkdirSync(dirname(kubeconfig), { recursive: true });
  publishFile(kubeconfig, formatKubeconfig(endpoint, getCurrentFile(certDir, 'client')), { durable: true });
  log.info(`the node has its certificate, and its kubeconfig is ${kubeconfig}`);
}

function formatKubeconfig({ server, ca, serverName, skipVerification, proxyUrl }: Endpoint, pemFile: string): string {
  const cluster = {
    server,
    'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
    'tls-server-name': serverName,
    'insecure-skip-tls-verify': skipVerification || undefined,
    'proxy-url': proxyUrl,
  };
  const kubeconfig = {
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'default-cluster', cluster }],
    users: [{ name: 'default-auth', user: { 'client-certificate': pemFile, 'client-key': pemFile } }],
    contexts: [{ name: 'default-context', context: { cluster: 'default-cluster', user: 'default-auth' } }],
    'current-context': 'default-context',
  };
  return `${JSON.stringify(kubeconfig, undefined, 2)}\n`;
}
