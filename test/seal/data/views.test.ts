import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import { DataFolder } from '../../../src/seal/data/data-folder.js';
import { restrictMounts } from '../../../src/seal/data/mounts.js';
import { isWithin } from '../../../src/seal/data/paths.js';
import { planViews } from '../../../src/seal/data/views.js';
import { temporaryFolder } from '../../support/folders.js';
import { suite } from '../../support/suite.js';
import { dataScene } from './support.js';

const NONE = { read: [], create: [], write: [] };
const findKind = (path: string) => (path === 'absent' ? undefined : path.endsWith('.csv') ? 'file' : 'folder');
const plan = (grants, facts = {}) =>
  planViews({ ...NONE, ...grants }, { findKind, mountPoints: [], stagingParents: [], ...facts });

for (const [title, grants, facts, expected] of [
  ['the usual pair', { read: ['data', 'data/a.csv'], create: ['data'] }, {}, 'overlay data'],
  ['a file in a folder for outputs', { read: ['data/a.csv'], create: ['data'] }, {}, 'create data, read data/a.csv'],
  ['outputs within what is read', { read: ['.'], create: ['out'] }, {}, 'read ., overlay out'],
  ['writing includes the rest', { read: ['data/a.csv'], create: ['data/b'], write: ['data'] }, {}, 'write data'],
  ['a file that is not there', { read: ['absent'] }, {}, ''],
  ['a mount that was not granted', { read: ['a'] }, { mountPoints: ['b'], stagingParents: ['b'] }, 'read a'],
  [
    'a mount within a grant',
    { read: ['data'], create: ['data'] },
    { mountPoints: ['data/big'], stagingParents: ['data/big'] },
    'overlay data, overlay data/big, hidden data/big/.skiff-outputs',
  ],
  [
    'a read-only mount within a grant',
    { read: ['data'], create: ['data'] },
    { mountPoints: ['data/ref'] },
    'overlay data, read data/ref',
  ],
] as const) {
  test(`views: ${title}`, (t) => {
    t.is(
      plan(grants, facts)
        .map(({ access, path }) => `${access} ${path}`)
        .join(', '),
      expected,
    );
  });
}

test('a path can be read or changed exactly if a grant covers it', (t) => {
  const all = ['.', 'a', 'ab', 'a/b', 'a/b/c', 'a/x.csv', 'a/b/y.csv'];
  const some = fc.subarray(all, { maxLength: 3 });
  const property = fc.property(fc.record({ read: some, create: some, write: some }), (grants) => {
    const views = plan(grants);
    for (const path of all) {
      const access = views.findLast((view) => isWithin(path, view.path))?.access;
      const has = (kind: string) => grants[kind].some((granted) => isWithin(path, granted));
      t.is(['read', 'overlay', 'write'].includes(access), has('read') || has('write'), path);
      t.is(access === 'write', has('write'), path);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

/** What a pod that may read `data/a.csv` gets for a hostPath at /host: each mount's place, and what it shows. */
function mountHostPath({ data }, hostPath: string, subPath?: string) {
  const views = data.prepareViews('uid', { ...NONE, read: ['data/a.csv'] });
  const mountPoints = temporaryFolder();
  const asked = [{ hostPath, subPath, containerPath: '/host', readOnly: false }];
  return restrictMounts(asked, { data, views, overlayFolder: '', mountPoints })
    .filter(({ containerPath }) => containerPath.startsWith('/host'))
    .map((mount) => [
      mount.containerPath,
      mount.hostPath.startsWith(mountPoints) ? 'nothing' : join(mount.hostPath, mount.subPath ?? ''),
    ]);
}

test('a hostPath shows only what was granted, however it leads to the data', (t) => {
  const scene = dataScene({ 'a.csv': 'granted', 'b.csv': 'private' });
  const { root, folder } = scene;
  const granted = (at: string) => [
    [at, 'nothing'],
    [`${at}/a.csv`, join(folder, 'a.csv')],
  ];
  symlinkSync('storage/data', join(root, 'shortcut'));
  symlinkSync('/', join(folder, 'planted'));
  t.deepEqual(mountHostPath(scene, folder), granted('/host'));
  t.deepEqual(mountHostPath(scene, join(root, 'shortcut')), granted('/host'));
  t.deepEqual(mountHostPath(scene, root, 'shortcut'), granted('/host'));
  t.deepEqual(mountHostPath(scene, join(folder, 'b.csv')), [['/host', 'nothing']]);
  t.deepEqual(mountHostPath(scene, join(folder, 'planted')), [['/host', 'nothing']]);
  t.deepEqual(mountHostPath(scene, root), [
    ['/host', root],
    ['/host/storage', 'nothing'],
    ['/host/storage/data/a.csv', join(folder, 'a.csv')],
  ]);
});

function bind(t, source: string, target: string) {
  mkdirSync(target, { recursive: true });
  execFileSync('mount', ['--bind', source, target]);
  t.teardown(() => execFileSync('umount', ['--lazy', target]));
}

suite('root')('a hostPath does not show a disk that is mounted within the data', (t) => {
  const scene = dataScene({ 'a.csv': 'granted' });
  const disks = temporaryFolder({ 'big/b.csv': 'private' });
  bind(t, join(disks, 'big'), join(scene.folder, 'big'));
  t.deepEqual(mountHostPath(scene, disks), [
    ['/host', disks],
    ['/host/big', 'nothing'],
  ]);
});

suite('root')('nodes that share a disk keep their outputs apart, and follow no link there', (t) => {
  const [storage, shared] = [temporaryFolder(), temporaryFolder()];
  bind(t, shared, storage);
  const [first, second] = ['a', 'b'].map((name) => new DataFolder(storage, temporaryFolder(), name));
  const [{ staging }] = first.prepareViews('uid', { ...NONE, create: ['data'] });
  t.true(isWithin(staging, first.listStagingRoots()[1]));
  t.false(second.listStagingRoots().some((root) => isWithin(staging, root)));

  const [other, elsewhere] = [temporaryFolder(), temporaryFolder()];
  bind(t, temporaryFolder(), other);
  symlinkSync(elsewhere, join(other, '.skiff-outputs'));
  const third = new DataFolder(other, temporaryFolder(), 'c');
  t.throws(() => third.prepareViews('uid', { ...NONE, create: ['data'] }), { message: /cannot make the folder/ });
  t.deepEqual([third.listStagingRoots().length, readdirSync(elsewhere)], [1, []]);
});
