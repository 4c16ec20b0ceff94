// The client's side of a SOCKS5 CONNECT (RFC 1928), with an optional user and password (RFC 1929).
import { isIP, isIPv4, type Socket } from 'node:net';
import { encodeIp } from './address.js';

const VERSION = 5;
const LOGIN_VERSION = 1;
const CONNECT = 1;
const METHOD = { none: 0, login: 2 };
const ADDRESS = { ipv4: 1, name: 3, ipv6: 4 };
const REFUSALS: Record<number, string> = {
  2: 'its rules forbid that',
  3: 'the network is unreachable',
  4: 'the host is unreachable',
  5: 'the connection was refused',
};

/** Asks the proxy on `socket` for a tunnel. The proxy resolves a name, as in Go. */
export async function requestSocksTunnel(
  socket: Socket,
  { host, port }: { host: string; port: number },
  login: { user: string; password: string } | undefined,
): Promise<void> {
  // The client speaks first in HTTP and in TLS, so nothing follows the proxy's last answer.
  const chunks = socket.iterator({ destroyOnReturn: false });
  let received = Buffer.alloc(0);
  const read = async (length: number): Promise<Buffer> => {
    while (received.length < length) {
      const { done, value } = await chunks.next();
      if (done) throw new Error('it hung up');
      received = Buffer.concat([received, value]);
    }
    const bytes = received.subarray(0, length);
    received = received.subarray(length);
    return bytes;
  };

  const methods = login ? [METHOD.none, METHOD.login] : [METHOD.none];
  socket.write(Buffer.of(VERSION, methods.length, ...methods));
  const [version, method] = await read(2);
  if (version !== VERSION) throw new Error('it does not speak SOCKS5');
  if (login && method === METHOD.login) {
    socket.write(Buffer.of(LOGIN_VERSION, ...withLength(login.user), ...withLength(login.password)));
    if ((await read(2))[1] !== 0) throw new Error('it refused the login');
  } else if (method !== METHOD.none) throw new Error('it wants a login');

  socket.write(Buffer.of(VERSION, CONNECT, 0, ...encodeAddress(host), port >> 8, port & 0xff));
  const [, reply = 0, , type] = await read(4);
  if (reply !== 0) throw new Error(REFUSALS[reply] ?? `it failed with code ${reply}`);
  // The proxy's own address and port follow, and are of no use.
  if (type === ADDRESS.name) await read((await read(1)).readUInt8());
  else await read(type === ADDRESS.ipv6 ? 16 : 4);
  await read(2);
  await chunks.return?.();
}

function encodeAddress(host: string): number[] {
  if (!isIP(host)) return [ADDRESS.name, ...withLength(host)];
  return [isIPv4(host) ? ADDRESS.ipv4 : ADDRESS.ipv6, ...encodeIp(host)];
}

function withLength(text: string): number[] {
  const bytes = Buffer.from(text);
  if (bytes.length > 255) throw new Error('SOCKS5 takes no name or password of more than 255 bytes');
  return [bytes.length, ...bytes];
}
