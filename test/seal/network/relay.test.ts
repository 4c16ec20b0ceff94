import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import net from 'node:net';
import { text } from 'node:stream/consumers';
import { killIfAlive, listProcesses } from '../../../src/host/processes.js';
import { shortSocketPath } from '../../../src/host/socket-path.js';
import { exchange, listen } from '../../support/namespaces.js';
import { freePort } from '../../support/ports.js';
import { nodeIp, suite } from '../../support/suite.js';
import { waitFor, waitForValue } from '../../support/wait.js';
import { defineCluster, makePodNamespace, PEER, startDomain, startGateway } from './support.js';

const test = suite('root').serial;
const echo = (socket: net.Socket) => void socket.pipe(socket);

/** Runs in a pod. Each server answers with its label, its client's address and what it was sent. */
async function serve(label: string, ports: number[], host = '0.0.0.0') {
  for (const port of ports) {
    const server = net.createServer({ allowHalfOpen: true }, (socket) => {
      socket.on('error', () => {}).write(`${label} ${socket.remoteAddress} `);
      socket.pipe(socket);
    });
    await once(server.listen(port, host), 'listening');
  }
}

for (const uid of [0, 1000]) {
  test(`uid ${uid}: a pod reaches what was granted and nothing else, and all of it is counted`, async (t) => {
    const domain = await startDomain(t, 1, { uid });
    const gateway = await startGateway(t, domain.address);
    const mesh = await listen(t, domain.address, 0, echo);
    let ungranted = 0;
    const stranger = await listen(t, '0.0.0.0', 0, (socket) => socket.end(String(++ungranted)));
    const pod = await domain.startPod({ reach: [`datamesh:${mesh}`] });

    const results = await pod.run(
      async (granted, other, node) => [
        await (await fetch(`http://${PEER}/`)).text(),
        await exchange('datamesh', granted, 'hello'),
        await exchange('datamesh', other, ''),
        await exchange('203.0.113.9', other, ''),
        await exchange('127.0.0.1', other, ''),
        await exchange(node, other, ''),
        await exchange('row4711.example.org', 80, ''),
        await exchange('job-0-spu.carol.svc', 80, ''),
      ],
      mesh,
      stranger,
      nodeIp,
    );
    t.deepEqual(results, [`from ${PEER}\n`, 'hello', ...Array(4).fill('ECONNREFUSED'), 'ENOTFOUND', 'ENOTFOUND']);
    t.deepEqual([ungranted, gateway.heard.length], [0, 1]);
    t.deepEqual(domain.asked, [PEER, 'datamesh.bob.svc.cluster.local']);

    const { outbound, refused, incomplete } = await pod.usage();
    t.like(outbound[0], { host: PEER, port: 80, connections: 1 });
    t.deepEqual(outbound[1], { host: 'datamesh', port: mesh, connections: 1, bytesSent: 5, bytesReceived: 5 });
    t.deepEqual(refused.map(({ kind, host, port }) => `${kind} ${host} ${port ?? ''}`.trim()).sort(), [
      'dns job-0-spu.carol.svc',
      'dns row4711.example.org',
      `tcp 203.0.113.9 ${stranger}`,
      `tcp datamesh ${stranger}`,
    ]);
    t.deepEqual([incomplete, domain.readLog()], [false, '']);
    const status = readFileSync(`/proc/${await domain.relay.start()}/status`, 'utf8');
    t.regex(status, new RegExp(`^Uid:\\s+${uid}\\s`, 'm'));
  });

  test(`uid ${uid}: declared ports answer at the pod's IP, and the agent reaches the private ones`, async (t) => {
    const domain = await startDomain(t, 1, { uid });
    const [open, local] = [await freePort(), await freePort()];
    const pod = await domain.startPod({ ports: [{ port: open }, { port: local, scope: 'Local' }] });
    const other = await domain.startPod();
    await t.throwsAsync(domain.relay.connect(pod.uid, open), { code: 'ECONNREFUSED' });
    await pod.start(serve, 'one', [open, local]);
    await pod.start(serve, 'loopback', [7000], '127.0.0.1');
    await other.start(serve, 'two', [local]);

    t.is(
      await text(net.connect({ host: nodeIp, port: open, localAddress: '127.0.0.9' }).end('hi')),
      'one 127.0.0.9 hi',
    );
    t.is(await exchange(nodeIp, local, ''), 'ECONNREFUSED');
    t.is(await other.run((node, port) => exchange(node, port, ''), nodeIp, open), 'ECONNREFUSED');
    t.is(await text((await domain.relay.connect(pod.uid, local)).end('a')), `one ${nodeIp} a`);
    t.is(await text((await domain.relay.connect(other.uid, local)).end('b')), `two ${nodeIp} b`);
    t.is(await text((await domain.relay.connect(pod.uid, 7000, 'localhost')).end()), 'loopback 127.0.0.1 ');
    t.deepEqual((await pod.usage()).inbound, [
      { host: '127.0.0.9', port: open, connections: 1, bytesSent: 16, bytesReceived: 2 },
    ]);

    await domain.relay.detach(pod.uid);
    await domain.relay.detach(pod.uid);
    t.is(await exchange(nodeIp, open, ''), 'ECONNREFUSED');
    t.deepEqual([domain.relay.list(), await domain.relay.usage(pod.uid)], [[other.uid], undefined]);
    const relayPid = await domain.relay.start();
    await waitForValue(() => listProcesses().filter(({ parent }) => parent === relayPid).length, 1);
  });

  test(`uid ${uid}: pods stay sealed while the relay is dead, and are served again with their counters`, async (t) => {
    const domain = await startDomain(t, 1, { uid });
    // The relay dies the moment that a byte has passed, which is when its counters are surely behind.
    const fatal = await listen(t, domain.address, 0, (socket) => socket.once('data', () => killIfAlive(pid)));
    const port = await listen(t, domain.address, 0, echo);
    const reach = [`${domain.address}:${port}`, `${domain.address}:${fatal}`];
    const [busy, idle] = [await domain.startPod({ reach }), await domain.startPod({ reach })];
    const pid = await domain.relay.start();
    const call = (pod: typeof busy, to: number) => pod.run((...args) => exchange(...args, 'abc'), domain.address, to);

    await domain.relay.close();
    t.is(await call(idle, port), 'abc');
    await waitFor('the counters to be saved', () =>
      readFileSync(`${domain.folder}/pods/${idle.uid}/usage.json`, 'utf8').includes('"isCounting":false'),
    );
    await call(busy, fatal);
    t.is(await call(busy, port), 'ECONNREFUSED');

    const next = domain.openClient();
    const second = await next.start();
    t.like(await next.usage(busy.uid), { incomplete: true, outbound: [{ port: fatal }] });
    t.like(await next.usage(idle.uid), { incomplete: false, outbound: [{ bytesSent: 3, bytesReceived: 3 }] });
    killIfAlive(second);
    await waitFor('a restart that nobody asked for', () => domain.warnings.length > 0);
    await waitForValue(() => call(idle, port), 'abc');
    t.like(await next.usage(idle.uid), { incomplete: false, outbound: [{ connections: 2, bytesSent: 6 }] });
  });
}

