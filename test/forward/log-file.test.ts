import { join } from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import { CollectedLog } from '../../src/forward/log-file.js';
import { logTail } from '../../src/pods/logs/read.js';
import { temporaryFolder } from '../support/folders.js';

const { signal } = new AbortController();
const everything = { lines: 1000, bytes: 1 << 20 };

test('wherever a stream is cut, the next one adds exactly what is missing', async (t) => {
  const folder = temporaryFolder();
  let run = 0;
  const line = fc.tuple(fc.constantFrom('.1', '.10000002', '.5', ''), fc.constantFrom('', 'same', '中 文'));
  const property = fc.asyncProperty(fc.array(line), fc.nat(), async (lines, cut) => {
    lines.sort(([a], [b]) => Number(a) - Number(b));
    const stream = Buffer.from(
      `${lines.map(([fraction, text]) => `2030-01-01T00:00:00${fraction}Z ${text}\n`).join('')}2030-01-01T00:00:01Z end`,
    );
    const path = join(folder, `${run++}.log`);
    const file = new CollectedLog(path);
    for (const part of [stream.subarray(0, cut % stream.length), stream]) {
      await file.resume(signal);
      file.write(part.subarray(0, 7));
      file.write(part.subarray(7));
    }
    file.finish();
    t.is(await logTail(path, everything), `${lines.map(([, text]) => `${text}\n`).join('')}end`);
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
});

test('a long line is written as it comes, and read back whole', async (t) => {
  const path = join(temporaryFolder(), '0.log');
  const file = new CollectedLog(path);
  for (const text of ['2030-01-01T00:00:07.25Z ', 'a'.repeat(20_000), 'b'.repeat(20_000), '\n'])
    file.write(Buffer.from(text));
  t.is(await logTail(path, everything), `${'a'.repeat(20_000)}${'b'.repeat(20_000)}\n`);
  t.is(await file.resume(signal), '2030-01-01T00:00:07Z');
});
