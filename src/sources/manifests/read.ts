// Loads the YAML and validation libraries: import it on demand.
import * as v from 'valibot';
import { UserError } from '../../errors/errors.js';
import { findClosestMatch } from '../../errors/spelling.js';
import { sha256 } from '../../host/sha256.js';
import { isMapping, type Mapping, valueAt } from '../../kube/plain-data.js';
import type { KubeObject, PodSpec } from '../../kube/types.js';
import { type FieldPath, fieldName, parseYaml, type YamlDocument } from '../../kube/yaml.js';
import { findPastedCharacter } from '../../kube/yaml-characters.js';
import { generateName } from '../workloads/template.js';
import type { StatefulSetSpec, Workload } from '../workloads/workload.js';
import { type Declared, getObjectKey } from './declared.js';
import { INERT_KINDS, NEEDS, OWN_GROUPS, USED_KINDS } from './kinds.js';
import { completeDefaults, findLikelyMistakes, type Violation, validatePodSpec, within } from './schema/pod-rules.js';
import { validateService } from './schema/service.js';
import { validateWorkload } from './schema/workload-rules.js';

const COMPOSE =
  'is a Compose file, not a Kubernetes manifest; convert it with "kompose convert --stdout -f FILE | agent play -"';

export interface ManifestFile {
  objects: Declared[];
  /** The objects that cannot work without a cluster. Each message starts with its place. */
  unsupported: { kind: string; message: string }[];
  /** About what is left out at no cost, and about likely slips. Each starts with its place. */
  warnings: string[];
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
  const file: ManifestFile = { objects: [], unsupported: [], warnings: [] };
  const places = new Map<string, string>();
  const generated = new Map<string, number>();

  for (const item of documents.flatMap((document) => listItems(new Item(document, [], document.value)))) {
    const { kind, schema } = identify(item);
    const name = valueAt(item.value, ['metadata', 'name']);
    const subject = `${item.place()}: ${kind}${typeof name === 'string' ? ` ${name}` : ''}`;
    const hook = findLaterHook(item.value);
    if (hook) file.warnings.push(`${subject} is left out: it is Helm's ${hook} hook`);
    else if (schema) {
      const declared = declare(item, ensureName(item, generated), schema, namespace, file.warnings);
      const twin = places.get(declared.key);
      if (twin) throw new UserError(`${declared.place}: ${declared.key} is also at ${twin}; rename or remove one`);
      places.set(declared.key, declared.place);
      file.objects.push(declared);
    } else if (INERT_KINDS.includes(kind))
      file.warnings.push(`${subject} is left out: it changes nothing on one machine`);
    else {
      const message = `${subject} cannot run here: it needs ${NEEDS.get(kind) ?? 'a control plane and its controller'}`;
      file.unsupported.push({ kind, message });
    }
  }
  return file;
}

/** A document, or an item of a list in one. */
class Item {
  readonly value: Mapping;
  readonly #document: YamlDocument;
  readonly #path: FieldPath;

  constructor(document: YamlDocument, path: FieldPath, value: unknown) {
    this.value = value as Mapping;
    this.#document = document;
    this.#path = path;
    if (!isMapping(value)) throw this.fault([], 'is not a Kubernetes object, with an apiVersion and a kind');
  }

