// gRPC between two sealed pods, through a real proxy that routes by host as Kuscia's gateway does.
import { once } from 'node:events';
import { temporaryFolder } from '../../support/folders.js';
import { load } from '../../support/namespaces.js';
import { freePort } from '../../support/ports.js';
import { startProgram } from '../../support/programs.js';
import { nodeIp, suite } from '../../support/suite.js';
import { waitFor } from '../../support/wait.js';
import { PEER, startDomain } from './support.js';

const test = suite('root', 'traefik').serial;

/** Runs in the peer's pod. */
async function serve(port: number) {
  const grpc = load('@grpc/grpc-js');
  const encode = (text: string) => Buffer.from(text);
  const server = new grpc.Server();
  const add = (name: string, type: string, handle: (call: any, done: any) => void) =>
    server.register(`/test.Peer/${name}`, handle, encode, String, type);
  const trailers = new grpc.Metadata();
  trailers.set('sum-bin', Buffer.from([0, 255]));
  add('Echo', 'unary', (call, done) => done(null, `${call.request} ${call.metadata.get('party')}`, trailers));
  add('Fail', 'unary', (_, done) => done({ code: grpc.status.NOT_FOUND, details: 'no such row' }));
  add('Chat', 'bidi', (call) => call.on('data', (it: string) => call.write(`re ${it}`)).on('end', () => call.end()));
  add('Wait', 'bidi', (call) => {
    call.on('cancelled', () => console.log(`cancelled, deadline ${Number.isFinite(Number(call.getDeadline()))}`));
    call.write('waiting');
  });
  await new Promise((done) => server.bindAsync(`0.0.0.0:${port}`, grpc.ServerCredentials.createInsecure(), done));
}

/** Runs in the calling pod. */
async function call() {
  const grpc = load('@grpc/grpc-js');
  const encode = (text: string) => Buffer.from(text);
  const open = (options = {}) => new grpc.Client(`${PEER}:80`, grpc.credentials.createInsecure(), options);
  const client = open();
  const metadata = new grpc.Metadata();
  metadata.set('party', 'bob');
  const unary = async (name: string, text: string, via = client) => {
    let reply = '';
    const keep = (_: unknown, it = '') => (reply = it);
    const [status] = await once(
      via.makeUnaryRequest(`/test.Peer/${name}`, encode, String, text, metadata, keep),
      'status',
    );
    return {
      reply,
      code: status.code,
      details: status.details,
      sum: status.metadata.get('sum-bin')[0]?.toString('hex'),
    };
  };
  const bidi = (name: string, options = {}) =>
    client.makeBidiStreamRequest(`/test.Peer/${name}`, encode, String, options);

  const chat = bidi('Chat');
  const replies = [];
  for (const text of ['a', 'b', 'c']) {
    chat.write(text);
    replies.push((await once(chat, 'data'))[0]);
  }
  replies.push((await once(chat.end(), 'status'))[0].code);
  const cancelled = bidi('Wait', { deadline: Date.now() + 80_000 });
  const [cancellation] = await once(
    cancelled.once('data', () => cancelled.cancel()),
    'error',
  );
  const large = await Promise.all(Array.from({ length: 8 }, () => unary('Echo', 'x'.repeat(3 << 20))));
  return {
    replies,
    echo: await unary('Echo', 'hello'),
    large: large.map(({ reply }) => reply.length),
    fail: await unary('Fail', 'row'),
    late: (await once(bidi('Wait', { deadline: Date.now() + 200 }).resume(), 'error'))[0].code,
    cancelled: cancellation.code,
    master: await unary('Echo', '', open({ 'grpc.default_authority': 'apiserver.master.svc' })),
  };
}

for (const uid of [0, 1000]) {
  test(`uid ${uid}: unary calls, streams, trailers, errors, deadlines and cancellations pass`, async (t) => {
    const domain = await startDomain(t, 4, { uid });
    const port = await freePort();
    const routes = {
      routers: { peer: { rule: `Host(\`${PEER}\`) || Host(\`apiserver.master.svc\`)`, service: 'peer' } },
      services: { peer: { loadBalancer: { servers: [{ url: `h2c://${nodeIp}:${port}` }] } } },
    };
    const proxy = startProgram('traefik', [
      `--entryPoints.gateway.address=${domain.address}:80`,
      `--providers.file.directory=${temporaryFolder({ 'routes.yaml': JSON.stringify({ http: routes }) })}`,
      '--global.checkNewVersion=false',
      '--global.sendAnonymousUsage=false',
    ]);
    t.teardown(() => proxy.stop());
    const [peer, caller] = [await domain.startPod({ ports: [{ port, scope: 'Cluster' }] }), await domain.startPod()];
    const server = await peer.start(serve, port);
    // Any answer but the proxy's 404 and the relay's 502 is the gRPC server's.
    const probe = () => caller.run(async () => (await fetch(`http://${PEER}/`)).status);
    await proxy.waitUntil('to route', async () => ![404, 502].includes(await probe()));

    t.like(await caller.run(call), {
      replies: ['re a', 're b', 're c', 0],
      echo: { reply: 'hello bob', code: 0, sum: '00ff' },
      large: Array(8).fill((3 << 20) + 4),
      fail: { code: 5, details: 'no such row' },
      late: 4,
      cancelled: 1,
      master: { code: 7, details: 'refused by the sealed node: its owner has not granted this host' },
    });
    await waitFor('the peer to see a cancellation', () => server.output().includes('cancelled, deadline true'));
    const [[sent], [received]] = [(await caller.usage()).outbound, (await peer.usage()).inbound];
    t.true(Math.min(sent.bytesSent, sent.bytesReceived, received.bytesSent, received.bytesReceived) > 24 << 20);
    t.is(domain.readLog(), '');
  });
}
