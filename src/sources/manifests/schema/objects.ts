// The objects that a node can take from a file, with the defaults that the API server would give them.
import * as v from 'valibot';
import { container, resources, restartPolicy } from './container.js';
import { podSecurity } from './security.js';
import {
  address,
  anyMapping,
  count,
  dataKey,
  dnsLabel,
  dnsName,
  each,
  fields,
  flag,
  integer,
  labels,
  listOf,
  mapOf,
  oneOf,
  qualifiedName,
  quantity,
  text,
  withDefault,
  word,
} from './values.js';
import { volume } from './volume.js';

/** The API server's limit on the values of a ConfigMap or Secret together. */
const MAX_DATA_BYTES = 2 ** 20;

/** What a control plane adds, and an exported object therefore has. */
const SERVER_METADATA = (
  'uid resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds selfLink ' +
  'generateName managedFields ownerReferences finalizers'
).split(' ');

const base64 = v.pipe(
  text,
  v.transform((given) => given.replace(/[\r\n]/g, '')),
  v.check(
    (given) => given.length % 4 === 0 && /^[A-Za-z\d+/]*={0,2}$/.test(given),
    "must be base64; plain text goes in a Secret's stringData or a ConfigMap's data",
  ),
);

/** Of an object or a template. */
export const metadata = v.pipe(
  fields(
    {},
    {
      ...each(SERVER_METADATA, v.unknown()),
      name: dnsName,
      namespace: dnsLabel,
      labels,
      annotations: mapOf(qualifiedName, text),
    },
  ),
  v.transform(({ name, namespace, labels, annotations }) => ({ name, namespace, labels, annotations })),
);

/** The reader has checked the `apiVersion` against the `kind`, and has turned `generateName` into a name. */
export const head = { apiVersion: text, kind: text, metadata };

const requirement = fields(
  { key: word, operator: oneOf('In', 'NotIn', 'Exists', 'DoesNotExist', 'Gt', 'Lt') },
  { values: listOf(text) },
);
const nodeTerm = fields({}, each(['matchExpressions', 'matchFields'], listOf(requirement)));
export const nodeSelector = fields({ nodeSelectorTerms: listOf(nodeTerm) }, {});
const nodeAffinity = fields(
  {},
  {
    requiredDuringSchedulingIgnoredDuringExecution: nodeSelector,
    preferredDuringSchedulingIgnoredDuringExecution: listOf(anyMapping),
  },
);

export const podSpec = fields(
  {
    containers: v.pipe(listOf(container), v.nonEmpty('must list at least one container')),
    restartPolicy: withDefault(restartPolicy, 'Always'),
    terminationGracePeriodSeconds: withDefault(count, 30),
    dnsPolicy: withDefault(oneOf('ClusterFirst', 'ClusterFirstWithHostNet', 'Default', 'None'), 'ClusterFirst'),
    securityContext: withDefault(podSecurity, {}),
    serviceAccountName: withDefault(text, 'default'),
    schedulerName: withDefault(text, 'default-scheduler'),
    enableServiceLinks: withDefault(flag, true),
  },
  {
    initContainers: listOf(container),
    ephemeralContainers: v.never('can only be added to a running pod, through a control plane'),
    volumes: listOf(volume),
    activeDeadlineSeconds: integer(1, 2 ** 31 - 1),
    ...each(['hostNetwork', 'hostPID', 'hostIPC', 'hostUsers', 'shareProcessNamespace'], flag),
    ...each(['setHostnameAsFQDN', 'automountServiceAccountToken'], flag),
    ...each(['hostname', 'subdomain'], dnsLabel),
    ...each(['hostnameOverride', 'nodeName', 'runtimeClassName', 'priorityClassName'], dnsName),
    ...each(['serviceAccount', 'preemptionPolicy'], text),
    ...each(['topologySpreadConstraints', 'schedulingGates', 'resourceClaims'], listOf(anyMapping)),
    hostAliases: listOf(fields({ ip: address }, { hostnames: listOf(dnsName) })),
    dnsConfig: fields(
      {},
      {
        nameservers: listOf(address),
        searches: listOf(word),
        options: listOf(fields({ name: word }, { value: text })),
      },
    ),
    imagePullSecrets: v.pipe(
      listOf(fields({}, { name: dnsName })),
      v.filterItems(({ name }) => name !== undefined),
    ),
    nodeSelector: labels,
    affinity: fields({}, { nodeAffinity, podAffinity: anyMapping, podAntiAffinity: anyMapping }),
    tolerations: listOf(
      fields(
        {},
        { ...each(['key', 'operator', 'value', 'effect'], text), tolerationSeconds: integer(-(2 ** 53), 2 ** 53) },
      ),
    ),
    readinessGates: listOf(fields({ conditionType: qualifiedName }, {})),
    priority: integer(-(2 ** 31), 2 ** 31 - 1),
    overhead: mapOf(qualifiedName, quantity),
    resources,
    os: fields({ name: oneOf('linux', 'windows') }, {}),
  },
);

/** An object that has a `spec`. The `status` of an exported one is dropped. */
export function withSpec(spec: v.GenericSchema): v.GenericSchema {
  return v.pipe(
    fields({ ...head, spec }, { status: v.unknown() }),
    v.transform(({ apiVersion, kind, metadata, spec }) => ({ apiVersion, kind, metadata, spec })),
  );
}

export const pod = withSpec(podSpec);

export const configMap = v.pipe(
  fields(head, { data: mapOf(dataKey, text), binaryData: mapOf(dataKey, base64), immutable: flag }),
  v.check(
    ({ data, binaryData }) => measureData(data, 'utf8') + measureData(binaryData, 'base64') <= MAX_DATA_BYTES,
    'exceeds 1 MiB',
  ),
);

export const secret = v.pipe(
  fields(
    { ...head, type: withDefault(text, 'Opaque') },
    { data: mapOf(dataKey, base64), stringData: mapOf(dataKey, text), immutable: flag },
  ),
  v.transform(({ data, stringData = {}, ...rest }) => {
    const encoded = Object.entries(stringData).map(
      ([key, value]) => [key, Buffer.from(value).toString('base64')] as const,
    );
    return { ...rest, data: { ...data, ...Object.fromEntries(encoded) } };
  }),
  v.check(({ data }) => measureData(data, 'base64') <= MAX_DATA_BYTES, 'exceeds 1 MiB'),
);

function measureData(data: Record<string, string> | undefined, encoding: BufferEncoding): number {
  return Object.values(data ?? {}).reduce((sum, value) => sum + Buffer.byteLength(value, encoding), 0);
}
