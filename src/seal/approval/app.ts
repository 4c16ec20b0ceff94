// An app is all of a pod that decides what code runs, and with what rights. It is built by leaving out the fields that
// are listed here and in docs/approvals.md, so a field that nobody thought of makes a new app. Pure.
//
// Approvals hold apps and their fingerprints, so this is a stored format: a change here ends every approval.
import { sha256 } from '../../host/sha256.js';
import { isMapping, type Mapping } from '../../kube/plain-data.js';
import type { Container, Pod, PodSpec } from '../../kube/types.js';
import { allContainers, getEphemeralClaimName } from '../../pod-api/pod.js';
import { listObjectReferences } from '../../pod-api/references.js';
import { type ObjectKind, type ObjectSnapshot, summarizeObject } from './objects.js';

export interface App {
  /** Those that a plugin, a volume or a variable acts on. */
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  /** Images are given by their IDs, and objects by their keys in `objects`. */
  spec: PodSpec;
  /** The content of what the pod mounts or reads. A Secret's values are given by their digests. */
  objects?: Mapping;
}

export type Variable = NonNullable<Container['env']>[number];

export interface AppSource {
  pod: Pod;
  /** By container. */
  imageIds: Record<string, string>;
  objects: ObjectSnapshot;
  /** The labels and annotations that the node's plugins act on. */
  actedOn: { labels: string[]; annotations: string[] };
  /** Whether a variable is one that differs between the tasks of one app. */
  variesByTask: (variable: Variable) => boolean;
  /** What else reaches the pod's containers, by a name of the caller's choice. */
  extras: Mapping;
}

export const OMITTED_POD_FIELDS = [
  'nodeName',
  'nodeSelector',
  'affinity',
  'tolerations',
  'schedulerName',
  'schedulingGates',
  'topologySpreadConstraints',
  'priority',
  'priorityClassName',
  'preemptionPolicy',
  'resources',
  'overhead',
  'terminationGracePeriodSeconds',
  'activeDeadlineSeconds',
  'restartPolicy',
  'imagePullSecrets',
];
export const OMITTED_CONTAINER_FIELDS = ['resources', 'resizePolicy', 'imagePullPolicy'];

/** Any other resource is a device, which is a right. */
const PLAIN_RESOURCES = /^(cpu|memory|ephemeral-storage|hugepages-.*|kuscia\.io\/bandwidth)$/;
/** The API server adds this volume to a pod, under a random name. */
const TOKEN_VOLUME = /^kube-api-access-[a-z0-9]{5}$/;

const CONTAINER_DEFAULTS = { terminationMessagePath: '/dev/termination-log', terminationMessagePolicy: 'File' };
const PROBE_DEFAULTS = { timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3 };
const VOLUME_DEFAULTS = { defaultMode: 0o644 };

/** What the API server fills in, by the field that holds it. Without these a file and its pod would be two apps. */
const DEFAULTS = new Map<string, Mapping>(
  Object.entries({
    spec: {
      dnsPolicy: 'ClusterFirst',
      enableServiceLinks: true,
      serviceAccountName: 'default',
      serviceAccount: 'default',
    },
    containers: CONTAINER_DEFAULTS,
    initContainers: CONTAINER_DEFAULTS,
    ephemeralContainers: CONTAINER_DEFAULTS,
    ports: { protocol: 'TCP' },
    env: { value: '' },
    volumeMounts: { readOnly: false },
    startupProbe: { ...PROBE_DEFAULTS, initialDelaySeconds: 0 },
    livenessProbe: { ...PROBE_DEFAULTS, initialDelaySeconds: 0 },
    readinessProbe: { ...PROBE_DEFAULTS, initialDelaySeconds: 0 },
    httpGet: { scheme: 'HTTP', path: '/' },
    grpc: { service: '' },
    fieldRef: { apiVersion: 'v1' },
    resourceFieldRef: { divisor: '0' },
    hostPath: { type: '' },
    configMap: VOLUME_DEFAULTS,
    secret: VOLUME_DEFAULTS,
    projected: VOLUME_DEFAULTS,
    downwardAPI: VOLUME_DEFAULTS,
  }),
);
/** For these, empty is the same as absent. For others, such as `emptyDir`, it is not. */
const EMPTY_IS_ABSENT = new Set([
  'labels',
  'annotations',
  'objects',
  'securityContext',
  'lifecycle',
  'data',
  'binaryData',
]);

export function describeApp(source: AppSource): App {
  const { metadata } = source.pod;
  const spec = omit(structuredClone(source.pod.spec), OMITTED_POD_FIELDS);
  const objects = { ...replaceObjectNames(spec, source), ...source.extras };
  const describeAll = (containers?: Container[]): Container[] | undefined =>
    containers?.map((container) => describeContainer(container, source));
  const fieldPaths = listFieldPaths(spec);
  const app = {
    labels: pickUsed(metadata.labels, 'labels', source.actedOn.labels, fieldPaths),
    annotations: pickUsed(metadata.annotations, 'annotations', source.actedOn.annotations, fieldPaths),
    spec: {
      ...renameTokenVolume(spec),
      initContainers: describeAll(spec.initContainers),
      containers: describeAll(spec.containers),
      ephemeralContainers: describeAll(spec.ephemeralContainers),
    },
    objects,
  };
  return canonicalize(app, '') as App;
}

