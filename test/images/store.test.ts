import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { chownSync, existsSync, readdirSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { blobsOf, startFakeRegistry } from '../support/fake-registry.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { archiveFile, imageOf, layerOf, layoutFiles, openTestStore } from '../support/images.js';
import { withOverlay } from '../support/layers.js';
import { suite } from '../support/suite.js';
import { treeOf } from '../support/trees.js';
import { waitForValue } from '../support/wait.js';

const test = suite('root');
const base = layerOf([{ path: 'base' }]);
const [one, two] = ['one', 'two'].map((path) => imageOf([base, [{ path }]]));
const count = (folder: string, name: string) => readdirSync(join(folder, name)).length;

async function twoOnOneStore() {
  const folder = join(temporaryFolder(), 'images');
  return { folder, agent: await openTestStore({ folder }), command: await openTestStore({ folder }) };
}

function replaceCatalog(folder: string, edit: (text: string) => string) {
  writeFileSync(join(folder, 'edited'), edit(readFileSync(join(folder, 'catalog.json'), 'utf8')));
  renameSync(join(folder, 'edited'), join(folder, 'catalog.json'));
}

test("each process sees the other's changes at once", async (t) => {
  const { folder, agent, command } = await twoOnOneStore();
  for (const image of [one, two]) {
    await command.load(archiveFile({ 'app:1': image }));
    t.is((await agent.inspect('app:1'))?.id, image.id);
  }
  await command.remove('app:1');
  t.is(await agent.inspect('app:1'), undefined);
  await t.throwsAsync(agent.lease('app:1', 'c'), { message: /docker.io\/library\/app:1 is not on this node/ });
  t.is(statSync(folder).mode & 0o777, 0o700);
});

test('writers at the same time lose nothing', async (t) => {
  const { folder, agent, command } = await twoOnOneStore();
  await Promise.all([
    agent.load(archiveFile({ a: one })),
    command.load(archiveFile({ b: two, c: one })),
    ...[agent, command].flatMap((store, n) => [store.addBuiltin({ name: `builtin${n}` }), store.remove('absent')]),
  ]);
  t.is((await agent.list()).flatMap(({ tags }) => tags).length, 5);
  t.is(count(folder, 'layers'), 3);
});

test('layers stay while an image or a lease needs them', async (t) => {
  const { folder, agent, command } = await twoOnOneStore();
  await command.load(archiveFile({ one, two }));
  const { layers } = await agent.lease('one', '../odd/holder');
  t.deepEqual(await command.inUse(), [one.id]);
  await command.remove('two');
  await command.remove(one.id);
  t.deepEqual([count(folder, 'layers'), layers.filter(existsSync).length], [2, 2]);

  await agent.release('../odd/holder');
  await agent.release('../odd/holder');
  await waitForValue(() => ['layers', 'blobs', 'trash'].map((name) => count(folder, name)), [0, 0, 0]);
  t.like(await agent.usage(), { usedBytes: 0, usedInodes: 0 });
});

test('an image goes with its last tag', async (t) => {
  const store = await openTestStore();
  await store.load(archiveFile({ 'app:1': one }));
  await store.tag('app:1', 'reg.example/app:2');
  await store.remove('app:1');
  t.deepEqual((await store.inspect(one.id))?.tags, ['reg.example/app:2']);
  await store.remove('reg.example/app:2');
  t.deepEqual(await store.list(), []);
});

test('a builtin image has no layers, and is never fetched', async (t) => {
  const name = '127.0.0.1:1/tools';
  const store = await openTestStore({ builtin: [{ name, config: { Cmd: ['old'] } }] });
  const image = await store.addBuiltin({ name, config: { Cmd: ['new'] } });
  t.deepEqual(await store.list(), [await store.pull(name)]);
  t.deepEqual(await store.lease(name, 'c'), { image, layers: [] });
  t.true(image.pinned);
});

test('an image of 128 layers can be mounted', async (t) => {
  const store = await openTestStore();
  const layers = Array.from({ length: 128 }, (_, n) => [{ path: `f${n}` }, { path: `.wh.f${n - 1}` }]);
  await store.load(archiveFile({ deep: imageOf(layers) }));
  t.deepEqual(withOverlay((await store.lease('deep', 'c')).layers, treeOf), { f127: '' });
});

test('after a power cut, what was not yet on disk is forgotten and pulled again', async (t) => {
  const { folder, agent, command } = await twoOnOneStore();
  const [synced, lost] = [await startFakeRegistry(t, blobsOf(one)), await startFakeRegistry(t, blobsOf(two))];
  await command.pull(synced.name);
  await command.flush();
  await command.close();
  await agent.pull(lost.name);
  const [, top] = (await agent.lease(lost.name, 'c')).layers;
  const bootId = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
  replaceCatalog(folder, (text) => text.replaceAll(bootId, 'an-earlier-boot'));
  writeFiles(top, { two: 'half written' });
  writeFiles(folder, { 'staging/dead/owner': '', 'staging/dead/layer/file': '' });

  const restarted = await openTestStore({ folder });
  t.deepEqual(
    (await restarted.list()).map(({ id }) => id),
    [one.id],
  );
  await restarted.pull(lost.name);
  t.deepEqual(treeOf(top), { two: '' });
  await waitForValue(() => count(folder, 'staging'), 0);
});

test('a full disk is named, and images can still be listed and removed', async (t) => {
  const folder = temporaryFolder();
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=2m', 'tmpfs', folder]);
  const store = await openTestStore({ folder });
  await store.load(archiveFile({ one }));
  const { name } = await startFakeRegistry(t, blobsOf(imageOf([[{ path: 'big', content: randomBytes(3e6) }]])));
  await t.throwsAsync(store.pull(name), { message: /no space left on device.*free some space for \/.*image prune/i });
  t.throws(() => writeFileSync(join(folder, 'filler'), Buffer.alloc(3e6)), { code: 'ENOSPC' });

  const reopened = await openTestStore({ folder });
  t.is((await reopened.list()).length, 1);
  await reopened.remove('one');
  t.is(count(folder, 'layers'), 0);
});

test("a damaged or newer catalog, and another user's store, are refused and left alone", async (t) => {
  const { folder, agent } = await twoOnOneStore();
  await agent.addBuiltin({ name: 'tools' });
  chownSync(folder, 1000, 1000);
  await t.throwsAsync(agent.remove('tools'), { message: /belongs to user 1000; run this as that user/ });
  replaceCatalog(folder, (text) => text.replace('"version":1', '"version":2'));
  await t.throwsAsync(openTestStore({ folder }), { message: /newer Skiff \(format 2;/ });
  replaceCatalog(folder, (text) => text.slice(0, 20));
  await t.throwsAsync(agent.list(), { message: /catalog.json is damaged; restore it/ });
});

test('a store in the first format opens', async (t) => {
  const id = `sha256:${'1'.repeat(64)}`;
  const blob = { digest: `sha256:${'2'.repeat(64)}`, size: 5, compression: 'gzip' };
  const image = {
    id,
    tags: ['docker.io/library/app:1'],
    digests: [],
    config: { Cmd: ['a'] },
    architecture: 'amd64',
    pinned: true,
  };
  const layers = {
    low: { blob, unpackedBytes: 10, entries: 1 },
    high: { parent: 'low', blob, unpackedBytes: 20, entries: 1 },
  };
  const folder = temporaryFolder({
    'catalog.json': JSON.stringify({ version: 1, images: [{ ...image, top: 'high' }], layers, dismissed: [] }),
  });
  t.deepEqual(await (await openTestStore({ folder })).lease('app:1', 'c'), {
    image: { ...image, sizeBytes: 30 },
    layers: [join(folder, 'layers/low'), join(folder, 'layers/high')],
  });
});

test("a Kuscia store's images are listed, usable under every form of name, and stay removed", async (t) => {
  const builtin = imageOf([], { Entrypoint: ['/bin/tool'] });
  const files = layoutFiles({ a: one, b: two, c: builtin, d: imageOf([[{ path: 'lost' }]]) });
  const index = JSON.parse(files['index.json'].toString());
  for (const [at, name] of [
    'index.docker.io/library/app:1',
    'docker.io/localhost:5000/app:2',
    'tools:1',
    'broken:1',
  ].entries()) {
    index.manifests[at].annotations['org.opencontainers.image.ref.name'] = name;
  }
  const kusciaFolder = temporaryFolder();
  const lost = `blobs/sha256/${index.manifests[3].digest.slice(7)}`;
  writeFiles(join(kusciaFolder, 'repositories'), { ...files, 'index.json': JSON.stringify(index), [lost]: '' });
  const before = treeOf(kusciaFolder);
  const store = await openTestStore({ kusciaFolder });
  const names = async () => (await store.list()).flatMap(({ tags }) => tags).sort();

  t.deepEqual(await names(), ['docker.io/library/app:1', 'docker.io/library/tools:1', 'localhost:5000/app:2']);
  t.like(await store.inspect('app:1'), { id: one.id, pinned: true });
  t.deepEqual(withOverlay((await store.lease(two.id, 'c')).layers, treeOf), { base: '', two: '' });
  t.like(await store.lease('tools:1', 'd'), {
    image: { config: { Entrypoint: ['/bin/tool'] } },
    layers: { length: 0 },
  });
  await store.remove('app:1');
  t.deepEqual(await names(), ['docker.io/library/tools:1', 'localhost:5000/app:2']);
  t.deepEqual(treeOf(kusciaFolder), before);
});
