import { once } from 'node:events';
import { createServer } from 'node:http';
import { TestAgent } from '../support/agent.js';
import { containerdNeeds, startContainerd } from '../support/containerd.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { freePort } from '../support/ports.js';
import { suite } from '../support/suite.js';

const test = suite(...containerdNeeds, 'busybox');
const IMAGE = 'localhost/box:1';

function manifest(name, script, container, spec = { hostNetwork: true }) {
  const containers = [{ name: 'main', image: IMAGE, command: ['sh', '-c', `${script}; exec sleep 999`], ...container }];
  const whole = { terminationGracePeriodSeconds: 0, containers, ...spec };
  return { [`${name}.json`]: JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec: whole }) };
}

async function startNode(t, flags = []) {
  const folder = temporaryFolder();
  const agent = new TestAgent(['--manifests', folder, ...flags]);
  t.teardown(() => agent.stop('SIGINT'));
  await agent.start();
  await agent.cli('image', 'load', '-i', archiveFile({ [IMAGE]: busyboxImage() }));
  const until = async (name, check) => {
    let story;
    await agent.waitUntil(`pod ${name} to do as expected`, async () => {
      story = JSON.parse((await agent.cli('why', name, '--json', '--events')).stdout || '{}');
      return story.name && check(story);
    });
    return story;
  };
  return { add: (files) => writeFiles(folder, files), until };
}

const isJudged = ({ ready, findings }) => ready || findings.some(({ cause }) => /^(port-taken|readiness)/.test(cause));

for (const runtime of ['process', 'containerd']) {
  test(`${runtime}: a pod is not ready on another pod's port, and is told whose it is`, async (t) => {
    const containerd = runtime === 'containerd' ? await startContainerd() : undefined;
    t.teardown(() => containerd?.close());
    const { add, until } = await startNode(
      t,
      containerd && ['--runtime', runtime, '--containerd', containerd.endpoint],
    );
    const port = await freePort();
    const readinessProbe = { httpGet: { port, path: '/passwd' }, periodSeconds: 1, timeoutSeconds: 30 };
    // httpd leaves its parent and its session.
    add(manifest('old', `httpd -p ${port} -h /etc`, { readinessProbe }));
    await until('old', ({ ready }) => ready);
    add(manifest('new', 'true', { readinessProbe }));
    const story = await until('new', isJudged);
    t.like(story, { ready: false, findings: [{ cause: 'port-taken' }] });
    t.regex(JSON.stringify(story.findings), new RegExp(`port ${port} is held by pod default/old`));
  });
}

test("the machine's own service counts only for a pod that asked for its network, and a declared port shows", async (t) => {
  const server = createServer((_, response) => response.end());
  await once(server.listen(0), 'listening');
  t.teardown(() => server.close());
  const { port } = server.address();
  const readinessProbe = { tcpSocket: { port }, periodSeconds: 1, timeoutSeconds: 30 };
  // With a cluster's DNS, pods stay off the local network and share the node's.
  const { add, until } = await startNode(t, ['--cluster-dns', '127.0.0.1']);
  add({
    ...manifest('asked', 'true', { readinessProbe }),
    ...manifest('plain', 'true', { readinessProbe }, {}),
    ...manifest('unprobed', 'exit 1', { ports: [{ containerPort: port }] }, { restartPolicy: 'Never' }),
  });
  t.true((await until('asked', ({ ready }) => ready)).ready);
  t.false((await until('plain', isJudged)).ready);
  const { events } = await until('unprobed', (story) => story.events.some(({ reason }) => reason === 'PortInUse'));
  t.regex(JSON.stringify(events), /is held by a process outside the pod/);
});
