// Which of a pod's registry logins an image gets, by kubelet's matching.
import type { RegistryLogin } from '../../images/contract.js';
import { tryParseReference } from '../../images/reference.js';
import { type LoginEntry, loginsFor, parseLogins } from '../../images/registry/docker-config.js';
import type { Pod, Secret } from '../../kube/types.js';
import type { PodEvent, PodObjects } from '../source.js';

/** The longest match comes first, and a host's name before a pattern for it. A bad secret is reported and left out. */
export async function pullLoginsOf(
  pod: Pod,
  image: string,
  objects: Pick<PodObjects, 'secret'>,
  record: (event: PodEvent) => void,
): Promise<RegistryLogin[]> {
  const names = (pod.spec.imagePullSecrets ?? []).flatMap(({ name }) => name || []);
  const reference = tryParseReference(image);
  if (names.length === 0 || !reference) return [];

  const results = await Promise.allSettled(names.map(async (name) => entriesOf(await objects.secret(name))));
  const failed = names.filter((_, index) => results[index]?.status === 'rejected');
  if (failed.length > 0) {
    record({
      type: 'Warning',
      reason: 'FailedToRetrieveImagePullSecret',
      message: `Unable to retrieve some image pull secrets (${failed.join(', ')}); attempting to pull the image may not succeed.`,
    });
  }
  const entries = results.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
  return loginsFor(reference, entries);
}

function entriesOf(secret: Secret | undefined): LoginEntry[] {
  const stored = secret?.data?.['.dockerconfigjson'] ?? secret?.data?.['.dockercfg'];
  if (!stored) throw new Error('there is no such secret, or it holds no logins');
  return parseLogins(Buffer.from(stored, 'base64'));
}
