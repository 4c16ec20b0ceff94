import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ownCgroup } from '../../src/host/cgroups.js';
import { apiPath } from '../../src/kube/paths.js';
import type { Node, Pod } from '../../src/kube/types.js';
import { startAgent, TestAgent } from '../support/agent.js';
import { startControlPlane } from '../support/control-plane.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { controlPlane, suite } from '../support/suite.js';
import { waitForValue } from '../support/wait.js';

const test = suite('memory limits', 'busybox', ...controlPlane);

// Each of the three takes one of the agent's ten-second periods, so they share it.
test('a running node follows its cgroup, evicts a pod that overfills a volume, and keeps its name', async (t) => {
  const plane = await startControlPlane();
  t.teardown(() => plane.close());
  const flags = ['--kubeconfig', plane.node('resized').kubeconfig, '--node-name', 'resized'];
  const cgroup = ownCgroup('/resized');
  const memory = cgroup?.folders.memory ?? '';
  mkdirSync(memory);
  const limitTo = (bytes: number) =>
    writeFileSync(join(memory, cgroup?.version === 1 ? 'memory.limit_in_bytes' : 'memory.max'), String(bytes));
  limitTo(2 ** 29);
  const agent = await startAgent([...flags, '--cgroup-parent', '/resized']);
  t.teardown(() => agent.stop());
  const status = async () => (await plane.client.get<Node>(apiPath('v1', 'nodes', undefined, 'resized'))).status;
  t.like(await status(), { capacity: { memory: '512Mi' }, allocatable: { memory: '412Mi' } });

  limitTo(2 ** 30);
  const rival = new TestAgent(flags).launch();
  await agent.cli('image', 'load', '-i', archiveFile({ 'busybox:1': busyboxImage() }));
  const pods = apiPath('v1', 'pods', 'default');
  const command = ['sh', '-c', 'head -c 2000000 /dev/zero >/scratch/file; sleep 600'];
  const containers = [
    { name: 'main', image: 'busybox:1', command, volumeMounts: [{ name: 'scratch', mountPath: '/scratch' }] },
  ];
  const volumes = [{ name: 'scratch', emptyDir: { sizeLimit: '1Mi' } }];
  await plane.client.create(pods, { metadata: { name: 'full' }, spec: { nodeName: 'resized', containers, volumes } });

  await waitForValue(async () => (await status())?.allocatable?.memory, '924Mi', { everyMs: 200 });
  const pod = async () => (await plane.client.get<Pod>(`${pods}/full`)).status;
  await waitForValue(async () => (await pod())?.phase, 'Failed', { everyMs: 200 });
  t.like(await pod(), { reason: 'Evicted', message: 'Usage of EmptyDir volume "scratch" exceeds the limit "1Mi". ' });
  t.is(await rival.exited(), 1);
  t.regex(rival.output(), new RegExp(`^agent: the node name resized is in use by .*process ${agent.pid}`, 'm'));
});
