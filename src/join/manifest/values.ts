// What the control plane contributes to a manifest. The messages are Fleet's, which scripts match on.
import { errorMessage, UserError } from '../../errors/errors.js';
import type { KubeClient } from '../../kube/client.js';
import { hasStatus } from '../../kube/errors.js';
import { apiPath, fieldIs } from '../../kube/paths.js';
import type { ConfigMap, Secret } from '../../kube/types.js';
import { listAndWatch } from '../../kube/watch.js';
import { parseYaml } from '../../kube/yaml.js';
import { withTimeout } from '../../time/timers.js';
import { timestamp } from '../../time/timestamp.js';
import { lastsUntil, parseClaims } from '../account-token.js';
import { decodeData, fleetPath, getRegistrationNamespace, type Token } from '../fleet.js';
import { readServerClock } from '../server-clock.js';
import { getExpiry } from '../tokens.js';

export interface Lookup {
  client: KubeClient;
  namespace: string;
  token: string;
  systemNamespace: string;
  timeoutMs: number;
  signal?: AbortSignal;
  warn?: (message: string) => void;
}

/** What the administrator has settled for every manifest, in the ConfigMap `fleet-controller`. */
export interface ControllerConfig {
  agentImage?: string;
  agentImagePullPolicy?: string;
  systemDefaultRegistry?: string;
  agentCheckinInterval?: string;
}

/** Waits for the token's Secret, checks it, and gives the texts at the top of its `values`. */
export async function readValues(lookup: Lookup): Promise<Record<string, string>> {
  const { client, namespace, systemNamespace, signal } = lookup;
  const token = await readLiveToken(lookup);
  const name = token.status?.secretName || (await waitForSecretName(lookup, token));
  const where = `${namespace}/${name}`;
  const secret = await client
    .get<Secret>(apiPath('v1', 'secrets', namespace, name), { signal })
    .catch(rethrowAs(`read secret ${where}`, signal));
  const text = decodeData(secret).values;
  if (!text) throw new UserError(`failed to find "values" on secret ${where}`);
  const values = parseStringFields(text, `invalid YAML in "values" of secret ${where}`);
  if (!values.token) throw new UserError('failed to find token in values');
  const expected = getRegistrationNamespace(systemNamespace);
  const actual = values.systemRegistrationNamespace ?? '';
  if (actual !== expected) {
    throw new UserError(
      `registration namespace (${actual}) from secret (${where}) does not match expected: ${expected}`,
    );
  }
  const claims = parseClaims(values.token);
  if (claims && !lastsUntil(claims, getExpiry(token))) {
    lookup.warn?.(
      `this manifest serves only until ${timestamp(claims.expiresAt)}, before its token expires; make another by then, or raise the API server's --service-account-max-token-expiration`,
    );
  }
  return values;
}

export async function readControllerConfig({ client, systemNamespace, signal }: Lookup): Promise<ControllerConfig> {
  const what = `read the controller's configuration, ConfigMap ${systemNamespace}/fleet-controller`;
  const path = apiPath('v1', 'configmaps', systemNamespace, 'fleet-controller');
  const stored = await client.find<ConfigMap>(path, { signal }).catch(rethrowAs(what, signal));
  return parseStringFields(stored?.data?.config ?? '', `failed to ${what}`);
}

async function readLiveToken({ client, namespace, token: name, signal }: Lookup): Promise<Token> {
  const fail = rethrowAs(`lookup token ${name}`, signal);
  const token = await client
    .get<Token>(fleetPath('clusterregistrationtokens', namespace, name), { signal })
    .catch((error) => fail(hasStatus(error, 404) ? `not found in namespace ${namespace}; it may have expired` : error));
  const now = await readServerClock(client, signal).catch(fail);
  return getExpiry(token) > now() ? token : fail('it has expired');
}

async function waitForSecretName({ client, timeoutMs, signal }: Lookup, token: Token): Promise<string> {
  const { namespace, name } = token.metadata;
  const path = fleetPath('clusterregistrationtokens', namespace);
  let secretName: string | undefined;
  const found = new AbortController();
  // A token that was made again under the same name is another token.
  const put = ({ metadata, status }: Token): void => {
    if (metadata.uid === token.metadata.uid) secretName ||= status?.secretName;
    if (secretName) found.abort();
  };
  const listener = { replace: (tokens: Token[]) => tokens.forEach(put), put, drop: () => {} };
  const fieldSelector = fieldIs('metadata.name', name);
  await withTimeout(timeoutMs, signal, (deadline) =>
    listAndWatch(client, path, listener, { fieldSelector, signal: AbortSignal.any([deadline, found.signal]) }),
  );
  signal?.throwIfAborted();
  if (secretName) return secretName;
  throw new UserError(
    `timeout getting credential for cluster group: the token ${name} has no Secret yet; is "agent registrar" running?`,
  );
}

function parseStringFields(yaml: string, name: string): Record<string, string> {
  const value = parseYaml(yaml, name)[0]?.value ?? {};
  if (typeof value !== 'object' || Array.isArray(value)) throw new UserError(`${name}: it is not a mapping`);
  return Object.fromEntries(Object.entries(value).filter(([, each]) => typeof each === 'string'));
}

function rethrowAs(what: string, signal: AbortSignal | undefined): (cause: unknown) => never {
  return (cause) => {
    signal?.throwIfAborted();
    throw new UserError(`failed to ${what}: ${errorMessage(cause)}`, { cause });
  };
}
