// The objects that a node can take from a file, with the defaults that the API server would give them.
import * as v from 'valibot';
import { container, resources, restartPolicy } from './container.js';
import { podSecurity } from './security.js';
import {
  anyMapping,
  count,
  dataKey,
  dnsLabel,
  dnsName,
  each,
  fields,
  flag,
  integer,
  listOf,
  mapOf,
  matching,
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

const labelValue = matching(
  /^(?:[a-z\d](?:[-\w.]{0,61}[a-z\d])?)?$/i,
  'must be at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end',
);
const address = v.pipe(text, v.ip('must be an IP address'));
const base64 = v.pipe(
  text,
  v.transform((given) => given.replace(/[\r\n]/g, '')),
  v.check(
    (given) => given.length % 4 === 0 && /^[A-Za-z\d+/]*={0,2}$/.test(given),
    "must be base64; plain text goes in a Secret's stringData or a ConfigMap's data",
  ),
);

const head = {
  apiVersion: oneOf('v1'),
  kind: text,
  metadata: v.pipe(
    fields(
      { name: dnsName },
      {
        ...each(SERVER_METADATA, v.unknown()),
        namespace: dnsLabel,
        labels: mapOf(qualifiedName, labelValue),
        annotations: mapOf(qualifiedName, text),
      },
    ),
    v.transform(({ name, namespace, labels, annotations }) => ({ name, namespace, labels, annotations })),
  ),
};

const requirement = fields(
  { key: word, operator: oneOf('In', 'NotIn', 'Exists', 'DoesNotExist', 'Gt', 'Lt') },
  { values: listOf(text) },
);
const nodeTerm = fields({}, each(['matchExpressions', 'matchFields'], listOf(requirement)));
const nodeAffinity = fields(
  {},
  {
    requiredDuringSchedulingIgnoredDuringExecution: fields({ nodeSelectorTerms: listOf(nodeTerm) }, {}),
    preferredDuringSchedulingIgnoredDuringExecution: listOf(anyMapping),
  },
);

const spec = fields(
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
    imagePullSecrets: listOf(fields({ name: dnsName }, {})),
    nodeSelector: mapOf(qualifiedName, labelValue),
    affinity: fields({}, { nodeAffinity, podAffinity: anyMapping, podAntiAffinity: anyMapping }),
    tolerations: listOf(
      fields({}, { ...each(['key', 'operator', 'value', 'effect'], text), tolerationSeconds: count }),
    ),
    readinessGates: listOf(fields({ conditionType: qualifiedName }, {})),
    priority: integer(-(2 ** 31), 2 ** 31 - 1),
    overhead: mapOf(qualifiedName, quantity),
    resources,
    os: fields({ name: oneOf('linux', 'windows') }, {}),
  },
);

export const pod = v.pipe(
  fields({ ...head, spec }, { status: v.unknown() }),
  v.transform(({ apiVersion, kind, metadata, spec }) => ({ apiVersion, kind, metadata, spec })),
);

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
