// The whole agent on a runtime that misbehaves.
import { status } from '@grpc/grpc-js';
import test, { type ExecutionContext } from 'ava';
import type { PodView } from '../../../src/pod-api/runner.js';
import { TestAgent } from '../../support/agent.js';
import { FakeCri, grpcError } from '../../support/fake-cri.js';
import { temporaryFolder } from '../../support/folders.js';
import { nodeIp } from '../../support/suite.js';
import { waitFor, waitForValue } from '../../support/wait.js';

/** Runs a pod of each name. Only one named `service` may restart. */
function launch(t: ExecutionContext, cri: FakeCri, ...names: string[]) {
  const manifestOf = (name: string) => ({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name },
    spec: { restartPolicy: name === 'service' ? 'Always' : 'Never', containers: [{ name, image: 'app:1' }] },
  });
  const manifests = temporaryFolder(
    Object.fromEntries(names.map((name) => [`${name}.json`, JSON.stringify(manifestOf(name))])),
  );
  const flags = [
    '--runtime',
    'containerd',
    '--containerd',
    cri.endpoint,
    '--manifests',
    manifests,
    '--node-ip',
    nodeIp,
  ];
  const agent = new TestAgent(flags).launch();
  t.teardown(() => agent.stop('SIGKILL').then(() => cri.stop()));
  const idOf = (name: string) => [...cri.containers.values()].find(({ metadata }) => metadata.name === name)?.id;
  const untilPhase = (name: string, phase: string) =>
    agent.waitUntil(`${name} to be ${phase}`, async () => {
      const views = await agent.control.json<PodView[]>('/pods');
      return views.some(({ pod, status }) => pod.metadata.name.startsWith(name) && status.phase === phase);
    });
  const waitingMessage = async () =>
    (await agent.control.json<PodView[]>('/pods'))[0]?.status.containerStatuses?.[0]?.state.waiting?.message;
  return { agent, idOf, untilPhase, waitingMessage };
}

test('a task whose creation and start both outlast their deadlines runs exactly once', async (t) => {
  const cri = await new FakeCri().start();
  const timedOut = grpcError(status.DEADLINE_EXCEEDED, 'context deadline exceeded');
  let finish: (() => unknown) | undefined;
  cri.intercept.CreateContainer = (_, proceed) => {
    if (finish) throw grpcError(status.UNKNOWN, 'failed to reserve container name "task": name is reserved');
    finish = proceed;
    throw timedOut;
  };
  cri.intercept.StartContainer = (_, proceed) => {
    proceed();
    throw timedOut;
  };
  const { agent, idOf, untilPhase } = launch(t, cri, 'task');
  await agent.waitUntil('a second try', () => cri.count('CreateContainer') > 1);
  finish?.();
  await untilPhase('task', 'Running');
  cri.exit(idOf('task'), 0, 'Completed');
  cri.publish('exit', idOf('task'));
  await untilPhase('task', 'Succeeded');
  t.deepEqual([cri.count('RunPodSandbox'), cri.count('StartContainer')], [1, 1]);
});

// containerd then applies its default where AppArmor is enabled. Asked for by name, the default fails where it is not.
test('for a pod that names no AppArmor profile, none is sent', async (t) => {
  const cri = await new FakeCri().start();
  await launch(t, cri, 'task').untilPhase('task', 'Running');
  const [{ linux }] = cri.containers.values();
  t.like(linux.securityContext, { apparmor: null, apparmorProfile: '' });
});

test('a pod that waits for its dead sandbox to go says so, and not why the sandbox died', async (t) => {
  const cri = await new FakeCri().start();
  cri.intercept.RunPodSandbox = (_, proceed) => {
    delete cri.intercept.RunPodSandbox;
    proceed();
    for (const sandbox of cri.sandboxes.values()) sandbox.state = 'SANDBOX_NOTREADY';
    throw grpcError(status.UNAVAILABLE, 'Connection dropped');
  };
  cri.intercept.RemovePodSandbox = () => {
    throw grpcError(status.UNKNOWN, 'failed to destroy network');
  };
  const { untilPhase, waitingMessage } = launch(t, cri, 'task');
  await waitForValue(waitingMessage, 'failed to destroy network');
  delete cri.intercept.RemovePodSandbox;
  await untilPhase('task', 'Running');
  t.deepEqual([cri.count('RunPodSandbox'), cri.count('StartContainer')], [2, 1]);
});

test('calls on sandboxes that took effect though they failed are not blamed for a later wait', async (t) => {
  const cri = await new FakeCri().start();
  const loseAnswer = (_: unknown, proceed: () => unknown) => {
    proceed();
    if (cri.count('RunPodSandbox') === 1) for (const made of cri.sandboxes.values()) made.state = 'SANDBOX_NOTREADY';
    throw grpcError(status.UNAVAILABLE, 'Connection dropped');
  };
  cri.intercept.RunPodSandbox = loseAnswer;
  cri.intercept.RemovePodSandbox = loseAnswer;
  cri.intercept.CreateContainer = () => new Promise(() => {});
  const { agent, waitingMessage } = launch(t, cri, 'task');
  await agent.waitUntil('a container to be asked for', () => cri.count('CreateContainer') > 0);
  await waitForValue(waitingMessage, undefined);
  t.deepEqual([cri.count('RunPodSandbox'), cri.count('RemovePodSandbox')], [2, 1]);
});

test('a start that took effect though it failed is not blamed for a later back-off', async (t) => {
  const cri = await new FakeCri().start();
  cri.intercept.StartContainer = (_, proceed) => {
    proceed();
    throw grpcError(status.UNAVAILABLE, 'Connection dropped');
  };
  const { agent, idOf, waitingMessage } = launch(t, cri, 'service');
  const statusOf = async () => (await agent.control.json<PodView[]>('/pods'))[0].status.containerStatuses[0];
  // The first restart has no back-off.
  for (const restarts of [0, 1]) {
    await agent.waitUntil('a run', async () => {
      const { restartCount, state } = await statusOf();
      return restartCount === restarts && state.running;
    });
    cri.exit(idOf('service'), 1);
    cri.publish('exit', idOf('service'));
  }
  t.regex(await waitFor('a reason', waitingMessage), /^back-off /);
});

test('the agent is ready only while the runtime answers, and one pod that hangs does not change that', async (t) => {
  const cri = new FakeCri();
  const { agent, idOf, untilPhase } = launch(t, cri, 'stuck', 'fine');
  const untilReady = (ready: boolean) =>
    agent.waitUntil(`ready to be ${ready}`, async () => (await agent.status()).ready === ready);
  await agent.waitUntil('the cause', () => agent.output().includes(`${cri.endpoint} is not available`));
  await untilReady(false);

  cri.intercept.ContainerStatus = ({ containerId }, proceed) =>
    containerId === idOf('stuck') ? new Promise(() => {}) : proceed();
  await cri.start();
  await untilPhase('fine', 'Running');
  await untilReady(true);

  cri.stop();
  await untilReady(false);
  delete cri.intercept.ContainerStatus;
  await cri.start();
  await untilReady(true);
  await untilPhase('stuck', 'Running');
  t.deepEqual([cri.count('RunPodSandbox'), cri.count('CreateContainer'), cri.count('StartContainer')], [2, 2, 2]);
});
