import { existsSync, mkdirSync, readdirSync, rmSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { strictPolicy } from '../../../src/admission/policy.js';
import { temporaryFolder } from '../../support/folders.js';
import { benchOf } from '../config/fixtures.js';
import { pathIn, podWith } from './fixtures.js';

const claimed = { persistentVolumeClaim: { claimName: 'c' } };
const boundTo = (spec) => ({
  claims: { c: { metadata: { name: 'pv' }, spec: { accessModes: [], capacity: {}, ...spec } } },
});
const mountOf = (t, ...volume) => benchOf(t, podWith(...volume)).mountAt('/v');

function machine() {
  const top = temporaryFolder({ 'storage/data/file': '', 'certs/key': '' });
  const [storage, certs] = [join(top, 'storage'), join(top, 'certs')];
  return { storage, certs, strict: { policy: strictPolicy([join(storage, 'data'), storage]) } };
}

for (const [type, path, mode] of [
  [undefined, 'a/b', 0o40755],
  ['DirectoryOrCreate', 'a/b', 0o40755],
  ['FileOrCreate', 'a', 0o100644],
] as const) {
  test(`a missing host path of type ${type} is made`, async (t) => {
    const mount = await mountOf(t, { hostPath: { path: join(temporaryFolder(), path), type } });
    t.is(statSync(pathIn(mount)).mode, mode);
  });
}

for (const [type, path, message] of [
  ['Directory', 'absent', /absent is not a directory$/],
  ['DirectoryOrCreate', 'file', /file is not a directory$/],
  ['File', '', /is not a file$/],
  ['Socket', 'file', /is not a socket file$/],
  ['CharDevice', 'file', /is not a character device$/],
  ['BlockDevice', 'file', /is not a block device$/],
  ['FileOrCreate', 'absent/file', /make host path .*absent\/file: ENOENT: no such file or directory$/],
] as const) {
  test(`type ${type} does not accept "${path}"`, (t) =>
    t.throwsAsync(mountOf(t, { hostPath: { path: join(temporaryFolder({ file: '' }), path), type } }), { message }));
}

test('mount options are passed on', async (t) => {
  const options = { readOnly: true, recursiveReadOnly: 'Enabled', mountPropagation: 'HostToContainer' };
  t.deepEqual(await mountOf(t, { hostPath: { path: '/dev/null', type: 'CharDevice' } }, options), {
    hostPath: '/dev/null',
    containerPath: '/v',
    readOnly: true,
    recursiveReadOnly: true,
    propagation: 'hostToContainer',
  });
});

test('under a policy, the runtime walks from the outermost allowed folder', async (t) => {
  const { storage, strict } = machine();
  const pod = podWith({ hostPath: { path: join(storage, 'data/new') } }, { subPath: 'part' });
  t.like(await benchOf(t, pod, {}, strict).mountAt('/v'), { hostPath: storage, subPath: 'data/new/part' });
  t.true(existsSync(join(storage, 'data/new/part')));
});

test('a link that appears after admission leads nowhere', async (t) => {
  const { storage, certs, strict } = machine();
  symlinkSync(certs, join(storage, 'out'));
  symlinkSync(join(certs, 'new'), join(storage, 'dangling'));
  const sync = (path, type) =>
    benchOf(t, podWith({ hostPath: { path: join(storage, path), type } }), {}, strict).sync();
  await t.throwsAsync(sync('out/new'), { message: /is outside what this node's policy allows/ });
  await t.throwsAsync(sync('dangling', 'DirectoryOrCreate'));
  await t.throwsAsync(sync('dangling', 'FileOrCreate'));
  t.deepEqual(readdirSync(certs), ['key']);
});

test('a claim is a host path, under the same policy', async (t) => {
  const { storage, certs, strict } = machine();
  const readOnly = podWith({ persistentVolumeClaim: { claimName: 'c', readOnly: true } });
  t.like(await benchOf(t, readOnly, boundTo({ local: { path: storage } }), strict).mountAt('/v'), {
    hostPath: storage,
    readOnly: true,
  });
  for (const type of ['local', 'hostPath']) {
    await t.throwsAsync(benchOf(t, podWith(claimed), boundTo({ [type]: { path: certs } }), strict).sync(), {
      message: /is outside/,
    });
  }
});

for (const [held, message] of [
  [{}, /"c" is missing or not bound/],
  [boundTo({ iscsi: { lun: 0 } }), /"pv" has type iscsi/],
  [boundTo({ local: { path: '/' }, volumeMode: 'Block' }), /volumeMode Block/],
  [boundTo({ local: { path: '/' }, mountOptions: ['noexec'] }), /mountOptions/],
  [boundTo({ local: { path: '/' }, nodeAffinity: { required: { nodeSelectorTerms: [] } } }), /node affinity/],
] as const) {
  test(`a claim is held by: ${message.source}`, (t) =>
    t.throwsAsync(benchOf(t, podWith(claimed), held).sync(), { message }));
}

test("a missing subPath is made with its volume's mode", async (t) => {
  const mount = await mountOf(
    t,
    { emptyDir: {} },
    { subPathExpr: '$(D)/z' },
    {},
    { env: [{ name: 'D', value: 'x/y' }] },
  );
  t.is(mount.subPath, 'x/y/z');
  t.is(statSync(pathIn(mount)).mode & 0o7777, 0o777);
});

for (const [mount, message] of [
  [{ subPathExpr: '$(NO)/$(EMPTY)' }, 'missing value for EMPTY, NO'],
  [{ subPathExpr: 'a/$(UP)' }, /must not contain '..'/],
  [{ subPath: '/etc' }, /must not be an absolute path/],
] as const) {
  test(`a subPath is refused with: ${message}`, async (t) => {
    const env = [{ name: 'EMPTY' }, { name: 'UP', value: '..' }];
    await t.throwsAsync(mountOf(t, { emptyDir: {} }, mount, {}, { env }), { name: 'ConfigError', message });
  });
}

test('a subPath follows links inside its volume, and none that lead out', async (t) => {
  const { storage, certs } = machine();
  const { config } = benchOf(t, podWith({ hostPath: { path: storage } }, { subPath: 'link/new' }));
  const through = async (target) => {
    rmSync(join(storage, 'link'), { force: true });
    symlinkSync(target, join(storage, 'link'));
    return (await config()).mounts[0].subPath;
  };
  mkdirSync(join(storage, 'real'));
  t.is(await through('real'), 'real/new');
  for (const target of [certs, '../certs', '../certs/absent', 'link']) {
    const error = await t.throwsAsync(through(target), {
      name: 'ConfigError',
      message: /^failed to prepare subPath for volumeMount "v"/,
    });
    t.false(error.message.includes('/'));
  }
  t.deepEqual(readdirSync(certs), ['key']);
});
