// Sealed nodes of three domains, whose tasks talk through a real proxy that routes by host as Kuscia's gateway does.
import { once } from 'node:events';
import { buildSync } from 'esbuild';
import { killIfAlive } from '../../src/host/processes.js';
import { TestAgent } from '../support/agent.js';
import { containerdNeeds, startContainerd } from '../support/containerd.js';
import { startControlPlane } from '../support/control-plane.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { exchange, findRelay, listen, startDns } from '../support/namespaces.js';
import { isFinished, isReady, podScene, sh } from '../support/pods.js';
import { freePort } from '../support/ports.js';
import { startProgram } from '../support/programs.js';
import { isAwaitingApproval, SEALED_IMAGE, type SealedNode, sealedNeeds, startSealedNode } from '../support/sealed.js';
import { nodeIp, suite } from '../support/suite.js';
import { waitFor } from '../support/wait.js';

const test = suite(...sealedNeeds, ...containerdNeeds, 'traefik');
/** Of the domains' DNS and their gateway. */
const GATEWAY = '127.77.4.1';
const SERVICE = '127.77.4.2';
/** The proxy sends dave's requests back to carol's own pod. */
const PEERS = { alice: 'bob', bob: 'alice', carol: 'dave' };
const nodes: Record<string, SealedNode> = {};
const ports: Record<string, number> = {};
let plane, containerd, proxy, asked;

/** Runs in the peer's pod. */
async function serve(grpc: any, port: number) {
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
  console.log('listening');
}

/** Runs in the calling pod. */
async function call(grpc: any, peer: string) {
  const encode = (text: string) => Buffer.from(text);
  const open = (options = {}) => new grpc.Client(`${peer}:80`, grpc.credentials.createInsecure(), options);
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
  const results = {
    replies,
    echo: await unary('Echo', 'hello'),
    large: large.map(({ reply }) => reply.length),
    fail: await unary('Fail', 'row'),
    late: (await once(bidi('Wait', { deadline: Date.now() + 200 }).resume(), 'error'))[0].code,
    cancelled: cancellation.code,
    master: await unary('Echo', '', open({ 'grpc.default_authority': 'apiserver.master.svc' })),
  };
  process.stdout.write(JSON.stringify(results), () => process.exit());
}

test.before(async () => {
  const services = { 'db.shop': '', 'db.shop.svc.cluster.local': SERVICE };
  [plane, containerd, asked] = await Promise.all([
    startControlPlane(),
    startContainerd(),
    startDns(
      GATEWAY,
      new Proxy(services, { get: (known, name: string) => known[name] ?? (name.endsWith('.svc') ? GATEWAY : '') }),
    ),
  ]);
  const routes = { routers: {}, services: {} };
  for (const [domain, scheme] of [
    ['bob', 'h2c'],
    ['carol', 'http'],
  ]) {
    ports[domain] = await freePort();
    const rule = `Host(\`${formatEndpoint(domain === 'carol' ? 'dave' : domain)}\`)`;
    // Were the relay to pass a request for the master on, it would be answered.
    routes.routers[domain] = {
      rule: domain === 'bob' ? `${rule} || Host(\`apiserver.master.svc\`)` : rule,
      service: domain,
    };
    routes.services[domain] = { loadBalancer: { servers: [{ url: `${scheme}://${nodeIp}:${ports[domain]}` }] } };
  }
  proxy = startProgram('traefik', [
    `--entryPoints.gateway.address=${GATEWAY}:80`,
    `--providers.file.directory=${temporaryFolder({ 'routes.yaml': JSON.stringify({ http: routes }) })}`,
    '--global.checkNewVersion=false',
    '--global.sendAnonymousUsage=false',
  ]);
  const settings = { pods: { clusterDns: [GATEWAY] }, images: { builtin: [{ name: 'machine:1' }] } };
  [nodes.alice, nodes.bob, nodes.carol] = await Promise.all([
    startSealedNode(plane, { domain: 'alice', settings, uid: 1000, gid: 1000 }),
    startSealedNode(plane, { domain: 'bob', settings }),
    startSealedNode(plane, { domain: 'carol', settings: { pods: settings.pods }, containerd }),
  ]);
  const request = `GET / HTTP/1.0\r\nHost: ${formatEndpoint('bob')}\r\n\r\n`;
  await proxy.waitUntil('to have its routes', async () =>
    /^HTTP\S+ (?!404)/.test(await exchange(GATEWAY, 80, request)),
  );
});

test.after.always(async () => {
  await Promise.all([...Object.values(nodes).map((node) => node.close()), proxy?.stop()]);
  await Promise.all([plane?.close(), containerd?.close()]);
});

function formatEndpoint(domain: string) {
  return `psi-7f3a-0-spu.${domain}.svc`;
}

