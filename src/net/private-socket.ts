import { once } from 'node:events';
import { lstatSync, mkdirSync, rmSync } from 'node:fs';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { dirname } from 'node:path';
import { hasCode } from '../errors/errors.js';

/** Listens on a socket that only its owner can open, from its first instant. It takes the place of a dead one. */
export async function listenPrivately(path: string, accept: (socket: Socket) => void): Promise<Server> {
  mkdirSync(dirname(path), { recursive: true });
  await clearStaleSocket(path);
  const server = createServer(accept);
  const umask = process.umask(0o177);
  // The socket is made before `listen` returns, so nothing else runs under this mask.
  server.listen(path);
  process.umask(umask);
  await once(server, 'listening');
  return server;
}

/** Removes a socket that nothing listens on. Fails if something does, or if the path is not a socket. */
export async function clearStaleSocket(path: string): Promise<void> {
  const found = lstatSync(path, { throwIfNoEntry: false });
  if (!found) return;
  if (!found.isSocket()) throw new Error('it exists and is not a socket');
  const probe = connect(path);
  try {
    await once(probe, 'connect');
  } catch (error) {
    if (hasCode(error, 'ECONNREFUSED')) return rmSync(path);
    throw error;
  }
  probe.destroy();
  throw new Error('another program listens there');
}
