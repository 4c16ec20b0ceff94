import { once } from 'node:events';
import { existsSync, mkdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import test, { type ExecutionContext } from 'ava';
import { pino } from 'pino';
import { UserError } from '../../../src/errors/errors.js';
import { createLayout } from '../../../src/host/layout.js';
import { AgentNotRunning, ControlClient } from '../../../src/server/control/client.js';
import { getControlSocket, type Route } from '../../../src/server/control/route.js';
import { serveControl } from '../../../src/server/control/server.js';
import { untilAborted } from '../../../src/time/timers.js';
import { temporaryFolder } from '../../support/folders.js';
import { waitFor } from '../../support/wait.js';

/** On a root that is too long for a socket's path, where a killed agent has left its socket's name. */
async function serve(t: ExecutionContext, ...routes: Route[]) {
  const layout = createLayout(join(temporaryFolder(), 'a root, with spaces '.repeat(8)));
  const file = getControlSocket(layout);
  mkdirSync(layout.state, { recursive: true });
  writeFileSync(file, '');
  const server = await serveControl(layout, { routes: async () => routes, log: pino({ level: 'silent' }) });
  let closed: Promise<void> | undefined;
  const close = () => (closed ??= server.close());
  t.teardown(close);
  return { client: new ControlClient(layout.root), file, close };
}

test("the socket is its owner's alone, answers in JSON, and goes when the agent does", async (t) => {
  const { client, file, close } = await serve(t, {
    method: 'PUT',
    path: '/echo',
    handle: ({ query }) => [...query],
  });
  t.is(statSync(file).mode & 0o777, 0o600);
  t.deepEqual(await client.json('/echo', { method: 'PUT', query: { word: ['a&b', '?= '], absent: undefined } }), [
    ['word', 'a&b'],
    ['word', '?= '],
  ]);
  await t.throwsAsync(client.json('/echo'), { message: 'the running agent does not answer GET /echo' });
  await close();
  t.false(existsSync(file));
  await t.throwsAsync(client.json('/echo'), { instanceOf: AgentNotRunning });
});

test("a route's refusal reaches the caller, and a failure halfway breaks the answer off", async (t) => {
  const refuse = () => Promise.reject(new UserError('no such pod'));
  const { client } = await serve(
    t,
    { method: 'GET', path: '/refuse', handle: refuse },
    { path: '/refuse', upgrade: refuse },
    {
      method: 'GET',
      path: '/half',
      handle: ({ response }) => new Promise((_, reject) => response.write('half', () => reject(new Error('lost')))),
    },
  );
  const refusal = { instanceOf: UserError, message: 'no such pod' };
  await t.throwsAsync(client.json('/refuse'), refusal);
  await t.throwsAsync(client.upgrade('/refuse', { headers: { connection: 'upgrade', upgrade: 'echo' } }), refusal);
  await t.throwsAsync(client.stream('/half').then(text), { code: 'ECONNRESET' });
});

test('a route learns that its caller has gone', async (t) => {
  let ended = false;
  const { client } = await serve(t, {
    method: 'GET',
    path: '/follow',
    async handle({ response, signal }) {
      response.write('first');
      await untilAborted(signal);
      ended = true;
    },
  });
  (await client.stream('/follow')).destroy();
  t.true(await waitFor('the route to end', () => ended));
});

test('an upgraded connection keeps its first bytes, and does not hold up the stop', async (t) => {
  const { client, close } = await serve(t, {
    path: '/talk',
    upgrade: ({ socket }) => void socket.write('HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\nhello'),
  });
  const { socket } = await client.upgrade('/talk', { headers: { connection: 'upgrade', upgrade: 'echo' } });
  t.is(String(await once(socket, 'data')), 'hello');
  await Promise.all([close(), once(socket, 'close')]);
});
