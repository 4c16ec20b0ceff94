import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import net from 'node:net';
import { setImmediate, setTimeout } from 'node:timers/promises';
import test from 'ava';
import { SplicedSocket, splice } from '../../src/relay/splice.js';

const host = '127.0.0.1';

async function listen(t, accept: (socket: net.Socket) => void): Promise<number> {
  const server = net.createServer({ allowHalfOpen: true }, accept).listen(0, host);
  t.teardown(() => server.close());
  await once(server, 'listening');
  return (server.address() as net.AddressInfo).port;
}

/** A connection through a relay, which is slow to begin, to a server. */
async function connectThrough(t, serve: (socket: net.Socket) => void) {
  const port = await listen(t, serve);
  const counted = { sent: 0, received: 0 };
  const meter = {
    sent: (bytes: number) => void (counted.sent += bytes),
    received: (bytes: number) => void (counted.received += bytes),
  };
  const relay = await listen(t, async (accepted) => {
    const near = new SplicedSocket(accepted);
    await setTimeout(20);
    await splice(near, new SplicedSocket().connect({ host, port }), meter);
  });
  return { counted, socket: net.connect({ host, port: relay, allowHalfOpen: true }) };
}

test('no byte changes or is lost while a slow reader holds the buffers back', async (t) => {
  const { socket, counted } = await connectThrough(t, (far) => far.pipe(far));
  const sent = randomBytes(32 << 20);
  socket.end(sent);
  await setTimeout(100);
  const chunks: Buffer[] = [];
  for await (const chunk of socket) {
    chunks.push(chunk);
    await setImmediate();
  }
  t.true(Buffer.concat(chunks).equals(sent));
  t.deepEqual(counted, { sent: sent.length, received: sent.length });
});

test('a reset on one side resets the other', async (t) => {
  const { socket } = await connectThrough(t, (far) => far.once('data', () => far.resetAndDestroy()));
  socket.resume().write('hello');
  const [error] = await once(socket, 'error');
  t.is(error.code, 'ECONNRESET');
});
