import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  chownSync,
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import test from 'ava';
import { execa } from 'execa';
import { hasPublished, OutputClash, publishOutputs, withdrawOutputs } from '../../../src/seal/data/publish.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';
import { suite } from '../../support/suite.js';
import { file, range } from '../receipts/support.js';
import { dataScene, readTree } from './support.js';

const OUTPUTS = { 'a.csv': 'first', 'job/b.csv': 'second', 'model.bin': 'newer' };
const BEFORE = { 'in.csv': 'owned', 'model.bin': 'older' };
const AFTER = { 'in.csv': 'owned', job: '/', ...OUTPUTS };
const DIGESTS = Object.entries(OUTPUTS).map(([name, content]) => file(`data/${name}`, content));
const byName = (files) => files.toSorted((a, b) => a.name.localeCompare(b.name));

/** A task that makes a file, a folder, and a newer version of what an earlier pod of its name made. */
async function restartedTask(root?: string) {
  const scene = dataScene({ 'in.csv': 'owned' }, root);
  await publishOutputs(scene.task({ 'model.bin': 'older' }).options);
  return { ...scene, ...scene.task(OUTPUTS) };
}

/** Returns whether the publisher came to that step. */
async function killAtStep({ root, options }, step: number): Promise<boolean> {
  const program = fileURLToPath(new URL('publisher.js', import.meta.url));
  const args = [program, JSON.stringify(options), join(root, 'record'), String(step)];
  const { signal, stderr } = await execa(process.execPath, args, { reject: false });
  if (stderr) throw new Error(stderr);
  return signal === 'SIGKILL';
}

test('a kill at any step leaves each file whole or absent, and the next agent publishes or withdraws all', async (t) => {
  let partial = 0;
  for (let step = 1; ; step++) {
    const task = await restartedTask();
    if (!(await killAtStep(task, step))) break;
    const left = readTree(task.folder);
    for (const [path, content] of Object.entries(left)) t.true([BEFORE[path], AFTER[path]].includes(content), path);
    t.truthy(left['model.bin']);
    if (existsSync(join(task.root, 'record'))) t.deepEqual(left, AFTER);
    if (left['a.csv'] && left['model.bin'] === 'older') partial++;

    if (!hasPublished(task.options.manifest) && step % 2 === 0) {
      await withdrawOutputs(task.options);
      // A folder that has been given to the owner stays.
      const { job: _, ...files } = readTree(task.folder);
      t.deepEqual(files, BEFORE, `step ${step}`);
    }
    await publishOutputs(task.options);
    t.deepEqual(readTree(task.folder), AFTER, `step ${step}`);
    t.deepEqual(task.records.map(byName), [DIGESTS], `step ${step}`);
    t.is(statSync(join(task.folder, 'job')).mode & 0o1777, statSync(join(task.kept, 'job')).mode & 0o775);
  }
  t.true(partial > 1);
});

test('outputs that the owner has since moved or replaced are not published again', async (t) => {
  const { folder, kept, options, records } = await restartedTask();
  const copy = temporaryFolder();
  cpSync(kept, copy, { recursive: true });
  await publishOutputs(options);
  // As if the agent had died before it removed the private names.
  cpSync(copy, kept, { recursive: true });
  rmSync(join(folder, 'job'), { recursive: true });
  writeFileSync(join(folder, 'a.csv'), 'edited');
  await publishOutputs(options);
  rmSync(options.views[0].staging, { recursive: true });
  await publishOutputs(options);
  t.deepEqual(readTree(folder), { 'a.csv': 'edited', 'in.csv': 'owned', 'model.bin': 'newer' });
  t.deepEqual(records.map(byName), [DIGESTS, DIGESTS, DIGESTS]);
});

for (const [title, arrange, path] of [
  ["the owner's file", (folder) => writeFiles(folder, { 'job/b.csv': 'owned' }), 'job/b.csv'],
  ['a folder', (folder) => writeFiles(folder, { 'a.csv/x': 'owned' }), 'a.csv'],
  ['a file where it has a folder', (folder) => writeFiles(folder, { job: 'owned' }), 'job'],
  ['a link to a folder', (folder) => symlinkSync(temporaryFolder(), join(folder, 'job')), 'job'],
  ['its earlier output that the owner edited', (folder) => writeFiles(folder, { 'model.bin': 'edited' }), 'model.bin'],
] as const) {
  test(`a clash with ${title} publishes nothing, and keeps every output`, async (t) => {
    const { folder, kept, options, records } = await restartedTask();
    arrange(folder);
    const before = readTree(folder);
    t.like(await t.throwsAsync(publishOutputs(options), { instanceOf: OutputClash }), { path: `data/${path}` });
    t.deepEqual([readTree(folder), readTree(kept), records], [before, { job: '/', ...OUTPUTS }, []]);
  });
}

