import { randomBytes } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import test from 'ava';
import { WORTH_A_THREAD_BYTES } from '../../src/images/install/layer-digester.js';
import { MEDIA_TYPES } from '../../src/images/oci/documents.js';
import { ARCHITECTURE } from '../../src/images/oci/platform.js';
import { createAuthority } from '../support/certificates.js';
import { blobsOf, startFakeRegistry } from '../support/fake-registry.js';
import { temporaryFolder } from '../support/folders.js';
import { blobOf, descriptorOf, imageOf, layerOf, openTestStore, type TestImage } from '../support/images.js';
import { waitFor, waitForValue } from '../support/wait.js';

const large = layerOf([{ path: 'noise', content: randomBytes(2 ** 21) }]);
const image = imageOf([large]);

for (const honoursRange of [true, false]) {
  test(`a download that keeps breaking resumes, ${honoursRange ? 'by range' : 'though ranges are ignored'}`, async (t) => {
    const registry = await startFakeRegistry(t, blobsOf(image), ({ blob, headers, response }) => {
      if (blob !== large) return false;
      const from = honoursRange ? Number(/\d+/.exec(headers.range ?? '') ?? 0) : 0;
      const to = registry.requestsFor(large).length * 500_000;
      response.writeHead(from ? 206 : 200, { 'content-length': large.size - from });
      response.write(large.content.subarray(from, to), () => response.socket?.end());
      return true;
    });
    t.is((await (await openTestStore()).pull(registry.name)).id, image.id);
    t.regex(registry.requestsFor(large).at(-1)?.headers.range ?? '', /^bytes=\d{7}-$/);
  });
}

test('silence before or within an answer ends the pull, and leaves nothing', async (t) => {
  for (const silent of [image.manifest, large]) {
    const registry = await startFakeRegistry(t, blobsOf(image), ({ blob, response }) => {
      if (blob === large) response.writeHead(200).write(large.content.subarray(0, 100));
      return blob === silent;
    });
    const folder = temporaryFolder();
    const store = await openTestStore({ folder, stallMs: 300 });
    await t.throwsAsync(store.pull(registry.name), { message: /127\.0\.0\.1:\d+ sent nothing for 0\.3 s/ });
    t.deepEqual(
      ['layers', 'staging'].flatMap((name) => readdirSync(join(folder, name))),
      [],
    );
  }
});

// Serial, since other tests block this thread, and a registry that is silent for a second ends a pull in another way.
test.serial('a download that only drips ends the pull', async (t) => {
  const cases = [
    ['a manifest', image.manifest, false],
    ['a layer', large, false],
    ['a layer whose connection ends after each byte', large, true],
  ] as const;
  const pulls = cases.map(async ([what, slow, hangsUp]) => {
    const registry = await startFakeRegistry(t, blobsOf(image), ({ blob, headers, response }) => {
      if (blob !== slow) return false;
      let at = Number(/\d+/.exec(headers.range ?? '') ?? 0);
      response.writeHead(at ? 206 : 200, { 'content-length': slow.size - at });
      const drip = () => response.write(slow.content.subarray(at, ++at), () => hangsUp && response.socket?.end());
      const timer = setInterval(drip, 50);
      return response.on('close', () => clearInterval(timer));
    });
    const store = await openTestStore({ stallMs: 1000 });
    const message = /sent only \d+ bytes in \d+ s, below the minimum of 1 KiB/;
    await t.throwsAsync(store.pull(registry.name), { message }, what);
  });
  await Promise.all(pulls);
});

test("an index's word on the processor counts, also after saving and loading", async (t) => {
  const crossBuilt = imageOf([[{ path: 'file' }]], {}, 'mips');
  const platform = { os: 'linux', architecture: ARCHITECTURE };
  const index = blobOf(MEDIA_TYPES.index, { manifests: [{ ...descriptorOf(crossBuilt.manifest), platform }] });
  const { name } = await startFakeRegistry(t, [index, ...blobsOf(crossBuilt)]);
  const [store, other] = [await openTestStore(), await openTestStore()];
  await store.pull(name);
  await other.load(await store.save([name]));
  t.like(await other.inspect(name), { id: crossBuilt.id, architecture: ARCHITECTURE });

  const unlisted = await startFakeRegistry(t, blobsOf(crossBuilt));
  await t.throwsAsync(store.pull(unlisted.name), { message: /the image is for linux\/mips/ });
});

