// Exec, attach and port forwarding whose far end finishes while the client is still sending.
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { PassThrough, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { busyboxImage } from '../../support/images.js';
import { suite } from '../../support/suite.js';
import { IDLE, TestPod } from '../contract/pod.js';
import { processSubject } from '../contract/process.js';

const test = suite('root', 'busybox');
const never = new AbortController().signal;
let subject;
let runtime;

test.before(async () => {
  subject = await processSubject({ isolation: 'namespaces' });
  await subject.load({ busybox: busyboxImage() });
  runtime = await subject.open();
});

test.after.always(async () => {
  await runtime?.close();
  await subject?.close();
});

async function podOf(t) {
  const pod = await TestPod.run(runtime, 'busybox');
  t.teardown(() => runtime.removeSandbox(pod.sandbox.id));
  return pod;
}

/** More than all the buffers on the way hold, so that a write is under way when the far end finishes. */
const flood = () => Readable.from(Array(256).fill(Buffer.alloc(64 * 1024, 'y\n')));

/** Runs a session under a flood of input, and returns its result and its output. */
async function flooded(session, tty = false) {
  const stdout = new PassThrough();
  const [result, output] = await Promise.all([
    session({ stdin: flood(), stdout, tty }).finally(() => stdout.end()),
    text(stdout),
  ]);
  return { result, output };
}

test('a command that leaves input unread keeps its output and exit code', async (t) => {
  const id = await (await podOf(t)).start(IDLE);
  for (let round = 0; round < 20; round++) {
    const tty = round % 2 === 1;
    const { result, output } = await flooded(
      (streams) => runtime.exec(id, ['sh', '-c', 'echo last; exit 3'], streams, never),
      tty,
    );
    t.is(result, 3);
    t.true(output.includes('last'));
  }
});

test('a command that cannot start says why, whatever input was sent', async (t) => {
  const id = await (await podOf(t)).start(IDLE);
  for (let round = 0; round < 20; round++) {
    const failure = flooded((streams) => runtime.exec(id, ['no-such-program'], streams, never));
    await t.throwsAsync(failure, { message: /no-such-program/ });
  }
});

test('an attached container that leaves input unread keeps its last output', async (t) => {
  const pod = await podOf(t);
  for (let round = 0; round < 10; round++) {
    const id = await pod.start('read -r line; echo "got $line"', { stdin: true });
    t.like(await flooded((streams) => runtime.attach(id, streams, never)), { output: 'got y\n' });
  }
});

test('a server that hangs up on an upload is still heard', async (t) => {
  const server = createServer((client) => client.write('too large', () => client.destroy()));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close());
  const connection = await runtime.dial((await podOf(t)).sandbox.id, (server.address() as AddressInfo).port);
  await pipeline(flood(), connection);
  t.is(await text(connection), 'too large');
});
