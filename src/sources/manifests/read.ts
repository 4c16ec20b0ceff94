// Loads the YAML and validation libraries: import it on demand.

import { createHash } from 'node:crypto';
import * as v from 'valibot';
import { UserError } from '../../errors/errors.js';
import { isMapping } from '../../kube/plain-data.js';
import type { KubeObject, PodSpec } from '../../kube/types.js';
import { type FieldPath, fieldName, parseYaml, type YamlDocument } from '../../kube/yaml.js';
import { type Declared, getObjectKey } from './declared.js';
import { configMap, pod, secret } from './schema/objects.js';
import { completeDefaults, validatePodSpec } from './schema/pod-rules.js';

const SCHEMAS = new Map<string, v.GenericSchema>([
  ['Pod', pod],
  ['ConfigMap', configMap],
  ['Secret', secret],
]);
/** Any other kind of apiVersion v1 is a slip of the pen, which must not pass for the removal of a pod. */
const OTHER_CORE_KINDS = (
  'Service Endpoints Namespace ServiceAccount PersistentVolume PersistentVolumeClaim ReplicationController ' +
  'PodTemplate LimitRange ResourceQuota Node Event Binding'
).split(' ');
const WORKLOAD_KINDS = 'Job CronJob Deployment ReplicaSet ReplicationController StatefulSet DaemonSet'.split(' ');

export interface ManifestFile {
  objects: Declared[];
  /** A sentence about each object that only a control plane can use. */
  skipped: string[];
  /** Those of `skipped` that are about workloads: objects of which a control plane would make pods. */
  skippedWorkloads: string[];
}

/**
 * Reads and checks one file. Objects with no namespace get `namespace`. A fault anywhere in the file fails with a
 * {@link UserError} that gives `name`, the line and the field.
 */
export function readManifestFile(content: Uint8Array | string, name: string, namespace?: string): ManifestFile {
  return checkManifests(parseYaml(content, name), namespace);
}

/** {@link readManifestFile} for a file that is already parsed. */
export function checkManifests(documents: YamlDocument[], namespace = 'default'): ManifestFile {
  const objects = new Map<string, Declared>();
  const skipped: string[] = [];
  const skippedWorkloads: string[] = [];
  const take = (item: Item): void => {
    const { value } = item;
    if (!isMapping(value)) throw item.fault([], 'is not a Kubernetes object, with an apiVersion and a kind');
    const { kind, items } = value;
    if (typeof kind !== 'string') throw item.fault(['kind'], 'is required, as in "kind: Pod"');
    if (kind.endsWith('List') && Array.isArray(items)) {
      for (const [index, inner] of items.entries()) take(item.inside(['items', index], inner));
      return;
    }
    const schema = SCHEMAS.get(kind);
    if (!schema) {
      const sentence = whySkipped(item, kind, value);
      skipped.push(sentence);
      if (WORKLOAD_KINDS.includes(kind) || hasContainers(value.spec)) skippedWorkloads.push(sentence);
      return;
    }
    const declared = declare(item, schema, namespace);
    const twin = objects.get(declared.key);
    if (twin) throw new UserError(`${declared.place}: ${declared.key} is also at ${twin.place}; rename or remove one`);
    objects.set(declared.key, declared);
  };
  for (const document of documents) take(new Item(document, [], document.value));
  return { objects: [...objects.values()], skipped, skippedWorkloads };
}

/** A document, or an item of a list in one. */
class Item {
  readonly value: unknown;
  readonly #document: YamlDocument;
  readonly #path: FieldPath;

  constructor(document: YamlDocument, path: FieldPath, value: unknown) {
    this.value = value;
    this.#document = document;
    this.#path = path;
  }

  inside(path: FieldPath, value: unknown): Item {
    return new Item(this.#document, [...this.#path, ...path], value);
  }

  place(path: FieldPath = []): string {
    return this.#document.locate([...this.#path, ...path]);
  }

  fault(path: FieldPath, message: string): UserError {
    return new UserError(`${this.place(path)}: ${fieldName(path) || 'this'} ${message}`);
  }
}

function declare(item: Item, schema: v.GenericSchema, defaultNamespace: string): Declared {
  const { issues, output } = v.safeParse(schema, item.value, { abortEarly: true });
  if (issues) throw item.fault(issues[0].path?.map(({ key }) => key as string | number) ?? [], issues[0].message);
  const object = output as KubeObject & { kind: string; spec?: PodSpec };
  if (object.spec) {
    completeDefaults(object.spec);
    for (const { path, message } of validatePodSpec(object.spec)) throw item.fault(['spec', ...path], message);
  }
  object.metadata.namespace ??= defaultNamespace;
  const { kind, metadata } = object;
  const key = getObjectKey(kind, object.metadata.namespace, metadata.name);
  const { status: _, ...written } = item.value as Record<string, unknown>;
  const digest = createHash('sha256')
    .update(canonical({ ...written, metadata }))
    .digest('hex');
  return { kind, key, place: item.place(), digest, object } as Declared;
}

function whySkipped(item: Item, kind: string, { apiVersion, metadata }: Record<string, unknown>): string {
  if (typeof apiVersion !== 'string') throw item.fault(['apiVersion'], 'is required, as in "apiVersion: v1"');
  if (apiVersion === 'v1' && !OTHER_CORE_KINDS.includes(kind)) {
    throw item.fault(['kind'], `must be one of ${[...SCHEMAS.keys()].join(', ')}`);
  }
  if (!isMapping(metadata)) throw item.fault(['metadata'], 'is required');
  const name = typeof metadata.name === 'string' ? ` ${metadata.name}` : '';
  return `${item.place()}: ${kind}${name} is skipped: with no control plane, only Pods, ConfigMaps and Secrets are used`;
}

/** Tells a custom resource that embeds a pod's template, at any depth. */
function hasContainers(value: unknown): boolean {
  if (Array.isArray(value)) return value.some(hasContainers);
  return isMapping(value) && (Array.isArray(value.containers) || Object.values(value).some(hasContainers));
}

/** The same text whatever the order of the fields, and with or without empty ones. */
function canonical(value: unknown): string {
  return JSON.stringify(value, (_, inner: unknown) => {
    if (!isMapping(inner)) return inner;
    const entries = Object.entries(inner).filter(([, field]) => field !== null);
    return Object.fromEntries(entries.sort(([a], [b]) => (a < b ? -1 : 1)));
  });
}
