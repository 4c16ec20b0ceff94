import { once } from 'node:events';
import http from 'node:http';
import http2 from 'node:http2';
import net from 'node:net';
import type { Readable, Writable } from 'node:stream';
import type { ExecutionContext } from 'ava';
import { LIMITS } from '../../../src/seal/network/limits.js';
import { exchange, listen, load } from '../../support/namespaces.js';
import { suite } from '../../support/suite.js';
import { waitFor, waitForValue } from '../../support/wait.js';
import { ask2, PEER, startDomain, startGateway } from './support.js';

const test = suite('root').serial;

async function setUp(
  t: ExecutionContext,
  routes = {},
  serveTcp = (socket: net.Socket): unknown => socket.pipe(socket),
) {
  const domain = await startDomain(t, 3);
  const gateway = await startGateway(t, domain.address, { '/hold': () => {}, ...routes });
  const port = await listen(t, domain.address, 0, serveTcp);
  const [pod, neighbour] = [await domain.startPod({ reach: [`db:${port}`] }), await domain.startPod()];
  return {
    gateway,
    pod,
    port,
    waitForLimit: (reason: RegExp) =>
      waitFor(String(reason), async () => (await pod.usage()).refused.some((it) => reason.test(it.reason ?? ''))),
    checkNeighbour: async () => {
      const answers = await neighbour.run(async () => [
        await (await fetch(`http://${PEER}/`)).text(),
        (await ask2(http2.connect(`http://${PEER}`), {})).body,
      ]);
      t.deepEqual([answers, (await neighbour.usage()).refused], [Array(2).fill(`from ${PEER}\n`), []]);
      t.is(domain.readLog(), '');
    },
  };
}

test('connections past the limit are reset, for that pod alone and until it closes some', async (t) => {
  const { pod, port, checkNeighbour, waitForLimit } = await setUp(t);
  const flood = await pod.start(
    async (to, count) => {
      const outcomes = [];
      for (let index = 0; index < count; index++) {
        const socket = net.connect(to, 'db');
        socket.write('x');
        outcomes.push(await once(socket, 'data').then(Boolean, () => false));
      }
      console.log(`${outcomes.filter(Boolean).length} served`);
    },
    port,
    LIMITS.connections + 20,
  );
  t.regex(flood.output(), new RegExp(`^${LIMITS.connections} served`));
  await waitForLimit(/connections from the pod/);
  await checkNeighbour();
  await flood.stop();
  await waitForValue(() => pod.run((to) => exchange('db', to, 'x'), port), 'x');
});

test('a flood of names fills a bounded list', async (t) => {
  const { pod, checkNeighbour } = await setUp(t);
  await pod.run(async () => {
    // After some quick answers it would repeat a query within 250 ms, and the relay would count that name twice.
    const resolver = new (load('node:dns/promises').Resolver)({ tries: 1 });
    for (let index = 0; index < 1000; index++) await resolver.resolve4(`row${index}.example`).catch(() => {});
  });
  const { refused, refusedUnlisted } = await pod.usage();
  t.deepEqual([refused.length, refusedUnlisted], [LIMITS.refusals, 1000 - LIMITS.refusals]);
  await checkNeighbour();
});

test('requests past the limit are refused, pipelined or as streams, and their room is given back', async (t) => {
  const { pod, checkNeighbour } = await setUp(t);
  const request = `GET /hold HTTP/1.1\r\nHost: ${PEER}\r\n\r\n`;
  t.regex(await pod.run((text) => exchange(PEER, 80, text.repeat(2000)), request), /^(E[A-Z]+)?$/);
  const refused = await pod.run(async (limit) => {
    const sessions = Array.from({ length: 4 }, () => http2.connect(`http://${PEER}`));
    const answers: unknown[] = [];
    for (let index = 0; index < limit + 8; index++) {
      void ask2(sessions[index % 4], { ':path': '/hold' }).then(({ headers }) => answers.push(headers?.[':status']));
    }
    while (answers.length < 8) await new Promise((resolve) => setTimeout(resolve, 100));
    return answers;
  }, LIMITS.requests);
  t.deepEqual(refused, Array(8).fill(429));
  await waitForValue(() => pod.run(async () => (await fetch(`http://${PEER}/`)).status), 200);
  await checkNeighbour();
});

