import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { packageFile } from '../../src/host/package.js';
import { temporaryFolder } from '../support/folders.js';
import { runUnpack, unpackLayers } from '../support/layers.js';
import { suite } from '../support/suite.js';
import { type TarEntry, tarOf, withChecksum } from '../support/tar.js';
import { ownerAndMode, treeOf } from '../support/trees.js';

const test = suite('root', 'cc', 'tar');
const runs = { seed: Number(process.env.SKIFF_FUZZ_SEED ?? 3), numRuns: Number(process.env.SKIFF_FUZZ_RUNS ?? 80) };
const REFUSED = 125;
let program: string;
let outside: string;
let lowers: string[];

test.before(() => {
  program = join(temporaryFolder(), 'unpack');
  const flags = '-std=gnu11 -D_GNU_SOURCE -g -fsanitize=address,undefined -fno-sanitize-recover=all';
  execFileSync('sh', ['-c', `cc ${flags} -o "$0" *.c`, program], { cwd: packageFile('native/unpack') });
  outside = temporaryFolder({ a: 'safe', 'b/a': 'safe' });
  lowers = unpackLayers(
    [
      [
        { path: 'a/b', content: 'lower' },
        { path: 'b', symlink: outside },
      ],
    ],
    { program },
  );
});

/** An archive is unpacked and can be copied, or is refused. Nothing else happens. */
function survives(archive: Buffer): 'unpacked' | 'refused' {
  const parent = temporaryFolder();
  const state = () =>
    JSON.stringify([treeOf(outside), ownerAndMode(join(outside, 'a')), ownerAndMode(join(outside, 'b'))]);
  const before = state();
  const layer = join(parent, 'layer');
  const unpacking = runUnpack(['extract', layer, ...lowers], archive, { program });
  if (unpacking.status !== 0 && unpacking.status !== REFUSED) throw new Error(unpacking.complaint);
  if (unpacking.status === 0) {
    const copying = runUnpack(['merge', join(layer, '..', 'copy'), ...lowers, layer], undefined, { program });
    if (copying.status !== 0) throw new Error(copying.complaint);
  }
  if (state() !== before || readdirSync(parent).some((name) => !['layer', 'copy'].includes(name)))
    throw new Error('escaped');
  return unpacking.status === 0 ? 'unpacked' : 'refused';
}

test.serial('archives of hostile names and links stay in their folder', (t) => {
  const part = fc.constantFrom('a', 'a', 'b', 'b', '..', '.', '', '.wh.a', '.wh..wh..opq', outside, 'n'.repeat(254));
  const path = fc.array(part, { minLength: 1, maxLength: 3 }).map((parts) => parts.join('/'));
  const common = { path, mode: fc.constantFrom(0, 0o777, 0o6755), uid: fc.constantFrom(0, 7) };
  const entry = fc.oneof(
    fc.record({ ...common, type: fc.constantFrom('0', '5', '5', '6', '3') }),
    fc.record({ ...common, symlink: path }),
    fc.record({ ...common, symlink: fc.constantFrom(outside, '..', '/', '../..') }),
    fc.record({ ...common, hardLink: fc.oneof(path, fc.constant('a/b')) }),
  );
  const outcomes = new Set();
  fc.assert(
    fc.property(fc.array(entry, { maxLength: 8 }), (entries) => void outcomes.add(survives(tarOf(entries)))),
    runs,
  );
  t.is(outcomes.size, 2);
});

test.serial('damaged headers and records are refused or read, never misread in memory', (t) => {
  const source = temporaryFolder({ ['n'.repeat(120)]: 'text' });
  const holes = 'for n in 1 2 3 4 5 6; do echo | dd of=holes bs=8k seek=$n conv=notrunc status=none; done';
  execFileSync('sh', ['-c', holes], { cwd: source });
  const entries: TarEntry[] = [
    { path: 'a/', xattrs: { 'user.a': 'b' } },
    { path: 'a/c', symlink: 'l'.repeat(200) },
  ];
  const samples = ['gnu', 'pax --sparse-version=0.0', 'pax --sparse-version=0.1', 'pax --sparse-version=1.0']
    .map((format) => `-cS --mtime=@1 --format=${format} holes ${'n'.repeat(120)}`.split(' '))
    .map((args) => execFileSync('tar', args, { cwd: source }))
    .concat(tarOf(entries));
  const byte = fc.oneof(fc.constantFrom(0, 0x80, 0xff, ...Buffer.from('079 \n=,-xLKSg/')), fc.nat(255));
  const changes = fc.array(fc.tuple(fc.noBias(fc.nat(2047)), byte), { minLength: 1, maxLength: 12 });
  const outcomes = new Set();
  const property = fc.property(fc.constantFrom(...samples), changes, (sample, edits) => {
    const archive = Buffer.from(sample);
    for (const [at, value] of edits) archive[at] = value;
    // With its checksum mended, a damaged header gets past the first check.
    for (let at = 0; at < 2048; at += 512)
      if (sample.indexOf('ustar', at) === at + 257) withChecksum(archive.subarray(at));
    outcomes.add(survives(archive));
  });
  fc.assert(property, runs);
  t.is(outcomes.size, 2);
});
