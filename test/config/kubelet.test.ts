import { join } from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import { loadConfig } from '../../src/config/config.js';
import { parseFlags } from '../../src/config/kubelet/sources.js';
import { UsageError } from '../../src/errors/errors.js';
import { runCommand } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';

const HEAD = { apiVersion: 'kubelet.config.k8s.io/v1beta1', kind: 'KubeletConfiguration' };
const json = (fields: object) => JSON.stringify({ ...HEAD, ...fields });
const load = (...flags: string[]) => loadConfig({ kubeletFlags: ['--node-ip=192.0.2.7', ...flags] });
const loadFile = (content: string | Buffer, ...flags: string[]) =>
  load('--config', join(temporaryFolder({ config: content }), 'config'), ...flags);

/** Every zero value is as kubeadm writes it for a field that it leaves alone. */
const KUBEADM = `
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  anonymous: {enabled: false}
  webhook: {cacheTTL: 0s, enabled: true}
  x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}
authorization:
  mode: Webhook
  webhook: {cacheAuthorizedTTL: 0s, cacheUnauthorizedTTL: 0s}
cgroupDriver: systemd
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
containerRuntimeEndpoint: ""
cpuManagerReconcilePeriod: 0s
crashLoopBackOff: {}
evictionPressureTransitionPeriod: 0s
healthzBindAddress: 127.0.0.1
healthzPort: 10248
imageMaximumGCAge: 0s
imageMinimumGCAge: 0s
logging:
  flushFrequency: 0
  options: {json: {infoBufferSize: "0"}, text: {infoBufferSize: "0"}}
  verbosity: 0
memorySwap: {}
rotateCertificates: true
shutdownGracePeriod: 0s
shutdownGracePeriodCriticalPods: 0s
staticPodPath: /etc/kubernetes/manifests
`;

for (const [how, content] of Object.entries({
  'as it is written': KUBEADM,
  'saved on Windows': Buffer.from(`\uFEFF${KUBEADM.replaceAll('\n', '\r\n')}`, 'utf16le'),
})) {
  test(`kubeadm's configuration, ${how}, gives kubelet's defaults and no warning`, async (t) => {
    t.like(await loadFile(content), {
      kubelet: { warnings: [], failSwapOn: true },
      node: {
        maxPods: 110,
        kubeletDir: '/var/lib/kubelet',
        pressure: { disk: { share: 0.1, amount: undefined } },
        shutdownGracePeriods: [],
      },
      runtime: { kind: 'containerd', containerd: '/run/containerd/containerd.sock' },
      cluster: { rotateCertificates: true, certDir: '/var/lib/kubelet/pki' },
      pods: { manifests: '/etc/kubernetes/manifests', clusterDns: ['10.96.0.10'], logs: { folder: '/var/log/pods' } },
      images: { collect: { minAge: 120_000 } },
      policy: { allowPrivileged: true },
      kubeletApi: { clientCaFile: '/etc/kubernetes/pki/ca.crt', bearerTokens: true, cacheTtl: { tokens: 120_000 } },
    });
  });
}

test('drop-ins are merged over the file in order, and flags over both', async (t) => {
  const folder = temporaryFolder({
    'config.json': json({
      maxPods: 10,
      clusterDNS: ['10.0.0.1', '10.0.0.2'],
      clusterDomain: 'gone.example',
      kubeReserved: { cpu: '100m', memory: '1Gi' },
      authentication: { x509: { clientCAFile: 'ca.crt' } },
      featureGates: { One: true },
    }),
    'conf.d/10-a.conf': json({ maxPods: 20, clusterDNS: ['10.0.0.3'], kubeReserved: { memory: '2Gi' }, port: 1 }),
    'conf.d/20/b.conf': json({ maxPods: 30, clusterDomain: null, authentication: { webhook: { enabled: false } } }),
    'conf.d/30.conf.bak': 'not read',
  });
  const files = [`--config=${folder}/config.json`, `--config-dir=${folder}/conf.d`];
  t.like(await load(...files, '--port', '2', '--system-reserved=cpu=1', '--feature-gates=Two=false'), {
    node: { maxPods: 30, reserved: { cpu: 1.1, memory: 2 ** 31 } },
    pods: { clusterDns: ['10.0.0.3'], clusterDomain: '' },
    kubeletApi: { port: 2, clientCaFile: join(folder, 'ca.crt'), bearerTokens: false },
    kubelet: { warnings: ['featureGates.One, featureGates.Two have no effect'] },
  });
});

