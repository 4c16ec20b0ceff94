// Which of a pod's registry logins an image gets, by kubelet's matching.
import { EVERYONE } from '../../images/access.js';
import type { PodLogin } from '../../images/contract.js';
import { computeDigest } from '../../images/oci/digest.js';
import { tryParseReference } from '../../images/reference.js';
import { type LoginEntry, matchLogins, parseLogins } from '../../images/registry/docker-config.js';
import type { Pod, Secret } from '../../kube/types.js';
import type { PodEvent, PodObjects } from '../../pod-api/source.js';
import type { SetupSettings } from './settings.js';

/** The longest match comes first, and a host's name before a pattern for it. A bad secret is reported and left out. */
export async function readPullLogins(
  pod: Pod,
  image: string,
  objects: Pick<PodObjects, 'secret'>,
  record: (event: PodEvent) => void,
): Promise<PodLogin[]> {
  const names = (pod.spec.imagePullSecrets ?? []).flatMap(({ name }) => name || []);
  const reference = tryParseReference(image);
  if (names.length === 0 || !reference) return [];

  const results = await Promise.allSettled(
    names.map(async (name) => readLogins(pod, name, await objects.secret(name))),
  );
  const failed = names.filter((_, index) => results[index]?.status === 'rejected');
  if (failed.length > 0) {
    record({
      type: 'Warning',
      reason: 'FailedToRetrieveImagePullSecret',
      message: `Unable to retrieve some image pull secrets (${failed.join(', ')}); attempting to pull the image may not succeed.`,
    });
  }
  const entries = results.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
  return matchLogins(reference, entries);
}

/** What the node's own logins pull, every pod may use. */
export async function readNodeLogins(
  image: string,
  { findNodeLogins }: SetupSettings,
  record: (event: PodEvent) => void,
): Promise<PodLogin[]> {
  const reference = tryParseReference(image);
  if (!reference || !findNodeLogins) return [];
  const warn = (message: string): void =>
    record({ type: 'Warning', reason: 'FailedToRetrieveImagePullSecret', message });
  return (await findNodeLogins(reference, warn)).map((login) => ({ login, credentialIds: [EVERYONE] }));
}

function readLogins(pod: Pod, name: string, secret: Secret | undefined): (LoginEntry & PodLogin)[] {
  const stored = secret?.data?.['.dockerconfigjson'] ?? secret?.data?.['.dockercfg'];
  if (!stored) throw new Error('there is no such secret, or it holds no logins');
  // By the Secret's own ID, a pod keeps its images when the password in it is changed.
  const secretId = computeDigest(JSON.stringify([pod.metadata.namespace, name, secret?.metadata?.uid]));
  return parseLogins(Buffer.from(stored, 'base64')).map((entry) => ({
    ...entry,
    credentialIds: [computeDigest(JSON.stringify(entry.login)), secretId],
  }));
}
