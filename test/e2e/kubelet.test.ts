// A node that passes from the real kubelet to `agent kubelet` and back, and the certificates of both kinds of agent.
import { createPrivateKey, generateKeyPairSync, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { appendFileSync, chmodSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type ConnectionOptions, connect } from 'node:tls';
import type { ExecutionContext } from 'ava';
import { apiPath } from '../../src/kube/paths.js';
import { Authority } from '../../src/pki/authority.js';
import { TestAgent } from '../support/agent.js';
import { type Containerd, containerdNeeds, startContainerd } from '../support/containerd.js';
import { type ControlPlane, startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { busyboxImage } from '../support/images.js';
import { makeCgroupRoot, startKubelet } from '../support/kubelet.js';
import { conditionOf, firstStatus, isFinished, isReady, podScene, serve, sh } from '../support/pods.js';
import { freePort } from '../support/ports.js';
import { startProgram } from '../support/programs.js';
import { startRegistry } from '../support/registry.js';
import { controlPlane, nodeIp, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite(
  ...containerdNeeds,
  ...controlPlane,
  'kubelet',
  'kubectl',
  'kube-controller-manager',
  'docker-registry',
  'htpasswd',
);

/** containerd reports it under its full name, which must not pass for a change of the spec. */
const image = 'tools:1';
const TOKEN = 'abcdef.0123456789abcdef';
const REQUESTS = apiPath('certificates.k8s.io/v1', 'certificatesigningrequests');
let cluster: ControlPlane;
let containerd: Containerd;
let closers: (() => unknown)[] = [];

test.before(async () => {
  const tokens = temporaryFolder({ tokens: `${TOKEN},newcomer,1,system:bootstrappers\n` });
  [cluster, containerd] = await Promise.all([
    startControlPlane({ apiServerArgs: [`--token-auth-file=${tokens}/tokens`] }),
    startContainerd(),
  ]);
  const signer = startProgram('kube-controller-manager', [
    `--kubeconfig=${cluster.admin.kubeconfig}`,
    `--cluster-signing-cert-file=${cluster.ca.certFile}`,
    `--cluster-signing-key-file=${cluster.ca.keyFile}`,
    ...'--controllers=csrsigning --leader-elect=false --secure-port=0'.split(' '),
  ]);
  closers = [() => signer.stop(), () => containerd.close(), () => cluster.close()];
  await containerd.load({ [`docker.io/library/${image}`]: busyboxImage() });
  await cluster.kubectl(
    'create clusterrolebinding join --clusterrole system:node-bootstrapper --group system:bootstrappers'.split(' '),
  );
});

test.after.always(async () => {
  for (const close of closers) await close();
});

/** The flags and files of one node, which kubelet and the agent share. */
async function prepareNode(t: ExecutionContext, name: string, fields: object, flags: string[], env = {}) {
  const folder = temporaryFolder();
  const port = await freePort();
  const cgroupRoot = makeCgroupRoot(name);
  const config = {
    apiVersion: 'kubelet.config.k8s.io/v1beta1',
    kind: 'KubeletConfiguration',
    containerRuntimeEndpoint: `unix://${containerd.endpoint}`,
    authentication: { x509: { clientCAFile: cluster.ca.certFile } },
    podLogsDir: join(folder, 'logs'),
    port,
    cgroupRoot,
    healthzPort: 0,
    failSwapOn: false,
    oomScoreAdj: 0,
    makeIPTablesUtilChains: false,
    imageGCHighThresholdPercent: 100,
    evictionHard: {},
    ...fields,
  };
  writeFileSync(join(folder, 'config'), JSON.stringify(config));
  const own = { config: 'config', 'root-dir': 'kubelet', 'cert-dir': 'pki' };
  const args = [
    ...Object.entries(own).map(([flag, path]) => `--${flag}=${join(folder, path)}`),
    `--hostname-override=${name}`,
    `--node-ip=${nodeIp}`,
    ...flags,
  ];
  const agent = new TestAgent(args, { asKubelet: true, env });
  t.teardown(() => agent.stop());
  return {
    folder,
    port,
    agent,
    scene: () => podScene({ cluster, nodeName: name, root: agent.root, image }),
    node: () => cluster.client.get<any>(apiPath('v1', 'nodes', undefined, name)),
    startKubelet() {
      const kubelet = startKubelet(args);
      t.teardown(() => kubelet.stop());
      return kubelet;
    },
  };
}

async function listRunning(): Promise<string[]> {
  const filter = { state: { state: 'CONTAINER_RUNNING' as const } };
  const { containers } = await containerd.client.call('ListContainers', { filter }, { timeoutMs: 60_000 });
  return containers.map(({ id }) => id).sort();
}

/** Answers the first request of a user that nobody has answered yet. */
async function answerRequest(user: string, verb: 'approve' | 'deny' = 'approve') {
  const request = await waitFor(`a request of ${user}`, async () =>
    (await cluster.client.get<any>(REQUESTS)).items.find(
      ({ spec, status }) => spec.username === user && !status.conditions,
    ),
  );
  await cluster.kubectl(['certificate', verb, request.metadata.name]);
}

function writeKubeconfig(user: object): string {
  const kubeconfig = {
    contexts: [{ name: 'c', context: { cluster: 'c', user: 'u' } }],
    clusters: [{ name: 'c', cluster: { server: cluster.url, 'certificate-authority': cluster.ca.certFile } }],
    users: [{ name: 'u', user }],
  };
  return join(temporaryFolder({ kubeconfig: JSON.stringify(kubeconfig) }), 'kubeconfig');
}

test.serial('pods pass from kubelet to the agent and back, and none runs again', async (t) => {
  const staticPod = {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name: 'static' },
    spec: { hostNetwork: true, containers: [{ name: 'c', image, ...serve(':') }] },
  };
  const staticPodPath = temporaryFolder({ 'static.manifest': JSON.stringify(staticPod) });
  const node = await prepareNode(t, 'swap', { staticPodPath }, [`--kubeconfig=${cluster.node('swap').kubeconfig}`]);
  const [old, young, deleted, foreign] = await Promise.all([node.scene(), node.scene(), node.scene(), node.scene()]);
  const volumes = [
    { name: 'disk', emptyDir: {} },
    { name: 'memory', emptyDir: { medium: 'Memory' } },
    { name: 'secret', secret: { secretName: 's' } },
  ];
  const volumeMounts = volumes.map(({ name }) => ({ name, mountPath: `/${name}` }));
  const note = (what: string) => `echo ${what} >>/disk/runs`;
  const exec = ({ namespace }: typeof old, script: string) =>
    cluster.kubectl(['exec', '-n', namespace, 'p', '-c', 'c0', '--', 'sh', '-c', script]);
  const fresh = (namespace: string, name: string) => cluster.client.find<any>(apiPath('v1', 'pods', namespace, name));
  for (const scene of [old, young]) await scene.create('secrets', 's', { stringData: { k: 'one' } });

  const kubelet = node.startKubelet();
  const failsOnce = `${note('main')}; [ -f /memory/f ] || { echo kept >/memory/f; echo first; exit 3; }`;
  const initContainers = [sh(note('init'), { volumeMounts })];
  await old.start(serve(failsOnce, { volumeMounts }), { volumes, initContainers, restartPolicy: 'Always' });
  await deleted.start(serve(':', { volumeMounts: [volumeMounts[1]] }), { volumes: [volumes[1]] });
  // No container mounts it, so kubelet runs the pod. Skiff refuses the type.
  await foreign.start(serve(':'), { volumes: [{ name: 'v', flexVolume: { driver: 'example.com/v' } }] });
  await foreign.until(isReady);
  const before = await old.until((pod) => isReady(pod) && firstStatus(pod).restartCount === 1);
  const deletedFolder = join(node.folder, 'kubelet/pods', (await deleted.until(isReady)).metadata.uid);
  const mirror = await waitFor('the mirror pod', async () => {
    const pod = await fresh('default', 'static-swap');
    return pod && isReady(pod) && pod;
  });
  const running = await listRunning();

  t.is(await node.agent.launch().exited(), 1, 'it does not start beside kubelet');
  t.regex(node.agent.output(), /a kubelet is running on/);
  await kubelet.stop();
  await node.agent.start();
  await old.change('secrets', 's', { stringData: { k: 'two' } });
  await waitForValue(() => exec(old, 'cat /disk/runs /memory/f /secret/k'), 'init\nmain\nmain\nkept\ntwo');
  t.is(await cluster.kubectl(['logs', '-n', old.namespace, 'p', '-c', 'c0', '--previous']), 'first');
  await waitFor('a warning', async () =>
    /flexVolume/.test(JSON.stringify(await cluster.client.get(foreign.path('events')))),
  );
  t.deepEqual(await listRunning(), running);
  const { containerID, lastState } = firstStatus(before);
  const adopted = await old.pod();
  t.like(firstStatus(adopted), {
    containerID,
    restartCount: 1,
    lastState: { terminated: { exitCode: 3, containerID: lastState.terminated.containerID } },
  });
  t.is(adopted.status.podIP, before.status.podIP);
  t.is(conditionOf(adopted, 'Ready').lastTransitionTime, conditionOf(before, 'Ready').lastTransitionTime);

  await deleted.delete();
  await deleted.untilGone();
  t.false(existsSync(deletedFolder));

  // One container of this pod has finished, and must not run again.
  await young.start([serve('echo hello; chmod 700 /disk', { volumeMounts }), sh(note('once'), { volumeMounts })], {
    volumes,
  });
  const started = await young.until(
    (pod) => firstStatus(pod)?.ready && pod.status.containerStatuses[1].state.terminated,
  );
  const link = `/var/log/containers/p_${young.namespace}_c0-${firstStatus(started).containerID.replace(/.*\//, '')}.log`;
  await waitFor('the link to the log', () => readFileSync(link, 'utf8').includes('hello'));
  const handedBack = await listRunning();

  await node.agent.stop();
  node.startKubelet();
  await young.change('secrets', 's', { stringData: { k: 'three' } });
  await old.change('secrets', 's', { stringData: { k: 'three' } });
  for (const scene of [old, young]) {
    let round = 0;
    // kubelet refreshes a pod's volumes at once only when the pod changes.
    const read = () =>
      scene
        .change('pods', 'p', { metadata: { annotations: { round: `${round++}` } } })
        .then(() => exec(scene, 'cat /secret/k'));
    await waitForValue(read, 'three', { everyMs: 500 });
  }
  t.is(await exec(young, 'cat /disk/runs; stat -c %a /disk'), 'once\n700');
  t.deepEqual(await listRunning(), handedBack);
  t.is((await fresh('default', 'static-swap')).metadata.uid, mirror.metadata.uid);
});

test.serial(
  'a new node bootstraps, pulls through a provider, and stops its pods when the machine shuts down',
  async (t) => {
    const login = { username: 'node', password: 'secret' };
    const registry = await startRegistry({ login });
    t.teardown(() => registry.close());
    const apiVersion = 'credentialprovider.kubelet.k8s.io/v1';
    const providers = [{ name: 'provider', apiVersion, matchImages: [registry.host], defaultCacheDuration: '1m' }];
    // The last two stand in for systemd's programs, since no test may shut a machine down.
    const bin = temporaryFolder({
      'providers.json': JSON.stringify({ providers }),
      signals: '',
      provider: `#!/bin/sh\necho '${JSON.stringify({ apiVersion, cacheKeyType: 'Registry', auth: { [registry.host]: login } })}'`,
      busctl: `#!/bin/sh\n[ $1 = monitor ] && exec tail -n +1 -f "\${0%/*}/signals"\necho '{"type":"t","data":90000000}'`,
      'systemd-inhibit': '#!/bin/sh\ntouch "$0.held"; cat; rm "$0.held"',
    });
    for (const program of ['provider', 'busctl', 'systemd-inhibit']) chmodSync(join(bin, program), 0o755);
    const fields = {
      rotateCertificates: true,
      serverTLSBootstrap: true,
      tlsCipherSuites: ['TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384'],
      providerID: 'test:///new',
      shutdownGracePeriod: '60s',
      shutdownGracePeriodCriticalPods: '30s',
    };
    const flags = [
      `--bootstrap-kubeconfig=${writeKubeconfig({ token: TOKEN })}`,
      `--kubeconfig=${temporaryFolder()}/kubelet.conf`,
      `--node-ip=${nodeIp},2001:db8::1`,
      `--image-credential-provider-config=${bin}/providers.json`,
      `--image-credential-provider-bin-dir=${bin}`,
    ];
    const node = await prepareNode(t, 'new', fields, flags, { PATH: `${bin}:${process.env.PATH}` });
    const ready = node.agent.start();
    await answerRequest('newcomer');
    await ready;
    t.like(await node.node(), {
      spec: { providerID: 'test:///new' },
      status: { addresses: [{ address: nodeIp }, { address: '2001:db8::1' }] },
    });

    await answerRequest('system:node:new');
    const shakeHands = async (options: ConnectionOptions) => {
      const socket = connect({ host: nodeIp, port: node.port, ca: cluster.ca.cert, maxVersion: 'TLSv1.2', ...options });
      await once(socket, 'secureConnect');
      const { name } = socket.getCipher();
      socket.destroy();
      return name;
    };
    await waitForValue(() => shakeHands({}), 'ECDHE-ECDSA-AES256-GCM-SHA384');
    await t.throwsAsync(shakeHands({ ciphers: 'ECDHE-ECDSA-AES128-GCM-SHA256' }));

    const [ordinary, critical, late] = await Promise.all([node.scene(), node.scene(), node.scene()]);
    const shared = { volumes: [{ name: 'h', hostPath: { path: bin } }], hostNetwork: true };
    const stopping = (word: string, more = {}) =>
      serve(`trap 'echo ${word} >>/h/stops; exit 0' TERM; echo up >>/h/ups`, {
        volumeMounts: [{ name: 'h', mountPath: '/h' }],
        ...more,
      });
    await critical.start(stopping('critical'), { ...shared, priorityClassName: 'system-cluster-critical' });
    await ordinary.start(stopping('ordinary', { image: await registry.push('private:1', busyboxImage()) }), shared);
    const { status } = await ordinary.until(isReady);
    t.deepEqual([status.hostIPs, status.podIPs], Array(2).fill([{ ip: nodeIp }, { ip: '2001:db8::1' }]));
    await waitForValue(() => readFileSync(join(bin, 'ups'), 'utf8'), 'up\nup\n');

    const isHeld = () => existsSync(join(bin, 'systemd-inhibit.held'));
    const announce = (value: boolean) =>
      appendFileSync(
        join(bin, 'signals'),
        `${JSON.stringify({ member: 'PrepareForShutdown', payload: { type: 'b', data: [value] } })}\n`,
      );
    const readiness = async () => conditionOf(await node.node(), 'Ready').status;
    await waitFor('the lock', isHeld);
    announce(true);
    await waitFor('the lock to be released', () => !isHeld());
    t.is(readFileSync(join(bin, 'stops'), 'utf8'), 'ordinary\ncritical\n');
    const stopped = await ordinary.until(isFinished);
    t.like(stopped.status, { phase: 'Failed', reason: 'Terminated' });
    t.is(conditionOf(stopped, 'DisruptionTarget').reason, 'TerminationByKubelet');
    await late.start(sh('true'));
    t.is((await late.until(isFinished)).status.reason, 'NodeShutdown');
    await waitForValue(readiness, 'False');
    announce(false);
    await waitForValue(readiness, 'True');
    await waitFor('the lock again', isHeld);
  },
);

test('agent run warns of a certificate near its end, and then renews it', async (t) => {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  // It began a day ago, so an hour is the last twenty-fifth of its life.
  const cert = new Authority(
    new X509Certificate(cluster.ca.cert),
    createPrivateKey(cluster.ca.key),
    cluster.ca.cert,
  ).issue({
    commonName: 'system:node:aging',
    organization: 'system:nodes',
    publicKey: publicKey.export({ type: 'spki', format: 'der' }),
    usage: 'client',
    validDays: 1 / 24,
  });
  const key = privateKey.export({ type: 'pkcs8', format: 'pem' }).toString();
  const kubeconfig = writeKubeconfig({ 'client-certificate-data': btoa(cert), 'client-key-data': btoa(key) });
  const health = await freePort();
  const agent = new TestAgent([
    '--kubeconfig',
    kubeconfig,
    '--node-name',
    'aging',
    '--node-ip',
    nodeIp,
    '--health-listen',
    `${health}`,
  ]);
  t.teardown(() => agent.stop());
  const metric = async (name: string) => {
    const text = await (await fetch(`http://127.0.0.1:${health}/metrics`)).text();
    return Number(new RegExp(`^kubelet_certificate_manager_client_${name} (.*)`, 'm').exec(text)?.[1]);
  };
  const problem = async () => (await agent.status()).modules.find(({ name }) => name === 'client-certificate')?.error;

  await agent.start();
  await answerRequest('system:node:aging', 'deny');
  await waitForValue(() => metric('expiration_renew_errors'), 1);
  t.regex((await problem()) ?? '', /^the client certificate expires at \S+, and is not renewed: the request csr-/);
  t.true((await metric('ttl_seconds')) <= 3600);
  t.true((await agent.status()).ready);

  await answerRequest('system:node:aging');
  await waitFor('the new certificate', async () => (await metric('ttl_seconds')) > 3600);
  t.is(await problem(), undefined);
  await agent.restart();
  await waitFor('the new certificate after a restart', async () => (await metric('ttl_seconds')) > 3600);
});
