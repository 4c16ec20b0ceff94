import assert from 'node:assert';
import { once } from 'node:events';
import http2 from 'node:http2';
import net from 'node:net';
import type { ExecutionContext } from 'ava';
import { exchange } from '../../support/namespaces.js';
import { suite } from '../../support/suite.js';
import { waitFor } from '../../support/wait.js';
import { ask2, PEER, startDomain, startGateway } from './support.js';

const test = suite('root').serial;
const MASTER = 'apiserver.master.svc';
const get = (path: string, ...headers: string[]) => [`GET ${path} HTTP/1.1`, ...headers, '', ''].join('\r\n');
const host = `Host: ${PEER}`;
const smuggled = get('/smuggled', `Host: ${MASTER}`);
const listStatuses = (answer: string) => [...answer.matchAll(/HTTP\/1\.1 (\d+)/g)].map((match) => Number(match[1]));

async function setUp(t: ExecutionContext, routes = {}) {
  const domain = await startDomain(t, 2);
  const gateway = await startGateway(t, domain.address, routes);
  const pod = await domain.startPod();
  t.teardown(() => assert.equal(domain.readLog(), ''));
  const send = (...texts: string[]) => pod.run((all) => Promise.all(all.map((it) => exchange(PEER, 80, it))), texts);
  return { domain, gateway, pod, send, heard: () => gateway.heard.map((it) => `${it.host} ${it.line}`) };
}

test('every request on a pipelined connection is checked, and answered in order', async (t) => {
  const { send, heard, pod } = await setUp(t);
  const [answer] = await send(
    get('/1', host) +
      `POST /2 HTTP/1.1\r\nHost: ${MASTER}\r\nContent-Length: 3\r\n\r\nabc` +
      get('/3', `Host: ${PEER.toUpperCase()}.:80`) +
      get(`http://${MASTER}/4`, host) +
      get(`http://${PEER}/5`, `Host: ${MASTER}`) +
      get('/6', 'Host: job-0-spu.carol.svc') +
      get('/7', `${host}:1080`) +
      'GET /8 HTTP/1.0\r\n\r\n',
  );
  t.deepEqual(listStatuses(answer), [200, 403, 200, 403, 200, 403, 403, 200]);
  t.deepEqual(
    heard(),
    ['/1', '/3', '/5', '/8'].map((path) => `${PEER} GET ${path}`),
  );
  const { outbound, refused } = await pod.usage();
  t.like(outbound, [{ host: PEER, connections: 1 }]);
  t.deepEqual(refused[0], { kind: 'http', host: MASTER, port: 80, count: 2 });
});

test('malformed, oversized and steering requests never reach the gateway', async (t) => {
  const { send, heard } = await setUp(t);
  const cases: [number, string][] = [
    [400, get('/', host, `Host: ${MASTER}`)],
    [400, get('/')],
    [400, get('/', `Host: ${PEER}@${MASTER}`)],
    [400, get('/', host, ' folded')],
    [400, get('/', host, `X: y\nHost: ${MASTER}`)],
    [400, get('/', host, 'Content-Length: 1', 'Content-Length: 2')],
    [400, get('/', host, 'Content-Length: 5', 'Transfer-Encoding: chunked')],
    [400, get(`https://${MASTER}/`, host)],
    [400, '\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03'],
    [501, `${get('/', host, 'Transfer-Encoding: gzip, chunked')}0\r\n\r\n`],
    [431, get('/', host, `X: ${'x'.repeat(62_000)}`)],
    [431, get('/', host, ...Array(2100).fill('a: b'), `Content-Length: ${smuggled.length}`) + smuggled],
    [403, `CONNECT ${PEER}:80 HTTP/1.1\r\n${host}\r\n\r\n${smuggled}`],
    [403, get('/zipkin/api/v2/spans', host)],
    [403, get('/v1/interconn/chan/push', host, 'x-ptp-target-node-id: carol')],
    [403, get('/', `Host: ${MASTER}`, 'Connection: upgrade', 'Upgrade: websocket')],
  ];
  const answers = await send(...cases.map(([, text]) => text));
  t.deepEqual(
    answers.map(listStatuses),
    cases.map(([status]) => [status]),
  );
  t.deepEqual(heard(), []);
});

