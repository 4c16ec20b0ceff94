import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import test, { type ExecutionContext } from 'ava';
import { KubeClient } from '../../src/kube/client.js';
import { apiPath } from '../../src/kube/paths.js';

async function serve(t: ExecutionContext, listener: RequestListener) {
  const server = createServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const gateway = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const client = new KubeClient({ server: 'http://apiserver.invalid/prefix/', gateway }, { connections: 1 });
  t.teardown(() => server.close().closeAllConnections());
  return { server, client };
}

test("a gateway gets the server's name, its prefix, and names as single segments, over one connection", async (t) => {
  const { client } = await serve(t, ({ headers, url, socket }, response) =>
    response.end(JSON.stringify({ host: headers.host, url, port: socket.remotePort })),
  );
  const first = await client.get<{ port: number }>(apiPath('v1', 'pods', 'a b', '../x?y'), {
    query: { c: ['1', '&'] },
  });
  t.like(first, { host: 'apiserver.invalid', url: '/prefix/api/v1/namespaces/a%20b/pods/..%2Fx%3Fy?c=1&c=%26' });
  t.like(await client.get('/'), { port: first.port });
});

test("only the API server's own 404 means that an object is missing", async (t) => {
  const { client } = await serve(t, ({ url }, response) => {
    if (url?.endsWith('page')) response.end('<html>');
    else response.writeHead(404).end(url?.endsWith('own') ? '{"kind":"Status","reason":"NotFound"}' : 'no\x1b\nroute');
  });
  t.is(await client.find('/own'), undefined);
  await t.throwsAsync(client.find('/other'), { message: 'GET /other: HTTP 404 no route' });
  await t.throwsAsync(client.find('/page'), { message: /not JSON/ });
});

test('a call on a connection that has gone stale is repeated, unless it creates', async (t) => {
  const used = new WeakSet();
  const { client } = await serve(t, ({ socket }, response) => {
    if (used.has(socket)) socket.destroy();
    else response.end('{}');
    used.add(socket);
  });
  await client.get('/');
  await t.notThrowsAsync(client.patch('/', 'merge', {}));
  t.like(await t.throwsAsync(client.create('/', {})), { status: 0 });
});

test('a call that hangs times out, can be aborted, and holds up no other lane', async (t) => {
  const { client } = await serve(t, ({ url }, response) => url?.endsWith('quick') && response.end('{}'));
  const controller = new AbortController();
  const hanging = client.get('/', { signal: controller.signal });
  await client.lane({}).get('/quick');
  await t.throwsAsync(client.get('/quick', { timeoutMs: 20 }), { message: /timed out after 0.02 s/ });
  controller.abort(new Error('enough'));
  await t.throwsAsync(hanging, { message: 'enough' });
  await t.notThrowsAsync(client.get('/quick'));
});

test('an upgrade hands over the socket, with the bytes that came early', async (t) => {
  const { server, client } = await serve(t, () => {});
  server.on('upgrade', ({ headers }, socket) =>
    socket.end(`HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: ${headers.upgrade}\r\n\r\n${headers.host}`),
  );
  const { socket, head, headers } = await client.upgrade('/exec', { headers: { upgrade: 'SPDY/3.1' } });
  socket.destroy();
  t.deepEqual([headers.upgrade, head.toString()], ['SPDY/3.1', 'apiserver.invalid']);
});

test('a 429 is repeated no sooner than Retry-After says, even a POST', async (t) => {
  const times = [];
  const { client } = await serve(t, (_, response) => {
    if (times.push(performance.now()) === 1) response.writeHead(429, { 'retry-after': '1' });
    response.end('{}');
  });
  await client.create('/', {});
  t.is(times.length, 2);
  t.true(times[1] - times[0] >= 990);
});

test('a 429 whose wait outlasts the call fails only after that wait, unless the call is ended', async (t) => {
  let calls = 0;
  const { client } = await serve(t, ({ url }, response) => {
    calls += 1;
    response.writeHead(429, url.endsWith('bare') ? {} : { 'retry-after': url.endsWith('long') ? '3600' : '5' }).end();
  });
  const began = performance.now();
  t.like(await t.throwsAsync(client.get('/', { timeoutMs: 5000 })), { status: 429 });
  t.true(performance.now() - began >= 4990);
  t.like(await t.throwsAsync(client.get('/bare')), { status: 429 });

  const controller = new AbortController();
  const [aborted, closed] = [client.get('/long', { signal: controller.signal }), client.get('/long')];
  // The one connection serves calls in order, so both have been refused by the time that this one is.
  await t.throwsAsync(client.get('/bare'));
  controller.abort(new Error('stopping'));
  await t.throwsAsync(aborted, { message: 'stopping' });
  client.close();
  t.like(await t.throwsAsync(closed), { status: 429 });
  t.is(calls, 5);
});
