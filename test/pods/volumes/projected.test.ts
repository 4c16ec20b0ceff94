import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import FakeTimers from '@sinonjs/fake-timers';
import test from 'ava';
import { benchOf, podOf, secretOf } from '../config/fixtures.js';
import { pathIn, podWith, readIn } from './fixtures.js';

const fromMap = { configMap: { name: 'm' } };
const holding = (data) => ({ configMaps: { m: { data } } });
const visible = (mount) => readdirSync(pathIn(mount)).filter((name) => !name.startsWith('..'));

test('a ConfigMap becomes read-only files, text and binary', async (t) => {
  const held = { configMaps: { m: { data: { text: '数据' }, binaryData: { bin: 'AAH/' } } } };
  const mount = await benchOf(t, podWith(fromMap), held).mountAt('/v');
  t.true(mount.readOnly);
  t.is(readIn(mount, 'text'), '数据');
  t.deepEqual([...readFileSync(pathIn(mount, 'bin'))], [0, 1, 255]);
});

test('items choose keys, paths and modes', async (t) => {
  const items = [
    { key: 'a', path: 'deep/a', mode: 0o4755 },
    { key: 'b', path: 'b' },
    { key: 'absent', path: 'c' },
  ];
  const pod = podWith({ secret: { secretName: 's', defaultMode: 0o400, items, optional: true } });
  const mount = await benchOf(t, pod, { secrets: { s: secretOf({ a: '1', b: '2', other: '3' }) } }).mountAt('/v');
  t.deepEqual(visible(mount), ['b', 'deep']);
  t.deepEqual(
    ['deep/a', 'b'].map((path) => statSync(pathIn(mount, path)).mode & 0o7777),
    [0o755, 0o400],
  );
});

test('what is missing is named, and mounted once it comes', async (t) => {
  const held = {};
  const { sync, mountAt } = benchOf(t, podWith({ configMap: { name: 'm', items: [{ key: 'k', path: 'k' }] } }), held);
  await t.throwsAsync(sync(), { message: 'MountVolume.SetUp failed for volume "v" : configmap "m" not found' });
  Object.assign(held, holding({}));
  await t.throwsAsync(sync(), { message: /non-existent config key: k$/ });
  Object.assign(held, holding({ k: 'here' }));
  t.is(readIn(await mountAt('/v'), 'k'), 'here');
});

test('a volume that no container mounts holds nothing up', async (t) => {
  t.is(await benchOf(t, podOf({}, { volumes: [{ name: 'v', ...fromMap }] })).sync(), undefined);
});

test('an optional source fills and empties as it comes and goes', async (t) => {
  const held = {};
  const { sync, mountAt } = benchOf(t, podWith({ configMap: { name: 'm', optional: true } }), held);
  const mount = await mountAt('/v');
  for (const [configMaps, expected] of [
    [{}, []],
    [{ m: { data: { k: '' } } }, ['k']],
    [{}, []],
  ]) {
    held.configMaps = configMaps;
    await sync();
    t.deepEqual(visible(mount), expected);
  }
});

test('while no source changes, the files are not even looked at', async (t) => {
  const { sync, mountAt } = benchOf(t, podWith(fromMap), holding({ k: 'v' }));
  const mount = await mountAt('/v');
  writeFileSync(pathIn(mount, 'k'), 'marked');
  await sync();
  t.is(readIn(mount, 'k'), 'marked');
});

test('with its source out of reach, a later agent keeps the files, says so once and tries again', async (t) => {
  const pod = podWith({ secret: { secretName: 's' } });
  const first = benchOf(t, pod, { secrets: { s: secretOf({ k: 'kept' }) } });
  await first.sync();
  const later = benchOf(t, pod, { secrets: new Error('the API server is away') }, { root: first.root });
  t.true((await later.sync()) > Date.now());
  t.is(readIn(await later.mountAt('/v'), 'k'), 'kept');
  t.deepEqual(
    later.events.map(({ reason }) => reason),
    ['FailedMount'],
  );
});

