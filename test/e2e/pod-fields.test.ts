// What a pod's spec asks for, as its containers see it: with a real API server, on each runtime.
import { readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { createLayout } from '../../src/host/layout.js';
import { apiPath } from '../../src/kube/paths.js';
import { startAgent } from '../support/agent.js';
import { containerdNeeds, startContainerd } from '../support/containerd.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { firstStatus, isFinished, podScene, serve, sh } from '../support/pods.js';
import { freePort } from '../support/ports.js';
import { controlPlane, nodeIp, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite(...containerdNeeds, ...controlPlane);
const RUNTIMES = ['process', 'containerd'];
const IMAGE = 'localhost/app:1';
const agents = {};
let cluster;
let containerd;
let machine;

test.before(async () => {
  [cluster, containerd] = await Promise.all([startControlPlane(), startContainerd()]);
  machine = temporaryFolder({ 'allowed/input': 'input', 'private/key': 'key' });
  const roots = temporaryFolder();
  const settings = {
    policy: { allowedHostPaths: [join(machine, 'allowed'), roots] },
    devices: [{ resource: 'example.com/log', paths: ['/dev/kmsg'] }],
  };
  const config = join(temporaryFolder({ config: JSON.stringify(settings) }), 'config');
  const images = { [IMAGE]: busyboxImage({ Entrypoint: ['echo', 'entry'], Cmd: ['cmd'] }) };
  const start = async (runtime) => {
    const identity = ['--kubeconfig', cluster.node(runtime).kubeconfig, '--node-name', runtime, '--node-ip', nodeIp];
    agents[runtime] = await startAgent(
      ['--config', config, '--runtime', runtime, '--containerd', containerd.endpoint, ...identity],
      { root: join(roots, runtime) },
    );
  };
  await Promise.all(RUNTIMES.map(start));
  await Promise.all([containerd.load(images), agents.process.cli('image', 'load', '-i', archiveFile(images))]);
});

test.after.always(async () => {
  await Promise.all(Object.values(agents).map((agent) => agent.stop()));
  await Promise.all([containerd?.close(), cluster?.close()]);
});

async function sceneOn(runtime) {
  const { root } = agents[runtime];
  const scene = await podScene({ cluster, nodeName: runtime, root, image: IMAGE });
  return {
    ...scene,
    layout: createLayout(root),
    status: async () => firstStatus(await scene.pod()),
    /** What each container printed. */
    async run(containers, spec) {
      const started = await scene.start(containers, spec);
      await scene.until(isFinished);
      return Promise.all(started.spec.containers.map(({ name }) => scene.log(name)));
    },
  };
}

function onEachRuntime(title, body) {
  for (const runtime of RUNTIMES) test(`${runtime}: ${title}`, async (t) => body(t, await sceneOn(runtime), runtime));
}

onEachRuntime("a command replaces both of the image's fields, and args only its arguments", async (t, { run }) => {
  const args = ['$(A)', '$$(A)', '$(NONE)'];
  const env = [{ name: 'A', value: '1' }];
  const printed = await run([{}, { env, args }, { command: ['echo'] }, { env, command: ['echo', '$(A)'], args }]);
  t.deepEqual(printed, ['entry cmd\n', 'entry 1 $(A) $(NONE)\n', '\n', '1 1 $(A) $(NONE)\n']);
});

onEachRuntime('a pod knows its name, its resolver and its user, and leaves a last word', async (t, { run, status }) => {
  const script = 'hostname; grep -cw h /etc/hosts; grep name /etc/resolv.conf; id -G; echo done > /dev/termination-log';
  const [printed] = await run(sh(script), {
    hostname: 'h',
    dnsPolicy: 'None',
    dnsConfig: { nameservers: ['192.0.2.53'] },
    securityContext: { runAsUser: 7, runAsGroup: 8, fsGroup: 9 },
  });
  t.is(printed, 'h\n1\nnameserver 192.0.2.53\n8 9\n');
  t.is((await status()).state.terminated.message, 'done\n');
});

onEachRuntime('a volume follows its ConfigMap, and a subPath is whole and fresh at each start', async (t, scene) => {
  await scene.create('configmaps', 'm', { data: { 'task.conf': 'old' } });
  const volumeMounts = [
    { name: 'v', mountPath: '/all' },
    { name: 'v', mountPath: './kuscia/task.conf', subPath: 'task.conf' },
  ];
  const script =
    'cat /kuscia/task.conf; echo; grep -q new /all/task.conf && exit; until grep -q new /all/task.conf; do sleep 0.05; done; cat /kuscia/task.conf; exit 1';
  await scene.start(sh(script, { workingDir: '/app', volumeMounts }), {
    restartPolicy: 'OnFailure',
    volumes: [{ name: 'v', configMap: { name: 'm' } }],
  });
  await waitForValue(scene.log, 'old\n');
  await scene.change('configmaps', 'm', { data: { 'task.conf': 'new' } });
  await waitForValue(() => scene.log('c0', 1), 'new\n');
  t.is(await scene.log('c0', 0), 'old\nold');
});

onEachRuntime('a pod waits for its Secret, which stays in memory and goes when the pod ends', async (t, scene) => {
  await scene.create('serviceaccounts', 'robot', {});
  const sources = [{ secret: { name: 's' } }, { serviceAccountToken: { path: 'token' } }];
  const script = 'cat /v/k; stat -fc " %T" /v; tr -cd . < /v/token';
  const finished = scene.run(sh(script, { volumeMounts: [{ name: 'v', mountPath: '/v' }] }), {
    serviceAccountName: 'robot',
    securityContext: { runAsUser: 7, fsGroup: 9 },
    volumes: [{ name: 'v', projected: { defaultMode: 0o400, sources } }],
  });
  t.regex((await scene.event('FailedMount')).message, /secret "s" not found/);
  await scene.create('secrets', 's', { stringData: { k: 'value' } });
  t.deepEqual(await finished, ['value tmpfs\n..']);
  const { uid } = (await scene.pod()).metadata;
  await waitFor('the secret to go', () => !readdirSync(join(scene.layout.state, 'memory')).includes(uid));
});

onEachRuntime('a claim reaches its folder on the node', async (t, scene, runtime) => {
  const size = { accessModes: ['ReadWriteOnce'], storageClassName: '' };
  const { metadata } = await scene.create('persistentvolumeclaims', 'c', {
    spec: { ...size, volumeName: runtime, resources: { requests: { storage: '1Mi' } } },
  });
  await cluster.client.create(apiPath('v1', 'persistentvolumes'), {
    metadata: { name: runtime },
    spec: {
      ...size,
      capacity: { storage: '1Mi' },
      claimRef: { namespace: scene.namespace, name: 'c', uid: metadata.uid },
      hostPath: { path: join(machine, 'allowed', runtime) },
    },
  });
  await cluster.client.patch(apiPath('v1', 'persistentvolumeclaims', scene.namespace, 'c', 'status'), 'merge', {
    status: { phase: 'Bound' },
  });
  await scene.run(sh('echo result > /v/file', { volumeMounts: [{ name: 'v', mountPath: '/v', subPath: 'part' }] }), {
    volumes: [{ name: 'v', persistentVolumeClaim: { claimName: 'c' } }],
  });
  t.is(readFileSync(join(machine, 'allowed', runtime, 'part/file'), 'utf8'), 'result\n');
});

onEachRuntime('a link out of an allowed host path is refused', async (t, { run, pod }, runtime) => {
  const path = join(machine, 'allowed', `${runtime}-link`);
  symlinkSync('../private', path);
  await run(sh('cat /v/key', { volumeMounts: [{ name: 'v', mountPath: '/v' }] }), {
    volumes: [{ name: 'v', hostPath: { path } }],
  });
  const { reason, message } = (await pod()).status;
  t.is(reason, 'Forbidden');
  t.regex(message, /leads to .*private, is outside what this node's policy allows/);
});

onEachRuntime('a device is there for the container that requests it', async (t, { run }) => {
  const look = sh('test -c /dev/kmsg && echo there');
  t.deepEqual(await run([{ ...look, resources: { limits: { 'example.com/log': '1' } } }, look]), ['there\n', '']);
});

onEachRuntime('a server is ready long before its first period is over', async (t, { start, status }) => {
  const port = await freePort();
  await start(
    serve(`sleep 0.3; httpd -h /etc -p ${port}`, {
      ports: [{ name: 'web', containerPort: port }],
      startupProbe: {
        periodSeconds: 3600,
        failureThreshold: 1,
        timeoutSeconds: 30,
        exec: { command: ['pidof', 'httpd'] },
      },
      readinessProbe: { periodSeconds: 3600, timeoutSeconds: 30, httpGet: { path: '/passwd', port: 'web' } },
    }),
  );
  await waitFor('readiness', async () => (await status()).ready);
  t.like(await status(), { started: true, restartCount: 0 });
});

onEachRuntime('a probe that hangs in a child is a failure, and ends its container', async (t, { run, event }) => {
  await run(serve(':', { livenessProbe: { periodSeconds: 1, failureThreshold: 1, exec: sh('sleep 3600 & wait') } }));
  t.regex((await event('Unhealthy')).message, /^Liveness probe failed: command timed out/);
});

onEachRuntime("a host path above the root folder shows nothing of the agent's state", async (t, { run, layout }) => {
  const container = sh('ls /machine/var; ls -A /machine/var/agent', {
    volumeMounts: [{ name: 'v', mountPath: '/machine', readOnly: true }],
  });
  const volumes = [{ name: 'v', hostPath: { path: layout.root } }];
  t.deepEqual(await run(container, { volumes }), ['agent\nkubelet\nstdout\n']);
});
