// Choerodon's platform commits objects that only its own agent understands.

import { valueAt } from '../../kube/plain-data.js';
import { LABEL } from '../labels.js';
import type { Manifest } from '../manifest.js';

/** The object that the API server takes in the place of one of those. Any other is returned as it is. */
export function toStandardObject(object: Manifest): Manifest {
  if (object.kind === 'C7NHelmRelease') {
    const { type: _, ...metadata } = object.metadata as Manifest['metadata'] & { type?: unknown };
    return { ...object, metadata };
  }
  const isCertificate = object.apiVersion === 'cert-manager.io/v1' && object.kind === 'Certificate';
  return (isCertificate && toTlsSecret(object)) || object;
}

/** A certificate that a user has uploaded needs no issuing, and cert-manager has no field for it. */
function toTlsSecret(certificate: Manifest): Manifest | undefined {
  const [cert, key] = ['cert', 'key'].map((field) => valueAt(certificate.spec, ['existCert', field]));
  if (typeof cert !== 'string' || typeof key !== 'string') return undefined;
  const { metadata } = certificate;
  const secret = {
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { ...metadata, labels: { ...metadata.labels, [LABEL.uploadedCertificate]: 'true' } },
    type: 'kubernetes.io/tls',
    data: { 'tls.crt': Buffer.from(cert).toString('base64'), 'tls.key': Buffer.from(key).toString('base64') },
  };
  return secret;
}
