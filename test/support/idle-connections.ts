import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import type { ExecutionContext } from 'ava';
import { waitFor } from './wait.js';

/** Opens 1,100 silent connections to a port on loopback, and resolves once the server has closed an old one for room. */
export async function crowd(t: ExecutionContext, port: number): Promise<void> {
  const sockets: Socket[] = [];
  t.teardown(() => {
    for (const socket of sockets) socket.destroy();
  });
  let firstClosed: number | undefined;
  const open = () => {
    const socket = connect(port, '127.0.0.1').on('error', () => {});
    const index = sockets.push(socket) - 1;
    socket.once('close', () => (firstClosed ??= index));
    return once(socket, 'connect');
  };
  while (sockets.length < 1100) await Promise.all(Array.from({ length: 100 }, open));
  await waitFor('a connection to be closed', () => firstClosed !== undefined);
  t.true(Number(firstClosed) < 100, 'the oldest make room for the newest');
}
