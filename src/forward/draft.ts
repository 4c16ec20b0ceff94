// Turns a pod into what is created for it in the other cluster.

import { readFileSync } from 'node:fs';
import { withCause } from '../errors/causes.js';
import type { ConfigMap, Metadata, Pod, PodSpec, Secret } from '../kube/types.js';
import type { ForwardedDraft, PluginContext } from '../pod-api/plugin.js';
import { allContainers } from '../pod-api/pod.js';
import { listObjectReferences } from '../pod-api/references.js';
import { fitLabel, fitName, NODE, ORIGIN } from './marks.js';
import type { ForwardingOptions, Shape } from './options.js';

export interface Bundle {
  pod: { metadata: Metadata; spec: PodSpec };
  configmaps: ConfigMap[];
  secrets: Secret[];
}

/** What this cluster decided or added, and the other must decide for itself. */
const LOCAL_FIELDS = [
  'nodeName',
  'nodeSelector',
  'schedulerName',
  'priority',
  'preemptionPolicy',
  'readinessGates',
  'ephemeralContainers',
] as const;
const TOKEN_VOLUME = /^kube-api-access-/;
const RESOLVER_VOLUME = 'resolv-config';

export function getBackingName({ metadata: { name, namespace } }: Pod, { servedNamespace }: ForwardingOptions): string {
  return namespace === servedNamespace ? name : fitName(`${name}-${namespace}`);
}

/** Runs the plugins too, and fails as they do. */
export async function buildBundle(context: PluginContext, source: string, options: ForwardingOptions): Promise<Bundle> {
  const draft: ForwardedDraft = { pod: structuredClone(context.pod), configMaps: new Map(), secrets: new Map() };
  const { spec } = draft.pod;
  detach(spec);
  await copyReferences(draft, context);
  reshape(draft, options.shape, context.node.ip);
  for (const container of allContainers(spec))
    container.image &&= options.imagePolicy?.resolve(container.image) ?? container.image;
  for (const plugin of options.plugins) await plugin.amendForwardedPod?.(draft, context);

  const { marks, shape } = options;
  const { uid, namespace, name: ownName } = context.pod.metadata;
  const name = getBackingName(context.pod, options);
  const labels = { ...marks.owner, [marks.nodeLabel]: fitLabel(context.node.name), [marks.podUidLabel]: uid };
  const annotations = { [ORIGIN]: `${source}/${namespace}/${ownName}`, [NODE]: context.node.name };
  const copyName = (original: string): string => fitName(`${name}-${original}`);
  const copies = <T>(objects: Map<string, T>): T[] =>
    Array.from(objects, ([original, object]) => ({
      ...object,
      metadata: { name: copyName(original), labels, annotations: { ...annotations, [marks.podNameAnnotation]: name } },
    }));
  for (const { kind, name: original, ifMissing, rename } of listObjectReferences(spec)) {
    if (ifMissing !== 'theirs' || draft[kind].has(original)) rename(copyName(original));
  }
  const metadata = {
    name,
    labels: { ...draft.pod.metadata.labels, ...shape.labels, ...labels },
    annotations: { ...draft.pod.metadata.annotations, ...shape.annotations, ...annotations },
  };
  return { pod: { metadata, spec }, configmaps: copies(draft.configMaps), secrets: copies(draft.secrets) };
}

function detach(spec: PodSpec): void {
  for (const field of LOCAL_FIELDS) delete spec[field];
  spec.volumes = spec.volumes?.filter(({ name }) => !TOKEN_VOLUME.test(name));
  for (const container of allContainers(spec)) {
    container.volumeMounts = container.volumeMounts?.filter(({ name }) => !TOKEN_VOLUME.test(name));
  }
}

async function copyReferences(draft: ForwardedDraft, { objects }: PluginContext): Promise<void> {
  const copies = listObjectReferences(draft.pod.spec).map(async ({ kind, name, ifMissing }) => {
    const found = await (kind === 'secrets' ? objects.secret(name) : objects.configMap(name));
    const what = `${kind.slice(0, -1).toLowerCase()} "${name}"`;
    if (found) draft[kind].set(name, structuredClone(found));
    else if (ifMissing === 'wait') throw withCause(new Error(`${what} not found`), 'missing-object', what);
  });
  await Promise.all(copies);
}

function reshape({ pod: { spec }, configMaps }: ForwardedDraft, shape: Shape, nodeIp: string): void {
  spec.affinity = shape.affinity ?? spec.affinity;
  spec.runtimeClassName ??= shape.runtimeClassName;
  if (shape.dns) {
    const { policy, servers, searches } = shape.dns;
    spec.dnsPolicy = policy as PodSpec['dnsPolicy'];
    spec.dnsConfig = { nameservers: servers.length === 0 && policy === 'None' ? [nodeIp] : servers, searches };
  }
  if (!shape.resolverFile) return;
  const name = RESOLVER_VOLUME;
  configMaps.set(name, { metadata: { name }, data: { 'resolv.conf': readFileSync(shape.resolverFile, 'utf8') } });
  spec.volumes = [...(spec.volumes ?? []), { name, configMap: { name } }];
  for (const container of allContainers(spec)) {
    const mount = { name, mountPath: '/etc/resolv.conf', subPath: 'resolv.conf' };
    container.volumeMounts = [...(container.volumeMounts ?? []), mount];
  }
}
