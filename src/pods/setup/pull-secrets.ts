// Which of a pod's registry logins an image gets, by kubelet's matching.
import type { RegistryLogin } from '../../images/contract.js';
import { canonicalRegistry, tryParseReference } from '../../images/reference.js';
import type { Pod, Secret } from '../../kube/types.js';
import type { PodEvent, PodObjects } from '../source.js';

interface LoginFileEntry {
  username?: string;
  password?: string;
  auth?: string;
  identitytoken?: string;
  registrytoken?: string;
}

/** A registry, whose name may hold `*`, and the start of a repository's path. */
interface Scope {
  registry: string;
  path: string;
}

type Entry = Scope & { login: RegistryLogin };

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
  return results
    .flatMap((result) => (result.status === 'fulfilled' ? result.value : []))
    .filter(
      ({ registry, path }) => registryMatches(registry, reference.registry) && reference.repository.startsWith(path),
    )
    .sort((a, b) => Buffer.compare(sortKey(b), sortKey(a)))
    .map(({ login }) => login);
}

function entriesOf(secret: Secret | undefined): Entry[] {
  const current = secret?.data?.['.dockerconfigjson'];
  const stored = current ?? secret?.data?.['.dockercfg'];
  if (!stored) throw new Error('there is no such secret, or it holds no logins');
  // TextDecoder drops a byte order mark.
  const file = JSON.parse(new TextDecoder().decode(Buffer.from(stored, 'base64')));
  const entries: Record<string, LoginFileEntry> = current ? (file.auths ?? {}) : file;
  return Object.entries(entries).map(([address, entry]) => ({ ...scopeOf(address), login: loginOf(entry) }));
}

/** A leading `/v1/` or `/v2/` names the registry's API, not a repository. */
function scopeOf(address: string): Scope {
  const path = address.replace(/^(https?:\/\/)?[^/]*\/?(v[12]\/)?/i, '');
  return { registry: canonicalRegistry(address), path };
}

function loginOf({ username, password, auth, identitytoken, registrytoken }: LoginFileEntry): RegistryLogin {
  const [user, ...secret] = Buffer.from(auth ?? '', 'base64')
    .toString()
    .split(':');
  return {
    ...(auth ? { username: user, password: secret.join(':') } : { username, password }),
    ...(identitytoken && { identityToken: identitytoken }),
    ...(registrytoken && { registryToken: registrytoken }),
  };
}

/** Ports must be equal, and a `*` stands for characters within one label of the host's name. */
function registryMatches(pattern: string, registry: string): boolean {
  const portOf = (address: string): string | undefined => /:\d+$/.exec(address)?.[0];
  const wanted = pattern.split('.');
  const labels = registry.split('.');
  if (portOf(pattern) !== portOf(registry) || wanted.length !== labels.length) return false;
  return labels.every((label, index) => globMatches(wanted[index] ?? '', label));
}

function globMatches(pattern: string, text: string): boolean {
  const [head = '', ...pieces] = pattern.split('*');
  const tail = pieces.pop();
  if (tail === undefined) return pattern === text;
  let matched = head.length;
  for (const piece of pieces) {
    const found = text.indexOf(piece, matched);
    if (found < 0) return false;
    matched = found + piece.length;
  }
  return text.startsWith(head) && text.endsWith(tail) && matched + tail.length <= text.length;
}

function sortKey({ registry, path }: Scope): Buffer {
  return Buffer.from(`${registry}/${path}`);
}
