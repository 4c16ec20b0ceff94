import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { checkFit } from '../../src/admission/fit.js';
import { decide, requireAllowed } from '../../src/admission/gate.js';
import { defaultPolicy, strictPolicy } from '../../src/admission/policy.js';
import { node, podOf } from '../pods/config/fixtures.js';
import { temporaryFolder } from '../support/folders.js';

const root = temporaryFolder({ 'storage/data/file': '', 'storage-other/file': '', 'certs/key': '' });
symlinkSync('../certs', join(root, 'storage/out'));
symlinkSync('storage', join(root, 'alias'));
const strict = { policy: strictPolicy([join(root, 'storage')]) };

const secured = (securityContext) => podOf({ securityContext });
const asking = (requests) => podOf({ resources: { requests } });
const withVolume = (source) => podOf({}, { volumes: [{ name: 'v', ...source }] });
const mounting = (path) => withVolume({ hostPath: { path: `${root}/${path}` } });
const listening = (port) => podOf({ ports: [{ containerPort: 1, hostPort: 80, ...port }] });
const tuning = (name, spec) => podOf({}, { securityContext: { sysctls: [{ name, value: '1' }] }, ...spec });
const requiring = (...nodeSelectorTerms) =>
  podOf({}, { affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } } });
const label = (key, operator, ...values) => ({ matchExpressions: [{ key, operator, values }] });
const tainted = (effect) => ({ facts: { taints: [{ key: 'k', value: 'v', effect }] } });
const unsafe = (...allowedUnsafeSysctls) => ({ policy: { ...defaultPolicy, allowedUnsafeSysctls } });
const pressed = (...pressures) => ({ facts: { pressures } });

const attempt =
  (pod, { active = [], facts, policy = defaultPolicy } = {}) =>
  async () => {
    const request = { stage: 'container', pod, container: pod.spec.ephemeralContainers?.[0] };
    requireAllowed(await decide(request, { policy, plugins: [], hooks: {} }));
    checkFit(
      pod,
      active.map((other) => ({ pod: other, isLeaving: false })),
      { ...node, ...facts },
    );
  };

for (const [title, pod, circumstances] of [
  [
    'all but privileged by default',
    podOf(
      { securityContext: { capabilities: { add: ['SYS_ADMIN'] } } },
      { hostPID: true, hostNetwork: true, volumes: [{ name: 'v', hostPath: { path: '/' } }] },
    ),
  ],
  ['privileged where allowed', secured({ privileged: true }), { policy: { ...defaultPolicy, allowPrivileged: true } }],
  ['a default capability added back', secured({ capabilities: { drop: ['ALL'], add: ['NET_BIND_SERVICE'] } }), strict],
  ['an allowed host path that is still to be made', mounting('storage/new/folder'), strict],
  ['an allowed host path by another name', mounting('alias/data'), strict],
  ['the last millicore', asking({ cpu: '1700m' }), { active: [asking({ cpu: '0.1' }), asking({ cpu: '0.2' })] }],
  ['no request on an overbooked node', podOf(), { active: [asking({ cpu: 9 })] }],
  ['an extended resource that the node does not list', asking({ 'example.com/licence': 1 })],
  [
    'a port on another protocol or address',
    listening({ hostIP: '::1' }),
    { active: [listening({ protocol: 'UDP' }), listening({ hostIP: '10.0.0.1' })] },
  ],
  ['one matching term', requiring(label('disk', 'In', 'hdd'), label('cores', 'Gt', '4'))],
  [
    'absent labels',
    requiring({
      matchExpressions: [
        { key: 'constructor', operator: 'DoesNotExist' },
        { key: 'x', operator: 'NotIn', values: ['y'] },
      ],
    }),
  ],
  ["the node's name", requiring({ matchFields: [{ key: 'metadata.name', operator: 'In', values: ['n1'] }] })],
  ['a taint for the scheduler', podOf(), tainted('NoSchedule')],
  ['a tolerated taint', podOf({}, { tolerations: [{ key: 'k', value: 'v' }] }), tainted('NoExecute')],
  ['a burstable pod under memory pressure', asking({ cpu: 1 }), pressed('MemoryPressure')],
  ['a critical pod under disk pressure', podOf({}, { priority: 2e9 }), pressed('DiskPressure')],
  ['a safe sysctl with slashes', tuning('net/ipv4/tcp_syncookies')],
  ['an allowed unsafe sysctl', tuning('kernel.msgmax'), unsafe('kernel.msg*')],
  ['no AppArmor profile', secured({ appArmorProfile: { type: 'Unconfined' } })],
] as const) {
  test(`admits ${title}`, (t) => t.notThrowsAsync(attempt(pod, circumstances)));
}

