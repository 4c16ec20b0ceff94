import fs, { appendFileSync, mkdirSync, readdirSync, renameSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { dirname, join } from 'node:path';
import { PassThrough, Writable } from 'node:stream';
import test from 'ava';
import fc from 'fast-check';
import { LogDecoder } from '../../../src/pods/logs/decoder.js';
import { logTail, readLog } from '../../../src/pods/logs/read.js';
import { temporaryFolder } from '../../support/folders.js';
import { waitFor } from '../../support/wait.js';

const record = (text, { tag = 'F', stream = 'stdout', time = '2025-01-02T03:04:05.5Z' } = {}) =>
  `${time} ${stream} ${tag} ${text}\n`;
const range = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);
const numbered = (from, to) => range(from, to).reduce((text, number) => text + record(number), '');
const printed = (from, to) => `${range(from, to).join('\n')}\n`;

function logWith(files) {
  const folder = temporaryFolder();
  for (const [suffix, content] of Object.entries(files)) writeFileSync(join(folder, `0.log${suffix}`), content);
  return join(folder, '0.log');
}

function start(path, options, follow, signal = new AbortController().signal) {
  const reader = { text: '' };
  const out = new PassThrough().on('data', (chunk) => {
    reader.text += chunk;
  });
  reader.done = readLog(path, options, out, signal, follow).then(() => reader.text);
  return reader;
}

const mixed = [
  record('one', { time: '2025-01-02T03:04:05Z' }),
  'not a record\n',
  record('tw', { tag: 'P', time: '2025-01-02T11:04:06.25+08:00' }),
  record('o', { time: '2025-01-02T03:04:07.000000001Z' }),
  record('', { stream: 'stderr', time: '2025-01-02T03:04:08.1Z' }),
  record(' \rend', { tag: 'P', time: '2025-01-02T03:04:09.1Z' }),
].join('');

for (const [options, expected] of [
  [{}, 'one\ntwo\n\n \rend'],
  [{ tailLines: 2 }, '\n \rend'],
  [{ tailLines: 0 }, ''],
  [{ tailLines: 99 }, 'one\ntwo\n\n \rend'],
  [{ limitBytes: 5 }, 'one\nt'],
  [{ stream: 'stderr' }, '\n'],
  [{ since: Date.parse('2025-01-02T03:04:06Z') }, 'two\n\n \rend'],
  [
    { timestamps: true, stream: 'stdout', limitBytes: 75 },
    '2025-01-02T03:04:05.000000000Z one\n2025-01-02T11:04:06.250000000+08:00 two\n',
  ],
]) {
  test(`reads with ${JSON.stringify(options)}`, async (t) => {
    t.is(await start(logWith({ '': mixed }), options).done, expected);
  });
}

test('decodes the same however the file is cut', (t) => {
  const file = Buffer.from(mixed + record('é'.repeat(200)));
  const concat = (outputs) => Buffer.concat(outputs.map(({ bytes }) => bytes));
  const whole = concat(new LogDecoder({ timestamps: true }).decode(file));
  const sameInPieces = (size) => {
    const decoder = new LogDecoder({ timestamps: true });
    const pieces = range(0, Math.ceil(file.length / size)).map((n) => file.subarray(n * size, (n + 1) * size));
    t.deepEqual(concat(pieces.flatMap((piece) => decoder.decode(piece))), whole);
  };
  fc.assert(fc.property(fc.integer({ min: 1, max: 150 }), sameInPieces), { seed: 1 });
});

test('reads rotated files in order, and tails across them', async (t) => {
  const path = logWith({
    '.20250102-030405': numbered(0, 2),
    '.20250102-030405.2': numbered(2, 4),
    '.20250102-030405.10': numbered(4, 6),
    '.20250101-000000.gz': numbered(90, 91),
    '': numbered(6, 8),
  });
  t.is(await start(path, {}).done, printed(0, 8));
  for (const count of range(1, 9)) t.is(await start(path, { tailLines: count }).done, printed(8 - count, 8));
  t.is(await logTail(path, { lines: 5, bytes: 4 }), printed(6, 8));
});

test('tails a terabyte without reading it', async (t) => {
  const path = logWith({ '': '' });
  truncateSync(path, 2 ** 40);
  appendFileSync(path, `\n${numbered(0, 20_000)}`);
  t.is(await start(path, { tailLines: 19_999 }).done, printed(1, 20_000));
});

test('a log that is not there is empty', async (t) => {
  t.is(await logTail(join(temporaryFolder(), 'no/0.log'), { lines: 80, bytes: 2048 }), '');
});

async function followThroughRotation(t) {
  const path = join(temporaryFolder(), 'later/0.log');
  let end;
  const reader = start(path, {}, { ended: new Promise((resolve) => (end = resolve)) });
  mkdirSync(dirname(path));
  for (const round of range(0, 30)) {
    const [first, rotated] = [round * 1000, `${path}.20250102-030405.${round}`];
    appendFileSync(path, numbered(first, first + 500));
    renameSync(path, rotated);
    writeFileSync(path, '');
    // As under containerd, the renamed file still grows; and the follower is up to three files behind.
    if (round % 3 === 0) await waitFor('the follower', () => reader.text.endsWith(`\n${first + 499}\n`));
    appendFileSync(rotated, numbered(first + 500, first + 1000));
    rmSync(`${path}.20250102-030405.${round - 4}`, { force: true });
  }
  end();
  t.is(await reader.done, printed(0, 30_000));
}

test.serial('follows through rotation with no gap or repeat', followThroughRotation);

test.serial('follows where inotify is used up', async (t) => {
  const { watch } = fs;
  fs.watch = () => {
    throw Object.assign(new Error('too many open files'), { code: 'EMFILE' });
  };
  syncBuiltinESMExports();
  await followThroughRotation(t).finally(() => {
    fs.watch = watch;
    syncBuiltinESMExports();
  });
});

test.serial('waits for a stalled reader, and lets go of everything on abort', async (t) => {
  const path = logWith({ '': record('x'.repeat(4 << 20)) });
  const isLog = (fd) => fs.existsSync(`/proc/self/fd/${fd}`) && fs.readlinkSync(`/proc/self/fd/${fd}`) === path;
  const stalled = new Writable({ write() {} });
  const controller = new AbortController();
  const done = readLog(path, {}, stalled, controller.signal, { ended: new Promise(() => {}) });
  await waitFor('a full buffer', () => stalled.listenerCount('drain') > 0);
  t.true(readdirSync('/proc/self/fd').some(isLog));
  controller.abort();
  await done;
  t.true(stalled.writableLength <= 128 << 10);
  t.false(readdirSync('/proc/self/fd').some(isLog));
});