  inside(path: FieldPath, value: unknown): Item {
    return new Item(this.#document, [...this.#path, ...path], value);
  }

  place(path: FieldPath = []): string {
    return this.#document.locate([...this.#path, ...path]);
  }

  describe({ path, message }: Violation): string {
    return `${this.place(path)}: ${fieldName(path) || 'this'} ${message}`;
  }

  /** If the field holds a look-alike character, such as a no-break space, the error names that instead. */
  fault(path: FieldPath, message: string): UserError {
    const value = path.reduce<unknown>((inner, step) => (inner as Mapping | undefined)?.[step], this.value);
    const pasted = [path.at(-1), value].map((it) => typeof it === 'string' && findPastedCharacter(it)).find(Boolean);
    return new UserError(this.describe({ path, message: pasted ? `holds ${pasted.name}; ${pasted.remedy}` : message }));
  }
}

function listItems(item: Item): Item[] {
  const { kind, items } = item.value;
  if (typeof kind !== 'string' || !kind.endsWith('List') || !Array.isArray(items)) return [item];
  return items.flatMap((inner, index) => listItems(item.inside(['items', index], inner)));
}

/** The object's kind, with its schema if it is one that is used. */
function identify(item: Item): { kind: string; schema?: v.GenericSchema } {
  const { kind, apiVersion, metadata, services } = item.value;
  if (kind === undefined && isMapping(services)) throw item.fault([], COMPOSE);
  if (typeof kind !== 'string') throw item.fault(['kind'], 'is required, as in "kind: Pod"');
  const used = USED_KINDS.get(kind);
  if (typeof apiVersion !== 'string' || !/^(?:[-a-z\d.]+\/)?[a-z\d]+$/.test(apiVersion)) {
    throw item.fault(['apiVersion'], `is required, as in "apiVersion: ${used?.apiVersion ?? 'v1'}"`);
  }
  if (apiVersion.startsWith('kustomize.config.k8s.io/'))
    throw item.fault([], 'is a kustomization; give its folder in place of the file');
  const group = apiVersion.split('/').at(-2) ?? '';
  // Groups that Kubernetes does not define have a dot. A misspelt kind must not pass for the removal of a pod.
  if (OWN_GROUPS.includes(group) || (used && !group.includes('.'))) {
    if (used?.apiVersion === apiVersion) return { kind, schema: used.schema };
    if (used) throw item.fault(['apiVersion'], `must be ${used.apiVersion} for a ${kind}`);
    if (!INERT_KINDS.includes(kind) && !NEEDS.has(kind)) {
      const meant = findClosestMatch(kind, [...USED_KINDS.keys()]);
      throw item.fault(['kind'], `is not a kind of ${apiVersion}${meant ? `; did you mean ${meant}?` : ''}`);
    }
  }
  if (!isMapping(metadata)) throw item.fault(['metadata'], 'is required');
  return { kind };
}

/** The event of a hook that installing a chart does not run, such as its test. */
function findLaterHook(object: Mapping): string | undefined {
  const events = valueAt(object, ['metadata', 'annotations', 'helm.sh/hook']);
  return typeof events === 'string' && events.trim() && !events.includes('-install') ? events.trim() : undefined;
}

/**
 * A generated name follows from the manifest, so that reading it again finds the same object. `generated` counts the
 * equal manifests so far, each of which is an object of its own.
 */
function ensureName(item: Item, generated: Map<string, number>): Mapping {
  const { metadata } = item.value;
  if (!isMapping(metadata) || metadata.name) return item.value;
  const prefix = metadata.generateName;
  if (typeof prefix !== 'string' || !prefix) throw item.fault(['metadata', 'name'], 'is required');
  const digest = computeDigest(item.value);
  generated.set(digest, (generated.get(digest) ?? 0) + 1);
  return { ...item.value, metadata: { ...metadata, name: generateName(prefix, `${digest} ${generated.get(digest)}`) } };
}

function declare(item: Item, named: Mapping, schema: v.GenericSchema, namespace: string, warnings: string[]): Declared {
  const { issues, output } = v.safeParse(schema, named, { abortEarly: true });
  if (issues) throw item.fault(issues[0].path?.map(({ key }) => key as string | number) ?? [], issues[0].message);
  const object = output as KubeObject & { kind: string; spec?: Partial<StatefulSetSpec> };
  const { kind, metadata } = object;
  metadata.namespace ??= namespace;

  const templatePath = findTemplatePath(kind);
  const violations: Iterable<Violation>[] = kind === 'Service' ? [validateService(object as KubeObject)] : [];
  if (templatePath) {
    const path = [...templatePath, 'spec'];
    const spec = valueAt(object, path) as PodSpec;
    const claimed = object.spec?.volumeClaimTemplates?.map((claim) => claim.metadata.name);
    completeDefaults(spec);
    if (kind !== 'Pod') violations.push(validateWorkload(object as Workload));
    violations.push(within(path, validatePodSpec(spec, claimed)));
    warnings.push(...[...within(path, findLikelyMistakes(spec))].map((slip) => item.describe(slip)));
  }
  for (const group of violations) for (const { path, message } of group) throw item.fault(path, message);

  const { status: _, ...rest } = named;
  const written = { ...rest, metadata };
  const key = getObjectKey(kind, metadata.namespace, metadata.name);
  const revision = templatePath && kind !== 'Pod' && { revision: computeRevision(kind, written) };
  return { kind, key, place: item.place(), digest: computeDigest(written), written, object, ...revision } as Declared;
}

/** Where an object of this kind has a pod's `metadata` and `spec`, if it does. */
export function findTemplatePath(kind: string): string[] | undefined {
  if (kind === 'Pod') return [];
  if (kind === 'CronJob') return ['spec', 'jobTemplate', 'spec', 'template'];
  return kind === 'ReplicationController' || USED_KINDS.get(kind)?.apiVersion.includes('/')
    ? ['spec', 'template']
    : undefined;
}

/** Of what was written, not of its defaults, so that a new release replaces no pod and repeats no Job. */
function computeRevision(kind: string, written: Mapping): string {
  const { template, completions, completionMode, serviceName, volumeClaimTemplates } = written.spec as Mapping;
  if (kind === 'CronJob') return computeDigest(valueAt(written, ['spec', 'jobTemplate']));
  const claims = (volumeClaimTemplates as KubeObject[] | undefined)?.map(({ metadata }) => metadata.name);
  return computeDigest({ template, completions, completionMode, serviceName, claims });
}

/** The same whatever the order of the fields, and with or without empty ones. */
function computeDigest(value: unknown): string {
  const canonical = JSON.stringify(value, (_, inner: unknown) => {
    if (!isMapping(inner)) return inner;
    const entries = Object.entries(inner).filter(([, field]) => field !== null);
    return Object.fromEntries(entries.sort(([a], [b]) => (a < b ? -1 : 1)));
  });
  return sha256(canonical);
}