test('nothing starts until a pod is attached, and two agents share one relay', async (t) => {
  const domain = await startDomain(t, 1);
  await domain.relay.detach('none');
  t.deepEqual([await domain.relay.usage('none'), existsSync(`${domain.folder}/socket`)], [undefined, false]);
  const [first, second] = await Promise.all([domain.relay.start(), domain.openClient().start()]);
  t.is(first, second);
});

test('a relay of another protocol is told to stop, and replaced', async (t) => {
  const domain = await startDomain(t, 1);
  const old = net.createServer((socket) =>
    socket.once('data', (line) => {
      if (JSON.parse(String(line)).type === 'stop') old.close();
      socket.end('{"version":0,"pid":0}\n');
    }),
  );
  await once(old.listen(shortSocketPath(`${domain.folder}/socket`).path), 'listening');
  t.not(await domain.relay.start(), 0);
  t.false(old.listening);
});

test('attaching again keeps connections, and new rules end only those that they do not allow', async (t) => {
  const domain = await startDomain(t, 1);
  const sockets: net.Socket[] = [];
  const keep = (socket: net.Socket) => sockets.push(socket.resume());
  const ports = [await listen(t, domain.address, 0, keep), await listen(t, domain.address, 0, keep)];
  const reach = ports.map((port) => `db:${port}`);
  const pod = await domain.startPod({ reach });
  const program = await pod.start((all) => {
    for (const port of all) {
      const socket = net.connect(port, 'db').on('error', () => {});
      socket.on('data', (it) => console.log(`${port} ${String(it)}`)).on('close', () => console.log(`${port} closed`));
    }
  }, ports);
  await waitFor('both connections', () => sockets.length === 2);
  await domain.relay.attach(pod.uid, pod.path, domain.plan({ reach }));
  await domain.relay.attach(pod.uid, pod.path, domain.plan({ reach: reach.slice(1) }));
  for (const socket of sockets) if (!socket.destroyed) socket.write('alive');
  await waitForValue(
    () =>
      program
        .output()
        .match(/^\d+ .*/gm)
        ?.toSorted(),
    [`${ports[0]} closed`, `${ports[1]} alive`].sort(),
  );
  t.is(await pod.run((port) => exchange('db', port, ''), ports[0]), 'ECONNREFUSED');
});

