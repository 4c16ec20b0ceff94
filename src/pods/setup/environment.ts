import { isUtf8 } from 'node:buffer';
import type { Container } from '../../kube/types.js';
import { ConfigError } from '../plugin.js';
import type { PodObjects } from '../source.js';
import { fieldValue, ownValue, type PodFacts, resourceValue } from './downward.js';
import { expanderOf } from './expand.js';

type ValueSource = NonNullable<NonNullable<Container['env']>[number]['valueFrom']>;
type Kind = 'ConfigMap' | 'Secret';

interface ObjectReference {
  name?: string;
  optional?: boolean;
}

export interface EnvironmentSources extends PodFacts {
  objects: Pick<PodObjects, 'configMap' | 'secret'>;
  /** The service links, which a value may refer to. */
  links: Map<string, string>;
}

/** A container's own variables: `envFrom` in order, then `env`, where each value may refer to those before it. */
export async function resolveEnvironment(
  container: Container,
  sources: EnvironmentSources,
): Promise<Map<string, string>> {
  const env = new Map<string, string>();
  for (const { prefix = '', configMapRef, secretRef } of container.envFrom ?? []) {
    const kind = configMapRef ? 'ConfigMap' : 'Secret';
    const reference = configMapRef ?? secretRef;
    if (!reference) continue;
    for (const [key, stored] of Object.entries((await dataOf(kind, reference, sources)) ?? {})) {
      env.set(prefix + key, textOf(kind, reference, key, stored));
    }
  }

  const expand = expanderOf((name) => env.get(name) ?? sources.links.get(name));
  for (const { name, value, valueFrom } of container.env ?? []) {
    const resolved = value || !valueFrom ? expand(value ?? '') : await valueOf(valueFrom, container, sources);
    if (resolved !== undefined) env.set(name, resolved);
  }
  return env;
}

/** Undefined leaves the variable unset. */
async function valueOf(
  from: ValueSource,
  container: Container,
  sources: EnvironmentSources,
): Promise<string | undefined> {
  if (from.fieldRef) return fieldValue(from.fieldRef.fieldPath, sources);
  if (from.resourceFieldRef) return resourceValue(from.resourceFieldRef, sources, container);
  const kind = from.configMapKeyRef ? 'ConfigMap' : 'Secret';
  const reference = from.configMapKeyRef ?? from.secretKeyRef;
  if (!reference) return '';

  const stored = ownValue(await dataOf(kind, reference, sources), reference.key);
  if (stored !== undefined) return textOf(kind, reference, reference.key, stored);
  if (reference.optional) return undefined;
  throw new ConfigError(
    `couldn't find key ${reference.key} in ${kind} ${sources.pod.metadata.namespace}/${reference.name}`,
  );
}

async function dataOf(
  kind: Kind,
  { name = '', optional }: ObjectReference,
  { objects }: EnvironmentSources,
): Promise<Record<string, string> | undefined> {
  const object = await (kind === 'Secret' ? objects.secret(name) : objects.configMap(name));
  if (!object && !optional) throw new ConfigError(`${kind.toLowerCase()} "${name}" not found`);
  return object?.data;
}

function textOf(kind: Kind, { name }: ObjectReference, key: string, stored: string): string {
  const bytes = Buffer.from(stored, kind === 'Secret' ? 'base64' : 'utf8');
  if (isUtf8(bytes) && !bytes.includes(0)) return bytes.toString();
  throw new ConfigError(`key ${key} of ${kind} "${name}" is binary, so it cannot be a variable; mount it as a file`);
}