test('a storm of HTTP/2 resets ends that connection', async (t) => {
  const { pod, checkNeighbour, waitForLimit } = await setUp(t, { '/start': (_: any, it: any) => it.write('x') });
  // nghttp2 stops a storm on one connection by itself, so this one is spread over many.
  await pod.run(async () => {
    for (let round = 0; round < 100; round++) {
      const session = http2.connect(`http://${PEER}`).on('error', () => {});
      const resets = Array.from({ length: 200 }, () => {
        const stream = session.request({ ':path': '/start' }).on('error', () => {});
        stream.on('response', () => stream.close(http2.constants.NGHTTP2_CANCEL)).resume();
        return new Promise((resolve) => stream.on('close', resolve));
      });
      await Promise.all(resets);
      if (session.closed || session.destroyed) return;
    }
    throw new Error('no connection was ended');
  });
  await waitForLimit(/streams reset/);
  await checkNeighbour();
});

test('tiny HTTP/2 frames cannot pile up behind a reader that stalls', async (t) => {
  const { pod, checkNeighbour, waitForLimit } = await setUp(t);
  await pod.start(async (count) => {
    const frame = (type: number, flags: number, stream: number, body: Buffer) =>
      Buffer.concat([Buffer.from([0, 0, body.length, type, flags, 0, 0, 0, stream]), body]);
    const literal = (index: number, value: string) => [index, value.length, ...Buffer.from(value)];
    const postToHold = Buffer.from([0x83, 0x86, ...literal(4, '/hold'), ...literal(1, PEER)]);
    const socket = net.connect(80, PEER).on('error', () => {});
    socket.write('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n');
    socket.write(frame(4, 0, 0, Buffer.alloc(0)));
    await once(socket, 'data');
    socket.write(Buffer.concat([frame(4, 1, 0, Buffer.alloc(0)), frame(1, 4, 1, postToHold)]));
    socket.resume().write(Buffer.alloc(count * 10, frame(0, 0, 1, Buffer.from('x'))));
  }, LIMITS.http2WindowBytes - 1);
  await waitForLimit(/frames that wait/);
  await checkNeighbour();
});

test('brpc gets a window that fits its whole messages, and only so many of them may wait', async (t) => {
  const { pod, checkNeighbour, waitForLimit } = await setUp(t);
  const windows = await pod.run(async (bytes) => {
    const open = async (agent: string) => {
      const session = http2.connect(`http://${PEER}`, { maxSessionMemory: 999 });
      await ask2(session, { 'user-agent': agent });
      return session;
    };
    const [other, brpc] = [await open('curl/8'), await open('brpc/1.0 curl/7.0')];
    const message = Buffer.alloc(bytes);
    const send = () => brpc.request({ ':method': 'POST', ':path': '/hold' }).end(message);
    await Promise.race(Array.from({ length: 5 }, () => new Promise((resolve) => send().on('error', resolve))));
    return [other, brpc].map(({ remoteSettings }) => remoteSettings.initialWindowSize);
  }, LIMITS.brpcWindowBytes);
  t.deepEqual(windows, [LIMITS.http2WindowBytes, LIMITS.brpcWindowBytes]);
  await waitForLimit(/large HTTP\/2 messages/);
  await checkNeighbour();
});

