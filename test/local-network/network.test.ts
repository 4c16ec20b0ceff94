// Real namespaces and a real relay. The outside is the test's own node.
import { execFileSync } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { chownSync, existsSync, readFileSync } from 'node:fs';
import net from 'node:net';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import type { ExecutionContext } from 'ava';
import { killIfAlive } from '../../src/host/processes.js';
import { DNS_ADDRESS, NODE_ADDRESS } from '../../src/local-network/addresses.js';
import { LocalNetwork } from '../../src/local-network/network.js';
import { temporaryFolder } from '../support/folders.js';
import { become, exchange, listen, load, makeNamespace, startDns } from '../support/namespaces.js';
import { freePort } from '../support/ports.js';
import { nodeIp, suite } from '../support/suite.js';
import { waitForValue } from '../support/wait.js';
import { makeService, makeView, type PodChanges } from './support.js';

const test = suite('root', 'busybox').serial;
const relayProgram = fileURLToPath(new URL('../../src/local-network/relay/main.js', import.meta.url));
const SEARCHES = ['default.svc.cluster.local', 'svc.cluster.local', 'cluster.local'];
let networks = 0;

/** Runs in a pod. Over TCP and UDP, it answers with its label, its client's address and what it was sent. */
async function serve(label: string, port: number) {
  const server = net.createServer({ allowHalfOpen: true }, (socket) => {
    socket.on('error', () => {}).write(`${label} ${socket.remoteAddress} `);
    socket.pipe(socket);
  });
  const udp = load('node:dgram').createSocket('udp4');
  udp.on('message', (data: Buffer, from: any) =>
    udp.send(`${label} ${from.address} ${String(data)}`, from.port, from.address),
  );
  await Promise.all([once(server.listen(port, '0.0.0.0'), 'listening'), once(udp.bind(port), 'listening')]);
}

/** From a connected socket, which takes a reply only from the address that it sent to. */
async function sendDatagram(host: string, port: number, data: string): Promise<string> {
  const socket = load('node:dgram').createSocket('udp4');
  socket.connect(port, host, () => socket.send(data));
  return String((await once(socket, 'message').finally(() => socket.close()))[0]);
}

async function setUp(t: ExecutionContext, uid = 0) {
  const nameserver = `127.78.0.${++networks}`;
  const asked = await startDns(nameserver, { 'outside.example': nodeIp, 'missing.example': '', web: '' });
  const folder = temporaryFolder();
  chownSync(folder, uid, uid);
  const views: ReturnType<typeof makeView>[] = [];
  const open = () => {
    const network = new LocalNetwork({
      folder,
      log: { warn: () => {} },
      clusterDomain: 'cluster.local',
      listNameservers: () => [nameserver],
      listPods: () => views,
      command: [...become(uid), process.execPath, relayProgram],
    });
    t.teardown(() => network.close());
    return network;
  };
  const network = open();
  async function startPod(name: string, changes?: PodChanges) {
    const prelude = `const sendDatagram = ${String(sendDatagram)};`;
    const namespace = await makeNamespace(t, { uid, nameserver: DNS_ADDRESS, searches: SEARCHES, prelude });
    const view = makeView(name, changes);
    views.push(view);
    await network.attach(view.pod, namespace.path);
    await namespace.start(serve, name, 80);
    return { ...namespace, view, uid: view.pod.metadata.uid, ip: network.reserveAddress(view.pod.metadata.uid) };
  }
  return { network, open, startPod, asked, folder, readLog: () => readFileSync(`${folder}/relay.log`, 'utf8') };
}

const bothProtocols = (port: object) =>
  (['TCP', 'UDP'] as const).map((protocol) => ({ name: protocol.toLowerCase(), protocol, ...port }) as any);

