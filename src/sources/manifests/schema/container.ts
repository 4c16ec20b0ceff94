import * as v from 'valibot';
import { containerSecurity } from './security.js';
import {
  anyMapping,
  choice,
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
  port,
  qualifiedName,
  quantity,
  relativePath,
  text,
  withDefault,
  word,
} from './values.js';

const variableName = matching(/^[ -<>-~]+$/, 'must be printable ASCII without "="');
const portName = matching(/^(?=.*[a-z])[a-z\d-]{1,15}$/, 'must be a number without quotes, or a name such as http');
export const portOrName = v.lazy((input) => (typeof input === 'string' ? portName : port));

export const fieldRef = fields({ fieldPath: word, apiVersion: withDefault(oneOf('v1'), 'v1') }, {});
export const resourceFieldRef = fields(
  { resource: word, divisor: withDefault(quantity, '0') },
  { containerName: text },
);

export const resources = fields(
  {},
  { ...each(['limits', 'requests'], mapOf(qualifiedName, quantity)), claims: listOf(anyMapping) },
);

const variable = v.pipe(
  fields(
    { name: variableName },
    {
      value: text,
      valueFrom: choice({
        fieldRef,
        resourceFieldRef,
        ...each(['configMapKeyRef', 'secretKeyRef'], fields({ name: dnsName, key: dataKey }, { optional: flag })),
        fileKeyRef: anyMapping,
      }),
    },
  ),
  v.check(({ value, valueFrom }) => !(value && valueFrom), 'must not have both value and valueFrom'),
);

const actions = {
  exec: fields({ command: v.pipe(listOf(text), v.nonEmpty('must not be empty')) }, {}),
  httpGet: fields(
    { port: portOrName, path: withDefault(text, '/'), scheme: withDefault(oneOf('HTTP', 'HTTPS'), 'HTTP') },
    { host: text, httpHeaders: listOf(fields({ name: word, value: withDefault(text, '') }, {})) },
  ),
  tcpSocket: fields({ port: portOrName }, { host: text }),
};

/** Zero stands for the default too. */
function positiveOr(value: number): v.ObjectEntries[string] {
  const orDefault = v.transform((given: number) => given || value);
  return withDefault(v.pipe(count, orDefault), value);
}

const probe = choice(
  { ...actions, grpc: fields({ port, service: withDefault(text, '') }, {}) },
  {
    ...each(['initialDelaySeconds', 'terminationGracePeriodSeconds'], v.optional(count)),
    timeoutSeconds: positiveOr(1),
    periodSeconds: positiveOr(10),
    successThreshold: positiveOr(1),
    failureThreshold: positiveOr(3),
  },
);

const hook = choice({ ...actions, sleep: fields({ seconds: count }, {}) });

const mount = fields(
  { name: dnsLabel, mountPath: v.pipe(text, v.nonEmpty('must not be empty')) },
  {
    ...each(['subPath', 'subPathExpr'], relativePath),
    readOnly: flag,
    recursiveReadOnly: oneOf('Disabled', 'IfPossible', 'Enabled'),
    mountPropagation: oneOf('None', 'HostToContainer', 'Bidirectional'),
  },
);

export const restartPolicy = oneOf('Always', 'OnFailure', 'Never');

export const container = fields(
  {
    name: dnsLabel,
    image: matching(/^[!-~]+$/, 'must be the name of an image, with no spaces'),
    resources: withDefault(resources, {}),
    terminationMessagePath: withDefault(text, '/dev/termination-log'),
    terminationMessagePolicy: withDefault(oneOf('File', 'FallbackToLogsOnError'), 'File'),
  },
  {
    ...each(['command', 'args'], listOf(text)),
    ...each(['stdin', 'stdinOnce', 'tty'], flag),
    ...each(['livenessProbe', 'readinessProbe', 'startupProbe'], probe),
    workingDir: text,
    imagePullPolicy: oneOf('Always', 'IfNotPresent', 'Never'),
    env: listOf(variable),
    envFrom: listOf(
      choice(each(['configMapRef', 'secretRef'], fields({ name: dnsName }, { optional: flag })), {
        prefix: v.optional(variableName),
      }),
    ),
    ports: listOf(
      fields(
        { containerPort: port, protocol: withDefault(oneOf('TCP', 'UDP', 'SCTP'), 'TCP') },
        { name: portName, hostPort: integer(0, 65_535), hostIP: text },
      ),
    ),
    volumeMounts: listOf(mount),
    volumeDevices: listOf(fields({ name: dnsLabel, devicePath: text }, {})),
    lifecycle: fields({}, { postStart: hook, preStop: hook, stopSignal: word }),
    securityContext: containerSecurity,
    resizePolicy: listOf(anyMapping),
    restartPolicy,
    restartPolicyRules: listOf(
      fields(
        { action: oneOf('Restart'), exitCodes: fields({ operator: oneOf('In', 'NotIn') }, { values: listOf(count) }) },
        {},
      ),
    ),
  },
);
