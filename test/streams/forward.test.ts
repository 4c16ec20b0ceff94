import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { buffer, text } from 'node:stream/consumers';
import test from 'ava';
import { createWebSocketStream, WebSocket } from 'ws';
import { createUpgrader, dialPortForward } from '../../src/streams/client.js';
import { servePortForward } from '../../src/streams/forward-server.js';
import { MAX_OPEN_STREAMS } from '../../src/streams/limits.js';
import { SpdySession } from '../../src/streams/spdy/session.js';
import { dialLoopback, serveTcp, serveUpgrades } from './serve.js';

const serve = (t, dial = dialLoopback) =>
  serveUpgrades(t, (request, socket, head) => servePortForward(request, socket, head, dial));
const echo = (socket) => socket.pipe(socket);

async function tunnel(t) {
  // The library would refuse this name, so it is added to the request and taken out of the answer.
  const [header, protocol] = ['sec-websocket-protocol', 'SPDY/3.1+portforward.k8s.io'];
  const webSocket = new WebSocket(await serve(t), { headers: { [header]: protocol } });
  webSocket.on('upgrade', ({ headers }) => {
    t.is(headers[header], protocol);
    delete headers[header];
  });
  await once(webSocket, 'open');
  return new SpdySession(createWebSocketStream(webSocket));
}

test('forwards both ways, each ending on its own', async (t) => {
  const connection = await dialPortForward(createUpgrader(await serve(t)), await serveTcp(t, echo));
  const input = randomBytes(4 << 20);
  t.true((await buffer(connection.end(input))).equals(input));
});

test('says why a port did not answer', async (t) => {
  const url = await serve(t, () => Promise.reject(new Error('connection refused')));
  const connection = await dialPortForward(createUpgrader(url), 80);
  await t.throwsAsync(text(connection), { message: 'error forwarding port 80: connection refused' });
});

test('a client that leaves closes its connection to the port', async (t) => {
  let ended;
  const port = await serveTcp(t, (socket) => {
    ended = once(socket.resume(), 'end');
    socket.write('hello');
  });
  const connection = await dialPortForward(createUpgrader(await serve(t)), port);
  await once(connection, 'data');
  connection.destroy();
  await t.notThrowsAsync(ended);
});

test('a tunnel through WebSocket carries more connections in turn than it may hold at once', async (t) => {
  const [session, port] = [await tunnel(t), String(await serveTcp(t, echo))];
  const converse = async (requestid) => {
    const error = await session.open({ streamtype: 'error', port, requestid });
    const data = await session.open({ streamtype: 'data', port, requestid });
    t.deepEqual(await Promise.all([text(data.end(requestid)), text(error.end())]), [requestid, '']);
  };
  for (let first = 0; first < MAX_OPEN_STREAMS * 0.6; first += 50) {
    await Promise.all(Array.from({ length: 50 }, (_, index) => converse(String(first + index))));
  }
});

test('refuses a bad stream, and any beyond the limit, but keeps the connection', async (t) => {
  const session = await tunnel(t);
  const open = (requestid, port = '80') => session.open({ streamtype: 'error', port, requestid: String(requestid) });
  await t.throwsAsync(open(0, '65536'), { message: /refused/ });
  const held = await Promise.all(Array.from({ length: MAX_OPEN_STREAMS }, (_, index) => open(index)));
  await t.throwsAsync(open('more'), { message: /refused/ });
  held[0].destroy();
  await t.notThrowsAsync(open('more'));
});

test('WebSocket channels announce their port, then carry it', async (t) => {
  const port = await serveTcp(t, (socket) => socket.once('data', (data) => socket.end(`got ${data}`)));
  const webSocket = new WebSocket(`${await serve(t)}?port=${port}`, 'v4.channel.k8s.io');
  const heard = [];
  webSocket.on('message', (message) => heard.push(message)).on('open', () => webSocket.send('\x00it'));
  await once(webSocket, 'close');
  const announcement = (channel) => Buffer.of(channel, port & 0xff, port >> 8);
  t.deepEqual(heard, [announcement(0), announcement(1), Buffer.from('\x00got it')]);
});

test('WebSocket channels need a port', async (t) => {
  await t.throwsAsync(once(new WebSocket(await serve(t), 'v4.channel.k8s.io'), 'open'), { message: /400/ });
});
