// Probes and hooks against real servers on loopback.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { createSecureServer } from 'node:http2';
import { createServer as createTlsServer } from 'node:https';
import { createServer as createTcpServer } from 'node:net';
import grpc from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import fc from 'fast-check';
import { runProbe } from '../../../src/pods/probes/check.js';
import { runHook } from '../../../src/pods/probes/hooks.js';
import { createAuthority } from '../../support/certificates.js';
import { temporaryFolder } from '../../support/folders.js';
import { freePort } from '../../support/ports.js';
import { suite } from '../../support/suite.js';

const test = suite('openssl');
const never = () => new AbortController().signal;
const targetOf = (container, run) => ({
  container: { name: 'c', ...container },
  containerId: 'id',
  host: '127.0.0.1',
  runtime: { run },
});
const verdictOf = (probe, container) => runProbe({ timeoutSeconds: 30, ...probe }, targetOf(container), never());
const answering = (status, headers) => (_, response) => response.writeHead(status, headers).end('body');

async function listen(t, server) {
  const sockets = new Set();
  await once(
    server.on('connection', (socket) => sockets.add(socket.on('error', () => {}))).listen(0, '127.0.0.1'),
    'listening',
  );
  t.teardown(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return server.address().port;
}

/** The request that an HTTP probe makes. */
async function requestOf(t, httpGet) {
  const server = createServer(answering(200));
  const port = await listen(t, server);
  const container = { ports: [{ name: 'web', containerPort: port }] };
  const [[request]] = await Promise.all([
    once(server, 'request'),
    verdictOf({ httpGet: { port: 'web', ...httpGet } }, container),
  ]);
  return { port, url: request.url, headers: { ...request.headers }, names: request.rawHeaders };
}

test("an HTTP probe sends kubelet's request", async (t) => {
  const { port, url, headers } = await requestOf(t, { path: 'a b?c=1' });
  t.is(url, '/a%20b?c=1');
  t.deepEqual(headers, {
    host: `127.0.0.1:${port}`,
    'user-agent': 'kube-probe/1.34',
    accept: '*/*',
    connection: 'close',
  });
});

test("the pod's headers are added, replace and remove", async (t) => {
  const given = [
    ['HOST', 'app.example'],
    ['accept', ''],
    ['User-Agent', 'mine'],
    ['x-two', '1'],
    ['X-TWO', '2'],
  ];
  const { headers, names } = await requestOf(t, { httpHeaders: given.map(([name, value]) => ({ name, value })) });
  t.deepEqual(headers, { host: 'app.example', 'user-agent': 'mine', 'x-two': '1, 2', connection: 'close' });
  t.true(names.includes('X-Two'));
});

test('a path cannot name another host', async (t) => {
  t.like(await requestOf(t, { path: '@127.0.0.2/x' }), { url: '/@127.0.0.2/x' });
});

for (const [title, handler, expected] of [
  ['204 passes', answering(204), { passed: true }],
  ['404 fails without its body', answering(404), { passed: false, output: 'HTTP probe failed with statuscode: 404' }],
  [
    'a redirect within the host is followed',
    (request, response) =>
      (request.url === '/' ? answering(302, { location: '/next' }) : answering(503))(request, response),
    { passed: false, output: 'HTTP probe failed with statuscode: 503' },
  ],
  [
    'a redirect to another host is not, and passes with a warning',
    answering(301, { location: 'http://127.0.0.2:1/' }),
    { passed: true, warning: 'Probe terminated redirects, Response body: body' },
  ],
  ['a body without end is not waited for', (_, response) => response.write(Buffer.alloc(20_000)), { passed: true }],
] as const) {
  test(`HTTP: ${title}`, async (t) => {
    t.deepEqual(await verdictOf({ httpGet: { port: await listen(t, createServer(handler)) } }), expected);
  });
}

const OK = 'HTTP/1.1 200 OK\r\n';
const CHUNKED = 'Transfer-Encoding: chunked\r\n\r\n';
const rawServer = (answer) => createTcpServer((socket) => socket.once('data', () => socket.end(answer, 'latin1')));

// Each outcome is that of kubelet 1.34.
for (const [title, answer, passed] of [
  ['bare line feeds', 'HTTP/1.1 200 OK\nA: b\n\nhi', true],
  ['no reason', 'HTTP/1.1 200\r\n\r\n', true],
  ['spaces before the status', 'HTTP/1.1   200 OK\r\n\r\n', true],
  ['an unknown version', 'HTTP/1.7 200 OK\r\n\r\n', true],
  ['2 MB of headers', `${OK}A: ${'x'.repeat(2e6)}\r\n\r\n`, true],
  ["spaces in a header's name", `${OK}A b : c\r\n\r\n`, true],
  ['a folded header', `${OK}A: b\r\n c\r\n\r\n`, true],
  ['its length twice', `${OK}Content-Length: 2\r\nContent-Length: 2\r\n\r\nhi`, true],
  ['a length and chunks', `${OK}Content-Length: 9\r\n${CHUNKED}2\r\nhi\r\n0\r\n\r\n`, true],
  ["a space after a chunk's size", `${OK}${CHUNKED}2 \r\nhi\r\n0\r\n\r\n`, true],
  ['chunks announced in HTTP/1.0', `HTTP/1.0 200 OK\r\n${CHUNKED}hi`, true],
  ['bytes after the body', `${OK}Content-Length: 2\r\n\r\nhi there`, true],
  ['interim responses', `HTTP/1.1 103 E\r\n\r\nHTTP/1.1 100 C\r\n\r\n${OK}\r\n`, true],
  ['204 and a length', 'HTTP/1.1 204 N\r\nContent-Length: 5\r\n\r\n', true],
  ['an offer to upgrade', `${OK}Connection: upgrade\r\nUpgrade: h2c\r\n\r\n`, true],
  ['two lengths', `${OK}Content-Length: 2\r\nContent-Length: 3\r\n\r\nhi!`, false],
  ['a header without a colon', `${OK}abc\r\n\r\n`, false],
  ['headers that do not end', `${OK}A: b\r\n`, false],
  ['an unknown encoding', `${OK}Transfer-Encoding: gzip\r\n\r\nhi`, false],
]) {
  test(`an answer with ${title} ${passed ? 'passes' : 'fails'}`, async (t) => {
    t.like(await verdictOf({ httpGet: { port: await listen(t, rawServer(answer)) } }), { passed });
  });
}

test('a body that breaks off is no verdict for a probe, and no fault for a hook', async (t) => {
  const httpGet = { port: await listen(t, rawServer(`${OK}Content-Length: 9\r\n\r\nhi`)) };
  await t.throwsAsync(verdictOf({ httpGet }), { message: 'unexpected EOF' });
  await t.notThrowsAsync(runHook({ httpGet }, targetOf(), never()));
});

test('any answer ends in a verdict or a broken body', async (t) => {
  const pieces = fc.constantFrom(
    OK,
    CHUNKED,
    '\r\n',
    '\n',
    ' ',
    '2',
    '-1',
    'a:',
    'Content-Length: ',
    '\xff',
    'Location: ',
  );
  for (const parts of fc.sample(fc.array(pieces), { seed: 1, numRuns: 100 })) {
    const port = await listen(t, rawServer(OK + parts.join('')));
    const { passed, output, message } = await verdictOf({ httpGet: { port } }).catch((error) => error);
    t.regex(String(passed || output || message), /^true$|malformed|unexpected EOF|bad Content-Length|unsupported/);
  }
});

test('a path is escaped as Go escapes it, and not tidied', async (t) => {
  for (const [path, url] of [
    ['/a/../b\\c/é"[x]|?q="\'<#fragment', '/a/../b%5Cc/%C3%A9%22[x]%7C?q="\'<'],
    ['/100%/a?b', '/100%25/a%3Fb'],
    ['//x/y%2Fz', '/y%2Fz'],
  ]) {
    t.like(await requestOf(t, { path }), { url });
  }
});

test("a header's value cannot begin another header", async (t) => {
  await t.throwsAsync(
    verdictOf({ httpGet: { port: await freePort(), httpHeaders: [{ name: 'A', value: 'b\r\nC: d' }] } }),
    {
      message: 'invalid header field "A"',
    },
  );
});

test('probes and hooks speak HTTP/2 where TLS offers it', async (t) => {
  const many = Object.fromEntries(Array.from({ length: 300 }, (_, at) => [`x${at}`, 'y']));
  const seen = [];
  const server = createSecureServer(createAuthority(), (request, response) => {
    if (request.url === '/silent') return;
    seen.push([request.url, request.authority, request.socket.servername]);
    response.writeHead(...(request.url === '/' ? [302, { location: '/next' }] : [200, many])).end('ok');
  });
  const httpHeaders = [
    { name: 'Host', value: 'app.example' },
    { name: 'Connection', value: 'keep-alive' },
  ];
  const httpGet = { port: await listen(t, server), scheme: 'HTTPS', httpHeaders };
  t.deepEqual(await verdictOf({ httpGet }), { passed: true });
  await runHook({ httpGet: { ...httpGet, path: '/hook' } }, targetOf(), never());
  t.deepEqual(
    seen,
    ['/', '/next', '/hook'].map((url) => [url, 'app.example', false]),
  );
  const { output } = await verdictOf({ httpGet: { ...httpGet, path: '/silent' }, timeoutSeconds: 0.3 });
  t.regex(output, /context deadline exceeded$/);
});

test('a circle of redirects fails', async (t) => {
  const port = await listen(t, createServer(answering(307, { location: '/' })));
  t.regex((await verdictOf({ httpGet: { port } })).output, /stopped after 10 redirects$/);
});

test('a server that switches protocols fails', async (t) => {
  const port = await listen(t, createServer(answering(101, { connection: 'upgrade', upgrade: 'other' })));
  t.false((await verdictOf({ httpGet: { port } })).passed);
});

test('HTTPS takes any certificate', async (t) => {
  const port = await listen(t, createTlsServer(createAuthority(), answering(200)));
  t.deepEqual(await verdictOf({ httpGet: { port, scheme: 'HTTPS' } }), { passed: true });
});

test('a server that accepts and says nothing passes TCP, and fails the others at the timeout', async (t) => {
  const port = await listen(t, createTcpServer());
  t.deepEqual(await verdictOf({ tcpSocket: { port } }), { passed: true });
  const [http, rpc] = await Promise.all(
    ['httpGet', 'grpc'].map((kind) => verdictOf({ [kind]: { port }, timeoutSeconds: 0.1 })),
  );
  t.regex(http.output, /context deadline exceeded/);
  t.regex(rpc.output, /^timeout: /);
});

for (const kind of ['httpGet', 'tcpSocket', 'grpc']) {
  test(`${kind} fails on a closed port`, async (t) => {
    const port = await freePort();
    t.true(
      (await verdictOf({ [kind]: { port } })).output.endsWith(
        `dial tcp 127.0.0.1:${port}: connect: connection refused`,
      ),
    );
  });
}

test('a port without a number is an error, not a failure', async (t) => {
  await t.throwsAsync(verdictOf({ tcpSocket: { port: 'web' } }), { message: /"web" not found/ });
});

async function grpcServer(t, statuses) {
  const proto = `syntax = "proto3"; package grpc.health.v1;
    message Request { string service = 1; } message Response { int32 status = 1; }
    service Health { rpc Check(Request) returns (Response); }`;
  const server = new grpc.Server();
  const Check = ({ request: { service = '' } }, reply) =>
    service in statuses
      ? reply(null, { status: statuses[service] })
      : reply({ code: grpc.status.NOT_FOUND, details: 'unknown' });
  if (statuses)
    server.addService(loadSync(`${temporaryFolder({ 'h.proto': proto })}/h.proto`)['grpc.health.v1.Health'], { Check });
  t.teardown(() => server.forceShutdown());
  return new Promise((resolve) =>
    server.bindAsync('127.0.0.1:0', grpc.ServerCredentials.createInsecure(), (_, port) => resolve(port)),
  );
}

test('gRPC passes only on SERVING', async (t) => {
  const long = 'é'.repeat(100);
  const port = await grpcServer(t, { '': 1, [long]: 1, down: 2, unsure: 0 });
  const verdicts = await Promise.all(
    [undefined, long, 'down', 'unsure', 'other'].map((service) => verdictOf({ grpc: { port, service } })),
  );
  t.deepEqual(
    verdicts.map(({ passed, output }) => passed || output),
    [
      true,
      true,
      'service unhealthy (responded with "NOT_SERVING")',
      'service unhealthy (responded with "UNKNOWN")',
      'error: health rpc probe failed: code 5: unknown',
    ],
  );
});

test("a gRPC probe's port cannot carry another address", async (t) => {
  const port = `1@127.0.0.1:${Number(await grpcServer(t, { '': 1 }))}`;
  await t.throwsAsync(verdictOf({ grpc: { port } }), { message: /not found among the container's ports/ });
});

test('gRPC fails on a server without the health service, and on one that speaks HTTP/1', async (t) => {
  t.regex(
    (await verdictOf({ grpc: { port: await grpcServer(t) } })).output,
    /does not implement the grpc health protocol/,
  );
  t.false((await verdictOf({ grpc: { port: await listen(t, createServer(answering(200))) } })).passed);
});

test("a probe's command is expanded and timed; a hook's is neither", async (t) => {
  const calls = [];
  const run = async (_, command, timeoutSeconds) => {
    calls.push([...command, timeoutSeconds]);
    return { exitCode: 3, stdout: Buffer.alloc(0), stderr: Buffer.from('why') };
  };
  const target = targetOf({ env: [{ name: 'A', value: '1' }] }, run);
  target.runtime.runHook = (id, command) => run(id, command, 0);
  const handler = { exec: { command: ['echo', '$(A)'] } };
  await runProbe({ ...handler, timeoutSeconds: 5 }, target, never());
  await t.throwsAsync(runHook(handler, target, never()), { message: "command 'echo $(A)' exited with 3: why" });
  t.deepEqual(calls, [
    ['echo', '1', 5],
    ['echo', '$(A)', 0],
  ]);
});

test('an HTTP hook takes any answer, and falls back from HTTPS without its credentials', async (t) => {
  const server = createServer(answering(500));
  const httpGet = {
    port: await listen(t, server),
    scheme: 'HTTPS',
    httpHeaders: [{ name: 'Authorization', value: 'secret' }],
  };
  const [[{ headers }]] = await Promise.all([once(server, 'request'), runHook({ httpGet }, targetOf(), never())]);
  t.like(headers, { 'user-agent': 'kube-lifecycle/1.34', authorization: undefined });
  await t.throwsAsync(runHook({ httpGet: { port: await freePort() } }, targetOf(), never()), {
    message: /connection refused/,
  });
});

test('a sleeping hook ends by itself, or fails when its time is cut short', async (t) => {
  await t.notThrowsAsync(runHook({ sleep: { seconds: 0 } }, targetOf(), never()));
  const controller = new AbortController();
  const hook = runHook({ sleep: { seconds: 3600 } }, targetOf(), controller.signal);
  controller.abort(new Error('the grace period is over'));
  await t.throwsAsync(hook, { message: 'the grace period is over' });
});