test('a body stays a body, and steering headers and trailers are dropped', async (t) => {
  const { send, gateway } = await setUp(t);
  const steering = ['Kuscia-Host: x', 'kuscia_source: x', 'X-Envoy-Original-Dst-Host: x', 'x-interconn-protocol: bfia'];
  const chunks = `${smuggled.length.toString(16)}\r\n${smuggled}\r\n0\r\nKuscia-Token: x\r\nSum: 1\r\n\r\n`;
  const kept = ['X-Ptp-Target-Node-Id: alice', '__proto__: x'];
  const [answer] = await send(
    get(
      '/',
      host,
      ...steering,
      ...kept,
      'Connection: content-length, x',
      'X: y',
      `Content-Length: ${smuggled.length}`,
    ) +
      smuggled +
      get('/', host, 'Transfer-Encoding: chunked') +
      chunks,
  );
  t.deepEqual(listStatuses(answer), [200, 200]);
  t.deepEqual(
    gateway.heard.map(({ body }) => body),
    [smuggled, smuggled],
  );
  t.deepEqual(Object.keys(gateway.heard[0].headers).sort(), [
    'connection',
    'content-length',
    'host',
    'x-b3-sampled',
    'x-ptp-target-node-id',
  ]);
  t.deepEqual(gateway.heard[1].trailers, { sum: '1' });
});

test('an upgrade becomes a tunnel only once it is accepted, and never to HTTP/2', async (t) => {
  const { send, gateway, heard } = await setUp(t);
  const offers: string[] = [];
  gateway.http1.on('upgrade', (request, socket) => {
    offers.push(`${request.url} ${request.headers.upgrade}`);
    if (request.url === '/no') return void socket.end('HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nno');
    socket.write('HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nearly ');
    socket.pipe(socket);
  });
  const upgrade = (path: string, to: string, ...more: string[]) =>
    get(path, host, 'Connection: Upgrade', `Upgrade: ${to}`, ...more);
  const [accepted, declined, h2c] = await send(
    `${upgrade('/yes', 'websocket')}frames`,
    upgrade('/no', 'websocket') + smuggled,
    `${upgrade('/h2', 'h2c', 'Content-Length: 4')}body${smuggled}`,
  );
  t.regex(accepted, /^HTTP\/1.1 101 .*\r\n\r\nearly frames$/s);
  t.regex(declined, /^HTTP\/1.1 404 .*\r\n\r\nno$/s);
  t.deepEqual(listStatuses(h2c), [200, 403]);
  t.deepEqual([offers.sort(), heard()], [['/no websocket', '/yes websocket'], [`${PEER} GET /h2`]]);
  t.is(gateway.heard[0].body, 'body');
});

test('every HTTP/2 stream is checked', async (t) => {
  const { pod, gateway, heard } = await setUp(t);
  const answers = await pod.run(async (master) => {
    const session = http2.connect(`http://${PEER}`);
    await once(session, 'connect');
    return [
      await ask2(
        session,
        { ':method': 'POST', ':path': '/1', 'kuscia-host': master, 'x-b3-sampled': '1', te: 'trailers', x: 'y' },
        'abc',
      ),
      await ask2(session, { ':authority': master }),
      await ask2(session, { ':authority': PEER, host: master }),
      await ask2(session, { ':method': 'CONNECT', ':authority': `${PEER}:80` }, ''),
      await ask2(session, { ':method': 'POST', ':authority': master, 'content-type': 'application/grpc' }, ''),
      await ask2(session, { ':authority': PEER, x: Array(200).fill('y') }),
      // As brpc does.
      await ask2(session, { ':path': '/2', ':authority': `${session.socket.remoteAddress}:80` }),
    ];
  }, MASTER);
  t.deepEqual(
    answers.map(({ headers }) => headers?.[':status']),
    [200, 403, 400, 403, 200, undefined, 200],
  );
  t.is(answers[4].headers!['grpc-status'], '7');
  t.deepEqual(heard(), [`${PEER} POST /1`, `${PEER} GET /2`]);
  t.like(gateway.heard[0], {
    body: 'abc',
    headers: { 'kuscia-host': undefined, 'x-b3-sampled': '0', te: 'trailers', x: 'y' },
  });
});

