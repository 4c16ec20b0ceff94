import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { PassThrough, Readable, Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { freePort } from '../../support/ports.js';
import { waitFor } from '../../support/wait.js';
import { IDLE } from './pod.js';
import { rule } from './rule.js';

const never = () => new AbortController().signal;
const sha256 = (bytes: Buffer) => createHash('sha256').update(bytes).digest('hex');

/** Collects what is written to it, slowly enough to push back. */
class Sink extends Writable {
  readonly chunks: Buffer[] = [];

  override _write(chunk: Buffer, _: string, done: () => void) {
    this.chunks.push(chunk);
    setImmediate(done);
  }

  async all(): Promise<Buffer> {
    await once(this.end(), 'finish');
    return Buffer.concat(this.chunks);
  }

  get text(): string {
    return Buffer.concat(this.chunks).toString();
  }
}

export const streams = [
  rule("a command runs in the container's root, folder and variables", async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.start(`echo written > /tmp/note; echo up; ${IDLE}`, {
      workingDir: '/tmp',
      env: [{ name: 'WORD', value: 'set' }],
    });
    await made.untilPrinted(id, 'up');
    const { exitCode, stdout, stderr } = await runtime.run(id, ['sh', '-c', 'cat note; echo $WORD >&2; exit 9'], 0);
    t.deepEqual([exitCode, String(stdout), String(stderr)], [9, 'written\n', 'set\n']);
    await t.throwsAsync(runtime.run(id, ['no-such-program'], 30), { message: /no-such-program/ });
    await runtime.stopContainer(id, 0);
    await t.throwsAsync(runtime.run(id, ['true'], 30), { code: 'WrongState' });
  }),

  rule('a hook is over when its command exits, and its daemon goes on', async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.start(IDLE);
    const daemon = 'until [ -e /tmp/go ]; do sleep 0.05; done; echo a; echo b >&2; touch /tmp/alive; exec sleep 3600';
    t.like(await runtime.runHook(id, ['sh', '-c', `(${daemon}) &`], never()), { exitCode: 0 });
    await runtime.run(id, ['touch', '/tmp/go'], 30);
    await waitFor('the daemon', async () => (await runtime.run(id, ['ls', '/tmp/alive'], 30)).exitCode === 0);
    const { exitCode, stderr } = await runtime.runHook(id, ['sh', '-c', 'echo "$0" >&2; exit 4', '$HOME; *'], never());
    t.deepEqual([exitCode, String(stderr)], [4, '$HOME; *\n']);
  }),

  rule('a command is killed at its timeout, even if a child holds its output', async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.start(IDLE);
    const mark = `4321.${Date.now()}`;
    await Promise.all([
      t.throwsAsync(runtime.run(id, ['sleep', mark], 1), { code: 'Timeout' }),
      t.throwsAsync(runtime.run(id, ['sh', '-c', 'sleep 3000 & wait'], 1), { code: 'Timeout' }),
    ]);
    await waitFor('the command to end', async () => !(await runtime.run(id, ['ps'], 30)).stdout.includes(mark));
    t.like((await made.container(id)).state, { is: 'running' });
  }),

  rule('exec carries megabytes both ways, ends its input, and gives the exit code', async (t, { runtime, pod }) => {
    const id = await (await pod()).start(IDLE);
    const [input, stdout, stderr] = [randomBytes(3 * 2 ** 20), new Sink(), new Sink()];
    const ends = { stdin: Readable.from([input]), stdout, stderr, tty: false };
    t.is(await runtime.exec(id, ['sh', '-c', 'cat; echo done >&2; exit 4'], ends, never()), 4);
    t.deepEqual([sha256(await stdout.all()), String(await stderr.all())], [sha256(input), 'done\n']);
    t.is(await runtime.exec(id, ['sh', '-c', 'cat; echo dropped'], { tty: false }, never()), 0);
  }),

  rule('exec gives a terminal that follows its size', async (t, { runtime, pod }) => {
    const id = await (await pod()).start(IDLE);
    const [stdin, stdout, resizes] = [new PassThrough(), new Sink(), new PassThrough({ objectMode: true })];
    const script =
      'until [ "$(stty size)" = "31 97" ]; do sleep 0.05; done; echo sized; read -r word; echo "got $word"';
    const exit = runtime.exec(id, ['sh', '-c', script], { stdin, stdout, resizes, tty: true }, never());
    resizes.write({ width: 97, height: 31 });
    await waitFor('the new size', () => stdout.text.includes('sized\r\n'));
    stdin.write('this\n');
    t.is(await exit, 0);
    t.regex(String(await stdout.all()), /got this\r\n$/);
  }),

  rule('attach joins the main process, and may leave and come back', async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.start('while read -r line; do echo "got $line"; done', { stdin: true });
    for (const word of ['one', 'two']) {
      const [stdin, stdout, leave] = [new PassThrough(), new Sink(), new AbortController()];
      const attached = runtime.attach(id, { stdin, stdout, tty: false }, leave.signal);
      // Nothing tells when output begins to be passed on, so the first answers may be missed.
      await waitFor('an answer', () => stdin.write(`${word}\n`) && stdout.text.includes(`got ${word}\n`));
      leave.abort();
      await attached;
    }
    await made.untilPrinted(id, 'got two');
    t.like((await made.container(id)).state, { is: 'running' });
  }),

  rule('with stdinOnce, the end of the first attached input ends the input for good', async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.start('wc -c', { stdin: true, stdinOnce: true });
    await runtime.attach(id, { stdin: Readable.from([Buffer.from('12345')]), stdout: new Sink(), tty: false }, never());
    t.like(await made.exit(id), { exitCode: 0 });
    t.deepEqual(await made.lines(id), ['5']);
  }),

  rule("dial reaches a port on the sandbox's loopback", async (t, { runtime, pod }) => {
    const [made, port] = [await pod(), await freePort()];
    await made.start(`echo served > /tmp/index.html; exec httpd -f -p 127.0.0.1:${port} -h /tmp`);
    const answer = await waitFor('an answer', async () => {
      const connection = await runtime.dial(made.sandbox.id, port);
      connection.write('GET / HTTP/1.0\r\n\r\n');
      return text(connection);
    });
    t.regex(answer, /served\n$/);
    // containerd closes the stream before it says why, so a closed port may also read as empty.
    const unanswered = runtime.dial(made.sandbox.id, await freePort()).then(text);
    t.regex(await unanswered.catch(String), /^$|refused/i);
  }),
];
