// Helm pipes what a chart renders through `agent post-render`, which adds what reporting depends on.

import { stringify } from 'yaml';
import { isMapping } from '../../kube/plain-data.js';
import { parseYamlAsync } from '../../kube/yaml.js';
import { LABEL } from '../labels.js';
import {
  addAnnotations,
  addLabels,
  getPodTemplate,
  isProtectedStorage,
  type Manifest,
  type PodTemplate,
} from '../manifest.js';

/** The variable in which a {@link Stamp} reaches the post-renderer, as JSON. */
export const STAMP_VARIABLE = 'SKIFF_RELEASE_STAMP';

export interface Stamp {
  labels: Record<string, string>;
  /** Given to pods, besides `labels`. */
  podLabels: Record<string, string>;
  imagePullSecrets: string[];
  /** Counts that replace the chart's, by `Kind/name`. */
  replicas: Record<string, number>;
}

/** Helm leaves an object whose policy is `keep` when its release is uninstalled, or no longer holds it. */
export const RESOURCE_POLICY = 'helm.sh/resource-policy';
const MAX_RENDERED_BYTES = 32 * 2 ** 20;

export async function postRender(rendered: Buffer | string, stamp: Stamp): Promise<string> {
  return (await renderedObjects(rendered))
    .map((object) => {
      stampObject(object, stamp);
      // With every string in quotes, no reader of any YAML version takes one for something else.
      const options = { defaultStringType: 'QUOTE_DOUBLE', doubleQuotedAsJSON: true, lineWidth: 0 } as const;
      return `---\n${stringify(object, { ...options, version: '1.1', defaultKeyType: 'PLAIN', aliasDuplicateObjects: false })}`;
    })
    .join('');
}

/** Reads a chart's output as leniently as Helm does; it is for the API server to judge. */
export async function renderedObjects(rendered: Buffer | string): Promise<Manifest[]> {
  const options = { maxBytes: MAX_RENDERED_BYTES, bigIntegers: true, repeatedKeys: true };
  return (await parseYamlAsync(rendered, 'the rendered chart', options)).flatMap(({ value }) =>
    isMapping(value) ? [value as unknown as Manifest] : [],
  );
}

function stampObject(object: Manifest, stamp: Stamp): void {
  const { kind, items } = object as Manifest & { items?: Manifest[] };
  if (Array.isArray(items)) {
    for (const item of items) stampObject(item, stamp);
    return;
  }
  addLabels(object, stamp.labels);
  // A namespace would take its claims with it.
  if (isProtectedStorage(object) || kind === 'Namespace') addAnnotations(object, { [RESOURCE_POLICY]: 'keep' });
  if (kind === 'Service' || kind === 'Ingress') {
    addLabels(object, { [LABEL.network]: kind.toLowerCase(), [LABEL.noDelete]: 'true' });
  }
  const pod = kind === 'Pod' ? (object as PodTemplate) : getPodTemplate(object);
  if (pod) stampPod(pod, stamp);
  const replicas = stamp.replicas[`${kind}/${object.metadata.name}`];
  if (object.spec && replicas !== undefined) object.spec.replicas = replicas;
}

function stampPod(pod: PodTemplate, { labels, podLabels, imagePullSecrets }: Stamp): void {
  addLabels(pod, { ...labels, ...podLabels });
  if (!pod.spec || imagePullSecrets.length === 0) return;
  const names = new Set([...(pod.spec.imagePullSecrets ?? []).map(({ name }) => name), ...imagePullSecrets]);
  pod.spec = { ...pod.spec, imagePullSecrets: [...names].map((name) => ({ name })) };
}