test('a busy registry is asked again, and its words are passed on if it stays so', async (t) => {
  let refusals = 1;
  const body = JSON.stringify({ errors: [{ message: 'slow\u001b down' }] });
  const registry = await startFakeRegistry(
    t,
    blobsOf(image),
    ({ response }) => refusals-- > 0 && response.writeHead(429).end(body),
  );
  await (await openTestStore()).pull(registry.name);
  refusals = 99;
  await t.throwsAsync((await openTestStore()).pull(registry.name), { message: /HTTP 429: slow +down .* use a mirror/ });
});

test('content that is not what its digest says is refused', async (t) => {
  const small = imageOf([layerOf([{ path: 'a', content: '1' }], (tar) => tar)]);
  const forged = layerOf([{ path: 'a', content: '2' }], (tar) => tar);
  const [huge, hugeForged] = [1, 2].map((fill) =>
    layerOf([{ path: 'a', content: Buffer.alloc(WORTH_A_THREAD_BYTES, fill) }], (tar) => gzipSync(tar, { level: 0 })),
  );
  const cases: [TestImage, RegExp][] = [
    [imageOf([{ ...hugeForged, digest: huge.digest }]), /layer sha256:\w+: it is damaged/],
    [imageOf([{ ...hugeForged, tar: huge.tar }]), /its content is damaged/],
    [{ ...small, layers: [{ ...forged, digest: small.layers[0].digest }] }, /layer sha256:\w+: it is damaged/],
    [{ ...small, layers: [{ ...large, digest: small.layers[0].digest }] }, /more bytes than the manifest lists/],
    [{ ...small, config: { ...image.config, digest: small.id } }, /configuration is damaged/],
    [imageOf([{ ...forged, tar: small.layers[0].tar }]), /its content is damaged/],
  ];
  for (const [served, message] of cases) {
    const store = await openTestStore();
    await t.throwsAsync(store.pull((await startFakeRegistry(t, blobsOf(served))).name), { message });
    t.deepEqual(await store.list(), []);
  }
  const { host } = await startFakeRegistry(t, [{ ...image.manifest, digest: small.manifest.digest }]);
  await t.throwsAsync((await openTestStore()).pull(`${host}/a@${small.manifest.digest}`), {
    message: /manifest is damaged/,
  });
});