test('HTTP/2 frames in any order leave the relay serving, with all of their room given back', async (t) => {
  const { pod, checkNeighbour } = await setUp(t, {
    '/a': (_: unknown, response: any) => response.write(Buffer.alloc(100_000)),
    '/b': (request: any, response: any) => request.on('error', () => {}).pipe(response),
    '/c': (request: any) => setImmediate(() => request.stream.close(http2.constants.NGHTTP2_REFUSED_STREAM)),
  });
  await pod.run(
    async (seed) => {
      const pick = (count: number) => (seed = (seed * 48_271) % 2_147_483_647) % count;
      const frame = (type: number, flags: number, stream: number, body: number[]) =>
        Buffer.from([0, body.length >> 8, body.length & 255, type, flags, 0, 0, 0, stream, ...body]);
      const literal = (index: number, value: string) => [index, value.length, ...Buffer.from(value)];
      for (let round = 0; round < 80; round++) {
        const socket = net.connect(80, PEER).on('error', () => {});
        socket.setNoDelay().resume().write('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n');
        socket.write(frame(4, 0, 0, [0, 4, 0, pick(2), 0, pick(2)]));
        let last = -1;
        const any = () => 1 + 2 * pick((last + 1) / 2);
        const open = () =>
          frame(1, 4 + pick(2), (last += 2), [0x83, 0x86, ...literal(4, `/${'abcd'[pick(4)]}`), ...literal(1, PEER)]);
        const kinds = [
          open,
          open,
          () => frame(0, pick(2), any(), Array(1 + pick(2000)).fill(0)),
          () => frame(3, 0, any(), [0, 0, 0, [0, 2, 8][pick(3)]]),
          () => frame(8, 0, pick(2) && any(), [0, 1, 0, 0]),
          () => frame(1, 5, any(), [0, 1, 120, 1, 121]),
          () => (pick(8) ? frame(6, 0, 0, Array(8).fill(0)) : frame(7, 0, 0, Array(8).fill(0))),
        ];
        socket.write(open());
        for (let batch = 0; batch < 6; batch++) {
          socket.write(Buffer.concat(Array.from({ length: 1 + pick(6) }, () => kinds[pick(kinds.length)]())));
          await new Promise((resolve) => setTimeout(resolve, pick(5)));
        }
        socket.destroy();
      }
    },
    Number(process.env.SKIFF_TEST_SEED ?? 1),
  );
  await checkNeighbour();
  const pipelined = `GET / HTTP/1.1\r\nHost: ${PEER}\r\n\r\n`.repeat(LIMITS.requests);
  const countAnswers = async () =>
    (await pod.run((it) => exchange(PEER, 80, it), pipelined)).split('200 OK').length - 1;
  await waitForValue(countAnswers, LIMITS.requests, { everyMs: 1000 });
});

const TOTAL_BYTES = 128 << 20;

/** Runs on both sides. */
async function pour(to: Writable, bytes: number, report: (sent: number) => void) {
  const chunk = Buffer.alloc(1 << 16);
  for (let sent = 0; sent < bytes; sent += chunk.length) {
    report(sent);
    if (!to.write(chunk)) await once(to, 'drain');
  }
  to.end();
}

for (const protocol of ['tcp', 'http1', 'http2']) {
  test(`${protocol}: a reader that stalls holds the writer back, both ways, and then gets every byte`, async (t) => {
    let poured = 0;
    let upload: Readable | undefined;
    const serve = (from: Readable, to: Writable) => {
      upload = from;
      void pour(to, TOTAL_BYTES, (sent) => (poured = sent));
    };
    const { pod, port, checkNeighbour } = await setUp(t, { '/pour': serve }, (socket) => serve(socket, socket));
    const program = await pod.start(
      async (kind, to, bytes, pourSource) => {
        const open = {
          tcp: () => net.connect({ port: to, host: 'db', allowHalfOpen: true }),
          http1: () => http.request(`http://${PEER}/pour`, { method: 'POST' }),
          http2: () => http2.connect(`http://${PEER}`).request({ ':method': 'POST', ':path': '/pour' }),
        };
        const request = open[kind as keyof typeof open]();
        void load('node:vm').runInThisContext(`(${pourSource})`)(request, bytes, console.log);
        const download: Readable = kind === 'http1' ? (await once(request, 'response'))[0] : request;
        let received = 0;
        process.on('SIGUSR2', () => download.on('data', (chunk) => (received += chunk.length)));
        download.on('end', () => console.log(`received ${received}`));
        setInterval(() => {}, 1000);
      },
      protocol,
      port,
      TOTAL_BYTES,
      String(pour),
    );
    let last: number[] = [];
    const stalled = await waitFor(
      'both writers to stall',
      () => {
        const before = last;
        last = [poured, Number(/(\d+)\n$/.exec(program.output().replace('started\n', ''))?.[1])];
        return last.every((bytes, index) => bytes > 1 << 18 && bytes === before[index]) && last;
      },
      { everyMs: 300 },
    );
    // Most of this is in the kernel's buffers.
    t.true(Math.max(...stalled) < TOTAL_BYTES / 2, String(stalled));
    await checkNeighbour();

    let received = 0;
    await once(
      upload!.on('data', (chunk) => (received += chunk.length)),
      'end',
    );
    t.is(received, TOTAL_BYTES);
    process.kill(program.pid!, 'SIGUSR2');
    await program.waitUntil('to receive it all', () => program.output().includes(`received ${TOTAL_BYTES}`));
  });
}
