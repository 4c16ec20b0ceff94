import { cpSync, readFileSync } from 'node:fs';
import test from 'ava';
import { execa } from 'execa';
import { packageFile } from '../../src/host/package.js';
import { runCommand } from '../support/agent.js';
import { writeFiles } from '../support/folders.js';
import { waitFor } from '../support/wait.js';

const systemctl = (...args: string[]) => execa('systemctl', args);
const slowly = { seconds: 600, everyMs: 2000 };

async function running() {
  const [pod] = JSON.parse((await runCommand(['pods', '--json'])).stdout);
  const [container] = pod.status.containerStatuses;
  return container.state.running && { id: container.containerID, restarts: container.restartCount };
}

test('with the example units, a pod keeps running, within its limit, through a restart and a crash of the service', async (t) => {
  const container = {
    name: 'c',
    image: 'machine',
    command: ['sleep', '86400'],
    resources: { limits: { memory: '64Mi' } },
  };
  writeFiles('/etc/skiff', {
    'skiff.yaml': JSON.stringify({
      node: { ip: '127.0.0.1' },
      pods: { manifests: '/etc/skiff/pods' },
      images: { builtin: [{ name: 'machine' }] },
    }),
    'pods/pod.json': JSON.stringify({
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { name: 'p' },
      spec: { containers: [container] },
    }),
  });
  cpSync(packageFile('examples/systemd'), '/etc/systemd/system', { recursive: true });
  await systemctl('daemon-reload');
  await systemctl('start', 'skiff');
  const before = await waitFor('the pod', running, slowly);

  await systemctl('restart', 'skiff');
  t.deepEqual(await waitFor('the pod', running, slowly), before);

  const mainPid = async () => (await systemctl('show', '--value', '-p', 'MainPID', 'skiff')).stdout;
  const crashed = await mainPid();
  process.kill(Number(crashed), 'SIGKILL');
  await waitFor('a new agent', async () => ![crashed, '0'].includes(await mainPid()), slowly);
  t.deepEqual(await waitFor('the pod', running, slowly), before);

  t.is((await runCommand(['exec', 'p', '--', 'cat', '/sys/fs/cgroup/memory.max'])).stdout, String(64 * 1024 * 1024));
  t.regex(readFileSync(`/proc/${await mainPid()}/cgroup`, 'utf8'), /skiff\.service/);
});