for (const [reason, message, pod, circumstances] of [
  ['Forbidden', /"c0" asks for privileged mode.*allowPrivileged/, secured({ privileged: true })],
  [
    'Forbidden',
    /"debug" asks for privileged/,
    podOf({}, { ephemeralContainers: [{ name: 'debug', securityContext: { privileged: true } }] }),
  ],
  ['Forbidden', /Bidirectional/, podOf({ volumeMounts: [{ name: 'v', mountPropagation: 'Bidirectional' }] })],
  ['Forbidden', /hostNetwork/, podOf({}, { hostNetwork: true }), strict],
  ['Forbidden', /hostPID/, podOf({}, { hostPID: true }), strict],
  ['Forbidden', /hostIPC/, podOf({}, { hostIPC: true }), strict],
  ['Forbidden', /host of a probe/, podOf({ readinessProbe: { httpGet: { host: '127.0.0.1', port: 1 } } }), strict],
  ['Forbidden', /capability SYS_ADMIN/, secured({ capabilities: { add: ['cap_sys_admin'] } }), strict],
  ['Forbidden', /capability ALL/, secured({ capabilities: { add: ['all'] } }), strict],
  ['Forbidden', /Unmasked/, secured({ procMount: 'Unmasked' }), strict],
  ['Forbidden', /Unconfined/, podOf({}, { securityContext: { seccompProfile: { type: 'Unconfined' } } }), strict],
  ['Forbidden', /storage-other is outside/, mounting('storage-other'), strict],
  ['Forbidden', /\.\.\/certs, which leads to/, mounting('storage/../certs'), strict],
  ['Forbidden', /leads to .*certs\/new, is outside/, mounting('storage/out/new'), strict],
  ['Forbidden', /not absolute/, withVolume({ hostPath: { path: 'data' } })],
  ['InvalidSpec', /metadata.uid/, podOf({}, { metadata: { uid: '../x' } })],
  ['InvalidSpec', /volume name "\.\."/, withVolume({ name: '..' })],
  ['InvalidSpec', /two containers/, podOf({}, { initContainers: [{ name: 'c0' }] })],
  ['UnsupportedVolume', /"v" has type iscsi/, withVolume({ iscsi: {} })],
  ['UnsupportedVolume', /clusterTrustBundle/, withVolume({ projected: { sources: [{ clusterTrustBundle: {} }] } })],
  ['UnsupportedVolume', /medium HugePages/, withVolume({ emptyDir: { medium: 'HugePages' } })],
  ['UnsupportedField', /hostUsers/, podOf({}, { hostUsers: false })],
  ['UnsupportedField', /resourceClaims/, podOf({}, { resourceClaims: [{ name: 'r' }] })],
  ['UnsupportedField', /volumeDevices/, podOf({ volumeDevices: [{ name: 'v' }] })],
  ['UnsupportedField', /fileKeyRef/, podOf({ env: [{ name: 'A', valueFrom: { fileKeyRef: {} } }] })],
  ['SysctlForbidden', /"kernel.msgmax" not allowlisted/, tuning('kernel.msgmax')],
  ['SysctlForbidden', /"vm.swappiness" not allowlisted/, tuning('vm.swappiness'), unsafe('*')],
  ['SysctlForbidden', /panic" not allowlisted/, tuning('net/../kernel/panic'), unsafe('net.*')],
  ['SysctlForbidden', /host net enabled/, tuning('net.ipv4.tcp_syncookies', { hostNetwork: true })],
  ['SysctlForbidden', /host ipc enabled/, tuning('kernel.shm_rmid_forced', { hostIPC: true })],
  ['OutOfpods', /requested: 1, used: 3, capacity: 3/, podOf(), { active: [podOf(), podOf(), podOf()] }],
  [
    'OutOfcpu',
    /cpu, requested: 1001, used: 1000, capacity: 2000/,
    asking({ memory: '9Gi', cpu: '1001m' }),
    { active: [asking({ cpu: 1 })] },
  ],
  ['OutOfmemory', /memory/, asking({ memory: '1025Mi' })],
  ['OutOfhugepages-2Mi', /capacity: 0/, asking({ 'hugepages-2Mi': '2Mi' })],
  ['OutOfexample.com/gpu', /used: 2/, asking({ 'example.com/gpu': 1 }), { active: [asking({ 'example.com/gpu': 2 })] }],
  ['NodePorts', /free ports/, listening({ hostIP: '10.0.0.1' }), { active: [listening()] }],
  ['NodeAffinity', /selector/, podOf({}, { nodeSelector: { disk: 'tape' } })],
  ['NodeAffinity', /affinity/, requiring({}, label('disk', 'Lt', '9'))],
  ['TaintToleration', /taints/, podOf({}, { tolerations: [{ key: 'k', value: 'other' }] }), tainted('NoExecute')],
  ['Evicted', /\[MemoryPressure\]/, podOf(), pressed('MemoryPressure')],
  ['Evicted', /\[DiskPressure\]/, asking({ cpu: 1 }), pressed('DiskPressure')],
  ['PodOSNotSupported', /OS field/, podOf({}, { os: { name: 'windows' } })],
  [
    'PodOSSelectorNodeLabelDoesNotMatch',
    /label/,
    podOf({}, { metadata: { labels: { 'kubernetes.io/os': 'windows' } } }),
  ],
] as const) {
  test(`refuses with ${reason}: ${message.source}`, async (t) => {
    t.like(await t.throwsAsync(attempt(pod, circumstances), { name: 'PodRefusal', message }), { reason });
  });
}

test('a pod is not in its own way', async (t) => {
  const pod = podOf({ resources: { requests: { cpu: 2 } }, ports: [{ containerPort: 1, hostPort: 1 }] });
  await t.notThrowsAsync(attempt(pod, { active: [pod] }));
});

test("an active pod's quantities are read once, however many pods follow it", async (t) => {
  let reads = 0;
  const requests = {
    get cpu() {
      reads++;
      return '1m';
    },
  };
  const active = [asking(requests)];
  for (let count = 0; count < 5; count++) await attempt(asking({ cpu: '1m' }), { active })();
  t.is(reads, 1);
});

test('a forwarded pod is held to the same rules, except for what this machine supports', async (t) => {
  const gate = { policy: defaultPolicy, plugins: [], hooks: {}, isForwarded: true };
  const ask = (pod) => decide({ stage: 'admission', pod }, gate);
  t.like(await ask(tuning('kernel.msgmax')), { is: 'reject', reason: 'SysctlForbidden' });
  t.like(await ask(podOf({}, { volumes: [{ name: 'v', cephfs: {} }] })), { is: 'allow' });
});