/** Submits a task and approves it. It declares the port to which the proxy sends its domain's requests. */
async function startTask(node: SealedNode, script: string, grants: string[], change = (_container) => {}) {
  const port = ports[node.domain] ?? (await freePort());
  const task = await node.submit(script, {
    parties: [node.domain, PEERS[node.domain]],
    change({
      spec: {
        containers: [container],
      },
    }) {
      container.ports[0].containerPort = port;
      container.resources = {};
      change(container);
    },
  });
  await task.waits();
  await task.approve('--peer', PEERS[node.domain], ...grants);
  return task;
}

function startGrpcTask(node: SealedNode, program: (grpc: any, argument: any) => unknown, argument: unknown) {
  const contents = `const { once } = require('events'); (${String(program)})(require('@grpc/grpc-js'), ${JSON.stringify(argument)})`;
  const [bundle] = buildSync({
    stdin: { contents, resolveDir: '.' },
    bundle: true,
    platform: 'node',
    write: false,
  }).outputFiles;
  node.own({ 'data/program.cjs': bundle.contents });
  return startTask(node, `exec ${process.execPath} $S/data/program.cjs`, ['--read', 'data'], (container) => {
    container.image = 'machine:1';
  });
}

test('gRPC passes between two sealed pods: unary calls, streams, trailers, errors, deadlines and cancellations', async (t) => {
  const server = await startGrpcTask(nodes.bob, serve, ports.bob);
  await server.untilPrinted('listening');
  const caller = await startGrpcTask(nodes.alice, call, formatEndpoint('bob'));
  const { phase, output } = await caller.outcome();
  t.is(phase, 'Succeeded', output);
  t.like(JSON.parse(output), {
    replies: ['re a', 're b', 're c', 0],
    echo: { reply: 'hello bob', code: 0, sum: '00ff' },
    large: Array(8).fill((3 << 20) + 4),
    fail: { code: 5, details: 'no such row' },
    late: 4,
    cancelled: 1,
    master: { code: 7, details: 'refused by the sealed node: its owner has not granted this host' },
  });
  await server.untilPrinted('cancelled, deadline true');

  t.regex((await nodes.alice.cli(['why', caller.name])).stdout, /--reach apiserver.master.svc:80 would allow it/);
  const { payload } = JSON.parse(await nodes.alice.must(['receipts', 'export', caller.name]));
  const [peer] = JSON.parse(atob(payload)).predicate.peers;
  t.is(peer.destination, `${formatEndpoint('bob')}:80`);
  t.true(Math.min(peer.bytesSent, peer.bytesReceived) > 24 << 20);
});

test('under containerd a pod is sealed too, stays so while its relay is dead, and is then served again', async (t) => {
  const { carol } = nodes;
  let strangers = 0;
  const stranger = await listen(t, '0.0.0.0', 0, (socket) => socket.end(String(++strangers)));
  const script = `
    echo served > /tmp/index.html; httpd -h /tmp -p ${ports.carol}; httpd -h /tmp -p 6379
    while sleep 0.1; do
      nc ${nodeIp} ${stranger}; nc 127.0.0.1 ${stranger}
      now=$(wget -qO- http://${formatEndpoint('dave')}/ || echo cut)
      [ "$now" = "$last" ] || echo $now; last=$now
    done 2>/dev/null </dev/null`;
  const task = await startTask(carol, script, [], (container) => {
    container.readinessProbe = { httpGet: { port: 6379 }, periodSeconds: 1 };
  });
  t.is((await task.until(isReady)).status.podIP, nodeIp);
  t.is(await exchange(nodeIp, 6379, ''), 'ECONNREFUSED');
  await task.untilPrinted('served');

  await carol.agent.stop('SIGKILL');
  killIfAlive(findRelay(carol.root)!);
  await waitFor('the pod to notice', async () => (await task.log()).endsWith('served\ncut\n'));
  await carol.agent.start();
  await task.untilPrinted('served\ncut\nserved');
  t.is(strangers, 0);
});

test("on any cluster's sealed node, --reach may name a Service", async (t) => {
  const port = await listen(t, SERVICE, 0, (socket) => socket.end('rows\n'));
  const agent = new TestAgent([
    '--sealed',
    '--node-name',
    'plain',
    '--kubeconfig',
    plane.node('plain').kubeconfig,
    '--cluster-dns',
    GATEWAY,
  ]);
  t.teardown(() => agent.stop());
  await agent.cli('image', 'load', '-i', archiveFile({ [SEALED_IMAGE]: busyboxImage() }));
  await agent.start();
  const scene = await podScene({ cluster: plane, nodeName: 'plain', root: agent.root, image: SEALED_IMAGE });
  const targets = ['db.shop', 'db.shop.svc.cluster.local', 'secret.shop', SERVICE];
  const script = `for host in ${targets.join(' ')}; do sleep 0.3 | nc $host ${port} 2>/dev/null || echo refused; done`;
  await scene.start(sh(script), { automountServiceAccountToken: false });
  await scene.until(isAwaitingApproval);
  t.like(await agent.cli('approve', 'p', '--yes', '--reach', `db.shop:${port}`), { exitCode: 0 });
  await scene.until(isFinished);
  t.is(await scene.log(), 'rows\nrows\nrefused\nrefused\n');
  t.notRegex(asked.join(), /secret/);
});
