import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { TLSSocket } from 'node:tls';
import { PlatformSocket } from '../../../src/deploy/link/socket.js';
import { createAuthority } from '../../support/certificates.js';
import { Platform } from '../../support/platform.js';
import { nodeIp, suite } from '../../support/suite.js';
import { waitFor } from '../../support/wait.js';

const test = suite('root', 'openssl');

test('wss goes through the proxy, and only to a server that the machine trusts', async (t) => {
  const [platform, authority] = [await Platform.start(), createAuthority()];
  const { cert, key } = authority.issue('platform');
  const asked: string[] = [];
  const proxy = createServer().on('connect', (request, socket) => {
    asked.push(request.url ?? '');
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    platform.server.emit('connection', new TLSSocket(socket, { isServer: true, cert, key }));
  });
  await once(proxy.listen(0, '127.0.0.1').unref(), 'listening');
  t.teardown(() => platform.close());
  const HTTPS_PROXY = `127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  Object.assign(process.env, { HTTPS_PROXY, NO_PROXY: 'other.example', SSL_CERT_FILE: authority.certFile });
  const dial = (host: string) =>
    PlatformSocket.dial(`wss://${host}/websocket?token=secret`, new AbortController().signal);

  await (await dial(nodeIp)).send(Buffer.from('hi'), 'text');
  await waitFor('the frame', () => platform.channels[0]?.text() === 'hi');
  await t.throwsAsync(dial('impostor.example'), { message: /does not match certificate/ });
  t.deepEqual(asked, [`${nodeIp}:443`, 'impostor.example:443']);
});
