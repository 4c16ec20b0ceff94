import { once } from 'node:events';
import { chmodSync, readFileSync } from 'node:fs';
import { createServer as createPlainServer } from 'node:http';
import { createServer, type Server } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { text as readText } from 'node:stream/consumers';
import type { TLSSocket } from 'node:tls';
import { inspect } from 'node:util';
import { KubeClient } from '../../src/kube/client.js';
import { loadInClusterEndpoint } from '../../src/kube/in-cluster.js';
import { loadKubeconfig } from '../../src/kube/kubeconfig.js';
import { type Authority, createAuthority } from '../support/certificates.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { listen, startProxy } from '../support/proxies.js';
import { suite } from '../support/suite.js';

const test = suite('openssl');
let ca: Authority;
let server: Server;
let port: number;

// It says who is calling, and refuses whoever is called "old".
test.before(async () => {
  ca = createAuthority();
  server = createServer(
    { ...ca.issue('server'), ca: ca.cert, requestCert: true, rejectUnauthorized: false },
    (request, response) => {
      const caller =
        request.headers.authorization ?? (request.socket as TLSSocket).getPeerCertificate().subject?.CN ?? '';
      response.writeHead(String(caller).endsWith('old') ? 401 : 200).end(JSON.stringify(caller));
    },
  );
  server.on('upgrade', switchProtocols);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  port = (server.address() as AddressInfo).port;
});
test.after.always(() => server?.close().closeAllConnections());

function switchProtocols(_, socket) {
  socket.end('HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: test\r\n\r\nupgraded');
}

async function upgrade(client: KubeClient) {
  const { head, socket } = await client.upgrade('/', { headers: { upgrade: 'test' } });
  return head + (await readText(socket));
}

const base64 = (text: string) => Buffer.from(text).toString('base64');

function kubeconfig(user: object, cluster: object = { 'certificate-authority-data': base64(ca.cert) }) {
  return JSON.stringify({
    'current-context': 'mine',
    contexts: [{ name: 'other' }, { name: 'mine', context: { cluster: 'c', user: 'u' } }],
    clusters: [{ name: 'mine' }, { name: 'c', cluster: { server: `https://127.0.0.1:${port}`, ...cluster } }],
    users: [{ name: 'u', user }],
  });
}

async function open(config: string | Buffer, files: Record<string, string> = {}) {
  const folder = temporaryFolder({ config, ...files });
  const client = new KubeClient(await loadKubeconfig(join(folder, 'config')));
  return { folder, client, whoAmI: () => client.get<string>('/') };
}

test('YAML as Windows saves it works, with files named relative to it', async (t) => {
  const { cert, key } = ca.issue('node');
  const text = `\ufeff---
clusters:
- name: c
  cluster: {server: "127.0.0.1:${port}", certificate-authority: pki/ca.crt} # no scheme
contexts: [{name: only, context: {cluster: c, user: 1}}]
users:
- name: 1
  user:
    client-certificate: pki/both.pem
    client-key: pki/both.pem
`.replaceAll('\n', '\r\n');
  const { whoAmI } = await open(Buffer.from(text, 'utf16le'), { 'pki/ca.crt': ca.cert, 'pki/both.pem': cert + key });
  t.is(await whoAmI(), 'node');
});

test('a token file and a certificate that others rotate are read again after a refusal', async (t) => {
  const withToken = await open(kubeconfig({ tokenFile: 'token' }), { token: 'old\n' });
  writeFiles(withToken.folder, { token: 'new\n' });
  await t.throwsAsync(withToken.whoAmI(), { message: /expired or been revoked/ });
  t.is(await withToken.whoAmI(), 'Bearer new');

  const [old, renewed] = [ca.issue('old'), ca.issue('new')];
  const withCert = await open(kubeconfig({ 'client-certificate': 'cert', 'client-key': 'key' }), {
    cert: old.cert,
    key: old.key,
  });
  await t.throwsAsync(withCert.whoAmI());
  writeFiles(withCert.folder, { cert: renewed.cert });
  await t.throwsAsync(withCert.whoAmI(), { message: /401/ }, 'half a rotation leaves the earlier pair in use');
  writeFiles(withCert.folder, { key: renewed.key });
  t.is(await withCert.whoAmI(), 'new');
});

test('an exec plugin runs once for callers at the same time, and again when its token has expired', async (t) => {
  const plugin = `#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >>"$0.runs"
echo '{"status": {"token": "'$1$WORD'", "expirationTimestamp": "2001-01-01T00:00:00Z"}}'`;
  const exec = { command: './plugin', args: ['a'], env: [{ name: 'WORD', value: 'b' }] };
  const { folder, whoAmI } = await open(kubeconfig({ exec }), { plugin });
  chmodSync(join(folder, 'plugin'), 0o755);
  t.deepEqual(await Promise.all([whoAmI(), whoAmI()]), ['Bearer ab', 'Bearer ab']);
  await whoAmI();
  t.is(readFileSync(join(folder, 'plugin.runs'), 'utf8').match(/"ExecCredential"/g)?.length, 2);

  const absent = await open(kubeconfig({ exec: { command: './absent', installHint: 'Get it.' } }));
  await t.throwsAsync(absent.whoAmI(), { message: /absent is not installed. Get it.$/ });
});

