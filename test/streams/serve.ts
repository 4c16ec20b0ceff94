import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect, createServer as createTcpServer } from 'node:net';
import { Writable } from 'node:stream';

async function listening(t, server) {
  const sockets = new Set();
  server.on('connection', (socket) => sockets.add(socket));
  t.teardown(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

/** An HTTP server that hands every upgrade to `serve`; answers its URL. */
export async function serveUpgrades(t, serve) {
  return `http://127.0.0.1:${await listening(t, createServer().on('upgrade', serve))}/`;
}

export function serveTcp(t, onConnection) {
  return listening(t, createTcpServer({ allowHalfOpen: true }, onConnection));
}

export async function dialLoopback(port) {
  const socket = connect({ port, host: '127.0.0.1', allowHalfOpen: true });
  await once(socket, 'connect');
  return socket;
}

export function collector() {
  const chunks = [];
  const sink = new Writable({
    write(chunk, _, done) {
      chunks.push(chunk);
      done();
    },
  });
  return Object.assign(sink, { bytes: () => Buffer.concat(chunks), text: () => Buffer.concat(chunks).toString() });
}
