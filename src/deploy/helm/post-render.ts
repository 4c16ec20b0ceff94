// Helm pipes what a chart renders through `agent post-render`, which adds what reporting depends on.

import { stringify } from 'yaml';
import { escapeForYaml, isMapping } from '../../kube/plain-data.js';
import { parseYamlAsync } from '../../kube/yaml.js';
import { LABEL } from '../labels.js';
import {
  addAnnotations,
  addLabels,
  getPodTemplate,
  isProtectedStorage,
  isWorkload,
  type Manifest,
  type PodTemplate,
} from '../manifest.js';

/** The variable in which a {@link Stamp} reaches the post-renderer, as JSON. */
export const STAMP_VARIABLE = 'SKIFF_RELEASE_STAMP';

export interface Stamp {
  labels: Record<string, string>;
  /** Given to long-running pods, besides `labels`. */
  podLabels: Record<string, string>;
  imagePullSecrets: string[];
  /** Live counts that replace the chart's, by `Kind/name`. With `whileChartSays`, only if the chart's count is that. */
  replicas: Record<string, { live: number; whileChartSays?: number }>;
  /** Makes the chart's CRDs, and so every object of their kinds, outlast the release. */
  keepDefinitions?: boolean;
}

/** Helm leaves an object whose policy is `keep` when its release is uninstalled, or no longer holds it. */
const RESOURCE_POLICY = 'helm.sh/resource-policy';
/** On a workload whose count in the release's manifest is not the chart's own. */
const CHART_REPLICAS = 'skiff/chart-replicas';
const MAX_RENDERED_BYTES = 32 * 2 ** 20;

export async function postRender(rendered: Buffer | string, stamp: Stamp): Promise<string> {
  const documents = (await parseDocuments(rendered)).flatMap((document) => {
    const objects = openList(document);
    for (const object of objects) stampObject(object, stamp);
    // An uninstall reads the policy of whole documents only, so each item of a list becomes a document.
    return isHook(document) ? [document] : objects;
  });
  // With every string in quotes, no reader of any YAML version takes one for something else.
  const quoting = { defaultStringType: 'QUOTE_DOUBLE', doubleQuotedAsJSON: true, defaultKeyType: 'PLAIN' } as const;
  const options = { ...quoting, version: '1.1', lineWidth: 0, aliasDuplicateObjects: false } as const;
  return escapeForYaml(documents.map((document) => `---\n${stringify(document, options)}`).join(''));
}

/** The objects in a chart's output, with lists opened. */
export async function parseRendered(rendered: Buffer | string): Promise<Manifest[]> {
  return (await parseDocuments(rendered)).flatMap(openList);
}

/** The objects of a release's manifest that an uninstall deletes. */
export async function listUninstalled(manifest: string): Promise<Manifest[]> {
  return (await parseDocuments(manifest)).filter((document) => !isKept(document)).flatMap(openList);
}

/** Reads a chart's output as leniently as Helm does; it is for the API server to judge. */
async function parseDocuments(rendered: Buffer | string): Promise<Manifest[]> {
  const options = { maxBytes: MAX_RENDERED_BYTES, bigIntegers: true, repeatedKeys: true };
  return (await parseYamlAsync(rendered, 'the rendered chart', options)).flatMap(({ value }) =>
    isMapping(value) ? [value as unknown as Manifest] : [],
  );
}

/** An item takes a list's policy, and its type if it names none. Anything but a list is returned alone. */
function openList(list: Manifest & { items?: Manifest[] }): Manifest[] {
  if (!Array.isArray(list.items)) return [list];
  return list.items.filter(isMapping).flatMap((item) => {
    item.apiVersion ??= list.apiVersion;
    item.kind ??= list.kind?.replace(/List$/, '');
    if (isKept(list)) addAnnotations(item, { [RESOURCE_POLICY]: 'keep' });
    return openList(item);
  });
}

function isKept({ metadata }: Manifest): boolean {
  return metadata?.annotations?.[RESOURCE_POLICY] === 'keep';
}

function isHook({ metadata }: Manifest): boolean {
  return metadata?.annotations?.['helm.sh/hook'] !== undefined;
}

/** Whether a release's object is a built-in workload that is stopped, started and kept at its live count. */
export function isScalable(object: Manifest): boolean {
  return isWorkload(object) && ['Deployment', 'StatefulSet', 'ReplicaSet'].includes(object.kind);
}

/** The count that the chart gave a workload in a release's manifest. */
export function getChartReplicas({ metadata, spec }: Manifest): number {
  return Number(metadata.annotations?.[CHART_REPLICAS] ?? spec?.replicas ?? 1);
}

function stampObject(object: Manifest, stamp: Stamp): void {
  const { kind } = object;
  if (kind !== 'Pod') addLabels(object, stamp.labels);
  // A namespace would take its claims with it.
  const mustStay = kind === 'Namespace' || (kind === 'CustomResourceDefinition' && stamp.keepDefinitions);
  if (mustStay || isProtectedStorage(object)) addAnnotations(object, { [RESOURCE_POLICY]: 'keep' });
  if (kind === 'Service' || kind === 'Ingress') {
    addLabels(object, { [LABEL.network]: kind.toLowerCase(), [LABEL.noDelete]: 'true' });
  }
  const pod = kind === 'Pod' ? (object as PodTemplate) : getPodTemplate(object);
  if (pod) {
    addLabels(pod, choosePodLabels(object, pod, stamp));
    addPullSecrets(pod, stamp.imagePullSecrets);
  }
  if (isScalable(object)) keepReplicas(object, stamp);
}

/** The platform's Services select by release or by service ID, so only pods that serve get those labels. */
function choosePodLabels(object: Manifest, pod: PodTemplate, stamp: Stamp): Record<string, string> {
  const { kind } = object;
  const isHookPod = kind === 'Pod' && isHook(object);
  const runsOnce =
    isHookPod || kind === 'Job' || kind === 'CronJob' || (pod.spec?.restartPolicy ?? 'Always') !== 'Always';
  if (!runsOnce) return { ...stamp.labels, ...stamp.podLabels };
  return {
    [LABEL.commit]: stamp.podLabels[LABEL.commit] ?? '',
    ...(kind === 'Job' && { [LABEL.jobRelease]: stamp.labels[LABEL.release] ?? '' }),
  };
}

function addPullSecrets(pod: PodTemplate, added: string[]): void {
  if (!pod.spec || added.length === 0) return;
  const names = new Set([...(pod.spec.imagePullSecrets ?? []).map(({ name }) => name), ...added]);
  pod.spec = { ...pod.spec, imagePullSecrets: [...names].map((name) => ({ name })) };
}

function keepReplicas(object: Manifest, { replicas }: Stamp): void {
  const kept = replicas[`${object.kind}/${object.metadata?.name}`];
  if (!kept || !object.spec) return;
  // A chart that gives no count leaves it to an autoscaler, and Helm then leaves it alone.
  if (kept.whileChartSays !== undefined && kept.whileChartSays !== object.spec.replicas) return;
  addAnnotations(object, { [CHART_REPLICAS]: String(object.spec.replicas ?? 1) });
  object.spec.replicas = kept.live;
}
