import { generateKeyPairSync, X509Certificate } from 'node:crypto';
import { UserError } from '../../errors/errors.js';
import type { CertificateUse } from '../../kube/certificate-store.js';
import type { KubeClient } from '../../kube/client.js';
import { isOutage } from '../../kube/errors.js';
import { apiPath } from '../../kube/paths.js';
import type { KubeObject } from '../../kube/types.js';
import { createSigningRequest } from '../../pki/authority.js';
import { delayAfter } from '../../time/backoff.js';
import { sleep } from '../../time/timers.js';

export interface CertificateRequest {
  client: KubeClient;
  use: CertificateUse;
  nodeName: string;
  dnsNames?: string[];
  addresses?: string[];
  /** Whether the names have changed since. An approver ignores such a request, so waiting for it ends in an error. */
  isOutdated?: () => boolean;
  /** Called once, with a sentence, if the request is not answered at once. */
  onPending(sentence: string): void;
}

interface SigningRequest extends KubeObject {
  status?: { certificate?: string; conditions?: { type: string; reason?: string; message?: string }[] };
}

const SIGNERS = { client: 'kubernetes.io/kube-apiserver-client-kubelet', server: 'kubernetes.io/kubelet-serving' };
const COLLECTION = apiPath('certificates.k8s.io/v1', 'certificatesigningrequests');
const POLLING = { initialMs: 100, factor: 1.5, maxMs: 10_000 };
/** About three seconds of polling. */
const POLLS_BEFORE_PENDING = 7;

/**
 * Has the control plane sign a new key, and resolves with the certificate and that key in PEM. It waits for as long as
 * the request does, since a person may have to approve it.
 */
export async function requestCertificate(request: CertificateRequest, signal: AbortSignal): Promise<string> {
  const { client, use, nodeName, dnsNames, addresses } = request;
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const subject = { commonName: `system:node:${nodeName}`, organization: 'system:nodes', dnsNames, addresses };
  const spec = {
    request: Buffer.from(createSigningRequest(subject, privateKey)).toString('base64'),
    signerName: SIGNERS[use],
    usages: ['digital signature', `${use} auth`],
  };
  let stored = await client.create<SigningRequest>(
    COLLECTION,
    { metadata: { generateName: 'csr-' }, spec },
    { signal },
  );
  const { name } = stored.metadata;

  for (let polls = 1; !stored.status?.certificate; polls++) {
    const refusal = stored.status?.conditions?.find(({ type }) => type === 'Denied' || type === 'Failed');
    if (refusal) {
      const outcome = refusal.type === 'Denied' ? 'was denied' : 'has failed';
      throw new UserError(`the request ${name} ${outcome}: ${refusal.message ?? refusal.reason ?? 'no reason given'}`);
    }
    if (request.isOutdated?.()) throw new UserError(`the Node's addresses changed while the request ${name} waited`);
    if (polls === POLLS_BEFORE_PENDING) {
      request.onPending(`the request ${name} is not signed yet; approve it with "kubectl certificate approve ${name}"`);
    }
    await sleep(delayAfter(polls, POLLING), signal);
    try {
      stored = await client.get<SigningRequest>(`${COLLECTION}/${encodeURIComponent(name)}`, { signal });
    } catch (error) {
      // An outage must not waste a request that somebody may be about to approve.
      if (!isOutage(error)) throw error;
    }
  }

  const chain = Buffer.from(stored.status.certificate, 'base64').toString();
  if (!new X509Certificate(chain).checkPrivateKey(privateKey)) {
    throw new UserError(`the answer to the request ${name} is a certificate for another key; check its signer`);
  }
  return `${chain.trim()}\n${privateKey.export({ type: 'sec1', format: 'pem' }).toString()}`;
}