test('a namespace with a way out is refused untouched, and a path that names a new one is not restored', async (t) => {
  const domain = await startDomain(t, 1);
  const attach = (uid: string, path: string) => domain.relay.attach(uid, path, domain.plan());
  const name = `sealed-${process.pid}`;
  const ip = (line: string) => execFileSync('ip', line.split(' '), { encoding: 'utf8' });
  const wired = await makePodNamespace(t);
  const inWired = (line: string) => execFileSync('nsenter', [`--net=${wired.path}`, 'ip', ...line.split(' ')]);
  inWired('link add eth0 up type veth peer name other');
  await t.throwsAsync(attach('wired', wired.path), { message: /has the interface eth0/ });
  t.is(String(inWired('-4 route show table all')), '');
  await t.throwsAsync(attach('own', `/proc/${process.pid}/ns/net`), { message: /is the node's own network/ });
  await t.throwsAsync(attach('../up', wired.path), { message: /is not a pod's UID/ });

  // As containerd keeps them.
  ip(`netns add ${name}`);
  await attach('pod', `/run/netns/${name}`);
  t.regex(ip(`-n ${name} route get 203.0.113.9`), new RegExp(`^local .* src ${nodeIp}`));
  ip(`netns delete ${name}`);
  ip(`netns add ${name}`);
  t.teardown(() => void ip(`netns delete ${name}`));
  killIfAlive(await domain.relay.start());
  await waitFor('the complaint', () => domain.readLog().includes("is no longer this pod's namespace"));
  t.is(ip(`-n ${name} -4 route show table all`), '');
  t.like(await domain.relay.usage('pod'), { incomplete: false });
  await attach('pod', `/run/netns/${name}`);
  t.regex(ip(`-n ${name} route get 203.0.113.9`), /^local /);
});

test('a port that is taken is named and opened once free, and a killed helper is replaced', async (t) => {
  const domain = await startDomain(t, 1);
  const port = await freePort();
  const squatter = net.createServer().listen(port, nodeIp);
  const pod = await makePodNamespace(t);
  const message = new RegExp(`cannot open port ${port} on the node: .*EADDRINUSE`);
  await t.throwsAsync(domain.relay.attach(pod.uid, pod.path, domain.plan({ ports: [{ port }] })), { message });
  await pod.start(serve, 'pod', [port]);
  squatter.close();
  await waitForValue(() => exchange(nodeIp, port, ''), `pod ${nodeIp} `);
  const relayPid = await domain.relay.start();
  for (const { pid, parent } of listProcesses()) if (parent === relayPid) killIfAlive(pid);
  await waitForValue(() => exchange(nodeIp, port, ''), `pod ${nodeIp} `);
});

test("one pod's damaged files cost no other pod anything", async (t) => {
  const domain = await startDomain(t, 1);
  await startGateway(t, domain.address);
  const [damaged, whole] = [await domain.startPod(), await domain.startPod()];
  for (const file of ['rules', 'usage']) writeFileSync(`${domain.folder}/pods/${damaged.uid}/${file}.json`, '{"ver');
  killIfAlive(await domain.relay.start());
  t.true((await damaged.usage()).incomplete);
  await waitForValue(() => whole.run(async () => (await fetch(`http://${PEER}/`)).status), 200);
});

test("the domain's own names may lead to its machines, and not to the node's loopback", async (t) => {
  const domain = await startDomain(t, 1, { records: { 'near.bob.svc': nodeIp } });
  const port = 20_777;
  await listen(t, '0.0.0.0', port, echo);
  const clusterDefinition = defineCluster(`near.bob.svc:${port}`, `loop.bob.svc:${port}`);
  const pod = await domain.startPod({ domain: { id: 'bob', clusterDefinition } });
  const call = (host: string) => pod.run((...args) => exchange(...args, 'x'), host, port);
  t.is(await call('near.bob.svc'), 'x');
  t.regex(await call('loop.bob.svc'), /^E[A-Z]+$/);
  t.regex((await pod.usage()).outbound[1].lastError!, /outside the node's own and private networks/);
});

test('--reach may name a Service, an IPv6 address or the loopback, which port forwarding does not reach', async (t) => {
  const records = { 'db.shop': '', 'db.shop.bob.svc.cluster.local': '' };
  const domain = await startDomain(t, 1, { records });
  const port = await listen(t, '::', 0, echo);
  const reach = ['db.shop', 'localhost', '[::1]'].map((host) => `${host}:${port}`);
  const pod = await domain.startPod({ domain: undefined, reach });
  const hosts = ['db.shop.svc.cluster.local', '127.0.0.1', '::1', '2001:db8::9'];
  const results = await pod.run((all, to) => Promise.all(all.map((host) => exchange(host, to, 'x'))), hosts, port);
  t.deepEqual(results, ['x', 'x', 'x', 'ECONNREFUSED']);
  t.is(domain.asked.at(-1), 'db.shop.svc.cluster.local');
  t.deepEqual((await pod.usage()).refused, [{ kind: 'tcp', host: '2001:db8::9', port, count: 1 }]);
  await t.throwsAsync(domain.relay.connect(pod.uid, port, 'localhost'), { code: 'ECONNREFUSED' });
});