export function computeFingerprint(app: App): string {
  return `sha256:${sha256(JSON.stringify(canonicalize(app, '')))}`;
}

/** The objects that a pod's volumes, variables and runtime class name. */
export function listObjects(pod: Pod): { kind: ObjectKind; name: string; isRequired: boolean }[] {
  const { spec } = pod;
  const named = listObjectReferences({ ...spec, imagePullSecrets: [] }).map(({ kind, name, isOptional }) => ({
    kind: kind === 'secrets' ? ('secret' as const) : ('configMap' as const),
    name,
    isRequired: !isOptional,
  }));
  const claims = (spec.volumes ?? []).flatMap(({ name, persistentVolumeClaim, ephemeral }) =>
    ephemeral ? getEphemeralClaimName(pod, name) : (persistentVolumeClaim?.claimName ?? []),
  );
  return [
    ...named,
    ...claims.map((name) => ({ kind: 'claimedVolume' as const, name, isRequired: true })),
    ...(spec.runtimeClassName
      ? [{ kind: 'runtimeHandler' as const, name: spec.runtimeClassName, isRequired: true }]
      : []),
  ];
}

/** Names each ConfigMap and Secret in `spec` by the order of its first use. Returns the content of all the objects. */
function replaceObjectNames(spec: PodSpec, { pod, objects }: AppSource): Mapping {
  const keys = new Map<string, string>();
  const contents: Mapping = {};
  for (const { kind, name } of listObjects(pod)) {
    if (keys.has(`${kind}/${name}`)) continue;
    const key = `${kind}-${keys.size + 1}`;
    keys.set(`${kind}/${name}`, key);
    contents[key] = summarizeObject(kind, objects.get(kind, name));
  }
  for (const { kind, name, rename } of listObjectReferences(spec))
    rename(keys.get(`${kind.slice(0, -1)}/${name}`) ?? name);
  return contents;
}

function describeContainer(container: Container, { imageIds, variesByTask }: AppSource): Container {
  const { name, env, ports, resources } = container;
  const asked = Object.keys({ ...resources?.requests, ...resources?.limits });
  const devices = [...asked.filter((each) => !PLAIN_RESOURCES.test(each)).sort(), ...(resources?.claims ?? [])];
  const described = {
    ...omit(container, OMITTED_CONTAINER_FIELDS),
    image: imageIds[name],
    env: env?.filter((variable) => !variesByTask(variable)),
    ports: ports
      ?.map((port) => (port.name ? omit(port, ['containerPort']) : port))
      .sort((a, b) => compare(a.name ?? '', b.name ?? '')),
    resources: devices.length > 0 ? { devices } : undefined,
  };
  for (const probe of [described.startupProbe, described.livenessProbe, described.readinessProbe])
    delete probe?.terminationGracePeriodSeconds;
  return described as Container;
}

function renameTokenVolume(spec: PodSpec): PodSpec {
  const volume = spec.volumes?.find(({ name }) => TOKEN_VOLUME.test(name));
  const mounts = allContainers(spec).flatMap(({ volumeMounts = [] }) => volumeMounts);
  // No real volume can have this name.
  for (const each of [...mounts.filter(({ name }) => name === volume?.name), ...(volume ? [volume] : [])])
    each.name = 'kube-api-access-*';
  return spec;
}

function listFieldPaths(value: unknown): string[] {
  if (Array.isArray(value)) return value.flatMap(listFieldPaths);
  if (!isMapping(value)) return [];
  return typeof value.fieldPath === 'string' ? [value.fieldPath] : Object.values(value).flatMap(listFieldPaths);
}

function pickUsed(
  all: Record<string, string> = {},
  kind: 'labels' | 'annotations',
  actedOn: string[],
  fieldPaths: string[],
): Record<string, string> {
  if (fieldPaths.includes(`metadata.${kind}`)) return all;
  const isUsed = (key: string): boolean => actedOn.includes(key) || fieldPaths.includes(`metadata.${kind}['${key}']`);
  return Object.fromEntries(Object.entries(all).filter(([key]) => isUsed(key)));
}

/** Sorts keys, and drops what is absent, empty or at its default. `field` is the one that holds `value`. */
function canonicalize(value: unknown, field: string): unknown {
  if (Array.isArray(value)) return value.map((item) => canonicalize(item, field));
  if (!isMapping(value)) return value;
  const entries = Object.entries(value).flatMap(([key, given]) => {
    const item = canonicalize(given, key);
    const isEmpty = Array.isArray(item)
      ? item.length === 0
      : isMapping(item) && EMPTY_IS_ABSENT.has(key) && Object.keys(item).length === 0;
    return item === undefined || item === null || isEmpty || DEFAULTS.get(field)?.[key] === item
      ? []
      : [[key, item] as const];
  });
  return Object.fromEntries(entries.sort(([a], [b]) => compare(a, b)));
}

function omit<T extends object>(value: T, keys: string[]): T {
  return Object.fromEntries(Object.entries(value).filter(([key]) => !keys.includes(key))) as T;
}

/** By code units, since a locale's order differs between machines. */
function compare(a: string, b: string): number {
  return Number(a > b) - Number(a < b);
}
