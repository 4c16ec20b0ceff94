import test from 'ava';
import { benchOf, podOf, secretOf } from './fixtures.js';

const held = {
  configMaps: { m: { data: { one: '1', two: '2', '1.odd-key': '$(one)' }, binaryData: { bin: 'AA==' } } },
  secrets: { s: secretOf({ two: 'secret' }), binary: secretOf({ k: [0xff] }), nul: secretOf({ k: 'a\0b' }) },
};
const service = (namespace, name, clusterIP, ports = [{ port: 443 }]) => ({
  metadata: { namespace, name },
  spec: { clusterIP, ports },
});

async function envOf(t, container, spec, objects = held, options = {}) {
  const { env } = await benchOf(t, podOf(container, spec), objects, options).config();
  return Object.fromEntries(env.map(({ name, value }) => [name, value]));
}
const valueOf = async (t, valueFrom, container, spec) =>
  (await envOf(t, { ...container, env: [{ name: 'V', valueFrom }] }, spec)).V;

test('later sources win, and only written values are expanded', async (t) => {
  const env = await envOf(t, {
    envFrom: [
      { configMapRef: { name: 'm' } },
      { secretRef: { name: 's' } },
      { prefix: 'X_', secretRef: { name: 's' } },
      { secretRef: { name: 'none', optional: true } },
    ],
    env: [{ name: 'early', value: '$(late)' }, { name: 'one', value: '$(one)$(two)' }, { name: 'late' }],
  });
  t.deepEqual(env, {
    one: '1secret',
    two: 'secret',
    '1.odd-key': '$(one)',
    X_two: 'secret',
    early: '$(late)',
    late: '',
  });
});

test('command and args see all variables, and stay empty where the image decides', async (t) => {
  const configOf = (container) => benchOf(t, podOf({ env: [{ name: 'A', value: 'a b' }], ...container })).config();
  t.like(await configOf({ command: ['$(A)'], args: ['$$(A)', '$(B)'] }), { command: ['a b'], args: ['$(A)', '$(B)'] });
  const { command, args } = await configOf({});
  t.deepEqual([command, args], [[], []]);
});

for (const [valueFrom, message] of [
  [{ secretKeyRef: { name: 'none', key: 'k' } }, 'secret "none" not found'],
  [{ configMapKeyRef: { name: 'm', key: 'bin' } }, "couldn't find key bin in ConfigMap ns/m"],
  [{ configMapKeyRef: { name: 'm', key: 'constructor' } }, "couldn't find key constructor in ConfigMap ns/m"],
  [{ secretKeyRef: { name: 'binary', key: 'k' } }, /key k of Secret "binary" is binary/],
  [{ secretKeyRef: { name: 'nul', key: 'k' } }, /key k of Secret "nul" is binary/],
  [{ fieldRef: { fieldPath: 'spec.other' } }, 'unsupported fieldPath: spec.other'],
] as const) {
  test(`a container is held by: ${message}`, (t) =>
    t.throwsAsync(valueOf(t, valueFrom), { name: 'ConfigError', message }));
}

test('an optional key that is missing leaves an earlier value', async (t) => {
  const env = [
    { name: 'V', value: 'kept' },
    { name: 'V', valueFrom: { secretKeyRef: { name: 's', key: 'no', optional: true } } },
  ];
  t.deepEqual(await envOf(t, { env }), { V: 'kept' });
});

test('an object that cannot be read is not taken for a missing one', async (t) => {
  const container = { envFrom: [{ secretRef: { name: 's', optional: true } }] };
  await t.throwsAsync(envOf(t, container, {}, { secrets: new Error('away') }), { name: 'Error', message: 'away' });
});

for (const [fieldPath, expected] of [
  ['metadata.namespace', 'ns'],
  ["metadata.labels['a.b/c']", 'x'],
  ["metadata.annotations['toString']", ''],
  ['spec.nodeName', 'n1'],
  ['spec.serviceAccountName', 'robot'],
  ['status.hostIP', '192.0.2.1'],
  ['status.podIPs', '10.0.0.5'],
] as const) {
  test(`the field ${fieldPath}`, async (t) => {
    const spec = { serviceAccountName: 'robot', metadata: { labels: { 'a.b/c': 'x' }, annotations: {} } };
    t.is(await valueOf(t, { fieldRef: { fieldPath } }, {}, spec), expected);
  });
}

for (const [resource, divisor, expected] of [
  ['limits.cpu', undefined, '2'],
  ['limits.cpu', '1m', '1100'],
  ['requests.cpu', '0', '0'],
  ['requests.memory', '1Mi', '96'],
  ['limits.memory', '1Mi', '200'],
  ['limits.ephemeral-storage', '1Gi', '8'],
] as const) {
  test(`${resource} in units of ${divisor}`, async (t) => {
    const container = { resources: { limits: { cpu: '1.1' }, requests: { memory: '100M' } } };
    const spec = { resources: { limits: { memory: '200Mi' } } };
    t.is(await valueOf(t, { resourceFieldRef: { resource, divisor } }, container, spec), expected);
  });
}

test('a service gives links that values can use and override', async (t) => {
  const ports = [
    { name: 'my-sql', port: 54 },
    { port: 53, protocol: 'UDP' },
  ];
  const services = [service('ns', 'a-b', 'fd00::1', ports), service('ns', 'headless', 'None')];
  const env = [{ name: 'A_B_PORT', value: 'at $(A_B_PORT)' }];
  t.deepEqual(await envOf(t, { env }, {}, { services }), {
    A_B_SERVICE_HOST: 'fd00::1',
    A_B_SERVICE_PORT: '54',
    A_B_SERVICE_PORT_MY_SQL: '54',
    A_B_PORT: 'at tcp://[fd00::1]:54',
    A_B_PORT_54_TCP: 'tcp://[fd00::1]:54',
    A_B_PORT_54_TCP_PROTO: 'tcp',
    A_B_PORT_54_TCP_PORT: '54',
    A_B_PORT_54_TCP_ADDR: 'fd00::1',
    A_B_PORT_53_UDP: 'udp://[fd00::1]:53',
    A_B_PORT_53_UDP_PROTO: 'udp',
    A_B_PORT_53_UDP_PORT: '53',
    A_B_PORT_53_UDP_ADDR: 'fd00::1',
  });
});

test("the API server's links outlast enableServiceLinks, but not a namesake or the node's setting", async (t) => {
  const services = [service('ns', 'kubernetes', '10.0.0.2'), service('default', 'kubernetes', '10.0.0.1')];
  t.like(await envOf(t, {}, {}, { services }), { KUBERNETES_SERVICE_HOST: '10.0.0.2' });
  t.like(await envOf(t, {}, { enableServiceLinks: false }, { services }), { KUBERNETES_SERVICE_HOST: '10.0.0.1' });
  t.deepEqual(await envOf(t, {}, {}, { services }, { serviceLinks: false }), {});
});
