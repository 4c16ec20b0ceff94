// A node of the previous release, with running pods, is taken over by this one.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { TestAgent } from '../support/agent.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { firstStatus, isFinished, isReady, podScene, serve, sh } from '../support/pods.js';
import { findProgram } from '../support/programs.js';
import { controlPlane, nodeIp, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite('root', 'busybox', 'previous-agent', ...controlPlane);
const IMAGE = 'box:1';

/** Two agents on one root folder, which holds an image that the previous release has loaded. */
async function prepareNode(t, flags) {
  const program = findProgram('previous-agent');
  const before = new TestAgent(flags, { program });
  const after = new TestAgent(flags, { root: before.root });
  t.teardown(() => Promise.all([before.stop(), after.stop()]));
  const archive = archiveFile({ [IMAGE]: busyboxImage({}, [{ path: 'greeting', content: 'from the image\n' }]) });
  await execa(process.execPath, [program, '--root-dir', before.root, 'image', 'load', '-i', archive]);
  return { before, after };
}

/** A folder in which each container notes its starts, and waits for a file that tells it to go on. */
function prepareSharedFolder() {
  const path = temporaryFolder();
  return {
    volume: { name: 'shared', hostPath: { path } },
    mount: { name: 'shared', mountPath: '/shared' },
    script: (name, then) =>
      `echo started >> /shared/${name}; echo before; until [ -e /shared/${name}.go ]; do sleep 0.05; done; ${then}`,
    release: (name) => writeFiles(path, { [`${name}.go`]: '' }),
    has: (name) => existsSync(join(path, name)),
    countStarts: (name) => readFileSync(join(path, name), 'utf8').split('\n').length - 1,
  };
}

test("a cluster's pods keep running, and their logs, exec, exit codes and images work", async (t) => {
  const cluster = await startControlPlane();
  t.teardown(() => cluster.close());
  const flags = ['--kubeconfig', cluster.node('n').kubeconfig, '--node-name', 'n', '--node-ip', nodeIp];
  const { before, after } = await prepareNode(t, flags);
  const { volume, mount, script, release, has, countStarts } = prepareSharedFolder();
  const newScene = () => podScene({ cluster, nodeName: 'n', root: before.root, image: IMAGE });
  const [service, endsAfter, endsBetween, fresh] = await Promise.all(Array.from({ length: 4 }, newScene));
  await before.start();

  await service.create('secrets', 's', { stringData: { key: 'old' } });
  const volumeMounts = [mount, { name: 'secret', mountPath: '/secret' }, { name: 'work', mountPath: '/work' }];
  await service.start(serve(`echo kept > /work/file; ${script('service', 'echo after')}`, { volumeMounts }), {
    restartPolicy: 'Always',
    volumes: [volume, { name: 'secret', secret: { secretName: 's' } }, { name: 'work', emptyDir: {} }],
  });
  await endsAfter.start(sh(script('after', 'exit 7'), { volumeMounts: [mount] }), { volumes: [volume] });
  await endsBetween.start(sh(script('between', 'touch /shared/ended; exit 9'), { volumeMounts: [mount] }), {
    volumes: [volume],
  });
  await Promise.all([service, endsAfter, endsBetween].map((scene) => scene.until(isReady)));
  const { containerID, state } = firstStatus(await service.pod());

  await before.stop();
  release('between');
  await waitFor('the job to end', () => has('ended'));
  await after.start();
  release('after');
  release('service');

  for (const [scene, exitCode] of [
    [endsBetween, 9],
    [endsAfter, 7],
  ] as const) {
    await scene.until(isFinished);
    t.like(firstStatus(await scene.pod()), { restartCount: 0, state: { terminated: { exitCode } } });
  }
  const name = `${service.namespace}/p`;
  const read = async (path) => (await after.cli('exec', name, '--', 'cat', path)).stdout;
  await waitForValue(async () => (await after.cli('logs', name)).stdout, 'before\nafter');
  t.is(await read('/work/file'), 'kept');
  t.is((await after.cli('exec', name, '--', 'sh', '-c', 'exit 3')).exitCode, 3);
  await service.change('secrets', 's', { stringData: { key: 'new' } });
  await waitForValue(() => read('/secret/key'), 'new');
  t.like(firstStatus(await service.pod()), { containerID, state, restartCount: 0, ready: true });
  t.deepEqual(['service', 'after', 'between'].map(countStarts), [1, 1, 1]);

  await fresh.start(sh('cat /greeting', { imagePullPolicy: 'Never' }));
  await fresh.until(isFinished);
  t.is(await fresh.log(), 'from the image\n');

  // The new agent stops an old keeper's container, and starts the next in the old sandbox.
  await after.cli('exec', name, '--', 'kill', '1');
  await service.until((pod) => firstStatus(pod).restartCount === 1 && isReady(pod));
  await cluster.client.delete(service.path('pods', 'p'));
  await waitFor('the pod to go', async () => !(await after.cli('pods')).stdout.includes(service.namespace));
});

test("a folder's service keeps running, and its finished job does not run again", async (t) => {
  const { volume, mount, script, release, has, countStarts } = prepareSharedFolder();
  const manifest = (name, restartPolicy, container) => {
    const containers = [{ name: 'main', image: IMAGE, volumeMounts: [mount], ...container }];
    const spec = { restartPolicy, containers, volumes: [volume] };
    return JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec });
  };
  const folder = temporaryFolder({
    'service.json': manifest('service', 'Always', serve(script('service', 'echo after'))),
    'job.json': manifest('job', 'Never', sh('echo started >> /shared/job')),
  });
  const { before, after } = await prepareNode(t, ['--manifests', folder]);
  await before.start();
  await before.waitUntil('both to run', () => has('service') && has('job'));
  await before.stop();
  await after.start();

  release('service');
  await waitForValue(async () => (await after.cli('logs', 'service')).stdout, 'before\nafter');
  t.is((await after.cli('exec', 'service', '--', 'cat', '/greeting')).stdout, 'from the image');
  // A pod that was added later has run, so any second start of the others has had its time.
  writeFiles(folder, { 'later.json': manifest('later', 'Never', sh('touch /shared/later')) });
  await after.waitUntil('the later job to run', () => has('later'));
  t.deepEqual(['service', 'job'].map(countStarts), [1, 1]);
});