test('of two tasks that end together with one name for their outputs, one is published whole', async (t) => {
  const { folder, task } = dataScene();
  const tasks = ['x', 'y'].map((name) => task({ [name]: name, shared: name }, name));
  const results = await Promise.allSettled(tasks.map(({ options }) => publishOutputs(options)));
  t.deepEqual(results.map(({ status }) => status).sort(), ['fulfilled', 'rejected']);
  const winner = results[0].status === 'fulfilled' ? 'x' : 'y';
  t.deepEqual(readTree(folder), { shared: winner, [winner]: winner });
});

test('an input that was copied but not changed is no output', async (t) => {
  const { folder, task } = dataScene({ 'in.csv': 'owned' });
  const { ino } = statSync(join(folder, 'in.csv'));
  const { options, records } = task({ 'in.csv': 'owned' });
  await publishOutputs(options);
  t.deepEqual([records, statSync(join(folder, 'in.csv')).ino], [[[]], ino]);
});

test('links and pipes stay private, and odd names and modes do not stop the rest', async (t) => {
  const { folder, task } = dataScene();
  const { options, kept } = task({ tool: 'x', 'closed/file': 'y', '.skiff-outputs/z': 'z' });
  symlinkSync('/etc/passwd', join(kept, 'link'));
  execFileSync('mkfifo', [join(kept, 'pipe')]);
  const latin1 = (parent: string) => Buffer.from(`${parent}/caf\xe9`, 'latin1');
  writeFileSync(latin1(kept), 'bytes');
  chmodSync(join(kept, 'tool'), 0o6777);
  for (const path of ['closed/file', 'closed']) chmodSync(join(kept, path), 0);
  t.deepEqual((await publishOutputs(options)).sort(), ['data/.skiff-outputs', 'data/link', 'data/pipe']);
  t.deepEqual(readdirSync(folder).sort(), ['caf\uFFFD', 'closed', 'tool']);
  t.is(readFileSync(latin1(folder), 'utf8'), 'bytes');
  const modes = ['tool', 'closed', 'closed/file'].map((path) => statSync(join(folder, path)).mode & 0o7777);
  t.deepEqual(modes, [0o775, 0o700, 0o600]);
});

test('after a restart of the machine, outputs that were never flushed are not published', async (t) => {
  const { folder, options } = await restartedTask();
  t.like(await t.throwsAsync(publishOutputs({ ...options, hasRebooted: true })), { reason: 'OutputsLost' });
  t.deepEqual(readTree(folder), BEFORE);
});

suite('root')("many outputs in many folders all get the data's owner", async (t) => {
  const { folder, task } = dataScene();
  chownSync(folder, 1234, 4321);
  const { options, records } = task(Object.fromEntries(range(1, 70).map((n) => [`${n}/part`, `${n}`])));
  await publishOutputs(options);
  const owners = Object.keys(readTree(folder)).map((path) => statSync(join(folder, path)));
  t.deepEqual([...new Set(owners.map(({ uid, gid }) => `${uid}:${gid}`))], ['1234:4321']);
  t.is(owners.length, 140);
  t.deepEqual(byName(records[0]), byName(range(1, 70).map((n) => file(`data/${n}/part`, `${n}`))));
});

suite('root')('a disk that fills at any step gets all of the outputs or none, and loses none', async (t) => {
  // On tmpfs, each further name of a file takes an inode, so room can be given one step at a time.
  const disk = temporaryFolder();
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'nr_inodes=64', 'small', disk]);
  t.teardown(() => execFileSync('umount', ['--lazy', disk]));
  const { folder, kept, options, records } = await restartedTask(disk);
  const fill = () => range(1, 64).map((n) => writeFileSync(join(disk, `filler-${n}`), ''));
  t.throws(fill, { code: 'ENOSPC' });
  const seen = [];
  while (
    await publishOutputs(options).then(
      () => false,
      (error) => t.regex(error.message, /ENOSPC/),
    )
  ) {
    const tree = readTree(folder);
    seen.push(tree['a.csv'] ? 'all' : 'none');
    t.deepEqual([tree, readTree(kept)], [tree['a.csv'] ? AFTER : BEFORE, { job: '/', ...OUTPUTS }]);
    rmSync(join(disk, `filler-${seen.length}`));
  }
  t.true(seen.filter((each) => each === 'none').length >= 5, seen.join());
  t.deepEqual([readTree(folder), records.map(byName)], [AFTER, [DIGESTS]]);
  t.is(readFileSync(options.ledger, 'utf8').trim().split('\n').length, 4);
});
