// From a run's end to its receipt.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { createLayout } from '../../../src/host/layout.js';
import { sha256 } from '../../../src/host/sha256.js';
import { listPendingRuns, ReceiptQueue } from '../../../src/seal/receipts/queue.js';
import { RunRecorder } from '../../../src/seal/receipts/recorder.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';
import { suite } from '../../support/suite.js';
import { waitFor, waitForValue } from '../../support/wait.js';
import { TestNode } from './support.js';

const toRun = (attempt: number, startedAt = Date.now()) =>
  ({
    id: `id-${attempt}`,
    attempt,
    image: 'app',
    imageRef: '',
    startedAt,
    end: { exitCode: 1, finishedAt: startedAt },
  }) as any;

function recorderScene(t, data: Record<string, string | Uint8Array> = {}) {
  const node = new TestNode();
  const root = temporaryFolder(data);
  const warnings: string[] = [];
  const states = new Map<string, Record<string, unknown>>();
  const openQueue = () =>
    new ReceiptQueue(node.paths, node.log, { warn: (text) => warnings.push(text) } as any, () => {});
  let queue = openQueue();
  t.teardown(() => queue.close(0).then(() => node.log.close()));
  return {
    node,
    root,
    warnings,
    /** As a new agent has it, which finds what the pod's checkpoint holds. */
    attach(uid = 'uid') {
      const state = states.get(uid) ?? {};
      states.set(uid, state);
      const pod = {
        getPod: () => ({ metadata: { namespace: 'bob', name: 'app', uid } }),
        isDeleted: () => false,
        loadState: (key) => state[key],
        saveState: (key, value) => Object.assign(state, { [key]: value }),
      };
      return new RunRecorder(pod as any, queue, createLayout(node.root));
    },
    stop: () => queue.close(0),
    start() {
      queue = openQueue();
    },
    async read() {
      await waitForValue(() => listPendingRuns(node.paths), []);
      return node.read((reader) => [...reader.readAll()].map(({ statement }) => statement.predicate));
    },
  };
}

const isolation = { runtime: 'process', mechanisms: [], notEnforced: [] };
const known = (more = {}) => ({ outputs: [], unpublished: [], peers: [], refused: [], isolation, ...more });
const reading = (root: string) => known({ inputs: { root, opened: [], granted: ['.'] } });
const failed = (run = toRun(0)) => ({ phase: 'Failed' as const, runs: { app: run } });

test('a delayed receipt names the files that were there when the run ended', async (t) => {
  const scene = recorderScene(t, { gone: 'a', edited: 'b', '.skiff-outputs/other': 'c' });
  symlinkSync('/etc', join(scene.root, 'link'));
  const staging = temporaryFolder({ 'mount-point': '' });
  const unpublished = [{ root: staging, paths: ['.'], prefix: 'data', except: ['data/mount-point'] }];
  await scene.stop();
  await scene.attach().recordEnd(failed(), { ...reading(scene.root), unpublished });
  for (const path of [staging, join(scene.root, 'gone')]) rmSync(path, { recursive: true });
  writeFiles(scene.root, { edited: 'new', later: 'd' });
  scene.start();
  const [{ inputs, unhashed }] = await scene.read();
  t.deepEqual(inputs, [
    { name: 'edited', access: 'granted', digest: { sha256: sha256('new') }, size: 3, changed: true },
    { name: 'gone', access: 'granted', error: 'ENOENT' },
  ]);
  t.is(unhashed, undefined);
});

test('a file is marked as changed though the runtime noted the start only afterwards', async (t) => {
  const createdAt = Date.now();
  const scene = recorderScene(t, { db: 'written by the task' });
  await scene.attach().recordEnd(failed({ ...toRun(0, createdAt + 60_000), createdAt }), reading(scene.root));
  t.like(await scene.read(), [{ inputs: [{ name: 'db', changed: true }] }]);
});

test('each run and each byte is in one receipt, however often the agent starts again', async (t) => {
  const scene = recorderScene(t);
  const counted = (bytesSent: number, count: number) =>
    known({
      peers: [{ destination: 'peer:80', connections: 1, bytesSent, bytesReceived: 0 }],
      refused: [{ kind: 'dns', target: 'other', count }],
    });
  const broken = scene.attach();
  // The first agent gets no further than the checkpoint.
  rmSync(scene.node.paths.pending, { recursive: true });
  await t.throwsAsync(broken.recordRestart('app', toRun(0), async () => counted(10, 1)));
  mkdirSync(scene.node.paths.pending);
  for (const total of [11, 12]) await scene.attach().recordRestart('app', toRun(0), async () => counted(total, 1));
  await scene.attach().recordRestart('app', toRun(1), async () => counted(30, 1));
  await scene.read();
  // The pod ends before `app` has started again.
  const outcome = { phase: 'Failed' as const, runs: { app: toRun(1), sidecar: toRun(0) } };
  for (const _ of [1, 2]) {
    await scene.attach().recordEnd(outcome, counted(35, 4));
    await scene.read();
  }
  const receipts = (await scene.read()).sort((a, b) => a.run.localeCompare(b.run));
  t.deepEqual(
    receipts.map(({ run, containers, peers, refused }) => [
      run,
      containers.map(({ name }) => name),
      peers[0].bytesSent,
      refused[0]?.count,
    ]),
    [
      ['uid', ['sidecar'], 5, 3],
      ['uid/app/0', ['app'], 10, 1],
      ['uid/app/1', ['app'], 20, undefined],
    ],
  );
});

test.serial('a large input is read once, however many tasks had it', async (t) => {
  const content = Buffer.alloc(32 << 20, 'row');
  const scene = recorderScene(t, { large: content });
  const countBytesRead = () => Number(/rchar: (\d+)/.exec(readFileSync('/proc/self/io', 'utf8'))[1]);
  const before = countBytesRead();
  for (const uids of [['a', 'b'], ['c']]) {
    await Promise.all(uids.map((uid) => scene.attach(uid).recordEnd(failed(), reading(scene.root))));
    await scene.read();
    await scene.stop();
    scene.start();
  }
  t.is(Math.floor((countBytesRead() - before) / content.length), 1);
  t.deepEqual(
    (await scene.read()).map(({ inputs }) => inputs[0].digest.sha256),
    Array(3).fill(sha256(content)),
  );
});

suite('root')('a run waits for room in the log, and then gets its receipt', async (t) => {
  const scene = recorderScene(t);
  const { segments } = scene.node.paths;
  mkdirSync(segments);
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=64k', 'small', segments]);
  t.teardown(() => execFileSync('umount', ['--lazy', segments]));
  t.throws(() => writeFileSync(join(segments, 'filler'), Buffer.alloc(1 << 20)), { code: 'ENOSPC' });
  await scene.attach().recordEnd(failed(), known());
  await waitFor('a warning', () => /a receipt is delayed: ENOSPC/.test(scene.warnings.join()));
  rmSync(join(segments, 'filler'));
  t.like(await scene.read(), [{ run: 'uid', chain: { number: 1 } }]);
  t.deepEqual(scene.node.breaks(), []);
});
