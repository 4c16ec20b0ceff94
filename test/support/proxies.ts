import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import type { Duplex } from 'node:stream';
import type { ExecutionContext } from 'ava';
import type { KeyPair } from './certificates.js';

const LOGIN = 'me:p@ss';

/** Listens on loopback until the test ends, and gives the port. */
export async function listen(t: ExecutionContext, server: net.Server): Promise<number> {
  const sockets: net.Socket[] = [];
  server.on('connection', (socket) => sockets.push(socket.on('error', () => {})));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return (server.address() as net.AddressInfo).port;
}

/**
 * A proxy that wants the login in its `url`, and notes what it was `asked` for. It leads every tunnel to `port` on
 * loopback, and answers a request that it should forward with `{}`.
 */
export async function startProxy(t: ExecutionContext, scheme: string, port: number, pair?: KeyPair) {
  const asked: string[] = [];
  const tunnel = (socket: Duplex, target: string, answer: string | Buffer) => {
    asked.push(target);
    socket.on('error', () => {}).write(answer);
    socket.pipe(net.connect(port, '127.0.0.1').on('error', () => socket.destroy())).pipe(socket);
  };
  const hasLogin = ({ headers }: http.IncomingMessage) => headers['proxy-authorization'] === `Basic ${btoa(LOGIN)}`;

  // RFC 1928 and RFC 1929, for a target that is given by name.
  const serveSocks = async (socket: net.Socket) => {
    const read = async (): Promise<Buffer> => (await once(socket, 'data'))[0];
    await read();
    socket.write(Buffer.of(5, 2));
    const login = await read();
    const userEnd = 2 + login.readUInt8(1);
    if (`${login.toString('utf8', 2, userEnd)}:${login.toString('utf8', userEnd + 1)}` !== LOGIN) {
      return void socket.end(Buffer.of(1, 1));
    }
    socket.write(Buffer.of(1, 0));
    const request = await read();
    const target = `${request.subarray(5, -2).toString()}:${request.readUInt16BE(request.length - 2)}`;
    tunnel(socket, target, Buffer.of(5, 0, 0, 1, 0, 0, 0, 0, 0, 0));
  };

  const server =
    scheme === 'socks5'
      ? net.createServer((socket) => void serveSocks(socket).catch(() => socket.destroy()))
      : (scheme === 'https' ? https.createServer({ ...pair }) : http.createServer())
          .on('request', (request, response) => {
            asked.push(`${request.method} ${request.url}`);
            response.writeHead(hasLogin(request) ? 200 : 407).end('{}');
          })
          .on('connect', (request, socket) => {
            if (hasLogin(request)) tunnel(socket, request.url ?? '', 'HTTP/1.1 200 OK\r\n\r\n');
            else socket.on('error', () => {}).end('HTTP/1.1 407 No\r\n\r\n');
          });
  return { asked, url: `${scheme}://me:p%40ss@127.0.0.1:${await listen(t, server)}` };
}
