// Kubernetes objects of any kind, as files and charts hold them.

import { UserError } from '../errors/errors.js';
import { isMapping } from '../kube/plain-data.js';
import type { KubeObject, Metadata, PodSpec } from '../kube/types.js';
import type { FieldPath, YamlDocument } from '../kube/yaml.js';

export interface ObjectType {
  apiVersion: string;
  kind: string;
}

export interface Manifest extends KubeObject {
  apiVersion: string;
  kind: string;
  spec?: WorkloadSpec;
}

/** The fields of a `spec` that workloads of different kinds share. */
interface WorkloadSpec {
  replicas?: number;
  template?: PodTemplate;
  jobTemplate?: { spec?: WorkloadSpec };
}

export interface PodTemplate {
  metadata?: Partial<Metadata>;
  spec?: PodSpec;
}

export const MANIFEST_FILE = /\.(?:ya?ml|json)$/i;

const WORKLOAD_GROUPS = new Map([
  ['Deployment', 'apps'],
  ['StatefulSet', 'apps'],
  ['DaemonSet', 'apps'],
  ['ReplicaSet', 'apps'],
  ['Job', 'batch'],
  ['CronJob', 'batch'],
  ['ReplicationController', ''],
]);

/** The objects in a document, with lists opened. Fails with a {@link UserError} that names the place. */
export function listManifests(document: YamlDocument, value = document.value, path: FieldPath = []): Manifest[] {
  const { apiVersion, kind, metadata, items } = (isMapping(value) ? value : {}) as Record<string, unknown>;
  const refuse = (cause: string, ...field: string[]): never => {
    throw new UserError(`${document.locate([...path, ...field])}: ${cause}`);
  };
  if (typeof kind !== 'string' || !kind) return refuse('this is not a Kubernetes object; give it a kind', 'kind');
  if (kind.endsWith('List') && Array.isArray(items)) {
    return items.flatMap((item, index) => listManifests(document, item, [...path, 'items', index]));
  }
  if (typeof apiVersion !== 'string' || !/^(?:[a-z\d][a-z\d.-]*\/)?[a-z\d]+$/.test(apiVersion)) {
    return refuse('give this object an apiVersion, such as v1 or apps/v1', 'apiVersion');
  }
  if (!isMapping(metadata) || typeof metadata.name !== 'string' || /^\.{0,2}$/.test(metadata.name)) {
    return refuse('give this object a metadata.name, in quotes if it looks like a number', 'metadata', 'name');
  }
  return [value as Manifest];
}

/** The API group of an `apiVersion`; empty for the core group. */
export function getApiGroup(apiVersion: string): string {
  return apiVersion.slice(0, Math.max(apiVersion.indexOf('/'), 0));
}

/** Tells an object from every other in a cluster. */
export function getObjectKey({ apiVersion, kind, metadata }: Manifest, namespace = ''): string {
  return `${getApiGroup(apiVersion)}/${kind}/${namespace}/${metadata.name}`;
}

/** Whether the type is a built-in workload. A custom kind of the same name is not. */
export function isWorkload({ apiVersion, kind }: ObjectType): boolean {
  return WORKLOAD_GROUPS.get(kind) === getApiGroup(apiVersion);
}

export function getPodTemplate(object: Manifest): PodTemplate | undefined {
  if (!isWorkload(object)) return undefined;
  const template = (object.kind === 'CronJob' ? object.spec?.jobTemplate?.spec : object.spec)?.template;
  return isMapping(template) ? template : undefined;
}

export function addLabels(target: { metadata?: Partial<Metadata> }, labels: Record<string, string>): void {
  target.metadata = { ...target.metadata, labels: { ...target.metadata?.labels, ...labels } };
}

export function addAnnotations({ metadata }: KubeObject, annotations: Record<string, string>): void {
  metadata.annotations = { ...metadata.annotations, ...annotations };
}

/** With the value `true`, it lets a claim or a volume be deleted along with its manifest or its release. */
export const PRUNE_ANNOTATION = 'skiff/prune';

/** Whether deleting the object could destroy data, and its manifest has not consented to that. */
export function isProtectedStorage({ apiVersion, kind, metadata }: Manifest): boolean {
  const isStorage = apiVersion === 'v1' && (kind === 'PersistentVolumeClaim' || kind === 'PersistentVolume');
  return isStorage && metadata?.annotations?.[PRUNE_ANNOTATION] !== 'true';
}
