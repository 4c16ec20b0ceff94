import { existsSync, mkdirSync, readdirSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import test from 'ava';
import { defaultPolicy } from '../../../src/admission/policy.js';
import { temporaryFolder } from '../../support/folders.js';
import { benchOf } from '../config/fixtures.js';
import { podWith } from './fixtures.js';

function makeMachine() {
  const top = temporaryFolder({ 'root/var/agent/control.sock': '', 'root/var/agent/images/index': '' });
  const root = join(top, 'root');
  const state = join(root, 'var/agent');
  symlinkSync(state, join(top, 'link'));
  symlinkSync(root, join(top, 'root-link'));
  return { top, root, state };
}

const configure = (t, root, path, { mount = {}, allowed = ['/'] } = {}) =>
  benchOf(
    t,
    podWith({ hostPath: { path } }, mount),
    {},
    { root, policy: { ...defaultPolicy, allowedHostPaths: allowed } },
  ).config();
const listCovers = ({ mounts }) => mounts.filter(({ containerPath }) => containerPath.startsWith('/v/'));
const forbidden = { message: /agent's own state.*allowedHostPaths/, name: 'PodRefusal' };

for (const [path, subPath] of [
  ['root/var/agent'],
  ['root/var/agent/control.sock'],
  ['root/var/agent/new'],
  ['link'],
  ['missing/../link/new'],
  ['root', 'var/agent/new'],
  ['', 'link/images'],
]) {
  test(`host path "${path}" with sub-path "${subPath ?? ''}" is refused, and makes nothing`, async (t) => {
    const { top, root, state } = makeMachine();
    for (const allowed of [['/'], [top], ['/', root]]) {
      await t.throwsAsync(configure(t, root, `${top}/${path}`, { mount: { subPath }, allowed }), forbidden);
    }
    t.false(existsSync(join(state, 'new')));
  });
}

test('a claim is judged in the same way', async (t) => {
  const { root, state } = makeMachine();
  const claims = { c: { metadata: { name: 'pv' }, spec: { local: { path: state } } } };
  const pod = podWith({ persistentVolumeClaim: { claimName: 'c' } });
  await t.throwsAsync(benchOf(t, pod, { claims }, { root }).config(), forbidden);
});

test('a host path above the state shows an empty folder in its place', async (t) => {
  const { top, root } = makeMachine();
  for (const [path, subPath, containerPath] of [
    [top, undefined, '/v/root/var/agent'],
    [join(top, 'root-link'), undefined, '/v/var/agent'],
    [dirname(top), join(top.split('/').at(-1), 'root/var'), '/v/agent'],
  ]) {
    const covers = listCovers(await configure(t, root, path, { mount: { subPath } }));
    t.like(covers, [{ containerPath, readOnly: true }]);
    t.deepEqual(readdirSync(covers[0].hostPath), []);
  }
  mkdirSync(join(root, 'var/agent-data'));
  t.deepEqual(listCovers(await configure(t, root, join(root, 'var/agent-data'))), []);
});

test('a Bidirectional mount above the state is refused, since its cover would reach the machine', async (t) => {
  const { top, root } = makeMachine();
  const pod = podWith({ hostPath: { path: top } }, { mountPropagation: 'Bidirectional' });
  const policy = { ...defaultPolicy, allowPrivileged: true };
  await t.throwsAsync(benchOf(t, pod, {}, { root, policy }).config(), forbidden);
});

test('the policy opens the part of the state that it names, and no more', async (t) => {
  const { top, root, state } = makeMachine();
  const socket = join(state, 'control.sock');
  await t.notThrowsAsync(configure(t, root, socket, { allowed: ['/', socket] }));
  await t.throwsAsync(configure(t, root, join(state, 'images'), { allowed: ['/', socket] }), forbidden);
  t.is(listCovers(await configure(t, root, top, { allowed: ['/', socket] })).length, 1);
  t.deepEqual(listCovers(await configure(t, root, top, { allowed: ['/', state] })), []);
});

test('the runtime gets the path that was judged, not a link that it would read differently', async (t) => {
  for (const path of ['/proc/self/cwd', '/missing/../proc/self/cwd']) {
    t.is((await configure(t, makeMachine().root, path)).mounts[0].hostPath, process.cwd());
  }
});
