import { UsageError, UserError } from '../errors/errors.js';
import type { KubeClient } from '../kube/client.js';
import { hasStatus, isNotFound } from '../kube/errors.js';
import { list } from '../kube/watch.js';
import { formatDuration, parseDuration } from '../time/duration.js';
import { installDefinitions } from './crds.js';
import { API_VERSION, fleetPath, type Token } from './fleet.js';

/** Every node of the namespace can read a live token, so one must not outlast its purpose unasked. */
const DEFAULT_TTL_MS = 24 * 3_600_000;

/** A script's unset variable gives an empty name, whose path would be that of all the namespace's tokens. */
export function checkTokenName(namespace: string, name: string): void {
  if (!namespace) throw new UsageError("the token's namespace is empty; name one with --namespace");
  if (/^\.*$/.test(name)) throw new UsageError(`"${name}" is not a token's name; "agent token ls" lists them`);
}

/** A `ttlMs` of 0 never expires. */
export async function createToken(
  client: KubeClient,
  namespace: string,
  name: string,
  ttlMs: number = DEFAULT_TTL_MS,
): Promise<Token> {
  checkTokenName(namespace, name);
  const spec = { ttl: ttlMs ? formatDuration(ttlMs) : undefined };
  const token = { apiVersion: API_VERSION, kind: 'ClusterRegistrationToken', metadata: { name }, spec };
  const create = (): Promise<Token> => client.create(fleetPath('clusterregistrationtokens', namespace), token);
  try {
    return await create().catch(async (error) => {
      if (!hasStatus(error, 404) || error.details.kind === 'namespaces') throw error;
      // The registrar may have been started only a moment ago.
      await installDefinitions(client);
      return create();
    });
  } catch (error) {
    if (hasStatus(error, 409))
      throw new UserError(`the token ${namespace}/${name} exists; remove it, or choose another name`);
    if (isNotFound(error)) throw new UserError(`there is no namespace ${namespace}; create it first`);
    throw error;
  }
}

/** Those of one namespace, or of all. */
export async function listTokens(client: KubeClient, namespace?: string, signal?: AbortSignal): Promise<Token[]> {
  return (await list<Token>(client, fleetPath('clusterregistrationtokens', namespace), { signal })).items;
}

export async function removeToken(client: KubeClient, namespace: string, name: string): Promise<void> {
  checkTokenName(namespace, name);
  try {
    await client.delete(fleetPath('clusterregistrationtokens', namespace, name));
  } catch (error) {
    throw hasStatus(error, 404) ? new UserError(`there is no token ${namespace}/${name}`) : error;
  }
}

/** Infinity for a token that never expires. A lifetime that cannot be read has already ended, which is the safe side. */
export function getExpiry({ metadata, spec }: Token): number {
  const ttl = spec?.ttl ?? '';
  const ttlMs = ttl === '' || ttl.startsWith('-') ? 0 : parseDuration(ttl);
  return ttlMs === 0 ? Number.POSITIVE_INFINITY : Date.parse(metadata.creationTimestamp) + (ttlMs ?? 0);
}
