import { execFileSync } from 'node:child_process';
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import type { ExecutionContext } from 'ava';
import { execa } from 'execa';
import fc from 'fast-check';
import { UserError } from '../../src/errors/errors.js';
import { type ArchiveSource, readArchive } from '../../src/images/archive/read.js';
import { decompress } from '../../src/images/install/decompress.js';
import { planImage } from '../../src/images/install/plan.js';
import { ARCHITECTURE } from '../../src/images/oci/platform.js';
import type { ImageStore } from '../../src/images/store.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, archiveOf, imageOf, layerOf, layoutFiles, openTestStore } from '../support/images.js';
import { suite } from '../support/suite.js';
import { tarOf } from '../support/tar.js';
import { treeOf } from '../support/trees.js';

const test = suite('zstd', 'skopeo');
const zstd = (input: Buffer) => execFileSync('zstd', ['-c'], { input });
const skippable = Buffer.from('502a4d180200000000ff', 'hex');
const inFrames = (tar: Buffer) => Buffer.concat([skippable, zstd(tar.subarray(0, 700)), zstd(tar.subarray(700))]);
const piped = (content: Buffer) => Readable.from([content.subarray(0, 1), content.subarray(1)]);
const image = imageOf([[{ path: 'a', content: '1' }], [{ path: 'b', content: '2' }]], { Cmd: ['run'] });
const [lower, upper] = image.layers;
const oci = archiveOf(layoutFiles({ 'app:1': image }));
const APP = 'docker.io/library/app:1';

async function filesOf(store: ImageStore, name: string) {
  const root = temporaryFolder();
  await store.copyTo(await store.lease(name, 'reader'), root);
  return treeOf(root);
}

async function loadsAs(t: ExecutionContext, source: ArchiveSource, tags: string[]) {
  const store = await openTestStore();
  const [loaded, ...more] = await store.load(source);
  t.deepEqual([loaded.tags, more], [tags, []]);
  t.like(await store.inspect(loaded.id), { pinned: true, config: { Cmd: ['run'] } });
  t.deepEqual(await filesOf(store, loaded.id), { a: '1', b: '2' });
  return store;
}

test('an archive may be plain, gzip or zstd, or a folder', async (t) => {
  for (const content of [gzipSync(oci), inFrames(oci)]) await loadsAs(t, piped(content), [APP]);
  const store = await loadsAs(t, temporaryFolder(layoutFiles({ 'app:1': image })), [APP]);
  t.truthy(await store.inspect(`app@${image.manifest.digest}`));
});

test('layers are told by their bytes, whatever their labels', async (t) => {
  const twoMembers = (tar: Buffer) => Buffer.concat([gzipSync(tar.subarray(0, 700)), gzipSync(tar.subarray(700))]);
  const layers = [(tar: Buffer) => tar, twoMembers, inFrames].map((pack, n) =>
    layerOf([{ path: `${n}`, content: 'x' }], pack),
  );
  const store = await openTestStore();
  await store.load(archiveFile({ mixed: imageOf(layers) }));
  t.deepEqual(await filesOf(store, 'mixed'), { 0: 'x', 1: 'x', 2: 'x' });
});

test.serial('zstd is read, and its damage seen, with or without the program', async (t) => {
  const packed = inFrames(oci);
  const unpack = async (content: Buffer) => buffer((await decompress(piped(content))).content);
  const { PATH } = process.env;
  t.teardown(() => void Object.assign(process.env, { PATH }));
  for (const path of [PATH, '/absent']) {
    process.env.PATH = path;
    t.deepEqual(await unpack(packed), oci);
    await t.throwsAsync(unpack(packed.subarray(0, -20)), { message: /zstd data is damaged or cut short/ });
  }
});

test("Docker's archives load: with shared layers as links, and from before manifest.json", async (t) => {
  const manifest = [
    { Config: `${image.id.slice(7)}.json`, RepoTags: ['app:1'], Layers: ['1/layer.tar', '2/layer.tar'] },
  ];
  await loadsAs(
    t,
    piped(
      tarOf([
        { path: './2/layer.tar', symlink: '../0/layer.tar' },
        { path: './0/layer.tar', content: upper.tar },
        { path: './1/layer.tar', content: lower.tar },
        { path: `./${manifest[0].Config}`, content: image.config.content },
        { path: './manifest.json', content: JSON.stringify(manifest) },
      ]),
    ),
    [APP],
  );
  await loadsAs(
    t,
    piped(
      archiveOf({
        repositories: '{"app":{"1":"top"}}',
        'top/json': JSON.stringify({ parent: 'base', architecture: ARCHITECTURE, config: { Cmd: ['run'] } }),
        'top/layer.tar': upper.tar,
        'base/json': '{}',
        'base/layer.tar': lower.tar,
      }),
    ),
    [APP],
  );
});

