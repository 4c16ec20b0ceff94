import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { tryLock, waitForLock } from '../../src/host/locks.js';
import { bindBeneath, mountTmpfs, readMounts, removeTree } from '../../src/host/mounts.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { suite } from '../support/suite.js';

const test = suite('root');

test('removing a tree detaches its mounts, and leaves what they and its links lead to', async (t) => {
  const precious = temporaryFolder({ data: 'kept', 'inner/x': '' });
  await mountTmpfs(join(precious, 'inner'), 'size=64k');
  writeFiles(precious, { 'inner/data': 'kept too' });
  const tree = temporaryFolder({ 'a/b/file': '' });
  await bindBeneath(precious, '', join(tree, 'a/bound'));
  await bindBeneath(precious, 'data', join(tree, 'a/b/file'));
  symlinkSync(precious, join(tree, 'link'));

  await removeTree(tree);
  t.false(existsSync(tree) || readMounts().some(({ mountPoint }) => mountPoint.startsWith(tree)));
  t.deepEqual(
    ['data', 'inner/data'].map((name) => readFileSync(join(precious, name), 'utf8')),
    ['kept', 'kept too'],
  );
  await removeTree(precious);
});

test('a tree deeper than any path can name is removed', async (t) => {
  const tree = temporaryFolder();
  execFileSync(process.execPath, ['-e', 'for (let i = 0; i < 3000; i++) { fs.mkdirSync("d"); process.chdir("d"); }'], {
    cwd: tree,
  });
  await removeTree(tree);
  t.false(existsSync(tree));
});

test('a lock excludes others until it is released, unless all share it', async (t) => {
  const path = join(temporaryFolder(), 'lock');
  const readers = [await tryLock(path, { shared: true }), await tryLock(path, { shared: true })];
  t.true(readers.every(Boolean));
  t.is(await tryLock(path), undefined);
  const writer = waitForLock(path);
  for (const reader of readers) reader?.release();
  await writer;
  t.is(await tryLock(path, { shared: true }), undefined);
});
