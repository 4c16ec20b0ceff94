import { UserError } from '../errors/errors.js';

/** An image's name, with everything that users may leave out filled in. It has a tag, a digest, or both. */
export interface Reference {
  /** `host` or `host:port`. */
  registry: string;
  /** The path within the registry, such as `library/busybox`. */
  repository: string;
  tag?: string;
  digest?: string;
  /** `registry/repository`. */
  name: string;
  /** The one spelling by which an image is stored and found: `name@digest` if there is a digest, else `name:tag`. */
  full: string;
}

export class InvalidReference extends UserError {
  override readonly name = 'InvalidReference';

  constructor(text: string, cause: string) {
    super(`${JSON.stringify(text.slice(0, 300))} is not an image name: ${cause}`);
  }
}

/** The registry of a name that has none. */
export const IMPLIED_REGISTRY = 'docker.io';

const MAX_NAME_LENGTH = 255;
const HOST = /^(?:[a-z\d](?:[a-z\d-]*[a-z\d])?(?:\.[a-z\d](?:[a-z\d-]*[a-z\d])?)*|\[[a-f\d:]+\])(?::\d{1,5})?$/i;
const PATH_PART = /^[a-z\d]+(?:(?:[._]|__|-+)[a-z\d]+)*$/;
const TAG = /^\w[\w.-]{0,127}$/;
const DIGEST = /^(?:sha256:[a-f\d]{64}|sha512:[a-f\d]{128})$/;

/** The one naming function: loading, tagging, pulling and pods all read a name through it. */
export function parseReference(text: string): Reference {
  const [tagged, digest] = splitAt(text, text.indexOf('@'));
  const colon = tagged.lastIndexOf(':');
  const [written, writtenTag] = splitAt(tagged, colon > tagged.lastIndexOf('/') ? colon : -1);
  const fault = findFault(written, writtenTag, digest);
  if (fault) throw new InvalidReference(text, fault);

  const [host, path] = splitHost(written);
  const registry = canonicalRegistry(host ?? IMPLIED_REGISTRY);
  const repository = registry === IMPLIED_REGISTRY && !path.includes('/') ? `library/${path}` : path;
  const name = `${registry}/${repository}`;
  const tag = writtenTag ?? (digest ? undefined : 'latest');
  return { registry, repository, tag, digest, name, full: digest ? `${name}@${digest}` : `${name}:${tag}` };
}

/** For a name that is being given to an image. A digest follows from the content, so it cannot be given. */
export function parseTagged(text: string): Reference {
  const reference = parseReference(text);
  if (reference.digest) throw new InvalidReference(text, 'an image can be given a tag, not a digest');
  return reference;
}

/** Like {@link parseReference}, for text that need not be a name. */
export function tryParseReference(text: string): Reference | undefined {
  try {
    return parseReference(text);
  } catch (error) {
    if (error instanceof InvalidReference) return undefined;
    throw error;
  }
}

/**
 * Moves a short name into a default registry, by Kuscia's rule. With the endpoint `reg.example/sf`, `app:1`,
 * `team/app:1` and `other.example/app:1` all become `reg.example/sf/app:1`; a name with two slashes stays.
 */
export function applyDefaultRegistry(text: string, endpoint: string | undefined): string {
  const parts = text.split('/');
  if (!endpoint || parts.length > 2 || parseImageId(text)) return text;
  return `${endpoint.replace(/^https?:\/\//i, '').replace(/\/+$/, '')}/${parts.at(-1)}`;
}

/** The image ID that `text` spells, with or without `sha256:`. */
export function parseImageId(text: string): string | undefined {
  return /^(?:sha256:)?[a-f\d]{64}$/.test(text) ? `sha256:${text.slice(-64)}` : undefined;
}

/** The key under which a store finds `text`: an image ID, or a full name. */
export function getImageKey(text: string): string {
  return parseImageId(text) ?? parseReference(text).full;
}

export function isDigest(text: unknown): text is string {
  return typeof text === 'string' && DIGEST.test(text);
}

/** A registry's one spelling, from a host or from a URL as login files hold them. */
export function canonicalRegistry(address: string): string {
  const host = address.toLowerCase().replace(/^https?:\/\/|\/.*$/g, '');
  return host === `index.${IMPLIED_REGISTRY}` || host === `registry-1.${IMPLIED_REGISTRY}` ? IMPLIED_REGISTRY : host;
}

function findFault(name: string, tag: string | undefined, digest: string | undefined): string | undefined {
  if (!name) return 'write it as [REGISTRY/]NAME[:TAG]';
  if (name.length > MAX_NAME_LENGTH) return `it is longer than ${MAX_NAME_LENGTH} characters`;
  if (/^https?:\/\//i.test(name)) return 'leave out the http:// or https://';
  if (/\s/.test(`${name}${tag}${digest}`)) return 'remove the white space';
  if (/^[a-f\d]{64}$/.test(name)) return 'it is an image ID';
  if (digest !== undefined && !isDigest(digest)) return 'a digest is sha256: and 64 lowercase hexadecimal digits';
  if (tag !== undefined && !TAG.test(tag)) return 'a tag is 1 to 128 letters, digits, dots, dashes and underscores';
  const [host, path] = splitHost(name);
  if (host !== undefined && !HOST.test(host)) return 'its registry is not a host or host:port';
  if (path !== path.toLowerCase()) return 'repository name must be lowercase';
  if (path.split('/').every((part) => PATH_PART.test(part))) return undefined;
  return 'a repository is letters and digits, joined by slashes, dots, dashes or underscores';
}

/** The first part of a name is a host only if it could not be a Docker Hub account. */
function splitHost(name: string): [host: string | undefined, path: string] {
  const [first, rest] = splitAt(name, name.indexOf('/'));
  return rest !== undefined && (first === 'localhost' || /[.:]/.test(first)) ? [first, rest] : [undefined, name];
}

function splitAt(text: string, index: number): [before: string, after: string | undefined] {
  return index < 0 ? [text, undefined] : [text.slice(0, index), text.slice(index + 1)];
}
