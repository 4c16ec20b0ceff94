import { appendFileSync, readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import { sha256 } from '../../../src/host/sha256.js';
import { listSegments, locateSegment } from '../../../src/seal/receipts/segments.js';
import { mergeTables } from '../../../src/seal/receipts/tables.js';
import { verifyChain } from '../../../src/seal/receipts/verify.js';
import { facts, file, numbers, range, TestNode } from './support.js';

const listTables = (node: TestNode) => readdirSync(node.paths.index).filter((name) => /^\d/.test(name));

async function pruneThrough(node: TestNode, number: number) {
  const receipt = await node.read((reader) => reader.read({ number, offset: 0 }));
  // As the command does, from beside the agent.
  const { log } = new TestNode(node.root);
  await log.pruneThrough(receipt);
  await log.close();
}

test.serial('a burst shares its syncs, and a failed sync leaves no receipt behind', async (t) => {
  const node = new TestNode();
  await node.log.open();
  const handle = await open(node.paths.lock);
  const prototype = Object.getPrototypeOf(handle);
  await handle.close();
  const { datasync } = prototype;
  t.teardown(() => {
    prototype.datasync = datasync;
  });
  let syncs = 0;
  prototype.datasync = function () {
    return ++syncs === 2 ? Promise.reject(new Error('EIO')) : datasync.call(this);
  };
  await node.fill(1, 100);
  t.is(syncs, 1);
  await t.throwsAsync(node.add('late'), { message: 'EIO' });
  t.regex(node.log.head, /^100@/);
  t.is(verifyChain(node.paths).count, 100);
  t.is(await node.add('late'), 101);
});

test('a run gets one receipt, however often and whenever it is appended', async (t) => {
  const node = new TestNode();
  t.deepEqual(await Promise.all([node.add('a'), node.add('b'), node.add('a')]), [1, 2, 1]);
  t.is(await node.add('b', { outcome: 'Failed' }), 2);
  await node.fill(3, 1100);
  await node.restart();
  t.deepEqual([await node.add('a'), await node.add('pod-1100'), await node.add('c')], [1, 1100, 1101]);
  t.deepEqual([await node.log.findRun('b'), await node.log.findRun('d')], [2, undefined]);
  const { count, breaks, head } = verifyChain(node.paths);
  t.deepEqual([count, breaks, node.warnings], [1101, [], []]);
  t.is(node.log.head, `1101@sha256:${head.digest}`);
});

test('two writers on one folder make one chain', async (t) => {
  const one = new TestNode();
  const other = new TestNode(one.root);
  for (const n of range(0, 5))
    await Promise.all([one.fill(n * 100, n * 100 + 60), other.fill(n * 100 + 40, n * 100 + 99)]);
  t.like(verifyChain(one.paths), { count: 600, breakCount: 0 });
});

test('facts of the wrong form fail that run alone, and unknown ones are not stored', async (t) => {
  const node = new TestNode();
  const [bad, good] = [node.add('bad', { startedAt: 'noon' }), node.add('good', { env: 'secret' })];
  await t.throwsAsync(bad, { instanceOf: TypeError, message: /run bad: predicate.startedAt is missing or invalid/ });
  t.is(await good, 1);
  const [{ envelope }] = await node.read((reader) => [...reader.readAll()]);
  t.notRegex(atob(envelope.payload), /secret/);
});

test('the index answers as a scan would, through bursts, restarts, merges and pruning', async (t) => {
  const burst = fc.record({
    runs: fc.integer({ min: 1, max: 40 }),
    files: fc.nat(90),
    next: fc.constantFrom('go on', 'restart', 'prune'),
  });
  const property = fc.asyncProperty(fc.array(burst, { minLength: 6, maxLength: 8 }), async (bursts) => {
    const node = new TestNode();
    const runs: { number: number; pod: string; files: number }[] = [];
    let pruned = 0;
    for (const { runs: count, files, next } of bursts) {
      const added = range(runs.length + 1, runs.length + count).map((number) => ({
        number,
        pod: `p${number % 7}`,
        files,
      }));
      runs.push(...added);
      const outputs = range(0, files).map((n) => file(`f${n}`));
      await Promise.all(added.map(({ number, pod }) => node.log.append(`r${number}`, facts(pod, { outputs }))));
      if (next === 'restart') await node.restart();
      if (next === 'prune') await pruneThrough(node, (pruned = Math.ceil((pruned + runs.length) / 2)));
      const kept = runs.slice(pruned);
      await node.read((reader) => {
        t.deepEqual(numbers(reader.readEach(reader.findPod('p3'))), numbers(kept.filter(({ pod }) => pod === 'p3')));
        t.deepEqual(
          numbers(reader.findFile('output', { names: ['f45'] })),
          numbers(kept.filter((run) => run.files >= 45)),
        );
        t.deepEqual(numbers(reader.findPeriod()), numbers(kept));
      });
    }
    await node.log.close();
    t.deepEqual([node.breaks(), node.warnings], [[], []]);
  });
  await fc.assert(property, { seed: 1, numRuns: 4 });
});

test('merging keeps the tables few, and neither a start nor a search reads the older receipts', async (t) => {
  const node = new TestNode();
  await node.fill(1, 3100);
  await node.restart();
  await mergeTables(node.paths.index);
  t.true(listTables(node).length <= 3, listTables(node).join());
  // Reading any of this would be reported as damage.
  writeFileSync(locateSegment(node.paths, 1001), 'unreadable\n');
  await node.restart();
  t.is(await node.add('next'), 3101);
  await node.read((reader) => {
    t.deepEqual(numbers(reader.readEach(reader.findPod('pod-7'))), [7]);
    t.deepEqual(
      numbers(reader.readEach(reader.findFile('output', { names: [], digest: sha256('data/2500') }))),
      [2500],
    );
    t.is(reader.damage, undefined);
  });
  t.deepEqual(node.warnings, []);
});

for (const [title, damage] of Object.entries({
  removed: (node: TestNode) => rmSync(node.paths.index, { recursive: true }),
  'cut short': (node: TestNode) => truncateSync(join(node.paths.index, listTables(node)[0]), 1000),
})) {
  test(`an index that was ${title} is made again`, async (t) => {
    const node = new TestNode();
    await node.fill(1, 500);
    await node.log.close();
    damage(node);
    t.deepEqual(await node.read((reader) => numbers(reader.findPod('pod-2'))), [2]);
    await node.restart();
    t.deepEqual([await node.add('pod-2'), await node.add('new')], [2, 501]);
    await mergeTables(node.paths.index);
    t.deepEqual(listTables(node), ['1-500']);
  });
}

test('a task with 100,000 outputs gets its receipt, and each is found', async (t) => {
  const node = new TestNode();
  await node.add('many', { outputs: range(1, 100_000).map((n) => file(`data/part-${n}`)) });
  await node.restart();
  await node.add('next');
  const [receipt] = await node.read((reader) => [
    ...reader.readEach(reader.findFile('output', { names: ['data/part-99999'] })),
  ]);
  t.is(receipt.statement.subject.length, 100_000);
  t.like(verifyChain(node.paths), { count: 2, breakCount: 0 });
});

test('a last line that was torn at any point is mended at start', async (t) => {
  const node = new TestNode();
  await node.fill(1, 2);
  const path = locateSegment(node.paths, 1);
  const whole = readFileSync(path);
  const second = whole.indexOf('\n') + 1;
  for (const length of [1, second - 1, second + 1, second + 500, whole.length - 2, whole.length - 1]) {
    writeFileSync(path, whole.subarray(0, length));
    t.deepEqual(node.breaks(), [], 'a write under way is no break');
    await node.restart();
    t.deepEqual(await node.fill(1, 3), [1, 2, 3]);
    t.like(verifyChain(node.paths), { count: 3, breakCount: 0 });
  }
  t.deepEqual(node.warnings, []);
});

test('a damaged last receipt is reported and kept, and its number is not used again', async (t) => {
  const node = new TestNode();
  await node.fill(1, 2);
  node.edit((lines) => lines.splice(1, 2, `${lines[1]}x`));
  const damaged = readFileSync(locateSegment(node.paths, 1), 'utf8');
  await node.restart();
  t.regex(node.warnings.join(), /000000000001.jsonl is damaged at byte \d+: it is not valid JSON/);
  t.is(await node.add('next'), 3);
  t.true(readFileSync(locateSegment(node.paths, 1), 'utf8').startsWith(`${damaged}\n`));
  t.regex(node.breaks()[0], /line 2 is not a receipt/);
});

test('a log that lost indexed receipts says so, and goes on after them', async (t) => {
  const node = new TestNode();
  await node.fill(1, 500);
  await node.log.close();
  node.edit((lines) => lines.splice(400, 100));
  t.deepEqual(node.breaks(), ['the log was cut short: it ends at receipt 400, and once reached 500']);
  await node.restart();
  t.regex(node.warnings.join(), /receipt 500 is missing/);
  t.is(await node.add('next'), 501);
  t.regex(node.breaks().join(), /receipts 401 to 500 are missing before receipt 501$/);
});

test('receipts are still found after damage has moved them', async (t) => {
  const node = new TestNode();
  await node.fill(1, 510);
  await node.restart();
  node.edit((lines) => lines.splice(4, 1));
  await node.read((reader) => {
    t.deepEqual(numbers(reader.readEach([...reader.findPod('pod-5'), ...reader.findPod('pod-6')])), [6]);
    t.is(reader.damage, 'receipt 5 is missing or damaged');
  });
  t.deepEqual(await node.fill(511, 512), [511, 512]);
  node.edit((lines) => lines.splice(509, 1));
  t.is(await node.read((reader) => reader.damage), 'receipt 511 is missing or out of order');
});

test('a pruned log verifies, loses what was pruned, and gives no run a second receipt', async (t) => {
  const node = new TestNode();
  await node.fill(1, 1200);
  await pruneThrough(node, 1100);
  t.deepEqual(listSegments(node.paths), [1001]);
  t.is(readFileSync(locateSegment(node.paths, 1001), 'utf8').split('\n').length, 101);
  const index = Buffer.concat(listTables(node).map((name) => readFileSync(join(node.paths.index, name))));
  t.deepEqual(
    ['data/1100', 'data/1101'].map((name) => index.includes(sha256(name).slice(0, 38), 0, 'hex')),
    [false, true],
  );
  t.deepEqual([await node.add('pod-5'), await node.add('next')], [5, 1201]);
  t.like(verifyChain(node.paths), { count: 101, breakCount: 0, pruned: { number: 1100 } });

  await pruneThrough(node, 1201);
  rmSync(node.paths.index, { recursive: true });
  t.is(await node.add('after all'), 1202);
  t.like(verifyChain(node.paths), { count: 1, breakCount: 0 });
  t.deepEqual(node.warnings, []);
});

test('pruning that was interrupted after its record verifies, and is finished by the next', async (t) => {
  const node = new TestNode();
  await node.fill(1, 5);
  const path = locateSegment(node.paths, 1);
  const before = readFileSync(path);
  await pruneThrough(node, 3);
  const after = readFileSync(path);
  writeFileSync(path, before);
  appendFileSync(join(node.paths.segments, 'prune.draft'), 'half');
  t.like(verifyChain(node.paths), { count: 2, breakCount: 0 });
  t.deepEqual(await node.read((reader) => numbers(reader.readAll())), [4, 5]);
  t.like(await node.cli('prune', '--before', '2000-01-01'), { exitCode: 0 });
  t.deepEqual(readFileSync(path), after);
});