test("a cloud image's flags are honoured, or named", async (t) => {
  const config = await load(
    ...`--cloud-provider=external --provider-id=cloud:///a --node-ip=192.0.2.7,2001:db8::7 --client-ca-file /ca.crt
    --node-labels=a=1 --node_labels b=2 --register-with-taints=gpu=yes:NoSchedule --rotate-certificates --fail-swap-on=false
    --eviction-hard=memory.available<750Mi,imagefs.available<15%,pid.available<100% --resolv-conf= --healthz-port=0
    -v 4 --read-only-port=0 --anonymous-auth=true --event-qps=0 --cpu-manager-policy=none --runtime-cgroups=/runtime
    --root-dir=/data/kubelet --reserved-cpus=0-2,5 --topology-manager-policy=best-effort`.split(/\s+/),
  );
  t.like(config, {
    rootDir: '/data/kubelet-skiff',
    node: {
      ip: '192.0.2.7',
      secondaryIp: '2001:db8::7',
      labels: { a: '1', b: '2' },
      taints: [{ key: 'gpu' }, { key: 'node.cloudprovider.kubernetes.io/uninitialized' }],
      reserved: { cpu: 4 },
      pressure: { memory: { amount: 750 * 2 ** 20 }, disk: { amount: 0 }, pids: { amount: 0 } },
    },
    pods: { resolverFile: '/dev/null' },
    health: { listen: 'off' },
    kubelet: { providerId: 'cloud:///a', failSwapOn: false },
  });
  t.deepEqual(
    config.kubelet?.warnings.map((warning) => warning.replace(/ ha(s|ve) no effect.*/, '')),
    ['--anonymous-auth', '--runtime-cgroups, --topology-manager-policy', 'evictionHard.imagefs.available'],
  );
});

test("GKE's default sysctls are honoured, and the flags that GKE and RKE2 add are named", async (t) => {
  const { kubelet } = await load(
    '--pod-sysctls=net.core.somaxconn=1024,net.ipv4.tcp_rmem=4096 87380 6291456',
    ...'--version=v1.33.1-gke.1 --alsologtostderr=false --log-file=/k.log --enable-server=false'.split(' '),
  );
  t.deepEqual(kubelet?.defaultPodSysctls, { 'net.core.somaxconn': '1024', 'net.ipv4.tcp_rmem': '4096 87380 6291456' });
  t.deepEqual(kubelet?.warnings, ['--version, --log-file have no effect']);
});

test("EKS's file and k3s's drop-in start", async (t) => {
  const eks = json({
    address: '0.0.0.0',
    authentication: { webhook: { enabled: true, cacheTTL: '2m0s' }, x509: { clientCAFile: '/ca.crt' } },
    cgroupRoot: '/',
    featureGates: { RotateKubeletServerCertificate: true },
    kubeReserved: { cpu: '70m', 'ephemeral-storage': '1Gi', memory: '574Mi' },
    kubeReservedCgroup: '/runtime',
    protectKernelDefaults: true,
    serverTLSBootstrap: true,
    tlsCipherSuites: ['TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305', 'TLS_RSA_WITH_AES_128_GCM_SHA256'],
  });
  t.like(await loadFile(eks, '--cloud-provider=external'), { kubeletApi: { requestCertificate: true } });
  const k3s = json({
    containerRuntimeEndpoint: 'unix:///run/k3s/containerd/containerd.sock',
    evictionHard: { 'imagefs.available': '5%', 'nodefs.available': '5%' },
    evictionMinimumReclaim: { 'nodefs.available': '10%' },
    logging: { flushFrequency: '5s', format: 'text' },
  });
  const folder = temporaryFolder({ '00-k3s-defaults.conf': k3s });
  t.like(await load(`--config-dir=${folder}`, '--node-labels=', '--read-only-port=0', '--containerd=/c.sock'), {
    node: { pressure: { disk: { share: 0.05 }, memory: { amount: 0 } } },
    kubeletApi: { bearerTokens: false },
  });
});

