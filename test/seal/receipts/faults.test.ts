import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import test from 'ava';
import { execa } from 'execa';
import { verifyChain } from '../../../src/seal/receipts/verify.js';
import { temporaryFolder } from '../../support/folders.js';
import { suite } from '../../support/suite.js';
import { facts, file, range, TestNode } from './support.js';

const outputs = range(1, 60).map((n) => file(`data/${n}`));

test('kills during appends, flushes and merges leave one receipt for each run', async (t) => {
  const node = new TestNode();
  const program = fileURLToPath(new URL('appender.js', import.meta.url));
  const answered = new Map<number, number>();
  let first = 1;
  for (const round of range(1, 15)) {
    const args = [program, dirname(node.paths.folder), String(first), JSON.stringify(facts('pod', { outputs }))];
    const child = execa(process.execPath, args, { reject: false });
    await Promise.race([once(child.stdout, 'data'), child]);
    await setTimeout((round * 37) % 120);
    child.kill('SIGKILL');
    const { stdout, stderr, signal } = await child;
    t.deepEqual({ stderr, signal }, { stderr: '', signal: 'SIGKILL' });
    for (const [run, number] of stdout.split('\n').map((line) => line.split(' ').map(Number))) {
      t.is(number, answered.get(run) ?? number);
      answered.set(run, number);
    }
    // The next repeats those that were under way, and two that were done.
    first = Math.max(1, Math.max(...answered.keys()) - 1);
  }
  const runs = await node.read((reader) => [...reader.readAll()].map(({ statement }) => statement.predicate.run));
  t.is(new Set(runs).size, runs.length);
  for (const [run, number] of answered) t.is(runs[number - 1], `run-${run}`);
  t.like(verifyChain(node.paths), { count: runs.length, breakCount: 0 });
});

suite('root')('a full disk delays a receipt and never drops or doubles it', async (t) => {
  const disk = temporaryFolder();
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=4m', 'small', disk]);
  t.teardown(() => execFileSync('umount', ['--lazy', disk]));
  const filler = join(disk, 'filler');
  t.throws(() => writeFileSync(filler, Buffer.alloc(5 << 20)), { code: 'ENOSPC' });

  // Room comes a little at a time, so that the key, the certificate, the lines and the tables each meet the limit.
  const node = new TestNode(disk);
  let failures = 0;
  for (const n of range(1, 45)) {
    for (;;) {
      const result = await node.add(`pod-${n}`, { outputs }).catch((error) => error.code);
      if (result !== 'ENOSPC') {
        t.is(result, n);
        break;
      }
      failures += 1;
      truncateSync(filler, statSync(filler).size - (n === 1 ? 4096 : 12_288));
    }
  }
  t.true(failures > 30, `${failures} failures`);
  t.regex(node.warnings.join(), /cannot store the index of receipts.*ENOSPC/);
  t.notRegex(node.warnings.join(), /damaged|missing/);
  rmSync(filler);
  await node.restart();
  t.deepEqual(await node.fill(1, 46), range(1, 46));
  t.like(verifyChain(node.paths), { count: 46, breakCount: 0 });
  await node.log.close();
});
