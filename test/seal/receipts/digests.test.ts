import { execFileSync } from 'node:child_process';
import {
  appendFileSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  truncateSync,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import test from 'ava';
import { sha256 } from '../../../src/host/sha256.js';
import { DigestCache } from '../../../src/seal/receipts/digest-cache.js';
import { FileDigests } from '../../../src/seal/receipts/digests.js';
import { temporaryFolder } from '../../support/folders.js';
import { file } from './support.js';

const large = 'x'.repeat(8 << 20);
const countBytesRead = () => Number(/rchar: (\d+)/.exec(readFileSync('/proc/self/io', 'utf8'))[1]);

function createDigests(t, folder = temporaryFolder()) {
  const digests = new FileDigests(folder);
  t.teardown(() => digests.close());
  return digests;
}

test.serial('a file is read once, by tasks that end together and after a restart, until it changes', async (t) => {
  const [root, folder] = [temporaryFolder({ big: large }), temporaryFolder()];
  const path = join(root, 'big');
  const countReads = async (content: string) => {
    const [digests, before] = [createDigests(t, folder), countBytesRead()];
    const results = await Promise.all([digests.digest(root, ['big']), digests.digest(root, ['big'])]);
    t.deepEqual(results.flat(), [file('big', content), file('big', content)]);
    return Math.floor((countBytesRead() - before) / large.length);
  };
  utimesSync(path, 1000, 1000);
  t.is(await countReads(large), 1);
  t.is(await countReads(large), 0);
  // The same inode, size and modification time.
  writeFileSync(path, 'y', { flag: 'r+' });
  utimesSync(path, 1000, 1000);
  t.is(await countReads(`y${large.slice(1)}`), 1);
});

test('files that changed since a time are marked', async (t) => {
  const root = temporaryFolder({ kept: 'a', edited: 'b', empty: '' });
  await setTimeout(30);
  const start = Date.now();
  writeFileSync(join(root, 'edited'), 'c');
  t.deepEqual(await createDigests(t).digest(root, ['kept', 'edited', 'empty'], start), [
    file('kept', 'a'),
    { ...file('edited', 'c'), changed: true },
    file('empty', ''),
  ]);
});

test('a long read holds up no other, and gives no digest if the file changes meanwhile', async (t) => {
  const root = temporaryFolder({ huge: '', small: 'a' });
  truncateSync(join(root, 'huge'), 2 ** 40);
  const digests = createDigests(t);
  const huge = digests.digest(root, ['huge']);
  t.deepEqual(await digests.digest(root, ['small']), [file('small', 'a')]);
  appendFileSync(join(root, 'huge'), 'more');
  t.deepEqual(await huge, [{ name: 'huge', changed: true, error: 'changed while it was read' }]);

  const abandoned = t.throwsAsync(digests.digest(root, ['huge']), { message: 'hashing was stopped' });
  await digests.close();
  await abandoned;
  t.deepEqual(await digests.digest(root, ['small']), [file('small', 'a')]);
});

test('only regular files inside the folder are read', async (t) => {
  const parent = temporaryFolder({ 'data/own': 'a', 'data-private/key': 'b' });
  const root = join(parent, 'data');
  symlinkSync('own', join(root, 'alias'));
  symlinkSync('../data-private', join(root, 'link'));
  execFileSync('mkfifo', [join(root, 'pipe')]);
  const results = await createDigests(t).digest(root, ['alias', 'link/key', '../data-private/key', 'pipe', 'gone']);
  t.deepEqual(
    results.map(({ digest, error }) => digest?.sha256 ?? error),
    [sha256('a'), 'outside the folder', 'outside the folder', 'not a regular file', 'ENOENT'],
  );
});

test('a damaged record is made again, and a sweep forgets files that are gone', async (t) => {
  const [root, folder] = [temporaryFolder({ a: large, b: large }), temporaryFolder()];
  const cache = new DigestCache(folder);
  await cache.digestFiles({ root, names: ['a', 'b'] });
  for (const name of readdirSync(folder)) truncateSync(join(folder, name), 70);
  t.deepEqual(await cache.digestFiles({ root, names: ['a', 'b'] }), [file('a', large), file('b', large)]);
  rmSync(join(root, 'a'));
  cache.sweep();
  t.deepEqual(readdirSync(folder), [sha256(join(root, 'b'))]);
});
