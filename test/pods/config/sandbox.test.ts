import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { temporaryFolder } from '../../support/folders.js';
import { benchOf, permissive, podOf } from './fixtures.js';

const resolverFile = join(
  temporaryFolder({
    conf: '# note\r\nnameserver 192.0.2.53 # ours\r\nsearch old\r\nsearch corp. .\r\noptions ndots:1 rotate\r\n',
  }),
  'conf',
);
const cluster = { resolverFile, clusterDns: ['10.96.0.10'] };
const ofNode = { servers: ['192.0.2.53'], searches: ['corp'], options: ['ndots:1', 'rotate'] };
const ofCluster = {
  servers: ['10.96.0.10'],
  searches: ['ns.svc.cluster.local', 'svc.cluster.local', 'cluster.local', 'corp'],
  options: ['ndots:5'],
};

async function sandboxOf(t, spec, options, container = {}) {
  const pod = podOf(container, spec);
  const { setup, events, layout } = benchOf(t, pod, { runtimeClasses: { safe: 'runsc' } }, options);
  return { ...(await setup.sandboxConfig(pod, 0)), events, layout };
}

test('a sandbox has the labels and log folder that tools look for', async (t) => {
  const metadata = { uid: 'u', labels: { app: 'x', 'io.kubernetes.pod.uid': 'forged' }, annotations: { a: 'b' } };
  const sandbox = await sandboxOf(t, { metadata });
  t.is(sandbox.logDirectory, join(sandbox.layout.podLogs, 'ns_p_u'));
  t.deepEqual(sandbox.labels, {
    app: 'x',
    'io.kubernetes.pod.name': 'p',
    'io.kubernetes.pod.namespace': 'ns',
    'io.kubernetes.pod.uid': 'u',
  });
  t.like(sandbox, {
    annotations: { a: 'b' },
    privileged: false,
    namespaces: { network: 'pod', ipc: 'pod', pid: 'container' },
  });
});

test('the longest name still makes a log folder, known by its UID', async (t) => {
  const { logDirectory } = await sandboxOf(t, { metadata: { name: 'a'.repeat(253), uid: 'u' } });
  mkdirSync(logDirectory, { recursive: true });
  t.regex(logDirectory, /\/ns_a+_u$/);
});

test('namespaces, sysctls, ports and the runtime class are passed on', async (t) => {
  const securityContext = { sysctls: [{ name: 'net/ipv4/conf/eth0.1/forwarding', value: '1' }] };
  const ports = [{ containerPort: 1 }, { containerPort: 53, hostPort: 5353, protocol: 'UDP' }];
  const spec = { hostIPC: true, shareProcessNamespace: true, runtimeClassName: 'safe', securityContext };
  const sandbox = await sandboxOf(t, spec, permissive, { ports, securityContext: { privileged: true } });
  t.like(sandbox, { namespaces: { ipc: 'node', pid: 'pod' }, privileged: true, runtimeHandler: 'runsc' });
  t.deepEqual(sandbox.sysctls, { 'net.ipv4.conf.eth0/1.forwarding': '1' });
  t.deepEqual(sandbox.portMappings, [ports[1]]);
  await t.throwsAsync(sandboxOf(t, { runtimeClassName: 'none' }), { message: /"none" not found/ });
});

test("default sysctls yield to the pod's, and never reach the machine's namespaces", async (t) => {
  const defaultSysctls = { 'net.core.somaxconn': '1024', 'kernel.msgmax': '1' };
  const generate = async (spec: object) => (await sandboxOf(t, spec, { ...permissive, defaultSysctls })).sysctls;
  const securityContext = { sysctls: [{ name: 'net/core/somaxconn', value: '2' }] };
  t.deepEqual(await generate({ securityContext }), { 'net.core.somaxconn': '2', 'kernel.msgmax': '1' });
  t.deepEqual(await generate({ hostNetwork: true }), { 'kernel.msgmax': '1' });
  t.deepEqual(await generate({ hostIPC: true }), { 'net.core.somaxconn': '1024' });
});

for (const [spec, hostname] of [
  [{}, 'p'],
  [{ metadata: { name: `${'a'.repeat(61)}.-b` } }, 'a'.repeat(61)],
  [{ hostname: 'h', subdomain: 's' }, 'h'],
  [{ hostname: 'h', subdomain: 's', setHostnameAsFQDN: true }, 'h.s.ns.svc.cluster.local'],
  [{ hostname: 'h', hostnameOverride: 'a.b' }, 'a.b'],
  [{ hostname: 'h', hostNetwork: true }, ''],
] as const) {
  test(`the host name may be "${hostname}"`, async (t) => t.like(await sandboxOf(t, spec), { hostname }));
}

test('a full name that the kernel cannot hold is an error', async (t) => {
  const spec = { subdomain: 's'.repeat(50), setHostnameAsFQDN: true };
  await t.throwsAsync(sandboxOf(t, spec), { message: /64 characters is the max, 73 characters requested/ });
});

test("ClusterFirst on a node without cluster DNS is the node's resolver, and no cause for a warning", async (t) => {
  const { dns, events } = await sandboxOf(t, { dnsPolicy: 'ClusterFirst' });
  t.deepEqual([dns, events], [undefined, []]);
});

for (const [spec, expected] of [
  [{ dnsPolicy: 'ClusterFirst' }, ofCluster],
  [{ dnsPolicy: 'ClusterFirst', hostNetwork: true }, ofNode],
  [{ dnsPolicy: 'ClusterFirstWithHostNet', hostNetwork: true }, ofCluster],
  [{ dnsPolicy: 'Default' }, ofNode],
  [
    { dnsPolicy: 'None', dnsConfig: { nameservers: ['::1'] } },
    { servers: ['::1'], searches: [], options: [] },
  ],
  [
    {
      dnsPolicy: 'Default',
      dnsConfig: { searches: ['corp', 'b'], options: [{ name: 'ndots', value: '2' }, { name: 'edns0' }] },
    },
    { ...ofNode, searches: ['corp', 'b'], options: ['ndots:2', 'rotate', 'edns0'] },
  ],
] as const) {
  test(`DNS of ${JSON.stringify(spec)}`, async (t) => t.deepEqual((await sandboxOf(t, spec, cluster)).dns, expected));
}

test('what resolvers would not read is left out, with an event', async (t) => {
  const dnsConfig = { nameservers: ['::1', '::2', '::3'], searches: Array.from({ length: 32 }, (_, n) => `d${n}`) };
  const { dns, events } = await sandboxOf(t, { dnsConfig }, cluster);
  t.deepEqual([dns.servers, dns.searches.length], [['10.96.0.10', '::1', '::2'], 32]);
  t.deepEqual(
    events.map(({ reason }) => reason),
    ['DNSConfigForming', 'DNSConfigForming'],
  );
});
