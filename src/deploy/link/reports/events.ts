// What Events, and the Secrets of certificates, mean to the platform.
import type { IEvent } from 'kubernetes-models/v1';
import type { KubeObject, Secret } from '../../../kube/types.js';
import { toCollection } from '../../kinds.js';
import { LABEL } from '../../labels.js';
import { getCluster, type Link, redactForPlatform } from '../context.js';
import type { Packet } from '../packet.js';

export type Event = KubeObject & Pick<IEvent, 'involvedObject' | 'type' | 'message'>;

export async function buildEventPacket(link: Link, event: Event): Promise<Packet | undefined> {
  const { namespace = '', name } = event.metadata;
  const { kind, name: subject } = event.involvedObject;
  if (kind === 'Certificate' && subject && event.type === 'Warning') {
    const key = await findCertificateKey(link, namespace, subject);
    return key ? { type: 'cert_failed', key, payload: event.message } : undefined;
  }
  if ((kind !== 'Pod' && kind !== 'Job') || !subject) return undefined;
  const object = await getCluster(link).deployer.find(toCollection(kind, namespace), subject);
  if (!object) return undefined;

  const labels = object.metadata.labels ?? {};
  const packet = (type: string, owner = ''): Packet => ({
    type,
    key: `env:${namespace}${owner}.Event:${name}`,
    payload: { ...event, commitSha: labels[LABEL.commit] ?? '' },
  });
  const [release, workload] = [labels[LABEL.release], labels[LABEL.parentWorkloadName]];
  if (kind === 'Pod' && release) return packet('helm_pod_event', `.release:${release}`);
  if (kind === 'Pod' && workload) return packet('workload_pod_event', `.workload:${workload}`);
  return packet('helm_job_event');
}

/** For the Secret of an uploaded certificate, or of one that cert-manager has issued and named on it. */
export async function buildIssuedPacket(link: Link, secret: Secret): Promise<Packet | undefined> {
  const { name, namespace = '', labels, annotations } = secret.metadata;
  const certificate = annotations?.['cert-manager.io/certificate-name'];
  const key = labels?.[LABEL.uploadedCertificate]
    ? formatCertificateKey(namespace, name, secret)
    : certificate && (await findCertificateKey(link, namespace, certificate));
  if (!key) return undefined;
  const payload = redactForPlatform(link, secret);
  return {
    type: 'cert_issued',
    key,
    payload: { ...payload, data: payload.data ?? { 'tls.crt': getPublicPart(secret) } },
  };
}

/** The platform reads the dates of validity from it. People sometimes put the key into the same file. */
function getPublicPart({ data }: Secret): string {
  const pem = Buffer.from(data?.['tls.crt'] ?? '', 'base64').toString();
  const certificates = pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----\s*/g) ?? [];
  return Buffer.from(certificates.join('')).toString('base64');
}

/** Undefined for a certificate that did not come from git. */
async function findCertificateKey(link: Link, namespace: string, name: string): Promise<string | undefined> {
  const { deployer, restricted } = getCluster(link);
  const certificate = restricted ? undefined : await deployer.find(toCollection('Certificate', namespace), name);
  return formatCertificateKey(namespace, name, certificate);
}

function formatCertificateKey(namespace: string, name: string, fromGit: KubeObject | undefined): string | undefined {
  const commit = fromGit?.metadata.annotations?.[LABEL.commit];
  return commit && `env:${namespace}.Cert:${name}.commit:${commit}`;
}
