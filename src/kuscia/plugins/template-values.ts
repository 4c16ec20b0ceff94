import { inflateSync } from 'node:zlib';
import { withCause } from '../../errors/causes.js';
import { hasCode } from '../../errors/errors.js';
import type { ConfigMap } from '../../kube/types.js';
import type { NodeSecret } from '../../pod-api/hooks.js';
import { ConfigError, type PluginContext } from '../../pod-api/plugin.js';
import type { PodObjects } from '../../pod-api/source.js';
import { DOMAIN_CONFIG, decryptSetting } from '../domain-config.js';
import type { Identity } from '../identity.js';
import { ANNOTATION } from '../names.js';
import type { Spend } from '../template/budget.js';
import { countSteps, shorten } from '../template/values.js';

export const SECRET_VARIABLES: Record<NodeSecret, string> = {
  'domain-key': 'KUSCIA_DOMAIN_KEY_DATA',
  'api-token': 'KUSCIA_API_TOKEN',
};

const MOST_INFLATED_BYTES = 16 << 20;
/** What it takes to set zlib up. */
const INFLATE_STEPS = 50;
/** A ConfigMap may be made just after its pod. Calling that a mistake at once would fail the task. */
const PATIENCE_MS = 10_000;

/** When each pod, known by its view of the objects, first missed a ConfigMap. */
const firstMisses = new WeakMap<object, number>();

/**
 * The variables of a pod's templates, each source over the one before: `env` in capitals, the domain's own, and the
 * task's ConfigMap. Those of `wanted` that are still undefined come from the domain's settings.
 */
export async function loadTemplateValues(
  env: Iterable<[string, string]>,
  wanted: string[],
  identity: Identity,
  { pod, objects, withheldSecrets = [] }: PluginContext,
  spend: Spend,
): Promise<Map<string, string>> {
  const values = new Map(Array.from(env, ([name, value]) => [name.toUpperCase(), value]));
  values.set('KUSCIA_API_PROTOCOL', identity.protocol);
  values.set(SECRET_VARIABLES['api-token'], withheldSecrets.includes('api-token') ? '' : identity.token);
  values.set(SECRET_VARIABLES['domain-key'], withheldSecrets.includes('domain-key') ? '' : identity.keyData);

  const valuesName = pod.metadata.annotations?.[ANNOTATION.templateValues];
  const configMap = valuesName ? await requireConfigMap(objects, valuesName, "the template's values") : undefined;
  for (const [name, value] of configMap ? readTaskValues(configMap, spend) : []) values.set(name, value);

  const missing = [...new Set(wanted)].filter((name) => !values.has(name));
  if (missing.length === 0) return values;
  const purpose = `${shorten(missing.slice(0, 5).join(', '))}, which the pod does not define`;
  const { data = {} } = await requireConfigMap(objects, DOMAIN_CONFIG, purpose);
  for (const name of missing.filter((each) => Object.hasOwn(data, each))) {
    const stored = data[name] ?? '';
    // Decrypting takes about a step's time for every two characters.
    spend('steps', stored.length >> 1);
    const value = await decryptSetting(identity.key, stored);
    if (value === undefined) {
      throw new ConfigError(
        `${name} in configmap "${DOMAIN_CONFIG}" is not encrypted with this domain's key; set it again`,
      );
    }
    values.set(name, value);
  }
  return values;
}

/** The values in a task's ConfigMap, with those that are compressed inflated. */
export function readTaskValues(
  { metadata, data, binaryData }: ConfigMap,
  spend: Spend = () => {},
): Map<string, string> {
  spend('steps', Object.keys({ ...data, ...binaryData }).length);
  const values = new Map(Object.entries(data ?? {}));
  const compressed = new Set(
    metadata.annotations?.[ANNOTATION.compressedValues]?.split(',').map((name) => name.trim()),
  );
  let maxOutputLength = MOST_INFLATED_BYTES;
  for (const [name, stored] of Object.entries(binaryData ?? {})) {
    if (!compressed.has(name)) continue;
    spend('steps', INFLATE_STEPS);
    try {
      const bytes = inflateSync(Buffer.from(stored, 'base64'), { maxOutputLength });
      maxOutputLength = Math.max(maxOutputLength - bytes.length, 1);
      values.set(name, bytes.toString());
    } catch (error) {
      const tooLarge = hasCode(error, 'ERR_BUFFER_TOO_LARGE');
      // The work was done, and the pod's other containers would repeat it.
      if (tooLarge) spend('steps', maxOutputLength >> 8);
      const fault = tooLarge ? `inflates past the limit of ${MOST_INFLATED_BYTES >> 20} MiB` : 'is not zlib data';
      throw new ConfigError(`${name} in configmap "${metadata.name}" ${fault}`);
    }
    spend('steps', countSteps(values.get(name) ?? ''));
  }
  return values;
}

export async function requireConfigMap(
  objects: Pick<PodObjects, 'configMap'>,
  name: string,
  purpose: string,
): Promise<ConfigMap> {
  const found = await objects.configMap(name);
  if (found) return found;
  const since = firstMisses.get(objects) ?? Date.now();
  firstMisses.set(objects, since);
  const what = `configmap "${shorten(name)}"`;
  const Failure = Date.now() - since < PATIENCE_MS ? Error : ConfigError;
  throw withCause(new Failure(`${what} not found; it is needed for ${purpose}`), 'missing-object', what);
}