test('a flag of 0s turns a cache of rights off', async (t) => {
  const { kubeletApi } = await loadFile(KUBEADM, '--authorization-webhook-cache-authorized-ttl=0s');
  t.like(kubeletApi.cacheTtl, { allowed: 0, tokens: 120_000 });
});

test('the shutdown period is shared between ordinary and critical pods', async (t) => {
  const { node } = await loadFile(json({ shutdownGracePeriod: '30s', shutdownGracePeriodCriticalPods: '10s' }));
  t.deepEqual(node.shutdownGracePeriods, [
    { priority: 0, period: 20_000 },
    { priority: 2e9, period: 10_000 },
  ]);
});

test('a misspelled field is named', async (t) => {
  const { kubelet } = await loadFile(json({ maxPod: 3, enableServer: false }));
  t.regex(String(kubelet?.warnings), /^\S+: maxPod is unknown, and has no effect; did you mean maxPods\?$/);
});

for (const [fields, flags, message] of [
  [{ cpuManagerPolicy: 'static' }, [], /config: cpuManagerPolicy cannot be honoured: .*; remove the setting/],
  [{ enableDebuggingHandlers: false }, ['--lock-file=/l'], /enableDebuggingHandlers cannot.*\n--lock-file cannot/],
  [{ evictionSoft: { 'memory.available': '1Gi' } }, [], /evictionSoft cannot be honoured/],
  [{ enforceNodeAllocatable: ['pods', 'system-reserved'] }, [], /enforceNodeAllocatable cannot be honoured/],
  [{ evictionHard: { 'memory.available': 'lots' } }, [], /config: evictionHard\[memory.available\] must be an amount/],
  [{ registerWithTaints: [{ key: 'a' }] }, [], /registerWithTaints\[0\] must be KEY/],
  [{ defaultPodSysctls: { 'vm.swappiness': '1' } }, [], /defaultPodSysctls\[vm.swappiness\] cannot be honoured/],
  [{}, ['--register-schedulable=false'], /^--register-schedulable cannot be honoured/],
  [{ kind: 'KubeProxyConfiguration' }, [], /must start with/],
  [{}, ['--node-ip=192.0.2.1,192.0.2.2'], /^--node-ip must be one address, or an IPv4 and an IPv6/],
  [{}, ['--max-pod=3'], /^--max-pod is not a flag of kubelet; did you mean --max-pods\?/],
  [{}, ['--rotate-certificates', 'true'], /^true is not a flag/],
  [{}, ['--kubeconfig'], /^--kubeconfig needs a value/],
] as [object, string[], RegExp][]) {
  test(`${JSON.stringify(fields)} ${flags.join(' ')} stops the start`, async (t) => {
    await t.throwsAsync(loadFile(json(fields), ...flags), { instanceOf: UsageError, message });
  });
}

test("a flag's value stays as it is, in either spelling", (t) => {
  const isKept = (value: string) =>
    [[`--provider-id=${value}`], ['--provider-id', value]].every(
      (words) => parseFlags(words).get('providerID')?.value === value,
    );
  t.notThrows(() => fc.assert(fc.property(fc.string({ unit: 'binary' }), isKept), { seed: 1 }));
});

test('--version answers as kubeadm expects', async (t) => {
  t.regex((await runCommand(['kubelet', '--version'])).stdout, /^Kubernetes v1\.\d+\.\d+\+skiff-\S+$/);
});
