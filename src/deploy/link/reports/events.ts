// What Events, and the Secrets of certificates, mean to the platform.
import type { IEvent } from 'kubernetes-models/v1';
import type { KubeObject } from '../../../kube/types.js';
import { toCollection } from '../../kinds.js';
import { LABEL } from '../../labels.js';
import { disclosed, getCluster, type Link } from '../context.js';
import type { Packet } from '../packet.js';

export type Event = KubeObject & Pick<IEvent, 'involvedObject' | 'type' | 'message'>;

export async function eventPacket(link: Link, event: Event): Promise<Packet | undefined> {
  const { namespace = '', name } = event.metadata;
  const { kind, name: subject } = event.involvedObject;
  if (kind === 'Certificate' && subject && event.type === 'Warning') {
    const key = await certificateKey(link, namespace, subject);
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

/** cert-manager names the Certificate on the Secret that it has issued. */
export async function issuedPacket(link: Link, secret: KubeObject): Promise<Packet | undefined> {
  const { namespace = '', annotations } = secret.metadata;
  const certificate = annotations?.['cert-manager.io/certificate-name'];
  const key = certificate && (await certificateKey(link, namespace, certificate));
  return key ? { type: 'cert_issued', key, payload: disclosed(link, secret) } : undefined;
}

/** Undefined for a certificate that did not come from git. */
async function certificateKey(link: Link, namespace: string, name: string): Promise<string | undefined> {
  const { deployer, restricted } = getCluster(link);
  const certificate = restricted ? undefined : await deployer.find(toCollection('Certificate', namespace), name);
  const commit = certificate?.metadata.annotations?.[LABEL.commit];
  return commit && `env:${namespace}.Cert:${name}.commit:${commit}`;
}
