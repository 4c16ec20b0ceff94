import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import type { ImageStore } from '../../src/images/store.js';
import { createAuthority } from '../support/certificates.js';
import { temporaryFolder } from '../support/folders.js';
import { busyboxImage, imageOf, openTestStore } from '../support/images.js';
import { type Registry, startRegistry } from '../support/registry.js';
import { suite } from '../support/suite.js';
import { treeOf } from '../support/trees.js';

const test = suite('docker-registry', 'htpasswd', 'busybox', 'openssl');
const login = { username: 'ada', password: 'open: sesame' };
let open: Registry;
let locked: Registry;

test.before(async () => {
  [open, locked] = await Promise.all([startRegistry(), startRegistry({ login })]);
});

test.after.always(() => Promise.all([open.close(), locked.close()]));

const holding = (content: string) => imageOf([[{ path: 'file', content }]]);

async function filesOf(store: ImageStore, name: string) {
  const root = join(temporaryFolder(), 'root');
  await store.copyTo(await store.lease(name, 'reader'), root);
  return treeOf(root);
}

test('a pulled image is found by its tag, its digest and its ID', async (t) => {
  const image = busyboxImage({ User: 'app' }, [{ path: 'etc/motd', content: 'hello' }]);
  const name = await open.push('team/app:1', image);
  const store = await openTestStore();
  t.is(await store.inspect(name), undefined);

  const progress: number[] = [];
  const pulled = await store.pull(name, { onProgress: (each) => progress.push(each.doneBytes / each.totalBytes) });
  const byDigest = `${open.host}/team/app@${image.manifest.digest}`;
  t.like(pulled, { id: image.id, tags: [name], digests: [byDigest], pinned: false, config: { User: 'app' } });
  t.deepEqual([progress[0], progress.at(-1)], [0, 1]);
  for (const key of [name, byDigest, image.id, image.id.slice(7)]) t.deepEqual(await store.inspect(key), pulled);
  t.like(await store.lease(name, 'a'), { layers: { length: 2 } });
});

test('a pull by digest gives no tag', async (t) => {
  const image = holding('by digest');
  await open.push('pinned:1', image);
  const name = `${open.host}/pinned@${image.manifest.digest}`;
  t.like(await (await openTestStore()).pull(name), { tags: [], digests: [name] });
});

test('pulling again follows a tag that has moved', async (t) => {
  const store = await openTestStore();
  const name = await open.push('moving:1', holding('old'));
  const old = await store.pull(name);
  t.deepEqual(await store.pull(name), old);
  await open.push('moving:1', holding('new'));
  await store.pull(name);
  t.deepEqual(await filesOf(store, name), { file: 'new' });
  t.deepEqual((await store.inspect(old.id))?.tags, []);
});

test('a missing or wrong login is named, even for an image that is here', async (t) => {
  const name = await locked.push('private:1', holding('secret'));
  const store = await openTestStore();
  await store.pull(name, { login });
  await t.throwsAsync(store.pull(name), { message: /127\.0\.0\.1:\d+ wants a login .* imagePullSecrets/ });
  const refusal = await t.throwsAsync(store.pull(name, { login: { ...login, password: 'hunter2' } }));
  t.regex(refusal.message, /refused the login of ada .* check the password/);
  t.notRegex(refusal.message, /hunter2/);
});

test("the node's own login serves a pull that brings none", async (t) => {
  const name = await locked.push('configured:1', holding('x'));
  const store = await openTestStore({ registries: [{ host: locked.host, ...login }] });
  t.deepEqual((await store.pull(name)).tags, [name]);
});

test('an unknown tag and a registry that is down leave nothing behind', async (t) => {
  const folder = temporaryFolder();
  const store = await openTestStore({ folder });
  await t.throwsAsync(store.pull(`${open.host}/absent:2`), { message: /the tag 2 of absent was not found at 127/ });
  await t.throwsAsync(store.pull('127.0.0.1:1/app'), {
    message: /cannot reach 127.0.0.1:1: .*ECONNREFUSED.*image load/,
  });
  t.deepEqual(readdirSync(join(folder, 'staging')), []);
});

test('each missing TLS setting is named, and works once given', async (t) => {
  const ca = createAuthority();
  const registry = await startRegistry({ tls: { ...ca.issue('registry'), clientCaFile: ca.certFile } });
  t.teardown(() => registry.close());
  const name = await registry.push('app:1', holding('over TLS'));
  const pull = async (settings: object, image = name) =>
    (await openTestStore({ registries: [{ host: image.split('/')[0] ?? '', ...settings }] })).pull(image);
  const { certFile, keyFile } = ca.issue('node');

  await t.throwsAsync(pull({}), { message: /unknown authority; set caFile for 127\.0\.0\.1:\d+ in images/ });
  await t.throwsAsync(pull({ caFile: ca.certFile }), { message: /set certFile and keyFile/ });
  await t.throwsAsync(pull({ plainHttp: true }), { message: /speaks HTTPS; remove its plainHttp/ });
  await t.throwsAsync(pull({ caFile: '/absent.pem' }), { message: /cannot use the certificates .*absent.pem/ });
  await t.throwsAsync(pull({ skipVerify: true }, `${open.host}/app:1`), { message: /plain HTTP.* set plainHttp/ });
  t.deepEqual((await pull({ caFile: ca.certFile, certFile, keyFile })).tags, [name]);
  t.deepEqual((await pull({ skipVerify: true, certFile, keyFile })).tags, [name]);
});