test("the server's certificate is checked, by the name given", async (t) => {
  const trusting = { 'certificate-authority-data': base64(ca.cert) };
  const attempt = async (cluster: object) => (await open(kubeconfig({ token: 'a' }, cluster))).whoAmI();
  await t.throwsAsync(attempt({}), { message: /give the cluster's CA/ });
  await t.throwsAsync(attempt({ ...trusting, 'tls-server-name': 'elsewhere.invalid' }), {
    message: /set tls-server-name/,
  });
  t.is(await attempt({ ...trusting, 'tls-server-name': 'localhost' }), 'Bearer a');
  t.is(await attempt({ 'insecure-skip-tls-verify': true }), 'Bearer a');
});

test('an intermediate authority is trusted without its root, and trusts nothing else of that root', async (t) => {
  const intermediate = createAuthority(ca);
  const own = await listen(
    t,
    createServer(intermediate.issue('server'), (_, response) => response.end('"in"')),
  );
  const cluster = { 'certificate-authority-data': base64(intermediate.cert) };
  t.is(await (await open(kubeconfig({}, { ...cluster, server: `https://127.0.0.1:${own}` }))).whoAmI(), 'in');
  await t.throwsAsync((await open(kubeconfig({}, cluster))).whoAmI(), { message: /give the cluster's CA/ });
});

for (const scheme of ['http', 'https', 'socks5']) {
  test.serial(`calls, streams and upgrades go through a proxy-url with ${scheme}`, async (t) => {
    const proxy = await startProxy(t, scheme, port, ca.issue('proxy'));
    const { cert, key } = ca.issue('node');
    const user = { 'client-certificate-data': base64(cert), 'client-key-data': base64(key) };
    const through = (url: string) =>
      open(
        kubeconfig(user, {
          server: 'https://localhost:1',
          'certificate-authority-data': base64(ca.cert),
          'proxy-url': url,
        }),
      );

    const { client, whoAmI } = await through(proxy.url);
    t.teardown(() => client.close());
    t.deepEqual(new Set(await Promise.all(Array.from({ length: 40 }, whoAmI))), new Set(['node']));
    t.deepEqual(proxy.asked, Array(16).fill('localhost:1'), 'calls share 16 connections');
    t.is(await readText(await client.stream('/')), '"node"');
    t.is(await upgrade(client), 'upgraded');

    // More calls than connections: those that wait must fail too, and not by their timeout.
    const refused = await through(proxy.url.replace('p%40ss', 'hunter2'));
    for (const error of await Promise.all(Array.from({ length: 20 }, () => t.throwsAsync(refused.whoAmI())))) {
      t.regex(error.message, /through the proxy 127\S+: .*user and password/);
      t.notRegex(inspect(error, { depth: 9 }), /hunter2/);
    }
  });
}

test('a plain API server is asked for by its whole URL, and through a tunnel for an upgrade', async (t) => {
  const plain = await listen(t, createPlainServer().on('upgrade', switchProtocols));
  const proxy = await startProxy(t, 'http', plain);
  const { client } = await open(kubeconfig({}, { server: 'http://localhost:1/prefix', 'proxy-url': proxy.url }));
  t.teardown(() => client.close());
  await client.get('/api');
  t.is(await upgrade(client), 'upgraded');
  t.deepEqual(proxy.asked, ['GET http://localhost:1/prefix/api', 'localhost:1']);
});

test.serial('HTTPS_PROXY applies unless NO_PROXY lists the server', async (t) => {
  const proxy = await startProxy(t, 'http', port);
  const { env } = process;
  t.teardown(() => {
    process.env = env;
  });
  const ask = (variables: object) => {
    process.env = { HTTPS_PROXY: proxy.url, ...variables };
    // This address leads to loopback, but is not exempt as loopback is.
    const client = new KubeClient({ server: `https://0.0.0.0:${port}`, serverName: 'localhost', ca: ca.cert });
    return client.get('/').finally(() => client.close());
  };
  t.is(await ask({}), '');
  t.is(await ask({ NO_PROXY: '0.0.0.0/8' }), '');
  t.deepEqual(proxy.asked, [`0.0.0.0:${port}`]);
});

test("in a pod, the service account's files are used", async (t) => {
  const folder = temporaryFolder({ token: 'pod', 'ca.crt': ca.cert, namespace: 'ns\n' });
  t.is(loadInClusterEndpoint({}, folder), undefined);
  const endpoint = loadInClusterEndpoint(
    { KUBERNETES_SERVICE_HOST: '127.0.0.1', KUBERNETES_SERVICE_PORT: String(port) },
    folder,
  );
  t.deepEqual([endpoint?.namespace, endpoint && (await new KubeClient(endpoint).get('/'))], ['ns', 'Bearer pod']);
});

test('a fault is named, and no secret is quoted', async (t) => {
  const cases: [string, RegExp][] = [
    ['', /has no contexts/],
    ['a: [hunter2', /config:1:\d+: not valid YAML/],
    [kubeconfig({}).replace('"mine"', '"typo"'), /no context named "typo"; choose one of: other, mine/],
    [kubeconfig({ token: 'hunter2\nmore' }), /the token is empty, or holds/],
    [kubeconfig({ 'client-key-data': base64(ca.key) }), /go together/],
    [kubeconfig({}, { 'certificate-authority-data': 'hunter2' }), /not the base64 of a whole PEM/],
    [kubeconfig({}, { 'certificate-authority': 'absent' }), /cannot read certificate-authority/],
    [kubeconfig({}, { server: 'https://me:hunter2@host' }), /holds a user or password/],
    [kubeconfig({}, { 'proxy-url': 'ftp://me:hunter2@127.0.0.1' }), /proxy-url is not an http:/],
  ];
  for (const [config, message] of cases) {
    t.notRegex((await t.throwsAsync(open(config), { name: 'UserError', message })).message, /hunter2/);
  }
});
