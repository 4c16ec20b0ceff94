import { renameSync } from 'node:fs';
import { runCommand, TestAgent } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';
import { createRepository } from '../support/git.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { Platform } from '../support/platform.js';
import { suite } from '../support/suite.js';
import { waitFor, waitForValue } from '../support/wait.js';

const test = suite('root', 'git', 'busybox');

const pod = (name: string, word: string) => ({
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name },
  spec: {
    terminationGracePeriodSeconds: 1,
    containers: [{ name: 'main', image: 'busybox:1', command: ['sh', '-c', `echo ${word}; exec sleep 3600`] }],
  },
});

test('a node that stands alone follows a branch', async (t) => {
  const remote = await createRepository();
  const push = (files: Parameters<typeof remote.push>[0]) => remote.push(files, 'refs/heads/-site;$(id)');
  await push({
    'pods/a.yaml': pod('a', 'first'),
    'pods/more/b.yaml': pod('b', 'other'),
    'c.yaml': pod('c', 'outside'),
  });
  const flags = ['--git-url', remote.url, '--git-branch=-site;$(id)', '--git-path=pods', '--git-poll-interval=200ms'];
  const agent = new TestAgent(flags);
  t.teardown(() => agent.stop('SIGINT'));
  await agent.cli('image', 'load', '-i', archiveFile({ 'busybox:1': busyboxImage() }));
  await agent.start();

  const pods = async (): Promise<any[]> => agent.control.json('/pods');
  const running = async () =>
    (await pods())
      .map((view) => `${view.pod.metadata.name} ${view.status.phase}`)
      .sort()
      .join();
  const containerOf = async (name: string): Promise<string> =>
    (await pods()).find((view) => view.pod.metadata.name === name).status.containerStatuses[0].containerID;
  const logOf = async (name: string) => (await agent.cli('logs', name)).stdout;
  const noteOn = (commit: string) => remote.git('notes', '--ref=choerodon', 'show', commit).then(JSON.parse);

  await waitForValue(running, 'a Running,b Running');
  await waitForValue(() => logOf('a'), 'first');
  const other = await containerOf('b');

  await push({ 'pods/a.yaml': pod('a', 'second') });
  await waitForValue(() => logOf('a'), 'second');
  await waitForValue(running, 'a Running,b Running');
  const second = await containerOf('a');

  const broken = await push({
    'pods/a.yaml': 'kind: Pod\nspec: [',
    'pods/more/b.yaml': null,
    'pods/d.yaml': pod('d', 'new'),
  });
  await waitForValue(running, 'a Running,b Running,d Running');
  await waitForValue(async () => (await noteOn(broken)).errors.map(({ path }) => path), ['pods/a.yaml']);
  t.regex(String((await agent.cli('status')).stdout), /gitops.*pods\/a\.yaml:2:/);

  renameSync(remote.url, `${remote.url}.away`);
  await agent.restart('SIGKILL');
  await waitForValue(running, 'a Running,b Running,d Running');
  t.deepEqual([await containerOf('a'), await containerOf('b')], [second, other]);
  renameSync(`${remote.url}.away`, remote.url);

  const mended = await push({ 'pods/a.yaml': pod('a', 'second') });
  await waitForValue(running, 'a Running,d Running');
  t.is(await containerOf('a'), second);
  await waitForValue(() => remote.git('rev-parse', 'agent-sync^{}'), mended);
});

test("the node's own credential is never used to deploy", async (t) => {
  const { exitCode, stderr } = await runCommand(['run', '--api-server=http://127.0.0.1:1', '--git-url=remote.git']);
  t.is(exitCode, 2);
  t.regex(String(stderr), /needs --deploy-kubeconfig/);
});

test('a secret that would leak is neither used nor shown', async (t) => {
  const platform = await Platform.start();
  t.teardown(() => platform.close());
  const { host, port } = new URL(platform.url);
  // This address reaches the stand-in, but does not count as loopback.
  const flags = [`--connect=ws://0.0.0.0:${port}/?token=hunter2`];
  const agent = new TestAgent(flags, { env: { SKIFF_GIT_URL: `htps://bot:hunter2@${host}/a` } });
  t.teardown(() => agent.stop('SIGINT'));
  await agent.start();
  const status = async () => String((await agent.cli('status', '--json')).stdout);
  await waitFor('both refusals', async () => {
    const text = await status();
    return text.includes('the git URL is malformed') && text.includes("the link's token would be sent unencrypted");
  });
  t.notRegex(await status(), /hunter2/);

  const config = JSON.stringify({ log: { remote: { url: `http://bot:hunter2@${host}/` } } });
  const { stderr } = await runCommand(['config', 'check', '--config', `${temporaryFolder({ config })}/config`]);
  t.regex(String(stderr), /log.remote.url must be a URL that starts with https:.* no login$/);
});
