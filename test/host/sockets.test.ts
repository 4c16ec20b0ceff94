import { once } from 'node:events';
import { createServer } from 'node:net';
import { setTimeout } from 'node:timers/promises';
import test from 'ava';
import { listTcpSockets } from '../../src/host/sockets.js';
import { freePort } from '../support/ports.js';
import { waitFor } from '../support/wait.js';

test('a list of sockets is read after it was asked for, though another reading was under way', async (t) => {
  for (let round = 0; round < 24; round++) {
    const port = await freePort();
    const server = createServer().listen(port, '127.0.0.1');
    await once(server, 'listening');
    await waitFor('the listener to be listed', async () => (await listTcpSockets(port)).length === 1);
    const earlier = listTcpSockets(port);
    await setTimeout(round % 8);
    server.close();
    t.deepEqual(await listTcpSockets(port), []);
    await earlier;
  }
});
