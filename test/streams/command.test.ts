import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { PassThrough, Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import test from 'ava';
import { WebSocket } from 'ws';
import { createUpgrader, remoteCommand } from '../../src/streams/client.js';
import { serveRemoteCommand } from '../../src/streams/command-server.js';
import { RemoteError } from '../../src/streams/errors.js';
import { writeAndDrain } from '../../src/streams/write.js';
import { sleep, untilAborted } from '../../src/time/timers.js';
import { collector, serveUpgrades } from './serve.js';

const never = () => new AbortController().signal;
const serve = (t, wanted, run) =>
  serveUpgrades(t, (request, socket, head) => serveRemoteCommand(request, socket, head, wanted, run));
const call = (url, streams, signal = never()) => remoteCommand(createUpgrader(url), { tty: false, ...streams }, signal);

async function cat({ stdin, stdout, stderr }) {
  await pipeline(stdin, stdout, { end: false });
  stderr.write('done');
  return 5;
}

test('carries input to its end, both outputs and the exit code', async (t) => {
  const url = await serve(t, { stdin: true, stdout: true, stderr: true }, cat);
  const [input, stdout, stderr] = [randomBytes(8 << 20), collector(), collector()];
  t.is(await call(url, { stdin: Readable.from([input]), stdout, stderr }), 5);
  t.true(stdout.bytes().equals(input));
  t.is(stderr.text(), 'done');
  t.false(stdout.writableEnded);
});

test('reports a command that could not run', async (t) => {
  const url = await serve(t, { stdout: true }, () => Promise.reject(new Error('no such file: /x')));
  await t.throwsAsync(call(url, {}), { instanceOf: RemoteError, message: 'no such file: /x' });
});

test('a terminal follows its window', async (t) => {
  const url = await serve(t, { stdout: true, stderr: true, tty: true }, async ({ stdout, stderr, resizes }) => {
    t.is(stderr, undefined);
    for await (const { width, height } of resizes) {
      stdout.write(`${width}x${height} `);
      if (width === 132) break;
    }
    return 0;
  });
  const stdout = collector();
  const resizes = Readable.from([80, 132].map((width) => ({ width, height: 24 })));
  t.is(await call(url, { stdout, stderr: stdout, tty: true, resizes }), 0);
  t.is(stdout.text(), '80x24 132x24 ');
});

test('a command that ignores its input still ends', async (t) => {
  const url = await serve(t, { stdin: true }, async ({ stdin }) => {
    await once(stdin, 'readable');
    return 3;
  });
  t.is(await call(url, { stdin: Readable.from([Buffer.alloc(32 << 20)]) }), 3);
});

test('a stalled reader holds the command back, and then loses nothing', async (t) => {
  const total = 128 << 20;
  let sent = 0;
  const url = await serve(t, { stdout: true }, async ({ stdout }) => {
    for (const block = Buffer.alloc(1 << 20); sent < total; sent += block.length) await writeAndDrain(stdout, block);
    return 0;
  });
  const stdout = new PassThrough();
  const exit = call(url, { stdout });
  await once(stdout, 'readable');
  for (let before = -1; sent !== before; await sleep(100)) before = sent;
  t.true(sent < total / 2);
  let received = 0;
  stdout.on('data', (chunk) => {
    received += chunk.length;
  });
  t.is(await exit, 0);
  await once(stdout.end(), 'end');
  t.is(received, total);
});

test('a client that leaves aborts the command', async (t) => {
  const controller = new AbortController();
  let aborted: Promise<void>;
  const url = await serve(t, { stdout: true }, async (_, signal) => {
    aborted = untilAborted(signal);
    controller.abort(new Error('enough'));
    await aborted;
    return 137;
  });
  await t.throwsAsync(call(url, {}, controller.signal), { message: 'enough' });
  await aborted;
});

test('a lost connection is never taken for success', async (t) => {
  const url = await serveUpgrades(t, (request, socket, head) =>
    serveRemoteCommand(request, socket, head, { stdin: true }, async ({ stdin }) => {
      await once(stdin, 'data');
      socket.destroy();
      return 0;
    }),
  );
  await t.throwsAsync(call(url, { stdin: Readable.from(['go']) }), { message: /lost before the command ended/ });
});

test('refuses a protocol that it does not speak', async (t) => {
  const upgrade = createUpgrader(await serve(t, { stdout: true }, cat));
  const headers = { connection: 'Upgrade', upgrade: 'SPDY/3.1', 'x-stream-protocol-version': 'v9.channel.k8s.io' };
  await t.throwsAsync(upgrade(headers, never()), { message: /speaks only v4.channel.k8s.io/ });
});

async function converse(url, protocols, messages) {
  const webSocket = new WebSocket(url, protocols);
  const heard = [];
  webSocket.on('message', (message: Buffer) => heard.push(message.toString()));
  await once(webSocket, 'open');
  for (const message of messages) webSocket.send(message);
  await once(webSocket, 'close');
  return heard;
}

test('WebSocket v5 can end standard input', async (t) => {
  const url = await serve(t, { stdin: true, stdout: true, stderr: true }, cat);
  const heard = await converse(url, ['v5.channel.k8s.io'], ['\x00hello', '', '\x09stray', Buffer.of(255, 0)]);
  t.deepEqual(heard.slice(0, 3), ['\x01', '\x01hello', '\x02done']);
  t.deepEqual(JSON.parse(heard[3].slice(1)).details, { causes: [{ reason: 'ExitCode', message: '5' }] });
});

const success = '{"metadata":{},"status":"Success"}';
const binary = (channel, text) => String.fromCharCode(channel) + text;
const base64 = (channel, text) => channel + Buffer.from(text).toString('base64');

for (const [protocol, message, outcome] of [
  ['v4.channel.k8s.io', binary, [success]],
  ['v4.base64.channel.k8s.io', base64, [success]],
  ['base64.channel.k8s.io', base64, []],
  [undefined, binary, []],
] as const) {
  test(`WebSocket with ${protocol ?? 'no protocol named'} carries a terminal`, async (t) => {
    const url = await serve(t, { stdin: true, stdout: true, tty: true }, async ({ stdin, stdout, resizes }) => {
      const [typed] = await once(stdin, 'data');
      const { value } = await resizes[Symbol.asyncIterator]().next();
      stdout.write(`${typed} ${value.width}`);
      return 0;
    });
    const sent = [message(0, 'ls'), message(4, '{"Width":-1,"Height":1}{"Wid'), message(4, 'th":90,"Height":9}')];
    const expected = [message(1, ''), message(1, 'ls 90'), ...outcome.map((text) => message(3, text))];
    t.deepEqual(await converse(url, protocol, sent), expected);
  });
}

test('the outcome arrives though the server hangs up on input that is still being sent', async (t) => {
  const [stdin, stdout] = [new PassThrough(), collector()];
  const url = await serveUpgrades(t, async (request, socket, head) => {
    const wanted = { stdin: true, stdout: true, stderr: false, tty: false };
    await serveRemoteCommand(request, socket, head, wanted, async (streams) => {
      await once(streams.stdin, 'data');
      streams.stdout.write('enough');
      return 3;
    });
    // The client writes into the reset before it has had a turn to read.
    socket.resetAndDestroy();
    stdin.write('more');
  });
  stdin.write('some');
  t.is(await call(url, { stdin, stdout }), 3);
  t.is(stdout.text(), 'enough');
});
