// Whatever dies, and whenever: no task is lost, none runs twice, and nothing is left behind.
import { execFileSync } from 'node:child_process';
import { chmodSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { readIfPresent } from '../../src/host/files.js';
import { createLayout } from '../../src/host/layout.js';
import { apiPath } from '../../src/kube/paths.js';
import { sleep } from '../../src/time/timers.js';
import { startAgent } from '../support/agent.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { leftovers, NOTHING_LEFT, nativeProcesses } from '../support/leaks.js';
import { conditionOf, firstStatus, isFinished, isReady, podScene, serve, sh } from '../support/pods.js';
import { controlPlane, nodeIp, suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite('root', 'busybox', 'prlimit', ...controlPlane);
const SEED = Number(process.env.SKIFF_TEST_SEED ?? 1);
const image = 'localhost/app:1';
const onShared = { volumeMounts: [{ name: 'shared', mountPath: '/shared' }] };
let cluster;
let agent;

test.before(async () => {
  cluster = await startControlPlane();
  agent = await startAgent(['--kubeconfig', cluster.node('n').kubeconfig, '--node-name', 'n', '--node-ip', nodeIp]);
  await agent.cli('image', 'load', '-i', archiveFile({ [image]: busyboxImage() }));
});

test.after.always(async () => {
  await agent?.stop();
  await cluster?.close();
});

/** A scene whose pod can write to a folder of the machine, at /shared. */
async function sharedScene(t) {
  const scene = await podScene({ cluster, nodeName: 'n', root: agent.root, image });
  const folder = temporaryFolder();
  chmodSync(folder, 0o777);
  t.teardown(async () => {
    await cluster.kubectl(['delete', 'pods', '--all', '--all-namespaces', '--force']);
    await waitForValue(() => leftovers(agent.root), NOTHING_LEFT);
  });
  const volumes = [{ name: 'shared', hostPath: { path: folder } }];
  return {
    ...scene,
    volumes,
    run: (container, spec?) => scene.start({ ...container, ...onShared }, { volumes, ...spec }),
    read: (name: string) => readIfPresent(join(folder, name)) ?? '',
    write: (name: string) => writeFileSync(join(folder, name), ''),
  };
}

const untilTold = 'until [ -e /shared/go ]; do sleep 0.1; done';

function killKeepers(...names: string[]) {
  for (const { pid } of names.flatMap((name) => nativeProcesses(agent.root, name))) process.kill(pid, 'SIGKILL');
}

test.serial('200 tasks each run exactly once while the agent is killed at random moments', async (t) => {
  const scene = await sharedScene(t);
  const tasks = fc
    .sample(fc.record({ code: fc.nat(3), lastsMs: fc.nat(300), pauseMs: fc.nat(1500) }), {
      seed: SEED,
      numRuns: 200,
      unbiased: true,
    })
    .map((task, index) => ({ ...task, name: `task-${index}` }));
  const lifetimes = fc.sample(fc.nat(700), { seed: SEED, numRuns: 1000, unbiased: true });
  const codes = {};
  const waiting = [...tasks];

  const runTasks = async () => {
    for (let task = waiting.shift(); task; task = waiting.shift()) {
      const { name, code, lastsMs, pauseMs } = task;
      await sleep(pauseMs);
      const container = sh(`echo ${name} >> /shared/ran; usleep ${lastsMs}000; exit ${code}`, {
        name: 'c',
        image,
        ...onShared,
      });
      await scene.create('pods', name, {
        spec: { nodeName: 'n', restartPolicy: 'Never', volumes: scene.volumes, containers: [container] },
      });
      const ended = async () => {
        const pod = await cluster.client.get(scene.path('pods', name));
        return isFinished(pod) && pod;
      };
      codes[name] = firstStatus(
        await waitFor(`${name} to end`, ended, { seconds: 200, everyMs: 300 }),
      ).state.terminated.exitCode;
      await cluster.client.delete(scene.path('pods', name));
    }
  };
  let kills = 0;
  const killAgents = async () => {
    while (waiting.length > 0) {
      await sleep(lifetimes[kills++ % lifetimes.length]);
      await agent.restart('SIGKILL');
      t.timeout(240_000);
    }
  };
  await Promise.all([killAgents(), ...Array.from({ length: 16 }, runTasks)]);

  t.log(`seed ${SEED}: the agent was killed ${kills} times`);
  t.true(kills >= 5);
  t.deepEqual(scene.read('ran').trim().split('\n').sort(), tasks.map(({ name }) => name).sort());
  t.deepEqual(codes, Object.fromEntries(tasks.map(({ name, code }) => [name, code])));
  await waitForValue(() => leftovers(agent.root), NOTHING_LEFT);
});

test.serial('a restart of the agent writes nothing to a ready pod or to an unready one', async (t) => {
  const [healthy, sick] = [await sharedScene(t), await podScene({ cluster, nodeName: 'n', root: agent.root, image })];
  await healthy.run(serve('true', { readinessProbe: { exec: sh('sleep 0.5'), periodSeconds: 1, timeoutSeconds: 30 } }));
  await sick.start(serve('true', { readinessProbe: { exec: sh('false'), periodSeconds: 1 } }));
  const before = [
    await healthy.until(isReady),
    await sick.until((pod) => conditionOf(pod, 'Ready')?.message?.includes('probe failed')),
  ];

  await agent.restart('SIGKILL');
  const later = await podScene({ cluster, nodeName: 'n', root: agent.root, image });
  await later.start(sh('sleep 2'));
  await later.until(isFinished);
  t.deepEqual([await healthy.pod(), await sick.pod()], before);
});

test.serial('with the API server away, pods restart and end, and a new agent reports it all later', async (t) => {
  const [job, service] = [await sharedScene(t), await podScene({ cluster, nodeName: 'n', root: agent.root, image })];
  await job.run(sh(`${untilTold}; echo ended >> /shared/job; exit 6`));
  const crashOnce = `echo up >> /shared/service; [ -e /shared/go ] || { ${untilTold}; exit 1; }`;
  await service.start(serve(crashOnce, onShared), { volumes: job.volumes, restartPolicy: 'Always' });
  await Promise.all([job.until(isReady), service.until(isReady)]);

  await cluster.stop();
  await agent.stop('SIGKILL');
  agent.launch();
  job.write('go');
  await waitForValue(() => [job.read('job'), job.read('service')], ['ended\n', 'up\nup\n']);
  await cluster.start();

  t.is(firstStatus(await job.until(isFinished)).state.terminated.exitCode, 6);
  await service.until((pod) => isReady(pod) && firstStatus(pod).restartCount === 1);
});

test.serial(
  'a killed keeper takes its workload with it, even one that changed its user, and the pod says so',
  async (t) => {
    const scene = await sharedScene(t);
    await scene.run({ command: ['su', 'app', '-c', 'echo ran >> /shared/ran; exec sleep 86401'] });
    const isWorkload = (pid) => /^\d+$/.test(pid) && readIfPresent(`/proc/${pid}/cmdline`) === 'sleep\u000086401\0';
    await waitFor('the workload', () => readdirSync('/proc').some(isWorkload));
    killKeepers('skiff-keeper');

    const pod = await scene.until(isFinished);
    t.like(firstStatus(pod).state.terminated, { exitCode: 137, reason: 'ContainerStatusUnknown' });
    t.regex(firstStatus(pod).state.terminated.message, /keeper process was killed/);
    t.false(readdirSync('/proc').some(isWorkload));
    t.is(scene.read('ran'), 'ran\n');
  },
);

test.serial('after a reboot a task has failed, and a service starts again behind its init container', async (t) => {
  const [job, service] = [await sharedScene(t), await podScene({ cluster, nodeName: 'n', root: agent.root, image })];
  await job.run(serve('echo job >> /shared/job'));
  await service.start(serve('echo main >> /shared/service', onShared), {
    volumes: job.volumes,
    restartPolicy: 'Always',
    initContainers: [sh('echo init >> /shared/service', onShared)],
  });
  await waitForValue(() => [job.read('job'), job.read('service')], ['job\n', 'init\nmain\n']);

  await agent.stop('SIGKILL');
  for (const { folder } of nativeProcesses(agent.root, 'skiff-keeper')) {
    const file = join(folder, 'record.json');
    writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, 'utf8')), bootId: 'an earlier boot' }));
  }
  killKeepers('skiff-keeper', 'skiff-pod');
  await agent.start();

  t.regex(firstStatus(await job.until(isFinished)).state.terminated.message, /machine restarted/);
  await waitForValue(() => [job.read('job'), job.read('service')], ['job\n', 'init\nmain\ninit\nmain\n']);
  t.is(
    conditionOf(await service.until((pod) => isReady(pod) && firstStatus(pod).restartCount === 1), 'Initialized')
      .status,
    'True',
  );
});

