// What the process runtime makes of its folder, and of a machine that is short of something, when it is opened.
import { execFileSync } from 'node:child_process';
import { appendFileSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import { createLayout } from '../../../src/host/layout.js';
import { openProcessRuntime } from '../../../src/runtime/process/open.js';
import { TestAgent } from '../../support/agent.js';
import { temporaryFolder } from '../../support/folders.js';
import { archiveFile, busyboxImage, openTestStore } from '../../support/images.js';
import { leftovers, NOTHING_LEFT } from '../../support/leaks.js';
import { suite } from '../../support/suite.js';
import { waitForValue } from '../../support/wait.js';
import { IDLE, TestPod } from '../contract/pod.js';

const test = suite('root', 'busybox');

async function scene(t, root = temporaryFolder()) {
  const layout = createLayout(root);
  const images = await openTestStore({ folder: layout.images });
  t.teardown(() => images.close());
  await images.load(archiveFile({ busybox: busyboxImage() }));
  const logRotation = { maxBytes: 0, maxFiles: 1 };
  const open = async () => {
    const runtime = await openProcessRuntime({
      layout,
      images,
      isolation: 'auto',
      logRotation,
      log: pino({ enabled: false }),
    });
    t.teardown(() => runtime.close());
    return runtime;
  };
  return { layout, open };
}

function smallDisk() {
  const folder = temporaryFolder();
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=16m', 'small', folder]);
  const filler = join(folder, 'filler');
  const fill = (t) => t.throws(() => appendFileSync(filler, Buffer.alloc(16 << 20)), { code: 'ENOSPC' });
  return { root: join(folder, 'root'), fill, free: () => rmSync(filler) };
}

function editRecord(folder: string, edit: (record) => void) {
  const record = JSON.parse(readFileSync(join(folder, 'record.json'), 'utf8'));
  edit(record);
  writeFileSync(join(folder, 'record.json'), JSON.stringify(record));
}

for (const clock of ['goes on', 'was set back']) {
  test(`a failed creation that shares a name with a running one is removed, if the clock ${clock}`, async (t) => {
    const { layout, open } = await scene(t);
    const first = await open();
    const pod = await TestPod.run(first, 'busybox');
    const running = await pod.start(IDLE, { name: 'task' });
    const abandoned = await pod.create(IDLE, { name: 'task', attempt: 1 });
    const unused = await first.runSandbox({ ...pod.config, attempt: 1 });
    await first.close();
    const createdAt = Date.now() + (clock === 'goes on' ? -60_000 : 60_000);
    const asTwin = (record) => Object.assign(record.description ?? record, { attempt: 0, createdAt });
    editRecord(join(layout.runtime, 'containers', abandoned), asTwin);
    editRecord(join(layout.runtime, 'sandboxes', unused.id), asTwin);

    const second = await open();
    t.like(await second.listContainers(), { length: 1, 0: { id: running, state: { is: 'running' } } });
    t.like(await second.listSandboxes(), { length: 1, 0: { id: pod.sandbox.id, ready: true } });
    await second.removeSandbox(pod.sandbox.id);
    await waitForValue(() => leftovers(layout.root), NOTHING_LEFT);
  });
}

test('a failed creation that has outlasted its sandbox is removed', async (t) => {
  const { layout, open } = await scene(t);
  const first = await open();
  const pod = await TestPod.run(first, 'busybox');
  const abandoned = await pod.create(IDLE);
  await first.close();
  editRecord(join(layout.runtime, 'containers', abandoned), ({ description }) => {
    description.sandboxId = 'removed';
  });

  const second = await open();
  t.deepEqual(await second.listContainers(), []);
  await second.removeSandbox(pod.sandbox.id);
  await waitForValue(() => leftovers(layout.root), NOTHING_LEFT);
});

test('on a full disk the runtime keeps its isolation, finds its pods and can remove them', async (t) => {
  const disk = smallDisk();
  const { layout, open } = await scene(t, disk.root);
  const first = await open();
  const pod = await TestPod.run(first, 'busybox');
  const id = await pod.start(IDLE);
  const info = await first.info();
  await first.close();
  disk.fill(t);

  const second = await open();
  t.deepEqual(await second.info(), info);
  t.like(await second.listContainers(), [{ id, state: { is: 'running' } }]);
  await second.removeSandbox(pod.sandbox.id);
  await waitForValue(() => leftovers(layout.root), NOTHING_LEFT);
});

test('an agent that has chosen no isolation waits out a full disk, and says so', async (t) => {
  const disk = smallDisk();
  const agent = new TestAgent([], { root: disk.root });
  t.teardown(() => agent.stop());
  await agent.start();
  await agent.stop();
  const choice = join(createLayout(disk.root).runtime, 'isolation.json');
  renameSync(choice, `${choice}.before`);
  disk.fill(t);

  await agent
    .launch()
    .waitUntil('its complaint', () => /cannot try the namespaces isolation: ENOSPC/.test(agent.output()));
  disk.free();
  await agent.waitUntil('it to be ready', async () => (await agent.status()).ready);
  t.is(readFileSync(choice, 'utf8'), readFileSync(`${choice}.before`, 'utf8'));
});

test('a sysctl that forbids namespaces is not taken for a full disk', async (t) => {
  const forbid = 'echo 0 >/proc/sys/user/max_mnt_namespaces && exec "$@"';
  const agent = new TestAgent(['--isolation', 'namespaces'], {
    launcher: ['unshare', '-Urm', 'sh', '-c', forbid, '-'],
  });
  t.is(await agent.launch().exited(), 1);
  t.regex(agent.output(), /No container can be isolated.*the limit in \/proc\/sys\/user allows no more/);
});