test('a message that is cut short never looks whole, either way', async (t) => {
  const uploads: string[] = [];
  const { pod } = await setUp(t, {
    '/cut': (request: any, response: any) =>
      response.write('part', () => (request.stream ? request.stream.destroy(new Error('cut')) : response.destroy())),
    '/upload': (request: any, response: any) => {
      const { stream } = request;
      request.on('error', () => {}).once('data', () => response.write('go on'));
      (stream ?? request).on('close', () =>
        uploads.push(stream ? `reset ${stream.rstCode}` : `whole ${request.complete}`),
      );
      stream?.on('end', () => stream.rstCode || uploads.push('ended'));
    },
  });
  const results = await pod.run(async () => {
    const session = http2.connect(`http://${PEER}`);
    const stream = session.request({ ':method': 'POST', ':path': '/upload' }, { waitForTrailers: true });
    stream.write('part');
    await once(stream, 'data');
    stream.close(http2.constants.NGHTTP2_NO_ERROR);
    const socket = net.connect(80, PEER);
    socket.write(`POST /upload HTTP/1.1\r\nHost: ${PEER}\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n`);
    await once(socket, 'data');
    socket.destroy();
    const whole = await fetch(`http://${PEER}/cut`)
      .then((it) => it.text())
      .catch(() => 'broken');
    return [whole, (await ask2(session, { ':path': '/cut' })).reset];
  });
  t.deepEqual(results, ['broken', http2.constants.NGHTTP2_INTERNAL_ERROR]);
  await waitFor('both uploads to end', () => uploads.length >= 2);
  t.deepEqual(uploads.sort(), ['reset 8', 'whole false']);
});

test("of a progress report, only a growing percentage of the pod's own task is sent on", async (t) => {
  const { pod, gateway, heard } = await setUp(t);
  const statuses = await pod.run(async () => {
    const post = async (path: string, body: unknown) => {
      const options = { method: 'POST', body: JSON.stringify(body), headers: { row: 'secret' } };
      return (await fetch(`http://reporter.master.svc${path}`, options)).status;
    };
    const path = '/report/progress?task_id=secret';
    const session = http2.connect('http://reporter.master.svc');
    return [
      await post(path, { progress: 0.254711, custom_fields: { row: 'secret' } }),
      await post(path, { progress: 0.1 }),
      await post(path, { progress: 'secret' }),
      await post(path, { progress: 0.5, padding: 'x'.repeat(200_000) }),
      await post('/other', { progress: 0.5 }),
      (await ask2(session, { ':method': 'POST', ':path': path }, '{"progress":1}')).headers![':status'],
    ];
  });
  t.deepEqual(statuses, [200, 200, 400, 400, 403, 200]);
  t.deepEqual(heard(), Array(2).fill('reporter.master.svc POST /report/progress?task_id=job'));
  t.deepEqual(
    gateway.heard.map(({ body }) => body),
    ['{"progress":0.25}', '{"progress":1}'],
  );
  t.notRegex(JSON.stringify(gateway.heard), /secret/);
});

test('a gateway that is away gives 502 with the cause, and is used once it is back', async (t) => {
  const domain = await startDomain(t, 2);
  const pod = await domain.startPod();
  const call = () =>
    pod.run(async () => [
      await (await fetch(`http://${PEER}/`)).text(),
      (await ask2(http2.connect(`http://${PEER}`), {})).body,
    ]);
  for (const answer of await call()) t.regex(answer, /cannot reach job-0-spu.alice.svc: .*ECONNREFUSED/);
  await startGateway(t, domain.address);
  t.deepEqual(await call(), Array(2).fill(`from ${PEER}\n`));
  t.is(domain.readLog(), '');
});

test('a peer that is no longer granted is cut off on open connections too', async (t) => {
  let open = 0;
  const hold = (request: any, response: any) => {
    open++;
    (request.stream ?? response).on('close', () => open--);
  };
  const { domain, pod } = await setUp(t, { '/hold': hold });
  await pod.start(() => {
    void fetch(`http://${PEER}/hold`).catch(() => {});
    void ask2(
      http2.connect(`http://${PEER}`).on('error', () => {}),
      { ':path': '/hold' },
    );
    setInterval(() => {}, 1000);
  });
  await waitFor('both requests', () => open === 2);
  await domain.relay.attach(pod.uid, pod.path, domain.plan({ peers: [] }));
  await waitFor('both to end', () => open === 0);
  t.is(await pod.run(() => exchange(PEER, 80, '')), 'ENOTFOUND');
});