test("downward files follow the pod's labels, quoted as Go does", async (t) => {
  const items = [
    { path: 'labels', fieldRef: { fieldPath: 'metadata.labels' } },
    { path: 'cpu', resourceFieldRef: { containerName: 'c0', resource: 'limits.cpu' } },
  ];
  const pod = podWith({ downwardAPI: { items } });
  const { sync, mountAt } = benchOf(t, pod);
  const mount = await mountAt('/v');
  t.deepEqual([readIn(mount, 'labels'), readIn(mount, 'cpu')], ['', '2']);
  await sync({ ...pod, metadata: { ...pod.metadata, labels: { b: 'é"\\\n\x01\u200b', a: '1', 10: '', 9: '' } } });
  t.is(readIn(mount, 'labels'), `10=""\n9=""\na="1"\nb=${String.raw`"é\"\\\n\x01\u200b"`}`);
});

test.serial('a token is renewed after four fifths of its life, and kept if that fails', async (t) => {
  const clock = FakeTimers.install({ toFake: ['Date'] });
  t.teardown(() => clock.uninstall());
  const requests = [];
  const held = {
    token: async (request) => ({ token: `t${requests.push(request)}`, expiresAt: Date.now() + 1000_000 }),
  };
  const request = { audience: 'vault', expirationSeconds: 1000 };
  const { sync, mountAt } = benchOf(
    t,
    podWith({ projected: { sources: [{ serviceAccountToken: { path: 'token', ...request } }] } }),
    held,
  );
  const mount = await mountAt('/v');
  clock.tick(799_000);
  t.is(await sync(), 800_000);
  clock.tick(1000);
  t.is(await sync(), 1_600_000);
  t.deepEqual(requests, [request, request]);

  held.token = () => Promise.reject(new Error('away'));
  clock.tick(800_000);
  t.is(await sync(), 1_610_000);
  t.is(readIn(mount, 'token'), 't2');
});

test("a relative mount path starts from /, or under Kuscia's rule from the working folder", async (t) => {
  const pod = podWith({ emptyDir: {} }, { mountPath: 'cache' }, {}, { workingDir: '/app' });
  t.truthy(await benchOf(t, pod).mountAt('/cache'));
  t.truthy(await benchOf(t, pod, {}, { mountsFromWorkingDir: true }).mountAt('/app/cache'));
});

test('a key mounted at a relative path stays whole through updates, and is fresh at each start', async (t) => {
  const held = holding({ 'task.conf': 'first' });
  const pod = podWith(fromMap, { mountPath: './kuscia/task.conf', subPath: 'task.conf' }, {}, { workingDir: '/app' });
  const { sync, mountAt } = benchOf(t, pod, held);
  const mount = await mountAt('/kuscia/task.conf');
  Object.assign(held, holding({ 'task.conf': 'second' }));
  await sync();
  t.is(readIn(mount), 'first');
  t.is(readIn(await mountAt('/kuscia/task.conf', { attempt: 1 })), 'second');
});

test('a subPath may be a folder of items, or nothing', async (t) => {
  const source = { configMap: { name: 'm', items: [{ key: 'k', path: 'a/b/k' }] } };
  const mountOf = (subPath) => benchOf(t, podWith(source, { subPath }), holding({ k: 'v' })).mountAt('/v');
  t.is(readIn(await mountOf('a'), 'b/k'), 'v');
  t.is(readIn(await mountOf('..data'), 'a/b/k'), 'v');
  t.is(readIn(await mountOf('.'), '..data/a/b/k'), 'v');
  t.deepEqual(visible(await mountOf('none')), []);
});

test('mounts inside a read-only volume get their places, which outlast updates', async (t) => {
  const volumeMounts = [
    { name: 'v', mountPath: '/v' },
    { name: 'e', mountPath: '/v/in/side' },
    { name: 'v', mountPath: '/v/file', subPath: 'k' },
  ];
  const held = holding({ k: '1' });
  const { sync, mountAt } = benchOf(
    t,
    podOf({ volumeMounts }, { volumes: [{ name: 'v', ...fromMap }, { name: 'e' }] }),
    held,
  );
  const mount = await mountAt('/v');
  Object.assign(held, holding({ other: '2' }));
  await sync();
  t.true(statSync(pathIn(mount, 'in/side')).isDirectory() && statSync(pathIn(mount, 'file')).isFile());
  t.false(existsSync(pathIn(mount, 'k')));
});
