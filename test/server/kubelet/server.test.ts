import { once } from 'node:events';
import { copyFileSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { Agent } from 'node:https';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { pino } from 'pino';
import { UserError } from '../../../src/errors/errors.js';
import { createLayout } from '../../../src/host/layout.js';
import { publishActivity } from '../../../src/log/activity.js';
import { PodAccessError } from '../../../src/pod-api/runner.js';
import { serveKubeletApi } from '../../../src/server/kubelet/server.js';
import { createAuthority } from '../../support/certificates.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';
import { crowd } from '../../support/idle-connections.js';
import { callKubelet } from '../../support/kubelet-api.js';
import { suite } from '../../support/suite.js';

const test = suite('openssl');
let ca;
let alice;
let bob;

test.before(() => {
  ca = createAuthority();
  [alice, bob] = [ca.issue('alice'), ca.issue('bob', ['ops', 'dev'])];
});

async function serve(t, options = {}) {
  const layout = createLayout(temporaryFolder());
  const server = await serveKubeletApi({
    address: '127.0.0.1',
    port: 0,
    clientCaFile: ca.certFile,
    allowedClients: ['alice'],
    reviewer: () => undefined,
    bearerTokens: true,
    cacheTtl: { tokens: 600_000, allowed: 600_000, denied: 600_000 },
    node: { name: 'n1', ip: '127.0.0.1' },
    layout,
    pods: () => ({ list: () => [], checkAccess: () => {} }),
    getPublicName: ({ pod }) => pod.metadata.name,
    problem: () => undefined,
    settings: {},
    log: pino({ enabled: false }),
    ...options,
  });
  t.teardown(() => server.close());
  return Object.assign((path, caller) => callKubelet(server.port, path, caller), { port: server.port, layout });
}

test('only a listed name with a certificate from the CA gets in', async (t) => {
  const call = await serve(t, { reviewer: () => t.fail('the list alone decides') });
  const upgrade = { headers: { connection: 'Upgrade', upgrade: 'SPDY/3.1' } };
  t.like(await call('/healthz', alice), { status: 200, body: 'ok' });
  t.like(await call('/healthz'), { status: 401, body: 'Unauthorized' });
  t.like(await call('/healthz', createAuthority().issue('alice')), { status: 401 });
  t.like(await call('/exec/a/b/c', upgrade), { status: 401 });
  t.like(await call('/exec/a/b/c', { ...bob, ...upgrade }), { status: 403 });
  t.like(await call('/exec/a/b/c', { ...alice, ...upgrade }), { status: 404, body: 'pod does not exist' });
  t.like(await call('/nothing', bob), { status: 403 });
  t.like(await call('/nothing', alice), { status: 404 });
  t.like(await call('/pods', { ...alice, method: 'DELETE' }), { status: 405 });
});

test('a resumed session with no certificate is still nobody', async (t) => {
  const [call, agent] = [await serve(t), new Agent()];
  t.deepEqual([(await call('/pods', { agent })).status, (await call('/pods', { agent })).status], [401, 401]);
});

test.serial('idle connections with no certificate are closed to make room, and those of callers are not', async (t) => {
  const call = await serve(t);
  const agent = new Agent({ keepAlive: true });
  t.teardown(() => agent.destroy());
  await call('/healthz', { ...alice, agent });
  const withoutRight = connect({ host: '127.0.0.1', port: call.port, rejectUnauthorized: false, ...bob });
  t.teardown(() => withoutRight.destroy());
  await once(withoutRight, 'session');

  await crowd(t, call.port);
  t.like(await call('/healthz', alice), { status: 200 });
  t.is(Object.values(agent.freeSockets).flat().length, 1);
  withoutRight.write('GET /pods HTTP/1.1\r\nHost: node\r\n\r\n');
  t.regex(String(await once(withoutRight, 'data')), /^HTTP.1.1 403/);
});

test("a request may be as long as kubelet's", async (t) => {
  const call = await serve(t);
  const exec = (length) =>
    call(`/exec/a/b/c?command=${'x'.repeat(length)}`, {
      ...alice,
      headers: { connection: 'Upgrade', upgrade: 'SPDY/3.1' },
    });
  t.like(await exec(2 ** 20), { status: 404, body: 'pod does not exist' });
  t.like(await exec(2 ** 20 + 4096), { status: 431 });
});

test('an intermediate client CA is trusted without its root, and nothing else of that root is', async (t) => {
  const intermediate = createAuthority(ca);
  const call = await serve(t, { clientCaFile: intermediate.certFile });
  t.like(await call('/healthz', intermediate.issue('alice')), { status: 200 });
  t.like(await call('/healthz', alice), { status: 401 });
  const { cert, key } = intermediate.issue('alice');
  t.like(
    await (await serve(t))('/healthz', { cert: cert + intermediate.cert, key }),
    { status: 200 },
    'a root still does',
  );
});

test('a certificate that is for servers alone lets nobody in', async (t) => {
  const call = await serve(t);
  t.like(await call('/healthz', ca.issue('alice', [], 'serverAuth')), { status: 401 });
});

test('with no list and no control plane, nobody gets in', async (t) => {
  const call = await serve(t, { allowedClients: [] });
  t.regex((await call('/pods', alice)).body, /^Forbidden .*allowedClients/);
});

test('answers of the control plane are remembered, and its failures are not', async (t) => {
  const asked = [];
  const create = async (_, { spec }) => {
    if (asked.push(spec) === 1) throw new Error('no answer');
    return { status: { allowed: spec.resourceAttributes.subresource === 'proxy' } };
  };
  const call = await serve(t, { allowedClients: [], reviewer: () => ({ create }) });
  const statuses = [];
  for (const path of ['/pods', '/pods', '/pods', '/stats/summary']) statuses.push((await call(path, bob)).status);
  t.deepEqual(statuses, [500, 200, 200, 403]);
  t.deepEqual(
    asked.map((spec) => spec.resourceAttributes.subresource),
    ['pods', 'pods', 'proxy', 'stats'],
  );
  t.like(asked[0], { user: 'bob', groups: ['ops', 'dev', 'system:authenticated'], resourceAttributes: { name: 'n1' } });
});

const bearer = (token) => ({ headers: { authorization: `Bearer ${token}` } });

/** A control plane that knows the token `good` as alice's, and lets her do anything. */
function fakeReviewer(asked, hold?) {
  const create = async (_, { spec }) => {
    asked.push(spec);
    await hold?.(spec);
    const user = { username: 'alice', uid: '7', groups: ['ops'], extra: { scope: ['a'] } };
    return { status: { authenticated: spec.token === 'good', user, allowed: spec.user === 'alice' } };
  };
  return () => ({ create });
}

test('a token is reviewed once, and its holder is authorized with all that the review said', async (t) => {
  const asked = [];
  const call = await serve(t, { allowedClients: [], reviewer: fakeReviewer(asked) });
  const statuses = [];
  for (const token of ['good', 'bad', 'good', 'bad', '']) statuses.push((await call('/healthz', bearer(token))).status);
  t.deepEqual(statuses, [200, 401, 200, 401, 401]);
  t.like(asked, [
    { token: 'good' },
    { user: 'alice', uid: '7', groups: ['ops'], extra: { scope: ['a'] } },
    { token: 'bad' },
  ]);
  t.is(asked.length, 3);
  t.like(await call(`/${'x'.repeat(40_000)}`, bearer('good')), { status: 431 });
});

test('a token is refused unasked beside a list of clients, or when tokens are off', async (t) => {
  const asked = [];
  for (const options of [{ allowedClients: ['alice'] }, { allowedClients: [], bearerTokens: false }]) {
    const call = await serve(t, { ...options, reviewer: fakeReviewer(asked) });
    t.like(await call('/healthz', bearer('good')), { status: 401 });
  }
  t.deepEqual(asked, []);
});

test('a token is reviewed again after its time, and a failed review shows neither cause nor token', async (t) => {
  const [asked, warnings] = [[], []];
  const hold = ({ token }) => asked.length > 2 && Promise.reject(new Error(`bad gateway for ${token}`));
  const call = await serve(t, {
    allowedClients: [],
    cacheTtl: { tokens: 0, allowed: 0, denied: 0 },
    reviewer: fakeReviewer(asked, hold),
    log: { warn: (text) => warnings.push(text) },
  });
  t.like(await call('/healthz', bearer('good')), { status: 200 });
  for (const _ of [1, 2]) t.like(await call('/healthz', bearer('good')), { status: 401, body: 'Unauthorized' });
  t.deepEqual(warnings, ['cannot review bearer tokens, so they get 401: bad gateway for [token]']);
});

test('many unknown tokens at once keep out neither a known one nor a certificate', async (t) => {
  const asked = [];
  let release;
  const held = new Promise((resolve) => (release = resolve));
  const hold = ({ token }) => token?.startsWith('bad') && held;
  const call = await serve(t, { allowedClients: [], reviewer: fakeReviewer(asked, hold) });
  await call('/healthz', bearer('good'));
  const unknown = Array.from({ length: 9 }, (_, index) => call('/healthz', bearer(`bad${index}`)));
  t.like(await Promise.race(unknown), { status: 429 });
  t.like(await call('/healthz', bearer('good')), { status: 200 });
  t.like(await call('/healthz', alice), { status: 200 });
  release();
  t.is((await Promise.all(unknown)).filter(({ status }) => status === 401).length, 8);
});

test('its own certificate verifies, is kept, and is made anew for another address or when damaged', async (t) => {
  const first = await serve(t);
  const file = join(first.layout.state, 'kubelet-api.pem');
  t.is(statSync(file).mode & 0o777, 0o600);
  const { fingerprint } = await first('/healthz', { ca: readFileSync(file), rejectUnauthorized: true });
  const next = async (options) => (await (await serve(t, { layout: first.layout, ...options }))('/')).fingerprint;
  t.is(await next(), fingerprint);
  t.not(await next({ node: { name: 'n1', ip: 'fd00::1' } }), fingerprint);
  writeFileSync(file, '');
  t.truthy(await next());
});

test('takes up a replaced client CA, and outlives a half-written one', async (t) => {
  const clientCaFile = join(temporaryFolder({ 'ca.crt': `\uFEFF${ca.cert.replaceAll('\n', '\r\n')}` }), 'ca.crt');
  const call = await serve(t, { clientCaFile, certFile: bob.certFile, keyFile: bob.keyFile });
  writeFileSync(clientCaFile, '-----BEGIN');
  t.is((await call('/healthz', { ...alice, ca: ca.cert, rejectUnauthorized: true })).status, 200);
  const successor = createAuthority();
  copyFileSync(successor.certFile, clientCaFile);
  t.is((await call('/healthz', alice)).status, 401);
  t.is((await call('/healthz', successor.issue('alice'))).status, 200);
});

test('names what keeps it from starting', async (t) => {
  const refuses = (options, message) => t.throwsAsync(serve(t, options), { instanceOf: UserError, message });
  await refuses({ clientCaFile: ca.keyFile }, /client CA .*tls.key is not a usable PEM file/);
  await refuses({ certFile: alice.certFile, keyFile: bob.keyFile }, /does not fit/);
  await refuses({ port: (await serve(t)).port }, /choose another with --port/);
});

test('serves the kept logs of a pod that is gone, and checks their options', async (t) => {
  const call = await serve(t);
  const line = (text) => `2025-01-02T03:04:05Z stdout F ${text}\n`;
  writeFiles(call.layout.podLogs, { 'ns_job_1/c/9.log': line('before'), 'ns_job_1/c/10.log': line('a') + line('b') });
  const logs = (query) => call(`/containerLogs/ns/job/${query}`, alice);
  t.like(await logs('c?follow=true'), { status: 200, body: 'a\nb\n' });
  t.like(await logs('c?tailLines=1&previous=false'), { body: 'b\n' });
  t.like(await logs('c?previous=true'), { body: 'before\n' });
  t.like(await logs('..'), { status: 404 });
  for (const query of ['tailLines=x', 'sinceTime=today']) t.like(await logs(`c?${query}`), { status: 400 });
  for (const query of ['tailLines=-1', 'limitBytes=0', 'stream=x', 'sinceSeconds=1&sinceTime=2025-01-02T03:04:05Z']) {
    t.like(await logs(`c?${query}`), { status: 422 });
  }
});

test("no path shows the owner's own pods where they are hidden", async (t) => {
  const view = (name, source) => ({
    source,
    pod: { metadata: { namespace: 'ns', name, uid: `uid-${name}` }, spec: { containers: [{ name: 'c' }] } },
    status: { containerStatuses: [{ name: 'c', image: 'app', containerID: `x://${name}`, state: { running: {} } }] },
  });
  const views = [view('theirs', 'api'), view('own-static', 'manifests'), view('own-played', 'play')];
  const sample = (id?) => ({ id, sampledAt: 1, bootedAt: 1, cpuUsageNs: 1, memory: {}, disk: {} });
  const checkAccess = (uid) => {
    if (uid === 'uid-own-gone') throw new PodAccessError('Forbidden', 'not granted');
  };
  const call = await serve(t, {
    hidesOwnPods: true,
    preferredSource: 'api',
    pods: () => ({ list: () => views, recentlyDropped: () => [], checkAccess }),
    usage: {
      node: sample,
      containers: () =>
        new Map(
          views.map(
            ({
              pod: {
                metadata: { name },
              },
            }) => [name, sample(name)],
          ),
        ),
    },
    collectMetrics: (pods) => [{ name: pods.map(({ pod }) => pod.metadata.name).join(), samples: [] }],
  });
  for (const { pod } of views) {
    publishActivity({
      kind: 'probe',
      podUid: pod.metadata.uid,
      container: 'c',
      type: 'Liveness',
      passed: true,
      seconds: 0,
    });
  }
  for (const path of [
    '/pods',
    '/stats/summary',
    '/metrics',
    '/metrics/cadvisor',
    '/metrics/probes',
    '/metrics/resource',
  ]) {
    const { body } = await call(path, alice);
    t.regex(body, /theirs/, path);
    t.notRegex(body, /own-|kubelet_runtime_operations/, path);
  }
  const upgrade = { ...alice, headers: { connection: 'Upgrade', upgrade: 'SPDY/3.1' } };
  for (const name of ['own-static', 'own-gone', 'never']) {
    if (name !== 'never') writeFiles(call.layout.podLogs, { [`ns_${name}_uid-${name}/c/0.log`]: '' });
    t.like(await call(`/containerLogs/ns/${name}/c`, alice), { status: 404, body: `pod "${name}" does not exist` });
    t.like(await call(`/exec/ns/${name}/c?command=id`, upgrade), { status: 404, body: 'pod does not exist' });
  }
});