for (const uid of [0, 1000]) {
  test(`uid ${uid}: pods that all listen on port 80 reach each other, their Services and the outside`, async (t) => {
    const { network, startPod, asked, readLog } = await setUp(t, uid);
    const services = [
      makeService('web', { ports: bothProtocols({ port: 80 }) }),
      makeService('db', { ports: [{ port: 5432 }] }),
    ];
    await network.setServices('play', services);
    const [a, b, client] = [
      await startPod('a', { app: 'web' }),
      await startPod('b', { app: 'web' }),
      await startPod('client'),
    ];
    const outside = await listen(t, nodeIp, await freePort(), (socket) => socket.pipe(socket));
    const echo = createSocket('udp4').on('message', (data, from) => echo.send(data, from.port, from.address));
    await once(echo.bind(outside, nodeIp).unref(), 'listening');

    const results = await client.run(
      async (podIp, port, closed) => ({
        service: [
          await exchange('web', 80, 'x'),
          await exchange('web.default.svc', 80, 'x'),
          await exchange('web', 80, 'x'),
        ],
        datagrams: [
          await sendDatagram('web', 80, 'x'),
          await sendDatagram('web', 80, 'x'),
          await sendDatagram(podIp, 80, 'x'),
        ],
        pods: [await exchange(podIp, 80, 'x'), await exchange('b', 80, 'x')],
        outside: [
          (await exchange('outside.example', port, 'x'.repeat(8 << 20))).length,
          (await sendDatagram('outside.example', port, 'x'.repeat(60_000))).length,
        ],
        refused: [
          await exchange('db', 5432, ''),
          await exchange('web', 81, ''),
          await exchange(podIp, 81, ''),
          await exchange('10.213.0.99', 80, ''),
          await exchange('outside.example', closed, ''),
          await exchange('missing.example', 80, ''),
        ],
        burst: new Set(await Promise.all(Array.from({ length: 100 }, () => exchange(podIp, 80, 'x')))).size,
      }),
      a.ip,
      outside,
      await freePort(),
    );
    const [fromA, fromB] = [`a ${client.ip} x`, `b ${client.ip} x`];
    t.deepEqual(results, {
      service: [fromA, fromB, fromA],
      datagrams: [fromA, fromB, fromA],
      pods: [fromA, fromB],
      outside: [8 << 20, 60_000],
      refused: [...Array(5).fill('ECONNREFUSED'), 'ENOTFOUND'],
      burst: 1,
    });
    t.deepEqual(new Set(asked), new Set(['outside.example', 'missing.example']));
    t.regex(
      String(execFileSync('nsenter', [`--net=${client.path}`, 'busybox', 'ping', '-c1', b.ip])),
      /1 packets received/,
    );

    a.view.status.conditions = [];
    await network.setServices('play', services);
    const own = await b.run(async () => [
      await exchange('web', 80, 'x'),
      await exchange('web', 80, 'x'),
      await sendDatagram('web', 80, 'x'),
    ]);
    t.deepEqual(own, [`b ${b.ip} x`, `b ${b.ip} x`, `b ${NODE_ADDRESS} x`]);
    t.is(await text((await network.relay.connect(a.uid, 80)).end('x')), `a ${a.ip} x`);
    t.is(readLog(), '');
    await Promise.all([a, b, client].map((pod) => network.release(pod.uid)));
  });
}

