import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import test from 'ava';
import { LogBuffer } from '../../src/log/buffer.js';
import { sendLogs } from '../../src/log/sender.js';
import { startProxy } from '../support/proxies.js';
import { waitForValue } from '../support/wait.js';

const record = (number: number) => `{"n":${number}}\n`;

test('an outage loses only what overflows, and the sink is told how much, at the gap', async (t) => {
  const received: unknown[] = [];
  let status = 503;
  const sink = createServer(async (request, response) => {
    const lines = (await text(request)).trimEnd().split('\n');
    if (status === 200)
      received.push(...lines.map((line) => JSON.parse(line)).map(({ n, dropped }) => n ?? { dropped }));
    response.writeHead(status).end();
  });
  await once(sink.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => sink.close().closeAllConnections());
  const url = new URL(`http://user:secret@127.0.0.1:${(sink.address() as AddressInfo).port}/?token=secret`);
  const stop = new AbortController();
  const buffer = new LogBuffer(3 * record(0).length);

  buffer.add(record(0));
  await t.throwsAsync(sendLogs(buffer, url, stop.signal), {
    message: `cannot send the log to ${url.host}: it answered HTTP 503`,
  });
  for (let number = 1; number <= 8; number++) buffer.add(record(number));

  status = 200;
  const sending = sendLogs(buffer, url, stop.signal);
  await waitForValue(() => buffer.counts, { enqueued: 9, sent: 4, dropped: 5 });
  t.deepEqual(received, [0, { dropped: 5 }, 6, 7, 8]);

  buffer.add(record(9));
  await waitForValue(() => buffer.counts.sent, 5);
  stop.abort();
  await sending;
  t.is(received.at(-1), 9);
});

test.serial('records go through the proxy that the environment names', async (t) => {
  const proxy = await startProxy(t, 'http', 0);
  const { env } = process;
  t.teardown(() => {
    process.env = env;
  });
  process.env = { HTTP_PROXY: proxy.url };
  const buffer = new LogBuffer(1024);
  buffer.add(record(0));
  await sendLogs(buffer, new URL('http://sink.invalid/logs'), AbortSignal.abort());
  t.deepEqual(proxy.asked, ['POST http://sink.invalid/logs']);
});
