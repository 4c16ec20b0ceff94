import type { KubeClient, RequestOptions } from './client.js';
import { hasStatus } from './errors.js';
import { apiPath } from './paths.js';
import type { Metadata } from './types.js';

/** An object with its type. Its resource must be the regular plural of its kind in lower case, as most are. */
export interface TypedObject {
  apiVersion: string;
  kind: string;
  metadata: Metadata;
  [field: string]: unknown;
}

const FIELD_MANAGER = 'skiff';

export function getCollectionPath({
  apiVersion,
  kind,
  metadata,
}: Pick<TypedObject, 'apiVersion' | 'kind'> & { metadata?: { namespace?: string } }): string {
  return apiPath(apiVersion, `${kind.toLowerCase().replace(/(?<![aeiou])y$/, 'ie')}s`, metadata?.namespace);
}

export function getObjectPath(object: Pick<TypedObject, 'apiVersion' | 'kind' | 'metadata'>): string {
  return `${getCollectionPath(object)}/${encodeURIComponent(object.metadata.name)}`;
}

/** Server-side apply: creates the object, or sets the fields that it names. */
export function apply<T>(client: KubeClient, object: TypedObject, options?: RequestOptions): Promise<T> {
  return client.patch(getObjectPath(object), 'apply', object, {
    ...options,
    query: { fieldManager: FIELD_MANAGER, force: true },
  });
}

/** Creates an object, also with a right that is limited to its name. RBAC cannot see the name in a POST. */
export async function createNamed<T>(client: KubeClient, object: TypedObject, options?: RequestOptions): Promise<T> {
  try {
    return await client.create<T>(getCollectionPath(object), object, options);
  } catch (error) {
    if (!hasStatus(error, 403)) throw error;
    return apply(client, object, options);
  }
}

/** Answers undefined, and changes nothing, if there is one of that name. */
export async function createIfAbsent<T>(
  client: KubeClient,
  object: TypedObject,
  options?: RequestOptions,
): Promise<T | undefined> {
  try {
    return await client.create<T>(getCollectionPath(object), object, options);
  } catch (error) {
    if (hasStatus(error, 409)) return undefined;
    throw error;
  }
}

/** Deletes an object, unless it is gone or `deleteOptions.preconditions` no longer hold. */
export async function deleteIfPresent(
  client: KubeClient,
  path: string,
  deleteOptions?: object,
  options?: RequestOptions,
): Promise<void> {
  await client.delete(path, deleteOptions, options).catch((error: unknown) => {
    if (!hasStatus(error, 404, 409)) throw error;
  });
}
