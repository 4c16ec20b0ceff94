// Without root, with the real process runtime.
import { once } from 'node:events';
import { createServer } from 'node:net';
import { text } from 'node:stream/consumers';
import { execa } from 'execa';
import { runProbe } from '../../../src/pods/probes/check.js';
import { runHook } from '../../../src/pods/probes/hooks.js';
import { NodePorts } from '../../../src/pods/probes/node-ports.js';
import { RuntimeError } from '../../../src/runtime/contract.js';
import { IDLE, TestPod } from '../../runtime/contract/pod.js';
import { processSubject } from '../../runtime/contract/process.js';
import { busyboxImage } from '../../support/images.js';
import { freePort } from '../../support/ports.js';
import { suite } from '../../support/suite.js';
import { waitFor } from '../../support/wait.js';

const test = suite('root', 'busybox', 'perl');
const IMAGE = 'localhost/busybox:1';
const HOST = '127.0.0.1';
const never = () => new AbortController().signal;
let subject, runtime;

test.before(async () => {
  const image = busyboxImage();
  subject = await processSubject({ isolation: 'userns', uid: 1000 });
  runtime = await subject.open();
  await subject.load({ [IMAGE]: image });
});

test.after.always(async () => {
  await runtime?.close();
  await subject?.close();
});

async function startPod(t, nodePorts, script, pid = 'container') {
  const pod = await TestPod.run(runtime, IMAGE, { namespaces: { network: 'node', ipc: 'pod', pid } });
  t.teardown(() => runtime.removeSandbox(pod.sandbox.id));
  const id = await pod.start(`${script}; echo up; ${IDLE}`);
  await pod.untilPrinted(id, 'up');
  const ports = nodePorts.for({ metadata: pod.config.pod, spec: {} }, HOST);
  const target = { container: { name: 'c' }, host: HOST, ports };
  return { pod, id, target, probe: (handler) => runProbe({ timeoutSeconds: 30, ...handler }, target, never()) };
}

for (const [address, pid] of [
  ['', 'container'],
  ['0.0.0.0:', 'pod'],
  [`${HOST}:`, 'container'],
]) {
  test(`a listener at "${address}PORT", with the PIDs of a ${pid}, answers for its own pod alone`, async (t) => {
    const [nodePorts, port] = [new NodePorts(runtime), await freePort()];
    const old = await startPod(t, nodePorts, `httpd -p ${address}${port} -h /etc`, pid);
    const fresh = await startPod(t, nodePorts, 'true');
    const httpGet = { port, path: '/passwd' };
    const { namespace, name } = old.pod.config.pod;
    const message = new RegExp(`port ${port} is held by pod ${namespace}/${name},`);
    for (const handler of [{ httpGet }, { tcpSocket: { port, host: HOST } }, { grpc: { port } }]) {
      t.regex((await fresh.probe(handler)).output, message);
    }
    await t.throwsAsync(runHook({ httpGet }, fresh.target, never()), { message });
    t.true((await old.probe({ httpGet })).passed);
    t.true(
      (await fresh.probe({ tcpSocket: { port, host: '::ffff:127.0.0.1' } })).passed,
      'another host is not checked',
    );

    await runtime.stopContainer(old.id, 0);
    await runtime.removeSandbox(old.pod.sandbox.id);
    await fresh.pod.start(`exec httpd -f -p ${port} -h /etc`);
    await waitFor('the port to change hands', async () => (await fresh.probe({ httpGet })).passed);
    t.regex((await old.probe({ httpGet })).output, /is held by pod/);
  });
}

test('a server that accepts one connection and stops listening passes, though its port was closed before', async (t) => {
  const port = await freePort();
  const { pod, probe } = await startPod(t, new NodePorts(runtime), 'true');
  t.regex((await probe({ tcpSocket: { port } })).output, /connection refused$/);
  await pod.start(`nc -l -p ${port} -e sleep 3600`);
  await waitFor('the probe to pass', async () => (await probe({ tcpSocket: { port } })).passed);
});

for (const [what, closesAtOnce] of [
  ['a listener that closes during the search for its holder is not taken for an outsider', false],
  ['a connection that one search misses, as while it is handed to a child, is sought again', true],
]) {
  test(what, async (t) => {
    const port = await freePort();
    const server = createServer((socket) => {
      if (closesAtOnce) server.close();
      socket.once('data', () => socket.end('hello'));
    });
    const accepted = once(server, 'connection');
    const idle = execa('sleep', ['3600'], { reject: false });
    t.teardown(() => idle.kill());
    t.teardown(() => server.close());
    let searches = 0;
    const listRootPids = async () => {
      await accepted;
      server.close();
      return [searches++ === 0 ? idle.pid : process.pid];
    };
    const nodePorts = new NodePorts({ listRootPids, listSandboxes: async () => [] });
    const ports = nodePorts.for({ metadata: { uid: 'a' }, spec: {} }, HOST);
    await t.throwsAsync(ports.dial(port, never()), { message: /connection refused$/ });
    await once(server.listen(port, HOST), 'listening');
    t.is(await text((await ports.dial(port, never())).end('hi')), 'hello');
  });
}

test('a runtime that is away fails no probe, and is not asked again about a known listener', async (t) => {
  let isAway = true;
  const nodePorts = new NodePorts({
    listRootPids: (uid) =>
      isAway ? Promise.reject(new RuntimeError('Unavailable', 'away')) : runtime.listRootPids(uid),
  });
  const port = await freePort();
  const { probe } = await startPod(t, nodePorts, `httpd -p ${port}`);
  await t.throwsAsync(probe({ httpGet: { port } }), { message: 'away' });
  isAway = false;
  t.true((await probe({ tcpSocket: { port } })).passed);
  isAway = true;
  t.true((await probe({ tcpSocket: { port } })).passed);
});

test('where two pods share a port by SO_REUSEPORT, each reaches its own server', async (t) => {
  const port = await freePort();
  const script = `use IO::Socket::INET; $| = 1;
    $server = IO::Socket::INET->new(LocalPort => ${port}, Listen => 128, ReusePort => 1) or die; print "up";
    while ($client = $server->accept) { print $client $ARGV[0] if <$client>; close $client }`;
  const pids = {};
  for (const name of ['a', 'b']) {
    const server = execa('perl', ['-e', script, name], { reject: false });
    t.teardown(() => server.kill('SIGKILL'));
    await once(server.stdout, 'data');
    pids[name] = [server.pid];
  }
  const nodePorts = new NodePorts({
    listRootPids: async (uid) => pids[uid],
    listSandboxes: async () => ['a', 'b'].map((uid) => ({ ready: true, ips: [], pod: { uid } })),
  });
  const askWho = async (uid) => {
    const socket = await nodePorts.for({ metadata: { uid }, spec: {} }, HOST).dial(port, never());
    return text(socket.end('who\n'));
  };
  for (const uid of 'abababab') t.is(await askWho(uid), uid);
  process.kill(pids.b[0], 'SIGSTOP');
  for (const uid of 'aaaaaa') t.is(await askWho(uid), uid, 'though the other server accepts nothing');
});