test('what cannot run, or is past a limit, is refused with the reason', async (t) => {
  const chart = { config: { ...descriptorOf(image.config), mediaType: 'application/vnd.cncf.helm.config.v1+json' } };
  const cases = [
    [blobsOf(imageOf([])), /no layers.*agent image builtin/],
    [blobsOf(imageOf([large], {}, 'mips')), /is for linux\/mips, and this machine is linux\//],
    [blobsOf(imageOf(Array(129).fill(large))), /129 layers and the limit is 128/],
    [blobsOf(imageOf([large], { Cmd: 'sh' as never })), /Cmd is not a list of strings/],
    [blobsOf(image), /unpacks to more than 1000000 bytes; raise images.maxLayerSize/],
    [[blobOf('', chart)], /not a container image.*helm/],
    [[blobOf('', { schemaVersion: 1 })], /retired schema 1/],
    [[blobOf('', { config: { digest: 'sha256:../../x', size: 1 } })], /without a valid digest/],
    [[blobOf('', Buffer.from('<html>'))], /manifest is not JSON/],
    [[blobOf('', Buffer.alloc(2 ** 23, ' '))], /larger than the limit of 4 MiB/],
  ] as const;
  const store = await openTestStore({ maxLayerBytes: 1e6 });
  for (const [blobs, message] of cases)
    await t.throwsAsync(store.pull((await startFakeRegistry(t, [...blobs])).name), { message });
});

test("an index leads to this machine's image, and its digest names the result", async (t) => {
  const other = imageOf([[{ path: 'other' }]]);
  const entry = ({ manifest }: TestImage, os: string, architecture: string, variant?: string) => ({
    ...descriptorOf(manifest),
    platform: { os, architecture, variant },
  });
  const foreign = [
    entry(other, 'unknown', 'unknown'),
    entry(other, 'windows', ARCHITECTURE),
    entry(other, 'linux', 'mips'),
  ];
  const manifests = [...foreign, entry(other, 'linux', ARCHITECTURE, 'v99'), entry(image, 'linux', ARCHITECTURE)];
  const index = blobOf(MEDIA_TYPES.dockerIndex, { manifests });
  const registry = await startFakeRegistry(t, [index, ...blobsOf(image, other)]);
  const store = await openTestStore();
  t.like(await store.pull(registry.name), { id: image.id, digests: [`${registry.host}/team/app@${index.digest}`] });
  await store.pull(registry.name);
  t.is(registry.requestsFor(index).length, 1);

  const { name } = await startFakeRegistry(t, [blobOf(MEDIA_TYPES.index, { manifests: foreign })]);
  await t.throwsAsync(store.pull(name), { message: /is for windows\/\w+, linux\/mips, and/ });
});

test('one download serves every waiter, in any process, and outlasts those who give up', async (t) => {
  const upper = imageOf([large, [{ path: 'more' }]]);
  let isOpen = false;
  const registry = await startFakeRegistry(
    t,
    blobsOf(image, upper),
    async ({ blob }) => blob === large && !(await waitFor('the gate', () => isOpen)),
  );
  const folder = temporaryFolder();
  const [store, another] = [await openTestStore({ folder }), await openTestStore({ folder })];
  const impatient = new AbortController();
  const first = store.pull(registry.name, { signal: impatient.signal });
  await waitFor('the download', () => registry.requestsFor(large).length);
  const others = [store.pull(registry.name), another.pull(`${registry.host}/upper@${upper.manifest.digest}`)];
  await waitFor('the second image', () => registry.requestsFor(upper.config).length);
  impatient.abort();
  await t.throwsAsync(first, { any: true, name: 'AbortError' });
  isOpen = true;
  t.deepEqual(
    (await Promise.all(others)).map(({ id }) => id),
    [image.id, upper.id],
  );
  t.is(registry.requestsFor(large).length, 1);
});

test('when the last waiter gives up, the download stops', async (t) => {
  const registry = await startFakeRegistry(t, blobsOf(image), ({ blob }) => blob === large);
  const folder = temporaryFolder();
  const stop = new AbortController();
  const pulling = (await openTestStore({ folder })).pull(registry.name, { signal: stop.signal });
  const { response } = await waitFor('the download', () => registry.requestsFor(large)[0]);
  stop.abort();
  await t.throwsAsync(pulling, { any: true, name: 'AbortError' });
  await waitFor('the connection to close', () => response.closed);
  await waitForValue(() => readdirSync(join(folder, 'staging')), []);
});

test('mirrors are tried in order, and the registry last', async (t) => {
  const [empty, full] = [await startFakeRegistry(t, []), await startFakeRegistry(t, blobsOf(image))];
  const host = '127.0.0.1:1';
  const pull = async (mirrors: string[]) =>
    (await openTestStore({ registries: [{ host, mirrors }] })).pull(`${host}/app:1`);
  t.deepEqual((await pull([empty.host, `http://${full.host}/cache/`])).tags, [`${host}/app:1`]);
  t.like(full.exchanges[0].url, { pathname: '/v2/cache/app/manifests/1', search: '?ns=127.0.0.1%3A1' });
  await t.throwsAsync(pull([empty.host]), { message: /cannot reach 127.0.0.1:1.* From a mirror: .* not found at 127/ });
});

test('a proxy carries plain and encrypted pulls', async (t) => {
  const ca = createAuthority();
  const secure = await startFakeRegistry(t, blobsOf(image), undefined, ca.issue('registry'));
  const proxy = await startFakeRegistry(t, blobsOf(image));
  const login = `Basic ${btoa('ada:p@ss')}`;
  const tunnels = new Set();
  proxy.server.on('connect', ({ url, headers }, socket) => {
    socket.on('error', () => {});
    if (headers['proxy-authorization'] !== login) return void socket.end('HTTP/1.1 407 No\r\n\r\n');
    tunnels.add(url);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(connect(secure.port, '127.0.0.1').on('error', () => {})).pipe(socket);
  });
  const pull = async (settings: object, user = 'ada:p%40ss@') => {
    const registries = [{ host: 'registry.invalid', ...settings }];
    return (await openTestStore({ proxy: `http://${user}${proxy.host}`, registries })).pull('registry.invalid/app:1');
  };
  await pull({ host: 'http://Registry.invalid/' });
  t.like(proxy.exchanges.at(-1), { url: { host: 'registry.invalid' }, headers: { 'proxy-authorization': login } });
  await pull({ skipVerify: true });
  t.deepEqual([...tunnels], ['registry.invalid:443']);
  await t.throwsAsync(pull({ caFile: ca.certFile }), { message: /certificate of registry.invalid .* is not valid/ });
  await t.throwsAsync(pull({}, ''), { message: /the proxy 127\S+ answered HTTP 407 .* user and password/ });
});
