import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test, { type ExecutionContext } from 'ava';
import { pino } from 'pino';
import { PlatformAddress } from '../../../src/deploy/link/address.js';
import { withChannel } from '../../../src/deploy/link/channel.js';
import { Connection } from '../../../src/deploy/link/connection.js';
import { Dispatcher, type Handlers } from '../../../src/deploy/link/dispatcher.js';
import { Outbox } from '../../../src/deploy/link/outbox.js';
import { TIMING } from '../../../src/deploy/link/socket.js';
import { temporaryFolder } from '../../support/folders.js';
import { Platform } from '../../support/platform.js';
import { waitFor } from '../../support/wait.js';

const handlers: Handlers = {
  echo: { permission: 'logs', run: (call) => call.reply(call.fields) },
  hang: { permission: 'logs', run: () => new Promise(() => {}) },
  shell: { permission: 'exec', run: (call) => call.reply('ran') },
};

function connect(t: ExecutionContext, platform: Platform, timing = TIMING) {
  const lines: string[] = [];
  const log = pino({}, { write: (line) => lines.push(line) });
  const tokenFile = join(temporaryFolder({ token: 'first-secret\n' }), 'token');
  const address = new PlatformAddress({ url: platform.url, clusterId: '7', tokenFile, agentVersion: '1.0' });
  const outbox = new Outbox({ maxPacketBytes: 1024, log });
  const dispatcher = new Dispatcher({ handlers, allowed: ['logs'], outbox, log });
  const connection = new Connection({
    address,
    outbox,
    onCommand: (...call) => dispatcher.dispatch(...call),
    timing,
    log,
  });
  const stopper = new AbortController();
  const running = connection.run(stopper.signal);
  t.teardown(async () => {
    stopper.abort();
    await running;
    platform.close();
  });
  return { connection, outbox, tokenFile, logged: () => lines.join('') };
}

test('a URL with a token is dialled as it is, and side channels take that token', (t) => {
  const url = 'wss://devops.example/base/ws?token=a%2Bb&x=y:z';
  const address = new PlatformAddress({ url, clusterId: '7', agentVersion: '1.0' });
  t.is(address.link(), url);
  t.is(
    address.channel('agent_log', 'env:a&b'),
    'wss://devops.example/websocket?group=from_agent:env:a%26b&secret_key=devops_ws&key=env:a%26b&processor=agent_log&clusterId=7&token=a%2Bb&version=1.0',
  );
  t.is(address.audit(), 'https://devops.example/v1/polaris?cluster_id=7&token=a%2Bb');
});

test('nonsense is ignored, and commands are answered, refused or failed, and logged without their secrets', async (t) => {
  const platform = await Platform.start();
  const { logged } = connect(t, platform);
  const { socket, query } = await platform.link();
  t.is(
    decodeURIComponent(query.toString()),
    'group=cluster:7&processor=agent&secret_key=devops_ws&key=cluster:7&clusterId=7&token=first-secret&version=1.0',
  );
  for (const frame of ['not json', '{"message":5}', '[]']) socket.send(frame);
  await platform.send('constructor', 'unknown');

  const payload = '{"id":9223372036854775807,"podName":"web","password":"hunter2"}';
  t.is((await platform.ask('echo', 'k1', payload)).payload, payload);
  t.regex((await platform.ask('shell', 'k2', '', 'shell_failed')).payload ?? '', /not allowed "exec"/);
  t.regex((await platform.ask('echo', 'k3', { text: 'x'.repeat(2000) }, 'echo_failed')).payload ?? '', /too long/);
  t.is(platform.packets.length, 3);
  t.is(logged().match(/"remote command"/g)?.length, 4);
  t.regex(logged(), /"command":"echo","key":"k1","podName":"web"/);
  t.notRegex(logged(), /hunter2|first-secret/);
});

test('past 100 commands at once, the next is refused', async (t) => {
  const platform = await Platform.start();
  connect(t, platform);
  for (let count = 0; count <= 100; count += 1) await platform.send('hang', `n:${count}`);
  t.is((await platform.take('hang_failed')).key, 'n:100');
});

test('a refused link says why, comes back with the new token, and delivers what waited', async (t) => {
  const platform = await Platform.start();
  platform.token = 'second-secret';
  const { connection, outbox, tokenFile, logged } = connect(t, platform);
  await waitFor('the refusal', () => connection.problem?.includes('HTTP 200'));
  t.regex(connection.problem ?? '', /check the token/);
  outbox.put({ type: 'waited', key: '' });
  writeFileSync(tokenFile, 'second-secret');
  await platform.take('waited');
  t.is((await platform.link()).query.get('token'), 'second-secret');
  t.is(connection.problem, undefined);
  t.notRegex(logged(), /-secret/);
});

test('a platform that answers no pings is given up and dialled again', async (t) => {
  const platform = await Platform.start({ autoPong: false });
  const { logged } = connect(t, platform, { ...TIMING, pingMs: 20, silenceMs: 100 });
  await waitFor('a second link', () => platform.links.length > 1);
  t.regex(logged(), /does not answer pings/);
});

test('a side channel is dialled again after a failure, but not after a 404', async (t) => {
  const platform = await Platform.start();
  t.teardown(() => platform.close());
  const open = () =>
    withChannel(platform.url, new AbortController().signal, (channel) => channel.send(Buffer.from('hi'), 'binary'));
  platform.refusal = 404;
  await t.throwsAsync(open(), { message: /HTTP 404/ });
  t.is(platform.refused, 1);

  platform.refusal = 503;
  const opening = open();
  await waitFor('the refusal', () => platform.refused === 2);
  platform.refusal = undefined;
  await opening;
  await waitFor('the frame', () => platform.channels[0]?.text() === 'hi');
});

test('the version that the platform expects replaces the one in a whole URL too, and only once', (t) => {
  const address = new PlatformAddress({ url: 'wss://a/ws?token=a%2Bb&version=1', clusterId: '7', agentVersion: '1.0' });
  t.deepEqual([address.useVersion('2.0.0'), address.useVersion('2.0.0')], [true, false]);
  t.is(address.link(), 'wss://a/ws?token=a%2Bb&version=2.0.0');
  t.regex(address.channel('agent_log', 'a'), /version=2\.0\.0/);
});