test('names resolve as in a cluster, also where the answer needs TCP', async (t) => {
  const { network, startPod } = await setUp(t);
  const many = makeService('many', { clusterIP: 'None', selector: undefined });
  const addresses = Array.from({ length: 100 }, (_, index) => ({ ip: `192.0.2.${index + 2}` }));
  const alias = (name: string, externalName: string) => makeService(name, { type: 'ExternalName', externalName });
  const services = [
    many,
    makeService('db', { clusterIP: 'None', ports: [{ name: 'sql', port: 80 }] }),
    alias('inner', 'db-0.db.default.svc.cluster.local.'),
    alias('outer', 'localhost'),
    alias('loop', 'loop.default.svc.cluster.local'),
  ];
  await network.setServices('play', services, [{ metadata: many.metadata, subsets: [{ addresses }] }]);
  const pod = await startPod('db-0', { app: 'db', spec: { hostname: 'db-0', subdomain: 'db' } });
  const results = await pod.run(async (ip) => {
    const dns = load('node:dns/promises');
    const lookUp = (name: string) =>
      dns.lookup(name, { all: true }).then(
        (all: any[]) => all.map((it) => it.address),
        () => [],
      );
    return [
      (await lookUp('many')).length,
      ...(await Promise.all(['db', 'db-0.db', 'inner', 'outer', 'loop.default.svc.cluster.local.'].map(lookUp))),
      await dns.reverse(ip),
      await dns.resolveSrv('_sql._tcp.db.default.svc.cluster.local'),
    ];
  }, pod.ip);
  const name = 'db-0.db.default.svc.cluster.local';
  t.like(results, [100, [pod.ip], [pod.ip], [pod.ip], ['127.0.0.1'], [], [name], [{ name, port: 80 }]]);
  await network.release(pod.uid);
});

test('host ports and node ports are published until their pod or Service goes, and one that is taken is named', async (t) => {
  const { network, startPod, folder } = await setUp(t);
  const web = (nodePort?: number) =>
    makeService('web', { type: 'NodePort', sessionAffinity: 'ClientIP', ports: [{ port: 80, nodePort }] });
  await network.setServices('play', [makeService('web', {})]);
  t.false(existsSync(`${folder}/socket`));

  const chosen = (await network.setServices('play', [web()])).services[0].spec!.ports![0].nodePort!;
  await network.setServices('play', []);
  await listen(t, '0.0.0.0', chosen, (socket) => socket.end());
  t.regex((await network.setServices('play', [web(chosen)])).faults[0].message, /EADDRINUSE.*choose another port/);
  const { services, faults } = await network.setServices('play', [web()]);
  const nodePort = services[0].spec!.ports![0].nodePort!;
  t.deepEqual([faults, nodePort === chosen], [[], false]);

  const hostPort = await freePort();
  const a = await startPod('a', { app: 'web', ports: bothProtocols({ containerPort: 80, hostPort }) });
  await startPod('b', { app: 'web' });
  t.is(await exchange(nodeIp, hostPort, 'x'), `a ${nodeIp} x`);
  t.is(await sendDatagram('127.0.0.1', hostPort, 'x'), `a ${NODE_ADDRESS} x`);
  const call = (host: string) => exchange(host, nodePort, 'x');
  t.deepEqual(
    [await call(nodeIp), await call(nodeIp), await call('127.0.0.1')],
    [`a ${nodeIp} x`, `a ${nodeIp} x`, `b ${NODE_ADDRESS} x`],
  );

  await network.release(a.uid);
  t.deepEqual([await exchange(nodeIp, hostPort, ''), await call(nodeIp)], ['ECONNREFUSED', `b ${nodeIp} x`]);
  await network.release('uid-b');
  await network.close();
  await waitForValue(() => call(nodeIp), 'ECONNREFUSED');
});

test('Services outlive the agent and a killed relay, and the next agent keeps them while it only watches their pods', async (t) => {
  const { network, open, startPod } = await setUp(t);
  await network.setServices('play', [makeService('web', { ports: [{ port: 80 }] })]);
  const [web, client] = [await startPod('a', { app: 'web' }), await startPod('client')];
  const call = () => client.run(() => exchange('web', 80, 'x'));
  const pid = await network.relay.start();
  await network.close();
  t.is(await call(), `a ${client.ip} x`);

  killIfAlive(pid);
  const next = open();
  await waitForValue(call, `a ${client.ip} x`);
  for (const { uid, ip } of [web, client]) next.reserveAddress(uid, ip);
  web.view.orphaned = true;
  next.finishRecovery();
  await next.setServices('other', []);
  t.is(await call(), `a ${client.ip} x`);

  web.view.orphaned = false;
  await next.setServices('other', []);
  t.is(await call(), 'ENOTFOUND');
  await Promise.all([next.release(web.uid), next.release(client.uid)]);
});
