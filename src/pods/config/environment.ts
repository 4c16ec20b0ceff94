import { isUtf8 } from 'node:buffer';
import { withCause } from '../../errors/causes.js';
import type { Container, Pod, Secret, Service } from '../../kube/types.js';
import { hostAndPort } from '../../net/address.js';
import { fieldValue, getOwnValue, type PodFacts, resourceValue } from '../../pod-api/downward.js';
import { createExpander } from '../../pod-api/expand.js';
import { ConfigError } from '../../pod-api/plugin.js';
import type { PodObjects } from '../../pod-api/source.js';

type ValueSource = NonNullable<NonNullable<Container['env']>[number]['valueFrom']>;

/** A reference to a whole ConfigMap or Secret, or to one key of it. */
interface Reference {
  kind: 'ConfigMap' | 'Secret';
  name: string;
  optional?: boolean;
  key?: string;
}

/** The data of the object that a reference names; undefined if that is optional and missing. */
type GetData = (reference: Reference) => Record<string, string> | undefined;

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
  const { envFrom = [], env: declared = [] } = container;
  const getData = await readAll(
    [...envFrom.map(wholeReference), ...declared.map(({ valueFrom }) => keyReference(valueFrom))],
    sources,
  );
  const env = new Map<string, string>();
  for (const source of envFrom) {
    const reference = wholeReference(source);
    if (!reference) continue;
    for (const [key, stored] of Object.entries(getData(reference) ?? {})) {
      env.set((source.prefix ?? '') + key, decodeValue({ ...reference, key }, stored));
    }
  }

  const expand = createExpander((name) => env.get(name) ?? sources.links.get(name));
  for (const { name, value, valueFrom } of declared) {
    const resolved = value || !valueFrom ? expand(value ?? '') : resolveValue(valueFrom, container, sources, getData);
    if (resolved !== undefined) env.set(name, resolved);
  }
  return env;
}

/** Reads the objects side by side, and each only once, so that all its variables are of one version. */
async function readAll(references: (Reference | undefined)[], { objects }: EnvironmentSources): Promise<GetData> {
  const found = new Map<string, Pick<Secret, 'data'> | undefined>();
  const read = async ({ kind, name }: Reference): Promise<void> => {
    const id = `${kind}/${name}`;
    if (found.has(id)) return;
    found.set(id, undefined);
    found.set(id, await (kind === 'Secret' ? objects.secret(name) : objects.configMap(name)));
  };
  await Promise.all(references.filter((reference) => reference !== undefined).map(read));
  return ({ kind, name, optional }) => {
    const object = found.get(`${kind}/${name}`);
    if (object || optional) return object?.data;
    const what = `${kind.toLowerCase()} "${name}"`;
    throw withCause(new ConfigError(`${what} not found`), 'missing-object', what);
  };
}

/** Undefined leaves the variable unset. */
function resolveValue(from: ValueSource, container: Container, facts: PodFacts, getData: GetData): string | undefined {
  if (from.fieldRef) return fieldValue(from.fieldRef.fieldPath, facts);
  if (from.resourceFieldRef) return resourceValue(from.resourceFieldRef, facts, container);
  const reference = keyReference(from);
  if (!reference) return '';

  const { kind, name, key = '', optional } = reference;
  const stored = getOwnValue(getData(reference), key);
  if (stored !== undefined) return decodeValue(reference, stored);
  if (optional) return undefined;
  const object = `${kind} ${facts.pod.metadata.namespace}/${name}`;
  throw withCause(new ConfigError(`couldn't find key ${key} in ${object}`), 'missing-key', object, key);
}

function wholeReference({ configMapRef, secretRef }: NonNullable<Container['envFrom']>[number]): Reference | undefined {
  return toReference(configMapRef, secretRef);
}

function keyReference(from: ValueSource | undefined): Reference | undefined {
  return toReference(from?.configMapKeyRef, from?.secretKeyRef);
}

function toReference(configMap?: Partial<Reference>, secret?: Partial<Reference>): Reference | undefined {
  if (configMap) return { name: '', ...configMap, kind: 'ConfigMap' };
  return secret && { name: '', ...secret, kind: 'Secret' };
}

function decodeValue({ kind, name, key }: Reference, stored: string): string {
  const bytes = Buffer.from(stored, kind === 'Secret' ? 'base64' : 'utf8');
  if (isUtf8(bytes) && !bytes.includes(0)) return bytes.toString();
  throw new ConfigError(`key ${key} of ${kind} "${name}" is binary, so it cannot be a variable; mount it as a file`);
}

/** The variables that tell a pod where services are. The API server's are given even with links turned off. */
export function serviceVariables(pod: Pod, services: Service[]): Map<string, string> {
  const linked = new Map<string, Service>();
  for (const service of services) {
    const { name, namespace } = service.metadata;
    if (!service.spec?.clusterIP || service.spec.clusterIP === 'None') continue;
    const isApiServer = namespace === 'default' && name === 'kubernetes' && !linked.has(name);
    const isNeighbour = namespace === pod.metadata.namespace && pod.spec.enableServiceLinks !== false;
    if (isApiServer || isNeighbour) linked.set(name, service);
  }
  return new Map([...linked.values()].flatMap(listLinkVariables));
}

function listLinkVariables({ metadata, spec }: Service): [string, string][] {
  const prefix = variableName(metadata.name);
  const ip = spec?.clusterIP ?? '';
  const variables: [string, string][] = [[`${prefix}_SERVICE_HOST`, ip]];
  for (const [index, { name, port, protocol = 'TCP' }] of (spec?.ports ?? []).entries()) {
    const scheme = protocol.toLowerCase();
    const url = `${scheme}://${hostAndPort(ip, port)}`;
    const link = `${prefix}_PORT_${port}_${protocol}`;
    if (index === 0) variables.push([`${prefix}_SERVICE_PORT`, `${port}`], [`${prefix}_PORT`, url]);
    if (name) variables.push([`${prefix}_SERVICE_PORT_${variableName(name)}`, `${port}`]);
    variables.push([link, url], [`${link}_PROTO`, scheme], [`${link}_PORT`, `${port}`], [`${link}_ADDR`, ip]);
  }
  return variables;
}

function variableName(name: string): string {
  return name.toUpperCase().replaceAll('-', '_');
}