test.serial(
  'a task whose checkpoint is lost is adopted, and one whose container is lost too does not run again',
  async (t) => {
    const scene = await sharedScene(t);
    const layout = createLayout(agent.root);
    await scene.run(serve('echo ran >> /shared/ran'));
    const before = await scene.until(isReady);
    const loseCheckpoint = async () => {
      await agent.stop('SIGKILL');
      rmSync(join(layout.pods, before.metadata.uid, 'checkpoint'));
    };

    await loseCheckpoint();
    await agent.start();
    await waitForValue(async () => (await agent.cli('exec', '-n', scene.namespace, 'p', '--', 'true')).stderr, '', {
      everyMs: 500,
    });
    t.is(firstStatus(await scene.pod()).containerID, firstStatus(before).containerID);

    await loseCheckpoint();
    const keepers = nativeProcesses(agent.root, 'skiff-keeper');
    killKeepers('skiff-keeper');
    for (const { folder } of keepers) rmSync(join(folder, 'journal'));
    await agent.start();
    t.is(firstStatus(await scene.until(isFinished)).state.terminated.reason, 'ContainerStatusUnknown');
    t.is(scene.read('ran'), 'ran\n');
  },
);

test.serial(
  'a pod deleted while the agent is down is removed without following a link out of its volume',
  async (t) => {
    const scene = await sharedScene(t);
    const precious = temporaryFolder({ data: 'kept' });
    await scene.start(
      serve(`ln -s ${precious} /s/link; mkdir /s/sealed; touch /s/sealed/f; chmod 0 /s/sealed; echo up`, {
        volumeMounts: [{ name: 's', mountPath: '/s' }],
      }),
      {
        volumes: [{ name: 's', emptyDir: {} }],
      },
    );
    await scene.untilPrinted('up');
    await agent.stop('SIGKILL');
    await scene.delete(0);
    await agent.start();

    await waitForValue(() => leftovers(agent.root), NOTHING_LEFT);
    t.is(readFileSync(join(precious, 'data'), 'utf8'), 'kept');
    t.deepEqual((await cluster.client.get(apiPath('v1', 'pods', scene.namespace))).items, []);
  },
);

test.serial('pods come and go while the agent has no descriptors, and it outlives that', async (t) => {
  const [running, refused, late] = [await sharedScene(t), await sharedScene(t), await sharedScene(t)];
  await running.run(sh(untilTold));
  await refused.run({ ...sh('true'), securityContext: { privileged: true } });
  await Promise.all([running.until(isReady), refused.until(isFinished)]);

  const { pid } = agent;
  const usual = /^Max open files +(\d+)/m.exec(readFileSync(`/proc/${pid}/limits`, 'utf8'))[1];
  const limit = (soft: string) => execFileSync('prlimit', [`--pid=${pid}`, `--nofile=${soft}:`]);
  limit('3');
  await Promise.all([refused.delete(0), running.delete(0)]);
  await late.run(sh('true'));
  await agent.waitUntil('the new pod to be held up', () => agent.output().includes(`${late.namespace}/p is Pending`));
  limit(usual);

  t.is((await late.until(isFinished)).status.phase, 'Succeeded');
});
