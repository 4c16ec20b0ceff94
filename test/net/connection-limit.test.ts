import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import test from 'ava';
import { pino } from 'pino';
import { ConnectionLimit } from '../../src/net/connection-limit.js';
import { StreamingServer } from '../../src/runtime/cri/server/streaming.js';
import { serveRoutes } from '../../src/server/control/router.js';
import { createUpgrader } from '../../src/streams/client.js';
import { temporaryFolder } from '../support/folders.js';
import { crowd } from '../support/idle-connections.js';
import { listen } from '../support/proxies.js';

const SWITCHED = 'HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: test\r\n\r\n';
const log = pino({ enabled: false });
const upgrade = (url: string, options = {}) =>
  createUpgrader(url, options)({ connection: 'Upgrade', upgrade: 'test' }, new AbortController().signal);

test('the address with the most connections loses its oldest', async (t) => {
  const [limit, server] = [new ConnectionLimit(3), createServer()];
  const port = await listen(t, server);
  const accepted: Socket[] = [];
  for (const localAddress of ['127.0.0.2', '127.0.0.2', '127.0.0.3', '127.0.0.3', '127.0.0.3', '127.0.0.3']) {
    connect({ host: '127.0.0.1', port, localAddress }).on('error', () => {});
    const [socket] = await once(server, 'connection');
    limit.add(socket);
    if (accepted.push(socket) === 1) limit.exempt(socket);
  }
  t.deepEqual(
    accepted.map(({ destroyed }) => destroyed),
    [false, false, true, true, false, false],
  );
});

test.serial('the health port holds a bounded number of idle connections, and still answers', async (t) => {
  const routes = async () => [{ method: 'GET' as const, path: '/', handle: () => 'ok' }];
  const router = await serveRoutes({ host: '127.0.0.1', port: 0 }, { routes, log });
  t.teardown(() => router.close());
  const { port } = router.address as AddressInfo;
  await crowd(t, port);
  t.is(await (await fetch(`http://127.0.0.1:${port}/`)).json(), 'ok');
});

test.serial("idle connections to the CRI server's streaming port displace no session", async (t) => {
  const server = new StreamingServer();
  await server.listen();
  t.teardown(() => server.close());
  const offerEcho = () =>
    server.offer('exec', async (_, socket) => {
      socket.write(SWITCHED);
      socket.pipe(socket);
    });
  const url = offerEcho();
  const earlier = await upgrade(url);
  await crowd(t, Number(new URL(url).port));
  for (const { socket } of [earlier, await upgrade(offerEcho())]) {
    socket.end('echo');
    t.is(String(await once(socket, 'data')), 'echo');
  }
});

test("the control socket takes a command as long as kubelet's", async (t) => {
  const socketPath = join(temporaryFolder(), 'socket');
  const exec = {
    path: '/exec',
    upgrade: async ({ socket, query }) => void socket.end(SWITCHED + query.get('command').length),
  };
  const router = await serveRoutes({ path: socketPath }, { routes: async () => [exec], log });
  t.teardown(() => router.close());
  const { head } = await upgrade(`http://agent/exec?command=${'x'.repeat(2 ** 20)}`, { socketPath });
  t.is(String(head), String(2 ** 20));
});
