import { execFileSync } from 'node:child_process';
import { chownSync, copyFileSync, existsSync, lstatSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { ExecutionContext } from 'ava';
import fc from 'fast-check';
import { nativeProgram } from '../../src/host/package.js';
import { temporaryFolder } from '../support/folders.js';
import { mergeLayers, unpackLayers, withOverlay } from '../support/layers.js';
import { suite } from '../support/suite.js';
import { type TarEntry, tarOf } from '../support/tar.js';
import { ownerAndMode, treeOf } from '../support/trees.js';

const test = suite('root', 'tar', 'getfattr');
const file = (path: string, content = 'x'): TarEntry => ({ path, content });
const xattrsOf = (path: string) =>
  execFileSync('getfattr', ['--absolute-names', '-dm-', '-ehex', path], { encoding: 'utf8' }).match(/^\w.*/gm) ?? [];

/** A mount and a copy must show the same. */
function inBoth(layers: TarEntry[][], check: (root: string) => void) {
  const folders = unpackLayers(layers);
  withOverlay(folders, check);
  check(mergeLayers(folders));
}

function shows(t: ExecutionContext, layers: TarEntry[][], tree: Record<string, string>) {
  inBoth(layers, (root) => t.deepEqual(treeOf(root), tree));
}

test(
  'markers hide lower layers only, wherever they stand in the archive',
  shows,
  [
    [file('a/old'), file('b'), file('c/old'), file('d')],
    [
      file('a/new'),
      file('a/.wh..wh..opq'),
      file('.wh.b'),
      file('.wh.c'),
      file('c/new'),
      file('d', 'new'),
      file('.wh.d'),
    ],
  ],
  { a: '/', 'a/new': 'x', c: '/', 'c/new': 'x', d: 'new' },
);

test(
  'a marker with nothing to hide does not show',
  shows,
  [
    [file('a/old')],
    [
      file('fresh/.wh.nothing'),
      file('a/.wh.old'),
      file('a/.wh..wh..opq'),
      file('.wh..wh.plnk/1'),
      file('.wh..wh.aufs'),
    ],
  ],
  { a: '/', fresh: '/' },
);

test(
  'an opaque root hides everything below',
  shows,
  [
    [file('a/old'), file('b')],
    [file('.wh..wh..opq'), file('a/new')],
  ],
  { a: '/', 'a/new': 'x' },
);

test(
  "an archive cannot use overlayfs's own markers",
  shows,
  [
    [file('a/kept'), file('b'), file('secret/file')],
    [
      {
        path: 'a/',
        xattrs: { 'trusted.overlay.opaque': 'y', 'user.overlay.opaque': 'y', 'trusted.overlay.redirect': '/secret' },
      },
      { path: 'b', type: '3', device: [0, 0] },
    ],
  ],
  { a: '/', 'a/kept': 'x', b: 'x', secret: '/', 'secret/file': 'x' },
);

test(
  'a later entry replaces an earlier one of any type',
  shows,
  [
    [
      file('a/b/c'),
      file('a', 'file'),
      file('d'),
      { path: 'd/' },
      file('e', '1'),
      { path: 'e', symlink: 'a' },
      file('e', '2'),
    ],
  ],
  { a: 'file', d: '/', e: '2' },
);

test('a folder that is only implied keeps the attributes that it has below', (t) => {
  const lower = [
    { path: 'tmp/', mode: 0o1777 },
    { path: 'home/app/', mode: 0o700, uid: 7, gid: 8, xattrs: { 'user.a': 'b' } },
  ];
  inBoth([lower, [file('other')], [file('tmp/x'), file('home/app/x'), file('new/x')]], (root) => {
    t.deepEqual(
      ['tmp', 'home/app', 'new'].map((path) => ownerAndMode(join(root, path))),
      ['0:0 1777', '7:8 700', '0:0 755'],
    );
    t.deepEqual(xattrsOf(join(root, 'home/app')), ['user.a=0x62']);
  });
});

test('hard links reach files of the same and of lower layers, but not removed ones', (t) => {
  const layers = [
    [file('bin/a', 'old')],
    [file('bin/a', 'new')],
    [
      { path: 'b', hardLink: './bin/a' },
      { path: 'c', hardLink: 'b' },
    ],
  ];
  inBoth(layers, (root) => {
    t.like(treeOf(root), { b: 'new', c: 'new' });
    t.is(lstatSync(join(root, 'c')).nlink, 3);
  });
  t.throws(() => unpackLayers([[file('a')], [file('.wh.a')], [{ path: 'b', hardLink: 'a' }]]), {
    message: 'b is a hard link to a, which the image does not have',
  });
});

test('owners, modes, times, devices and binary attributes are kept', (t) => {
  const capability = Buffer.from('0100000200200000000000000000000000000000', 'hex');
  const xattrs = { 'security.capability': capability, 'user.raw': Buffer.from([0x80, 0, 10]) };
  const entries = [
    { path: 'sealed/', mode: 0o2555, gid: 9, mtime: 1000 },
    { path: 'sealed/tool', mode: 0o4750, uid: 1234, gid: 5678, mtime: 2000, xattrs },
    { path: 'link', symlink: '/sealed/tool', uid: 3 },
    { path: 'null', type: '3', device: [1, 3], mode: 0o666 },
    { path: 'pipe', type: '6', mode: 0o620 },
  ] satisfies TarEntry[];
  inBoth([entries], (root) => {
    const paths = entries.map(({ path }) => join(root, path));
    t.deepEqual(paths.map(ownerAndMode), ['0:9 2555', '1234:5678 4750', '3:0 777', '0:0 666', '0:0 620']);
    t.deepEqual(
      paths.slice(0, 2).map((path) => lstatSync(path).mtimeMs),
      [1e6, 2e6],
    );
    t.deepEqual(xattrsOf(paths[1]), [`security.capability=0x${capability.toString('hex')}`, 'user.raw=0x80000a']);
    t.is(lstatSync(paths[3]).rdev, 0x103);
  });
});

test('nothing is written, linked or changed outside the layer', (t) => {
  const outside = temporaryFolder({ victim: 'safe', 'folder/victim': 'safe' });
  const climb = `${'../'.repeat(12)}${outside}`;
  const before = [treeOf(outside), ownerAndMode(join(outside, 'folder'))];
  const attempts: TarEntry[][] = [
    [file(`${climb}/victim`), file(`${outside}/victim`)],
    [{ path: 'out', symlink: outside }, file('out/victim'), file('out/.wh.victim'), file('out/folder/.wh..wh..opq')],
    [{ path: 'out', symlink: climb }, file('out/victim'), { path: 'out/folder/', mode: 0o777 }],
    [{ path: 'out', symlink: `${outside}/victim` }, file('out')],
    [{ path: 'out/folder/', mode: 0o777, uid: 5 }, file('out/.wh.victim'), { path: 'out', symlink: outside }],
    [
      { path: 'out', symlink: `${outside}/folder` },
      { path: 'out/', mode: 0o777 },
    ],
  ];
  for (const attempt of attempts)
    mergeLayers(unpackLayers([[{ path: 'out', symlink: outside }], attempt, [file('out/victim')]]));
  for (const hardLink of [`${climb}/victim`, `${outside}/victim`, 'out/victim']) {
    const link = { path: 'out', symlink: outside };
    t.throws(() => unpackLayers([[link], [{ path: 'stolen', hardLink }]]), { message: /does not have/ });
    t.throws(() => unpackLayers([[link, { path: 'stolen', hardLink }]]), { message: /does not have/ });
  }
  t.throws(() => unpackLayers([[file('a/.wh...')]]), { message: /not a valid whiteout/ });
  t.throws(() => unpackLayers([[{ path: 'loop', symlink: 'loop' }, file('loop/a')]]), { message: /too many links/ });
  t.deepEqual([treeOf(outside), ownerAndMode(join(outside, 'folder'))], before);
});

test(
  "links are followed as if the layer's folder were the root",
  shows,
  [
    [
      { path: 'usr/lib/' },
      { path: 'lib', symlink: '/usr/lib' },
      { path: 'usr/up', symlink: '../../lib' },
      file('usr/up/a'),
    ],
  ],
  { lib: '-> /usr/lib', usr: '/', 'usr/lib': '/', 'usr/lib/a': 'x', 'usr/up': '-> ../../lib' },
);

test("every dialect of GNU tar's is read, with long names and holes", (t) => {
  const long = `${'d'.repeat(90)}/${'数'.repeat(30)}`;
  const source = temporaryFolder({ short: 'a', [long]: 'b' });
  const holes = 'for n in 1 2 3 4 5 6 7; do echo $n | dd of=holes bs=64k seek=$n conv=notrunc status=none; done';
  execFileSync('sh', ['-c', `${holes}; truncate -s 1M holes; ln -s ${long} link; chown -h 3000000 link`], {
    cwd: source,
  });
  const archive = (...args: string[]) => execFileSync('tar', ['-c', ...args], { cwd: source, maxBuffer: 2 ** 24 });
  const sparse = ['0.0', '0.1', '1.0'].map((version) => `--format=pax --sparse-version=${version}`);
  for (const flags of ['--format=gnu --label=volume', '--format=oldgnu', '--format=pax --pax-option=a=b', ...sparse]) {
    const root = mergeLayers(unpackLayers([archive('--sparse', ...flags.split(' '), '.')]));
    t.deepEqual(treeOf(root), treeOf(source), flags);
    t.is(lstatSync(join(root, 'link')).uid, 3_000_000);
    t.true(lstatSync(join(root, 'holes')).blocks < 200);
  }
  t.is(readFileSync(join(unpackLayers([archive('--format=ustar', long)])[0], long), 'utf8'), 'b');
  t.deepEqual(treeOf(unpackLayers([archive('--format=v7', 'short')])[0]), { short: 'a' });
});

test('an archive may lack its end, but not a part of a file', (t) => {
  const archive = tarOf([file('a', 'content')]);
  for (const length of [1024, 519])
    t.deepEqual(treeOf(unpackLayers([archive.subarray(0, length)])[0]), { a: 'content' });
  t.deepEqual(treeOf(unpackLayers([Buffer.alloc(0)])[0]), {});
  t.throws(() => unpackLayers([archive.subarray(0, 515)]), { message: /cut short/ });
  t.throws(() => unpackLayers([Buffer.alloc(1024, 'text ')]), { message: /not a tar archive/ });
});

function asUser() {
  const parent = temporaryFolder();
  const program = join(temporaryFolder(), 'unpack');
  copyFileSync(nativeProgram('unpack'), program);
  chownSync(parent, 1000, 1000);
  return { parent, program, uid: 1000 };
}

test('with no privilege at all, what needs it is skipped and the tree can be copied', (t) => {
  const user = asUser();
  const lower: TarEntry[] = [
    { path: 'sealed/', mode: 0o555 },
    { path: 'sealed/shadow', mode: 0, content: 'old' },
    { path: 'sealed/shadow', mode: 0, content: 'new' },
    { path: 'dev/null', type: '3', device: [1, 3] },
    {
      path: 'foreign',
      uid: 42,
      mode: 0o4555,
      xattrs: { 'security.selinux': 'a', 'security.ima': 'b', 'user.kept': 'c' },
    },
    file('gone'),
    file('emptied/old'),
  ];
  const folders = unpackLayers([lower, [file('sealed/more'), file('.wh.gone'), file('emptied/.wh..wh..opq')]], user);
  const root = mergeLayers(folders, user);
  t.deepEqual(treeOf(root), {
    dev: '/',
    emptied: '/',
    foreign: '',
    sealed: '/',
    'sealed/more': 'x',
    'sealed/shadow': 'new',
  });
  t.deepEqual(
    ['sealed', 'foreign'].map((path) => ownerAndMode(join(root, path))),
    ['1000:1000 555', '1000:1000 555'],
  );
  t.deepEqual(xattrsOf(join(root, 'foreign')), ['user.kept=0x63']);
  t.deepEqual(xattrsOf(join(folders[1], 'emptied')), ['user.overlay.opaque=0x79']);
});

test("on top of another overlay, as in a container, removals are kept in the archive's own form", (t) => {
  withOverlay(unpackLayers([[]]), (parent) => {
    const layers = [[file('gone/old'), file('kept')], [file('.wh.gone')], [file('gone/new')]];
    const folders = unpackLayers(layers, { parent });
    t.deepEqual(readdirSync(folders[1]), ['.wh.gone']);
    t.deepEqual(treeOf(mergeLayers(folders)), { gone: '/', 'gone/new': 'x', kept: 'x' });
    t.false(existsSync(join(mergeLayers(folders.slice(0, 2)), 'gone')));
  });
});

/** The OCI rules, on a plain map: a layer's markers apply first, then its files. */
function modelOf(layers: TarEntry[][]): Record<string, string> {
  const tree = new Map<string, string>();
  const removeBelow = (prefix: string) =>
    [...tree.keys()].filter((key) => key.startsWith(prefix)).map((key) => tree.delete(key));
  for (const entries of layers) {
    for (const [, parent, name] of entries.map(({ path }) => /^(.*?)\.wh\.(.*)$/.exec(path) ?? [])) {
      if (name) removeBelow(name === '.wh..opq' ? parent : `${parent}${name}/`);
      if (name) tree.delete(`${parent}${name}`);
    }
    for (const { path, content } of entries) {
      const parts = path.split('/');
      for (let depth = 1; depth < parts.length; depth++) tree.set(parts.slice(0, depth).join('/'), '/');
      if (path.includes('.wh.') || path.endsWith('/')) continue;
      removeBelow(`${path}/`);
      tree.set(path, String(content));
    }
  }
  return Object.fromEntries(tree);
}

test('random layers add up to what the specification says, mounted or copied', (t) => {
  const parent = fc.array(fc.constantFrom('a/', 'b/'), { maxLength: 2 }).map((parts) => parts.join(''));
  const path = fc.tuple(parent, fc.constantFrom('a', 'b', 'f', 'a/', '.wh.a', '.wh.b', '.wh.f', '.wh..wh..opq'));
  // No tool writes a file and then something beneath it.
  const layer = fc
    .array(
      path.map((parts) => parts.join('')),
      { maxLength: 6 },
    )
    .map((paths) => paths.filter((each) => !paths.some((other) => each.startsWith(`${other}/`))));
  const property = fc.property(fc.array(layer, { minLength: 2, maxLength: 4 }), (stack) => {
    const layers = stack.map((paths, level) => paths.map((each) => file(each, each.endsWith('/') ? '' : `${level}`)));
    shows(t, layers, modelOf(layers));
  });
  fc.assert(property, { seed: 2, numRuns: 60 });
});

test('a file gets its mode whether or not its owner changes', (t) => {
  const modes = [0, 0o444, 0o600, 0o644, 0o666, 0o755, 0o1777, 0o6755];
  const entries = [0, 7].flatMap((uid) => modes.map((mode) => ({ ...file(`${uid}-${mode}`), uid, mode })));
  inBoth([entries], (root) => {
    for (const { path, uid, mode } of entries) t.like(lstatSync(join(root, path)), { uid, mode: 0o100000 | mode });
  });
});
