import { execFileSync } from 'node:child_process';
import { linkSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { measureDiskUsage } from '../../src/host/disk-usage.js';
import { temporaryFolder } from '../support/folders.js';

test('a folder is counted as du counts it', async (t) => {
  const many = Object.fromEntries(Array.from({ length: 300 }, (_, at) => [`many/${at}`, 'x']));
  const folder = temporaryFolder({ ...many, 'a/b/data': Buffer.alloc(100_000, 1), sparse: '' });
  truncateSync(join(folder, 'sparse'), 2 ** 30);
  linkSync(join(folder, 'a/b/data'), join(folder, 'again'));
  symlinkSync(temporaryFolder({ outside: Buffer.alloc(2 ** 20, 1) }), join(folder, 'link'));
  writeFileSync(Buffer.from(`${folder}/not utf-8 \xff`, 'latin1'), 'x');
  const du = (flag: string) => Number.parseInt(execFileSync('du', ['-s', flag, folder], { encoding: 'utf8' }), 10);
  t.deepEqual(await measureDiskUsage(folder), { bytes: du('-B1'), inodes: du('--inodes') });
  t.deepEqual(await measureDiskUsage(join(folder, 'absent')), { bytes: 0, inodes: 0 });
});
