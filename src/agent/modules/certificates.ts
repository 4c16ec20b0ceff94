// The node's own certificates: getting the first, and renewing them.

import { X509Certificate } from 'node:crypto';
import { existsSync } from 'node:fs';
import { isIP } from 'node:net';
import { type Config, hasControlPlane } from '../../config/config.js';
import { type Worker } from '../../engine/module.js';
import { Fatal } from '../../engine/outcomes.js';
import { UsageError } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import { getCommonName, hasExpired, readCurrent, saveCurrent } from '../../kube/certificate-store.js';
import type { KubeClient } from '../../kube/client.js';
import { sameContent } from '../../kube/compare.js';
import { loadKubeconfig } from '../../kube/kubeconfig.js';
import { type CertificateState, Renewal } from '../../node/certificates/renewal.js';
import type { CertificateRequest } from '../../node/certificates/request.js';
import type { MetricFamily } from '../../server/prometheus.js';
import type { AgentModule, Context } from '../context.js';
import { getCertDir, loadNodeEndpoint } from '../endpoint.js';

type MetricNames = Record<'ttl' | 'errors', string>;

export function certificateModules(context: Context): AgentModule[] {
  const { cluster, kubeletApi } = context.config;
  return [
    ...(cluster.bootstrapKubeconfig ? [bootstrapModule(context, cluster.bootstrapKubeconfig)] : []),
    ...(cluster.kubeconfig ? [clientCertificateModule(context)] : []),
    ...(kubeletApi.requestCertificate && hasControlPlane(context.config) ? [servingCertificateModule(context)] : []),
  ];
}

/** Gives the node a kubeconfig if it has none that works. Static pods run meanwhile. */
function bootstrapModule({ config, logs }: Context, bootstrapKubeconfig: string): AgentModule {
  return {
    name: 'bootstrap',
    inputs: ['mode'],
    essential: true,
    async start(_, signal) {
      const { kubeconfig } = config.cluster;
      if (!kubeconfig) throw new Fatal(new UsageError('--bootstrap-kubeconfig needs --kubeconfig, the file to write'));
      const present = await loadNodeEndpoint(config).catch(rethrowIfExhausted);
      const { cert, certDir } = (await present?.credentials?.current()) ?? {};
      const isExpired = cert && certDir && hasExpired(new X509Certificate(cert));
      // kubeadm removes the bootstrap file once the node has joined.
      if (present && (!isExpired || !existsSync(bootstrapKubeconfig))) return {};
      const { bootstrap } = await import('../../node/certificates/bootstrap.js');
      const endpoint = await loadKubeconfig(bootstrapKubeconfig);
      const log = logs.for('certificates');
      await bootstrap({ endpoint, nodeName: config.node.name, certDir: getCertDir(config), kubeconfig, log }, signal);
      return {};
    },
  };
}

function clientCertificateModule(context: Context): AgentModule {
  return {
    name: 'client-certificate',
    inputs: ['api'],
    start(inputs, signal) {
      const read = (): Promise<CertificateState | undefined> => readClientCertificate(context, inputs.get('api'));
      const renewal = new Renewal({ name: 'client certificate', read, log: context.logs.for('certificates') });
      const metrics = {
        ttl: 'kubelet_certificate_manager_client_ttl_seconds',
        errors: 'kubelet_certificate_manager_client_expiration_renew_errors',
      };
      return startRenewing(renewal, metrics, signal);
    },
  };
}

function servingCertificateModule(context: Context): AgentModule {
  return {
    name: 'serving-certificate',
    inputs: ['api', 'node', 'registration'],
    async start(inputs, signal) {
      const read = (): CertificateState | undefined => readServingCertificate(context, inputs.get('api'));
      const renewal = new Renewal({ name: 'serving certificate', read, log: context.logs.for('certificates') });
      const metrics = {
        ttl: 'kubelet_certificate_manager_server_ttl_seconds',
        errors: 'kubelet_server_expiration_renew_errors',
      };
      await inputs.get('registration').registered;
      return startRenewing(renewal, metrics, signal);
    },
  };
}

async function readClientCertificate({ config }: Context, client: KubeClient): Promise<CertificateState | undefined> {
  const { credentials } = client.endpoint;
  const { cert, key, certDir } = (await Promise.resolve(credentials?.current()).catch(() => undefined)) ?? {};
  if (!cert || !certDir) return undefined;
  const certificate = new X509Certificate(cert);
  const nodeName = config.node.name;
  const obstacle = findObstacle(certificate, config);
  // kubeadm points the first node's kubeconfig to this file, if it finds it.
  if (!obstacle && config.kubelet && !readCurrent(certDir, 'client')) saveCurrent(certDir, 'client', `${cert}\n${key}`);
  return {
    certificate,
    obstacle,
    async renew(onPending, signal) {
      await renewCertificate(certDir, { client, use: 'client', nodeName, onPending }, signal);
      client.endpoint.credentials?.refused?.();
    },
  };
}

function findObstacle(certificate: X509Certificate, { node, cluster }: Config): string | undefined {
  const remedy = 'put a new one in the kubeconfig';
  const user = `system:node:${node.name}`;
  if (getCommonName(certificate) !== user) return `only ${user} may renew its own; ${remedy}`;
  if (hasExpired(certificate)) return `it is too late to ask; ${remedy}, or restart with a bootstrap token`;
  return cluster.rotateCertificates ? undefined : `rotateCertificates is off; turn it on, or ${remedy}`;
}

/** It must hold the addresses that the Node shows, which a cloud's controller may change. */
function readServingCertificate(context: Context, client: KubeClient): CertificateState | undefined {
  const { node } = context.use('node');
  const listNames = (): string[] => [...new Set(node.registered?.status?.addresses?.map(({ address }) => address))];
  const names = listNames();
  const isOutdated = (): boolean => !sameContent(listNames().toSorted(), names.toSorted());
  if (names.length === 0) return undefined;
  const [addresses, dnsNames] = [names.filter((name) => isIP(name)), names.filter((name) => !isIP(name))];
  const certDir = getCertDir(context.config);
  const { certificate } = readCurrent(certDir, 'server') ?? {};
  const fits = names.every((name) => (isIP(name) ? certificate?.checkIP(name) : certificate?.checkHost(name)));
  return {
    certificate: fits ? certificate : undefined,
    renew: (onPending, signal) =>
      renewCertificate(
        certDir,
        { client, use: 'server', nodeName: node.name, addresses, dnsNames, isOutdated, onPending },
        signal,
      ),
  };
}

async function renewCertificate(certDir: string, request: CertificateRequest, signal: AbortSignal): Promise<void> {
  const { requestCertificate } = await import('../../node/certificates/request.js');
  saveCurrent(certDir, request.use, await requestCertificate(request, signal));
}

function startRenewing(renewal: Renewal, metrics: MetricNames, signal: AbortSignal): Worker<() => MetricFamily[]> {
  return { done: renewal.keep(signal), output: () => listMetrics(renewal, metrics), problem: () => renewal.problem };
}

function listMetrics({ expiresAt, errors }: Renewal, names: MetricNames): MetricFamily[] {
  const samples = expiresAt === undefined ? [] : [{ value: Math.floor((expiresAt - Date.now()) / 1000) }];
  return [
    { name: names.ttl, help: 'Seconds until the certificate expires.', type: 'gauge', samples },
    { name: names.errors, help: 'How often its renewal has failed.', type: 'counter', samples: [{ value: errors }] },
  ];
}
