// Logins in Docker's format, as pull secrets and ~/.docker/config.json hold them.
import type { RegistryLogin } from '../contract.js';
import { asFields, asText, parseJson } from '../oci/documents.js';
import { canonicalRegistry, type Reference } from '../reference.js';

export interface LoginEntry {
  /** A registry, perhaps with `*` in the labels of its host. */
  host: string;
  /** The start of a repository's path. */
  path: string;
  login: RegistryLogin;
}

/** Reads a `config.json`, or the older `.dockercfg`. */
export function parseLogins(content: Buffer): LoginEntry[] {
  const file = asFields(parseJson(content, 'the file'));
  return Object.entries('auths' in file ? asFields(file.auths) : file).flatMap(([key, entry]) => {
    const login = parseLogin(entry);
    return login ? { ...parseRegistryKey(key), login } : [];
  });
}

/** The entries that match, in kubelet's order: a host's name before a pattern for it, then the longest path first. */
export function matchLogins<T extends Omit<LoginEntry, 'login'>>(
  { registry, repository }: Pick<Reference, 'registry' | 'repository'>,
  entries: T[],
): T[] {
  const getSortKey = ({ host, path }: T): Buffer => Buffer.from(`${host}/${path}`);
  return entries
    .filter(({ host, path }) => hostMatches(host, registry) && repository.startsWith(path))
    .sort((a, b) => Buffer.compare(getSortKey(b), getSortKey(a)));
}

/** Splits `user:password`. The password may hold colons. */
export function parseLoginPair(pair: string): RegistryLogin | undefined {
  const colon = pair.indexOf(':');
  return colon < 0 ? undefined : { username: pair.slice(0, colon), password: pair.slice(colon + 1) };
}

/** What a key such as `*.example.com/team` covers. A leading `/v1/` or `/v2/` names the API, not a repository. */
export function parseRegistryKey(key: string): Omit<LoginEntry, 'login'> {
  return { host: canonicalRegistry(key), path: key.replace(/^(?:https?:\/\/)?[^/]*\/?(?:v[12]\/)?/i, '') };
}

function hostMatches(pattern: string, host: string): boolean {
  const getPort = (address: string): string | undefined => /:\d+$/.exec(address)?.[0];
  const [patterns, labels] = [pattern.split('.'), host.split('.')];
  if (getPort(pattern) !== getPort(host) || patterns.length !== labels.length) return false;
  return labels.every((label, at) => labelMatches(patterns[at] ?? '', label));
}

function labelMatches(pattern: string, label: string): boolean {
  const [head = '', ...pieces] = pattern.split('*');
  const tail = pieces.pop();
  if (tail === undefined) return pattern === label;
  let at = head.length;
  for (const piece of pieces) {
    at = label.indexOf(piece, at);
    if (at < 0) return false;
    at += piece.length;
  }
  return label.startsWith(head) && label.slice(at).endsWith(tail);
}

function parseLogin(entry: unknown): RegistryLogin | undefined {
  const { auth, username, password, identitytoken, registrytoken } = asFields(entry);
  const login = {
    username: asText(username),
    password: asText(password),
    ...parseLoginPair(Buffer.from(asText(auth) ?? '', 'base64').toString()),
    identityToken: asText(identitytoken),
    registryToken: asText(registrytoken),
  };
  const given = Object.entries(login).filter(([, value]) => value);
  return given.length > 0 ? Object.fromEntries(given) : undefined;
}
