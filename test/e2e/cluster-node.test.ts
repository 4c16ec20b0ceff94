// What the rest of a cluster expects of a node: metrics, mirror pods, a list of images, resizing.
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { apiPath } from '../../src/kube/paths.js';
import { TestAgent } from '../support/agent.js';
import { bridgeNetwork } from '../support/cni.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { callKubelet } from '../support/kubelet-api.js';
import { freePort } from '../support/ports.js';
import { startProgram } from '../support/programs.js';
import { cniPlugins, controlPlane, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite('root', 'cni', 'memory limits', 'kubectl', 'busybox', 'prometheus', 'promtool', ...controlPlane);
let plane;
let agent;
let port;
let manifests;
let flags;

const podPath = (...names) => apiPath('v1', 'pods', 'default', ...names);
const nodePath = apiPath('v1', 'nodes', undefined, 'n1');
const get = async (path) => (await callKubelet(port, path, plane.admin)).body;
const container = (script, more = {}) => ({ name: 'main', image: 'box:1', command: ['sh', '-c', script], ...more });
const fixed = (memory, cpu = '200m') => ({ requests: { cpu, memory }, limits: { cpu, memory } });

function waitForPod(name, check = (pod) => pod.status.phase === 'Running') {
  return waitFor(`the pod ${name}`, async () => {
    const pod = await plane.client.get(podPath(name));
    if (!check(pod)) throw new Error(`${JSON.stringify(pod.status)}\n${agent.output().slice(-2000)}`);
    return pod;
  });
}

async function runPod(name, spec) {
  await plane.client.create(podPath(), { metadata: { name }, spec: { nodeName: 'n1', ...spec } });
  return waitForPod(name);
}

/** A static pod that uses a Secret of its folder, which no mirror pod may name. */
function writeStaticPod(word) {
  const secretKeyRef = { name: 'key', key: 'word' };
  const main = container(`echo ${word} $WORD; trap exit TERM; sleep 1000 & wait`, {
    env: [{ name: 'WORD', valueFrom: { secretKeyRef } }],
    volumeMounts: [{ name: 'key', mountPath: '/key' }],
    resources: fixed('32Mi'),
    readinessProbe: { exec: { command: ['true'] } },
  });
  const volumes = [{ name: 'key', secret: { secretName: 'key' } }];
  const objects = [
    { kind: 'Secret', metadata: { name: 'key' }, stringData: { word: 'sesame' } },
    { kind: 'Pod', metadata: { name: 'own' }, spec: { terminationGracePeriodSeconds: 0, containers: [main], volumes } },
  ];
  const documents = objects.map((object) => JSON.stringify({ apiVersion: 'v1', ...object }));
  writeFileSync(join(manifests, 'own.yaml'), documents.join('\n---\n'));
}

async function createClaim(name) {
  const path = join(temporaryFolder(), 'data');
  mkdirSync(path);
  const accessModes = ['ReadWriteOnce'];
  const claim = await plane.client.create(apiPath('v1', 'persistentvolumeclaims', 'default'), {
    metadata: { name },
    spec: { accessModes, volumeName: name, resources: { requests: { storage: '1Gi' } } },
  });
  const claimRef = { namespace: 'default', name, uid: claim.metadata.uid };
  await plane.client.create(apiPath('v1', 'persistentvolumes'), {
    metadata: { name },
    spec: { accessModes, capacity: { storage: '1Gi' }, hostPath: { path }, claimRef },
  });
  const statusPath = apiPath('v1', 'persistentvolumeclaims', 'default', name, 'status');
  await plane.client.patch(statusPath, 'merge', { status: { phase: 'Bound' } });
}

test.before(async () => {
  [plane, port, manifests] = [await startControlPlane(), await freePort(), temporaryFolder()];
  await plane.client.create(podPath(), {
    metadata: { name: 'left-n1', annotations: { 'kubernetes.io/config.mirror': 'abc' } },
    spec: { nodeName: 'n1', containers: [container('true')] },
  });
  writeStaticPod('first');
  const identity = ['--kubeconfig', plane.node('n1').kubeconfig, '--node-name', 'n1'];
  const api = ['--port', `${port}`, '--client-ca-file', plane.ca.certFile];
  const network = ['--cni-conf-dir', bridgeNetwork().confDir, '--cni-bin-dir', cniPlugins];
  flags = [...identity, ...api, '--manifests', manifests];
  agent = new TestAgent([...flags, ...network]);
  await agent.cli('image', 'load', '-i', archiveFile({ 'box:1': busyboxImage() }));
  await Promise.all([agent.start(), createClaim('data')]);
  await runPod('web', {
    containers: [
      container('head -c 1048576 /dev/zero > /scratch/file; echo up; exec httpd -f -h /scratch -p 80', {
        resources: fixed('64Mi'),
        readinessProbe: { tcpSocket: { port: 80 }, periodSeconds: 1 },
        livenessProbe: { tcpSocket: { port: 81 }, periodSeconds: 1, failureThreshold: 10_000 },
        volumeMounts: ['scratch', 'data'].map((name) => ({ name, mountPath: `/${name}` })),
      }),
    ],
    volumes: [
      { name: 'scratch', emptyDir: {} },
      { name: 'data', persistentVolumeClaim: { claimName: 'data' } },
    ],
  });
  await waitForPod('web', (pod) => pod.status.containerStatuses[0].ready);
  await waitForPod('own-n1', (pod) => pod.status.containerStatuses[0].ready);
});

test.after.always(async () => {
  await agent?.stop();
  await plane?.close();
});

const METRIC_PATHS = ['/metrics', '/metrics/cadvisor', '/metrics/probes', '/metrics/resource'];

async function startPrometheus(t, token) {
  const scrape_configs = METRIC_PATHS.map((path) => ({
    job_name: path,
    metrics_path: path,
    scheme: 'https',
    authorization: { credentials: token },
    tls_config: { ca_file: join(agent.root, 'var/agent/kubelet-api.pem'), server_name: 'n1' },
    static_configs: [{ targets: [`127.0.0.1:${port}`] }],
  }));
  const folder = temporaryFolder({ config: JSON.stringify({ global: { scrape_interval: '2s' }, scrape_configs }) });
  const address = `127.0.0.1:${await freePort()}`;
  const options = [
    `--config.file=${folder}/config`,
    `--storage.tsdb.path=${folder}/data`,
    `--web.listen-address=${address}`,
  ];
  const prometheus = startProgram('prometheus', options);
  t.teardown(() => prometheus.stop());
  return async (query) => {
    const { data } = await (
      await fetch(`http://${address}/api/v1/query?${String(new URLSearchParams({ query }))}`)
    ).json();
    return data.result.map(({ value }) => Number(value[1]));
  };
}

test.serial("Prometheus scrapes the node with a service account's token, and dashboards' queries answer", async (t) => {
  await plane.kubectl(['create', 'serviceaccount', 'scraper']);
  const token = await plane.kubectl(['create', 'token', 'scraper']);
  const headers = { authorization: `Bearer ${token}` };
  await plane.kubectl(['create', 'clusterrole', 'scraper', '--verb=get', '--resource=nodes/metrics']);
  await plane.kubectl([
    'create',
    'clusterrolebinding',
    'scraper',
    '--clusterrole=scraper',
    '--serviceaccount=default:scraper',
  ]);
  const query = await startPrometheus(t, token);
  t.like(await callKubelet(port, '/pods', { headers }), { status: 403 });
  t.like(await callKubelet(port, '/metrics', { headers: { authorization: `Bearer ${token}x` } }), { status: 401 });

  const web = 'namespace="default", pod="web"';
  const expected = {
    'sum(up)': [4],
    kubelet_running_pods: [2],
    [`container_spec_memory_limit_bytes{${web}, container="main"}`]: [64 * 2 ** 20],
    [`container_spec_cpu_quota{${web}} / container_spec_cpu_period`]: [0.2],
    'container_spec_memory_limit_bytes{pod="own-n1"}': [32 * 2 ** 20],
    [`count(container_network_receive_bytes_total{${web}})`]: [1],
  };
  const positive = [
    `container_cpu_usage_seconds_total{${web}, image!=""}`,
    `container_cpu_cfs_periods_total{${web}} + container_cpu_cfs_throttled_periods_total`,
    `container_memory_working_set_bytes{${web}, image!=""} + container_memory_rss + container_memory_cache`,
    `irate(container_network_receive_packets_total{${web}, interface="eth0"}[1m])`,
    'container_memory_working_set_bytes{id="/"}',
    'machine_cpu_cores * machine_memory_bytes',
    `prober_probe_total{${web}, probe_type="Readiness", result="successful"}`,
    `prober_probe_total{${web}, probe_type="Liveness", result="failed"}`,
    'prober_probe_duration_seconds_count{pod="own-n1"}',
    'kubelet_volume_stats_available_bytes{persistentvolumeclaim="data"} / kubelet_volume_stats_capacity_bytes',
    'kubelet_runtime_operations_total{operation_type="start_container"}',
    'histogram_quantile(0.99, kubelet_pod_worker_duration_seconds_bucket)',
    'histogram_quantile(0.99, rest_client_request_duration_seconds_bucket{verb="PATCH"})',
    'rest_client_requests_total{code="201", method="POST"}',
  ];
  for (const each of positive) expected[`${each} > bool 0`] = [1];
  const ask = () => Promise.all(Object.keys(expected).map(async (each) => [each, await query(each)]));
  await waitForValue(async () => Object.fromEntries(await ask()), expected, { everyMs: 500 });
});

test.serial('promtool finds fault only with names that kubelet has too', async (t) => {
  for (const path of METRIC_PATHS) {
    const { stderr } = await execa('promtool', ['check', 'metrics'], { input: await get(path), reject: false });
    t.deepEqual(
      stderr.split('\n').filter((line) => line && !/^kubelet_\w+ counter .* "_total" suffix/.test(line)),
      [],
    );
  }
});

test.serial('the summary has network, volume and log figures, unless only usage is asked for', async (t) => {
  const read = async (query) => JSON.parse(await get(`/stats/summary${query}`));
  const { node, pods } = await read('');
  const web = pods.find(({ podRef }) => podRef.name === 'web');
  const [scratch, data] = web.volume;
  t.true(node.network.interfaces.some(({ name }) => name === 'eth0'));
  t.true(web.network.name === 'eth0' && web.network.rxBytes > 0 && web.network.txBytes > 0);
  t.like(scratch, { name: 'scratch', inodesUsed: 2 });
  t.true(scratch.usedBytes >= 2 ** 20 && scratch.usedBytes < 2 ** 21);
  t.like(data, { pvcRef: { name: 'data', namespace: 'default' }, capacityBytes: node.fs.capacityBytes });
  const [{ rootfs, logs }] = web.containers;
  t.is(web['ephemeral-storage'].usedBytes, scratch.usedBytes + rootfs.usedBytes + logs.usedBytes);
  t.true(logs.usedBytes > 0);
  const [brief] = (await read('?only_cpu_and_memory=true')).pods;
  t.deepEqual(Object.keys(brief), ['podRef', 'startTime', 'containers', 'cpu', 'memory']);
});

test.serial('the Node lists its images', async (t) => {
  const [image] = await waitFor('the images', async () => (await plane.client.get(nodePath)).status.images);
  t.true(image.names.includes('docker.io/library/box:1') && image.sizeBytes > 0);
});

test.serial('a pod is resized in place, beyond the limits that it had as a whole', async (t) => {
  const patch = { spec: { containers: [{ name: 'main', resources: fixed('128Mi', '300m') }] } };
  await plane.client.patch(podPath('web', 'resize'), 'strategic', patch);
  const isResized = ({ status }) => status.containerStatuses[0].resources.limits.memory === '128Mi';
  const { status } = await waitForPod('web', (pod) => isResized(pod) && !/PodResize/.test(JSON.stringify(pod.status)));
  t.like(status.containerStatuses, [{ restartCount: 0, allocatedResources: { cpu: '300m' } }]);
  t.regex(await get('/metrics/cadvisor'), /^container_spec_cpu_quota\{.*pod="web".* 30000$/m);
  const fill = ['dd', 'if=/dev/zero', 'of=/dev/null', 'bs=96M', 'count=1'];
  await t.notThrowsAsync(plane.kubectl(['exec', 'web', '--', ...fill]));
});

test.serial('a mirror pod shows a static pod without its Secret, and one that has no file is removed', async (t) => {
  const { metadata, spec } = await plane.client.get(podPath('own-n1'));
  t.like(metadata.ownerReferences, [{ kind: 'Node', uid: (await plane.client.get(nodePath)).metadata.uid }]);
  t.like(spec, {
    containers: [{ resources: fixed('32Mi'), env: undefined }],
    volumes: [{ name: 'key', secret: undefined }],
  });
  await waitForValue(() => plane.kubectl(['logs', 'own-n1']), 'first sesame');
  t.is(await plane.kubectl(['exec', 'own-n1', '--', 'cat', '/key/word']), 'sesame');
  t.is(await get('/containerLogs/default/own/main'), 'first sesame\n');
  await waitForValue(() => plane.client.find(podPath('left-n1')), undefined);
});

test.serial('a mirror pod outlasts a restart of the agent, and comes back when deleted', async (t) => {
  const before = await plane.client.get(podPath('own-n1'));
  await agent.restart();
  await plane.client.patch(podPath('own-n1', 'status'), 'merge', { status: { podIP: null, podIPs: null } });
  t.is((await waitForPod('own-n1', (pod) => pod.status.podIP)).metadata.uid, before.metadata.uid);
  await plane.client.delete(podPath('own-n1'));
  const after = await waitForPod('own-n1', (pod) => pod.metadata.uid !== before.metadata.uid && pod.status.podIP);
  t.is(after.status.containerStatuses[0].containerID, before.status.containerStatuses[0].containerID);
});

test.serial('a mirror pod follows its file through a change, and goes with it', async (t) => {
  writeStaticPod('second');
  await waitForPod('own-n1', (pod) => pod.spec.containers[0].command[2].includes('second') && pod.status.podIP);
  rmSync(join(manifests, 'own.yaml'));
  await waitForValue(() => plane.client.find(podPath('own-n1')), undefined);
  t.notRegex(agent.output(), /cannot \w+ the mirror pod|was refused/);
});

test.serial(
  "once sealed, the node takes back its mirror pods and images, and lists none of its owner's pods",
  async (t) => {
    await plane.client.delete(podPath('web'), { gracePeriodSeconds: 0 });
    writeStaticPod('third');
    await waitForPod('own-n1');
    await agent.stop();
    agent = await new TestAgent([...flags, '--sealed'], { root: agent.root }).start();
    await waitForValue(() => plane.client.find(podPath('own-n1')), undefined);
    t.is((await plane.client.get(nodePath)).status.images, undefined);
    t.regex((await agent.cli('pods')).stdout, /\bown\b/);
    t.notRegex(await get('/pods'), /"own/);
  },
);
