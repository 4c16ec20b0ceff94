import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import test, { type ExecutionContext } from 'ava';
import { parseChallenges } from '../../src/images/registry/authorize.js';
import { createAuthority } from '../support/certificates.js';
import { blobsOf, type Exchange, startFakeRegistry } from '../support/fake-registry.js';
import { temporaryFolder } from '../support/folders.js';
import { imageOf, openTestStore } from '../support/images.js';

const image = imageOf([[{ path: 'a' }], [{ path: 'b' }]]);
const login = { username: 'ada', password: 'pa:ss' };
const basic = `Basic ${btoa('ada:pa:ss')}`;

/** A registry whose tokens expire when `isValid` says so, and its token service. */
async function startWithTokens(
  t: ExecutionContext,
  answer: (token: string, call: Exchange) => object | undefined,
  isValid = (_token: number, _call: Exchange) => true,
) {
  let issued = 0;
  const tokens = await startFakeRegistry(t, [], (call) => {
    const body = answer(`t${++issued}`, call);
    return call.response.writeHead(body ? 200 : 401).end(JSON.stringify(body));
  });
  const challenge = `Bearer realm="http://${tokens.host}/token?a=b",service="reg, inc",scope="repository:team/app:pull,push"`;
  const registry = await startFakeRegistry(t, blobsOf(image), (call) => {
    const [, token] = /^Bearer t(\d+)$/.exec(call.headers.authorization ?? '') ?? [];
    return (
      !(token && isValid(Number(token), call)) && call.response.writeHead(401, { 'www-authenticate': challenge }).end()
    );
  });
  return { tokens, registry, store: await openTestStore() };
}

test('challenges are read with their quotes, in any number and letter case', (t) => {
  const challenges = parseChallenges('Basic realm="a \\"b\\", c", BEARER Realm=https://x/t ,scope="r:a:pull,push"');
  t.deepEqual(
    challenges.map(({ scheme, parameters }) => [scheme, Object.fromEntries(parameters)]),
    [
      ['basic', { realm: 'a "b", c' }],
      ['bearer', { realm: 'https://x/t', scope: 'r:a:pull,push' }],
    ],
  );
});

test('a password is traded by GET, once for the whole pull', async (t) => {
  const { tokens, registry, store } = await startWithTokens(t, (token, { headers }) =>
    headers.authorization === basic ? { token } : undefined,
  );
  t.is((await store.pull(registry.name, { login })).id, image.id);
  t.deepEqual(
    tokens.exchanges.map(({ method, url }) => [method, Object.fromEntries(url.searchParams)]),
    [['GET', { a: 'b', service: 'reg, inc', scope: 'repository:team/app:pull,push' }]],
  );
  await t.throwsAsync(store.pull(registry.name, { login: { username: 'bob' } }), {
    message: /refused the login of bob/,
  });
});

test('an identity token is traded by POST, for an access_token', async (t) => {
  const { tokens, registry, store } = await startWithTokens(t, (token) => ({ access_token: token }));
  await store.pull(registry.name, { login: { identityToken: 'a&b' } });
  const [{ method, body }] = tokens.exchanges;
  t.like(
    { method, ...Object.fromEntries(new URLSearchParams(body)) },
    { method: 'POST', grant_type: 'refresh_token', refresh_token: 'a&b' },
  );
});

test('a registry token is sent as it is', async (t) => {
  const { tokens, registry, store } = await startWithTokens(t, () => undefined);
  await store.pull(registry.name, { login: { registryToken: 't7' } });
  t.is(tokens.exchanges.length, 0);
});

test('a token that expires between two blobs is renewed', async (t) => {
  const { registry, store } = await startWithTokens(
    t,
    (token) => ({ token }),
    (token, { blob }) => token > 1 || blob !== image.layers[1],
  );
  t.is((await store.pull(registry.name)).id, image.id);
});

test('tokens that never work are asked for a bounded number of times', async (t) => {
  const { tokens, registry, store } = await startWithTokens(
    t,
    (token) => ({ token }),
    () => false,
  );
  await t.throwsAsync(store.pull(registry.name), { message: /wants a login/ });
  t.is(tokens.exchanges.length, 2);
});

test('a login goes neither to storage behind a redirect nor to a mirror', async (t) => {
  const storage = await startFakeRegistry(t, blobsOf(image));
  const ask = { 'www-authenticate': 'Basic realm="r"' };
  const mirror = await startFakeRegistry(t, [], ({ response }) => response.writeHead(401, ask).end());
  const registry = await startFakeRegistry(t, blobsOf(image), ({ url, headers, response }) => {
    if (headers.authorization !== basic) return response.writeHead(401, ask).end();
    return (
      url.pathname.includes('/blobs/') &&
      response.writeHead(307, { location: `http://${storage.host}${url.pathname}` }).end()
    );
  });
  const store = await openTestStore({ registries: [{ host: registry.host, mirrors: [mirror.host] }] });
  await store.pull(registry.name, { login });
  t.deepEqual(
    [...mirror.exchanges, ...storage.exchanges].map(({ headers }) => headers.authorization),
    Array(4).fill(undefined),
  );
});

test('an HTTPS registry cannot send a login or a manifest over plain HTTP', async (t) => {
  const ca = createAuthority();
  const plain = await startFakeRegistry(t, blobsOf(image));
  const registry = await startFakeRegistry(
    t,
    [],
    ({ url, response }) =>
      url.pathname.includes('moved')
        ? response.writeHead(302, { location: `http://${plain.host}/1` }).end()
        : response.writeHead(401, { 'www-authenticate': `Bearer realm="http://${plain.host}/token"` }).end(),
    ca.issue('registry'),
  );
  const store = await openTestStore({ registries: [{ host: registry.host, caFile: ca.certFile }] });
  await t.throwsAsync(store.pull(registry.name, { login }), { message: /token service that is not an HTTPS address/ });
  await t.throwsAsync(store.pull(`${registry.host}/moved:1`), { message: /redirects to an address that is not HTTPS/ });
  t.is(plain.exchanges.length, 0);
});

test.serial("Docker's config.json and its credential helpers serve as the node's login", async (t) => {
  const registry = await startFakeRegistry(
    t,
    blobsOf(image),
    ({ headers, response }) =>
      headers.authorization !== basic && response.writeHead(401, { 'www-authenticate': 'Basic realm="r"' }).end(),
  );
  const helpers = temporaryFolder({
    'docker-credential-test': `#!/bin/sh\necho '{"Username":"ada","Secret":"pa:ss"}'`,
  });
  chmodSync(join(helpers, 'docker-credential-test'), 0o755);
  const { PATH } = process.env;
  t.teardown(() => void Object.assign(process.env, { PATH, DOCKER_CONFIG: temporaryFolder() }));
  for (const config of [
    { auths: { [`https://${registry.host}/v2/`]: { auth: basic.slice(6) } } },
    { credHelpers: { [registry.host]: 'test' } },
  ]) {
    const DOCKER_CONFIG = temporaryFolder({ 'config.json': `\ufeff${JSON.stringify(config)}\r\n` });
    Object.assign(process.env, { DOCKER_CONFIG, PATH: `${helpers}:${PATH}` });
    t.is((await (await openTestStore()).pull(registry.name)).id, image.id);
  }
});