test('what skopeo writes loads, and skopeo reads what is saved', async (t) => {
  const folder = temporaryFolder();
  const skopeo = (...args: string[]) => execa('skopeo', ['--insecure-policy', ...args], { cwd: folder });
  const store = await loadsAs(t, piped(oci), [APP]);
  writeFileSync(join(folder, 'saved.tar'), await buffer(await store.save(['app:1'])));
  t.is(JSON.parse((await skopeo('inspect', 'oci-archive:saved.tar')).stdout).Digest, image.manifest.digest);

  for (const [from, to, file, tag] of [
    ['docker-archive', 'docker-archive:docker.tar:team/app:2', 'docker.tar', 'docker.io/team/app:2'],
    ['docker-archive', 'docker-archive:My App.tar', 'My App.tar', 'docker.io/library/my-app:latest'],
    ['oci-archive', 'oci-archive:engine.tar:v3', 'engine.tar', 'docker.io/library/engine:v3'],
    ['oci-archive', 'dir:plain', 'plain', 'docker.io/library/plain:latest'],
  ]) {
    await skopeo('copy', `${from}:saved.tar`, to);
    await loadsAs(t, join(folder, file), [tag]);
  }
});

test('several images go through one archive with their IDs', async (t) => {
  const other = imageOf([lower, [{ path: 'c' }]]);
  const [store, second] = [await openTestStore(), await openTestStore()];
  await store.load(archiveFile({ 'app:1': image, 'app:unsaved': image, 'other:1': other }));
  t.deepEqual(await second.load(await store.save(['app:1', other.id])), [
    { id: image.id, tags: [APP] },
    { id: other.id, tags: ['docker.io/library/other:1'] },
  ]);
});

test('a damaged archive fails with its cause and changes nothing', async (t) => {
  const folder = temporaryFolder();
  const store = await openTestStore({ folder });
  await store.load(piped(oci));
  const before = treeOf(folder);
  const newer = imageOf([[{ path: 'newer' }]]);
  const files = layoutFiles({ 'app:1': newer, 'second:1': image });
  const layerPath = `blobs/sha256/${upper.digest.slice(7)}`;
  const { [layerPath]: _, ...lacking } = files;
  const whole = archiveOf(files);
  for (const [content, message] of [
    [whole.subarray(0, -1500), /damaged or cut short/],
    [gzipSync(whole).subarray(0, -4), /gzip data is damaged or cut short/],
    [archiveOf(lacking), /it lacks blobs\/sha256\//],
    [archiveOf({ ...files, [layerPath]: lower.content }), /layer sha256:\w+: it is damaged/],
    [archiveOf(layoutFiles({ 'app:1': imageOf([lower], {}, 'mips') })), /is for linux\/mips/],
    [lower.tar, /came from "docker export"/],
    [Buffer.alloc(0), /it is empty or is not a tar archive/],
    [Buffer.from('fd377a585a000004e6d6', 'hex'), /compressed with xz/],
    [tarOf([{ path: 'index.json', symlink: '/etc/passwd' }]), /no manifest.json or index.json/],
  ] as const) {
    await t.throwsAsync(store.load(piped(content)), { instanceOf: UserError, message });
  }
  await t.throwsAsync(store.load('/dev/zero'), { instanceOf: UserError });
  t.deepEqual(treeOf(folder), before);
  t.deepEqual(readdirSync(join(folder, 'staging')), []);
});

test('any documents in an archive are understood or refused in words', async (t) => {
  const { digest, size } = image.manifest;
  const keys = fc.constantFrom(
    ...'manifests config layers digest size platform annotations Config RepoTags Layers parent'.split(' '),
  );
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom<unknown>(null, -1, size, digest, '', '..', 'app:1', 'top', 'top/json', { digest, size }),
      fc.array(tie('value'), { maxLength: 2 }),
      fc.dictionary(keys, tie('value'), { maxKeys: 4 }),
    ),
  }));
  const { 'index.json': _, ...blobs } = layoutFiles({ app: image });
  const name = fc.constantFrom('index.json', 'manifest.json', 'repositories');
  const property = fc.asyncProperty(name, value, value, async (file, document, inner) => {
    const archive = archiveOf({
      ...blobs,
      [file]: JSON.stringify(document),
      'top/json': JSON.stringify(inner),
      'top/layer.tar': '',
    });
    await readArchive(piped(archive), { scratch: temporaryFolder() })
      .then((images) => images.map((each) => planImage(each, true)))
      .catch((error) => t.true(error instanceof UserError, error.stack));
  });
  await fc.assert(property, { seed: 4, numRuns: 300 });
});
