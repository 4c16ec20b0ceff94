import { getEventListeners, once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import test from 'ava';
import { readServerClock } from '../../src/join/server-clock.js';
import { KubeClient } from '../../src/kube/client.js';
import { waitForValue } from '../support/wait.js';

test("the clock is the Date header's, or this machine's without one, and leaves nothing on the signal", async (t) => {
  const dates = ['Sat, 01 Jan 2000 00:00:00 GMT'];
  const server = createServer((_, response) => {
    const date = dates.shift();
    response.sendDate = false;
    response.writeHead(200, date ? { date } : {}).end('{}');
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const client = new KubeClient({ server: `http://127.0.0.1:${(server.address() as AddressInfo).port}` });
  t.teardown(() => {
    client.close();
    server.close();
  });
  const { signal } = new AbortController();
  t.regex(new Date((await readServerClock(client, signal))()).toISOString(), /^2000-01-01T/);
  t.true(Math.abs((await readServerClock(client, signal))() - Date.now()) < 3_600_000);
  await waitForValue(() => getEventListeners(signal, 'abort').length, 0);
});
