import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { packageFile } from '../../src/host/package.js';
import { type Journal, readEntries } from '../../src/runtime/process/keeper/journal.js';
import { encodeFrame, encodeSpec, Frame } from '../../src/runtime/process/keeper/wire.js';
import { temporaryFolder } from '../support/folders.js';
import { suite } from '../support/suite.js';

const test = suite('cc');
const SEED = Number(process.env.SKIFF_TEST_SEED ?? 1);
let program: string;

test.before(() => {
  program = join(temporaryFolder(), 'keeper-fuzz');
  const flags = '-std=gnu11 -D_GNU_SOURCE -g -fsanitize=address,undefined -fno-sanitize-recover=all -I.'.split(' ');
  const sources =
    'base/fail base/io base/paths base/sockets base/spec base/wire container/namespaces stdio/log stdio/rotation'
      .split(' ')
      .map((name) => `${name}.c`);
  execFileSync('cc', [...flags, '-o', program, packageFile('test/native/keeper-fuzz.c'), ...sources], {
    cwd: packageFile('native/keeper'),
  });
});

/** Fails if a sanitizer speaks. Node.js gives a child a socket for its input, which is what the keeper reads. */
function feed(frames: Buffer[], root = temporaryFolder()) {
  const log = join(temporaryFolder(), '0.log');
  const counts = execFileSync(program, [root, log], {
    input: Buffer.concat(frames),
    env: { ASAN_OPTIONS: 'detect_leaks=0' },
  });
  return { counts: String(counts).split(' ').map(Number), log: readFileSync(log, 'latin1') };
}

test('specs, whole or damaged, are read within bounds, and no path in one leaves its root', (t) => {
  const top = temporaryFolder({ 'root/a/file': '', 'outside/file': '' });
  const links = { up: '../..', out: join(top, 'outside'), loop: 'loop', long: 'a/../'.repeat(800) };
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(top, 'root', name));
  const path = fc
    .array(fc.constantFrom('..', '.', '', 'a', 'file', 'outside', 'n'.repeat(300), ...Object.keys(links)))
    .map((names) => names.join('/'));
  const whole = fc.array(fc.tuple(fc.string(), path)).map((directives) => Buffer.from(encodeSpec(directives)));
  const damaged = fc.tuple(whole, fc.nat(), fc.nat(255), fc.nat(3)).map(([bytes, at, value, cut]) => {
    bytes[at % Math.max(bytes.length, 1)] = value;
    return bytes.subarray(0, bytes.length - cut);
  });
  const specs = fc.sample(fc.oneof(whole, damaged), { seed: SEED, numRuns: 1500 });
  const tooLong = Buffer.from([Frame.container, 0xff, 0xff, 0xff, 0xff]);

  const [frames, accepted] = feed(
    [...specs.map((spec) => encodeFrame(Frame.container, spec)), tooLong],
    join(top, 'root'),
  ).counts;
  t.is(frames, specs.length);
  t.true(accepted > 500 && accepted < specs.length);
  t.deepEqual([readdirSync(top), readdirSync(join(top, 'outside'))], [['outside', 'root'], ['file']]);
});

test('output comes back whole from the log, however it was cut into reads', (t) => {
  const piece = fc.oneof(
    fc.constantFrom('\n', ' ', '\0', '\xff', 'F'),
    fc.nat(40_000).map((length) => 'x'.repeat(length)),
  );
  const reads = fc.sample(
    fc.array(piece, { maxLength: 4 }).map((pieces) => pieces.join('')),
    { seed: SEED, numRuns: 400 },
  );
  const { log } = feed(reads.map((text) => encodeFrame(Frame.stdout, Buffer.from(text, 'latin1'))));
  const restored = log.replace(/^\S{30} stdout ([FP]) (.*)\n/gm, (_, tag, text) => (tag === 'F' ? `${text}\n` : text));
  t.true(restored === reads.join(''));
});

test('a journal cut anywhere never shows a wrong exit code, and reading it twice changes nothing', (t) => {
  const text = 'opened 1 1 9\ncreated 2 10 55 \nstarting 3 \nstarted 4 10\noom 5 2 1\nexited 6 137\n';
  for (let length = 0; length <= text.length; length++) {
    const journal: Journal = {};
    readEntries(journal, text.slice(0, length));
    t.deepEqual(journal.end, length === text.length ? { at: 6, how: 'exited', exitCode: 137 } : undefined);
    const once = structuredClone(journal);
    readEntries(journal, text.slice(0, length));
    t.deepEqual(journal, once);
  }
});
