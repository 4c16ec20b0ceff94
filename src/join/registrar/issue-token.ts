import { stringify } from 'yaml';
import { UserError } from '../../errors/errors.js';
import { apply } from '../../kube/apply.js';
import { apiPath } from '../../kube/paths.js';
import type { Secret } from '../../kube/types.js';
import { parseYamlAsync } from '../../kube/yaml.js';
import { timestamp } from '../../time/timestamp.js';
import { getRenewalTime, lastsUntil, parseClaims, requestToken } from '../account-token.js';
import {
  DEFAULT_SYSTEM_NAMESPACE,
  decodeData,
  encodeData,
  fleetPath,
  GROUP,
  joinName,
  type Token,
  type Values,
} from '../fleet.js';
import { allow, grant } from '../rbac.js';
import { getExpiry } from '../tokens.js';
import { buildMetadata, type Context, HOLDER_LABEL } from './context.js';

const VALUES_TYPE = `${GROUP}/cluster-registration-values`;

/** Gives a token its service account, which can do nothing but register, and its `values` Secret. */
export async function issueToken(context: Context, token: Token): Promise<void> {
  const { client, signal, log } = context;
  const { namespace, name } = token.metadata;
  const expiresAt = getExpiry(token);
  const secret = await client.find<Secret>(apiPath('v1', 'secrets', namespace, name), { signal });
  if (secret && secret.type !== VALUES_TYPE) {
    throw new UserError(`its Secret would replace another named ${name}; remove the token and choose another name`);
  }
  if (!secret || !(await isCurrent(context, secret, token))) {
    await writeValues(context, token);
    log.info(`issued the token ${namespace}/${name}`);
  }
  const expires = Number.isFinite(expiresAt) ? timestamp(expiresAt) : undefined;
  if (token.status?.secretName === name && token.status.expires === expires) return;
  const patch = {
    metadata: { resourceVersion: token.metadata.resourceVersion },
    status: { secretName: name, expires: expires ?? null },
  };
  await client.patch(fleetPath('clusterregistrationtokens', namespace, name, 'status'), 'merge', patch, { signal });
}

async function writeValues(context: Context, token: Token): Promise<void> {
  const { client, signal, registrationNamespace, systemNamespace } = context;
  const { namespace, name, uid } = token.metadata;
  const account = buildMetadata(token, joinName(name, uid), namespace);
  const objects = [
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata: account },
    ...grant(account, [allow('create', `clusterregistrations.${GROUP}`)], account),
    ...grant(buildMetadata(token, account.name, registrationNamespace), [allow('get', 'secrets')], account),
  ];
  for (const object of objects) await apply(client, object, { signal });

  const values: Values = {
    clusterNamespace: namespace,
    apiServerURL: context.apiServerUrl,
    apiServerCA: context.apiServerCa,
    token: await requestToken(client, namespace, account.name, getExpiry(token) - context.now(), signal),
    systemRegistrationNamespace: registrationNamespace,
  };
  const internal = systemNamespace === DEFAULT_SYSTEM_NAMESPACE ? undefined : { systemNamespace };
  const data = encodeData({ values: stringify({ ...values, internal }, { version: '1.1', lineWidth: 0 }) });
  const metadata = buildMetadata(token, name, namespace);
  await apply(client, { apiVersion: 'v1', kind: 'Secret', metadata, type: VALUES_TYPE, data }, { signal });
}

/** An API server may cap the life of what it issues, so a token that lasts longer gets fresh values in time. */
async function isCurrent({ apiServerUrl, apiServerCa, now }: Context, secret: Secret, token: Token): Promise<boolean> {
  if (secret.metadata.labels?.[HOLDER_LABEL] !== token.metadata.uid) return false;
  try {
    const values = (await parseYamlAsync(decodeData(secret).values ?? '', 'values'))[0]?.value as Values;
    const claims = parseClaims(values.token);
    if (!claims || values.apiServerURL !== apiServerUrl || values.apiServerCA !== apiServerCa) return false;
    return lastsUntil(claims, getExpiry(token)) || now() < getRenewalTime(claims);
  } catch {
    return false;
  }
}
