import { UsageError } from '../../errors/errors.js';
import type { ConfigMap, Secret } from '../../kube/types.js';
import { parseYamlApart } from '../../kube/yaml-apart.js';
import { parseDuration } from '../../time/duration.js';
import { AGENT, BOOTSTRAP_SECRET, decodeData, type Values } from '../fleet.js';

/** What a manifest gives a machine. */
export interface Invitation extends Values {
  clientId?: string;
  labels: Record<string, string>;
  checkInIntervalMs: number;
}

interface AgentConfig {
  clientID?: string;
  labels?: Record<string, string>;
  agentCheckinInterval?: string;
}

const DEFAULT_CHECK_IN_MS = 15 * 60_000;

/** Reads a manifest's bootstrap Secret and its ConfigMap. `origin` says where they are, for messages. */
export async function readInvitation(
  secret: Secret | undefined,
  configMap: ConfigMap | undefined,
  origin: string,
): Promise<Invitation> {
  const remedy = 'make it again with "agent manifest"';
  if (!secret) throw new UsageError(`${origin} has no Secret ${BOOTSTRAP_SECRET}; ${remedy}`);
  const data = decodeData(secret);
  // The token's own Secret, copied as it is, will do too.
  const values = data.values ? await parseMapping<Partial<Values>>(data.values, `${origin}: values`) : data;
  const required = (key: keyof Values): string => {
    const value = values[key];
    if (typeof value === 'string' && value) return value;
    throw new UsageError(`${origin}: the Secret ${BOOTSTRAP_SECRET} has no ${key}; ${remedy}`);
  };
  const config = await parseMapping<AgentConfig>(configMap?.data?.config ?? '{}', `${origin}: ConfigMap ${AGENT}`);
  const intervalMs = parseDuration(config.agentCheckinInterval || '0');
  if (intervalMs === undefined) throw new UsageError(`${origin}: agentCheckinInterval is not a duration such as 15m`);
  return {
    token: required('token'),
    clusterNamespace: required('clusterNamespace'),
    systemRegistrationNamespace: required('systemRegistrationNamespace'),
    apiServerURL: required('apiServerURL'),
    apiServerCA: values.apiServerCA ?? '',
    clientId: config.clientID,
    labels: config.labels ?? {},
    checkInIntervalMs: intervalMs || DEFAULT_CHECK_IN_MS,
  };
}

async function parseMapping<T>(text: string, name: string): Promise<T> {
  const [document] = await parseYamlApart(text, name);
  return (document ?? {}) as T;
}
