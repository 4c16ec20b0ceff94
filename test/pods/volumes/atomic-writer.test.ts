import { mkdirSync, readdirSync, readFileSync, readlinkSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import { writeAtomically } from '../../../src/pods/volumes/atomic-writer.js';
import { temporaryFolder } from '../../support/folders.js';

const write = (folder, files) =>
  writeAtomically(
    folder,
    Object.entries(files).map(([path, text]) => ({ path, content: Buffer.from(text), mode: 0o644 })),
  );
const generationOf = (folder) => readlinkSync(join(folder, '..data'));
const read = (folder, path) => readFileSync(join(folder, path), 'utf8');

test('after any updates a folder holds the last files, and one generation', (t) => {
  const layouts = [
    ['a', 'b', '.c'],
    ['a/x', 'a/y/z', 'b'],
    ['a/y', 'b/b'],
  ];
  const files = fc
    .constantFrom(...layouts)
    .chain((paths) => fc.dictionary(fc.constantFrom(...paths), fc.constantFrom('', '1', '2')));
  const check = (updates) => {
    const folder = temporaryFolder();
    for (const update of updates) {
      write(folder, update);
      const names = new Set(Object.keys(update).map((path) => path.split('/')[0]));
      t.deepEqual(readdirSync(folder).sort(), [...names, '..data', generationOf(folder)].sort());
      for (const [path, text] of Object.entries(update)) t.is(read(folder, path), text);
    }
  };
  fc.assert(fc.property(fc.array(files, { maxLength: 5 }), check), { seed: 1, numRuns: 40 });
});

test('the same files again change nothing that a watcher could see', (t) => {
  const folder = temporaryFolder();
  write(folder, { 'a/b': '1' });
  const first = generationOf(folder);
  write(folder, { './a//b': '1' });
  t.is(generationOf(folder), first);
});

test('what a crash or a power cut left is mended, and mount points stay', (t) => {
  const folder = temporaryFolder();
  write(folder, { a: 'whole' });
  writeFileSync(join(folder, 'a'), '');
  mkdirSync(join(folder, '..half'));
  symlinkSync('..data/dropped', join(folder, 'dropped'));
  mkdirSync(join(folder, 'nested'));
  write(folder, { a: 'whole' });
  t.is(read(folder, 'a'), 'whole');
  t.deepEqual(readdirSync(folder).sort(), [generationOf(folder), '..data', 'a', 'nested']);
});

test('an update that cannot be written leaves the old files', (t) => {
  const folder = temporaryFolder();
  write(folder, { a: 'old' });
  t.throws(() => write(folder, { a: 'a file', 'a/b': 'and a folder' }));
  t.is(read(folder, 'a'), 'old');
  t.is(readdirSync(folder).length, 3);
});

for (const path of ['', '.', '/abs', '../up', 'a/../b', '..data', './..data/x']) {
  test(`the path "${path}" is refused`, (t) => {
    t.throws(() => write(temporaryFolder(), { [path]: '' }), { message: /invalid path/ });
  });
}
