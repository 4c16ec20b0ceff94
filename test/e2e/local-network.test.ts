import { chownSync } from 'node:fs';
import { join } from 'node:path';
import { killIfAlive } from '../../src/host/processes.js';
import { runCommand, TestAgent } from '../support/agent.js';
import { containerdNeeds, startContainerd } from '../support/containerd.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { exchange, findRelay } from '../support/namespaces.js';
import { freePort } from '../support/ports.js';
import { nodeIp, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite(...containerdNeeds).serial;

const toManifest = (...objects) => objects.map((object) => JSON.stringify(object)).join('\n---\n');
const container = (script, more = {}) => ({ name: 'main', image: 'box:1', command: ['sh', '-c', script], ...more });
const server = (port = {}) =>
  container('hostname > /tmp/index.html; exec httpd -f -h /tmp', {
    securityContext: { runAsUser: 1000 },
    ports: [{ name: 'http', containerPort: 80, ...port }],
    readinessProbe: { httpGet: { port: 'http' }, periodSeconds: 1, timeoutSeconds: 30 },
  });
const service = (spec = {}, port = {}) => ({
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name: 'web' },
  spec: { selector: { app: 'web' }, ports: [{ port: 8080, targetPort: 'http', ...port }], ...spec },
});
const template = (app, main, restartPolicy) => ({
  metadata: { labels: { app } },
  spec: { restartPolicy, terminationGracePeriodSeconds: 0, containers: [main] },
});

const BOTH_REPLICAS = `
  until [ $(sort -u /tmp/seen | wc -l) = 2 ]; do wget -qO- web:$WEB_SERVICE_PORT >> /tmp/seen || sleep 0.1; done 2>/dev/null
  [ $(hostname -i) = $IP ] && wget -qO- $(head -1 /tmp/seen)`;
const APP = toManifest(
  service(),
  {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name: 'web' },
    spec: { replicas: 2, selector: { matchLabels: { app: 'web' } }, template: template('web', server(), 'Always') },
  },
  {
    apiVersion: 'batch/v1',
    kind: 'Job',
    metadata: { name: 'call' },
    spec: {
      backoffLimit: 0,
      activeDeadlineSeconds: 60,
      template: template(
        'call',
        container(BOTH_REPLICAS, { env: [{ name: 'IP', valueFrom: { fieldRef: { fieldPath: 'status.podIP' } } }] }),
        'Never',
      ),
    },
  },
);

for (const [who, uid] of Object.entries({ root: 0, 'another user': 1000, containerd: 0 })) {
  test(`${who}: a Job reaches both replicas of a Service, and nothing of the network outlasts the play`, async (t) => {
    const home = temporaryFolder();
    chownSync(home, uid, uid);
    const root = join(home, 'root');
    const options = { uid, gid: uid, env: { HOME: home } };
    const flags = ['--root-dir', root];
    if (who === 'containerd') {
      const containerd = await startContainerd();
      t.teardown(() => containerd.close());
      await containerd.load({ 'docker.io/library/box:1': busyboxImage() });
      flags.push('--runtime', 'containerd', '--containerd', containerd.endpoint);
    } else await runCommand(['image', 'load', '-i', archiveFile({ 'box:1': busyboxImage() }), ...flags], options);

    const { exitCode, stdout, stderr } = await runCommand(['play', '-', ...flags], { ...options, input: APP });
    t.is(exitCode, 0, stderr);
    t.regex(stdout, /^call-\w+ +\| web-[\w-]+$/m);
    await waitFor('the relay to end', () => findRelay(root) === undefined, { seconds: 10 });
  });
}

test('published ports work while the agent is dead and after its relay is killed, and close with their manifests', async (t) => {
  const [hostPort, nodePort] = [await freePort(), 30_777];
  const pod = { apiVersion: 'v1', kind: 'Pod', ...template('web', server({ hostPort }), 'Always') };
  pod.metadata.name = 'web-0';
  const folder = temporaryFolder({ 'web.yaml': toManifest(service({ type: 'NodePort' }, { nodePort }), pod) });
  const agent = new TestAgent(['--manifests', folder]);
  await agent.cli('image', 'load', '-i', archiveFile({ 'box:1': busyboxImage() }));
  await agent.start();
  t.teardown(() => agent.stop('SIGINT'));
  const call = () =>
    Promise.all(
      [hostPort, nodePort].map(async (port) =>
        (await exchange(nodeIp, port, 'GET / HTTP/1.0\r\n\r\n')).trim().split('\n').at(-1),
      ),
    );
  await waitForValue(call, ['web-0', 'web-0']);

  await agent.stop('SIGKILL');
  t.deepEqual(await call(), ['web-0', 'web-0']);
  await agent.start();
  t.deepEqual(await call(), ['web-0', 'web-0']);
  killIfAlive(findRelay(agent.root)!);
  await agent.waitUntil('a new relay', () => agent.output().includes('starting the relay again'));
  await waitForValue(call, ['web-0', 'web-0']);
  t.like(await agent.control.json('/pods'), [{ status: { containerStatuses: [{ restartCount: 0, ready: true }] } }]);

  writeFiles(folder, { 'web.yaml': toManifest({ apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'other' } }) });
  await waitForValue(call, ['ECONNREFUSED', 'ECONNREFUSED']);
});
