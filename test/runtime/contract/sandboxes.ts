import { get } from 'node:http';
import { text } from 'node:stream/consumers';
import { freePort } from '../../support/ports.js';
import { nodeIp } from '../../support/suite.js';
import { waitFor } from '../../support/wait.js';
import { IDLE } from './pod.js';
import { rule } from './rule.js';

const ABSENT = 'f'.repeat(64);
const OWN_NETWORK = { network: 'pod', ipc: 'pod', pid: 'container' } as const;
const WEB_SERVER = 'mkdir /www; echo served > /www/index.html; exec httpd -f -p 8080 -h /www';

function fetchFrom(host: string | undefined, port: number): Promise<string> {
  const attempt = () =>
    new Promise<string>((resolve, reject) => {
      get({ host, port, agent: false }, (response) => resolve(text(response))).on('error', reject);
    });
  return waitFor(`an answer from ${host}:${port}`, attempt);
}

export const sandboxes = [
  rule('the runtime is ready, and has a version', async (t, { runtime }) => {
    const info = await runtime.info();
    t.regex(info.version, /\d/);
    t.deepEqual([info.notReady, info.networkNotReady], [undefined, undefined]);
  }),

  rule('a sandbox is listed as it was asked for, under its own pod alone', async (t, { runtime, pod }) => {
    const before = Date.now();
    const [one, other] = [await pod({ attempt: 2, labels: { a: '1' }, annotations: { b: 'é\n2' } }), await pod()];
    const { pod: identity, namespaces } = one.config;
    t.like(one.sandbox, { pod: identity, attempt: 2, ready: true, namespaces });
    t.like(one.sandbox, { labels: { a: '1' }, annotations: { b: 'é\n2' } });
    t.deepEqual(one.sandbox.ips, []);
    t.true(one.sandbox.createdAt >= before - 1 && one.sandbox.createdAt <= Date.now() + 1);
    t.deepEqual(await runtime.listSandboxes(one.uid), [one.sandbox]);
    const all = (await runtime.listSandboxes()).map(({ id }) => id);
    t.true(all.includes(one.sandbox.id) && all.includes(other.sandbox.id));
  }),

  rule('a pod has one sandbox of each attempt', async (t, { runtime, pod }) => {
    const first = await pod();
    await t.throwsAsync(runtime.runSandbox(first.config), { code: 'AlreadyExists' });
    await pod({ pod: first.config.pod, attempt: 1 });
    t.deepEqual(
      (await runtime.listSandboxes(first.uid)).map(({ attempt }) => attempt).sort((a, b) => a - b),
      [0, 1],
    );
  }),

  rule('stopping a sandbox kills its containers, and no more can run in it', async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.start(IDLE);
    await runtime.stopSandbox(made.sandbox.id);
    await runtime.stopSandbox(made.sandbox.id);
    t.like(await runtime.listSandboxes(made.uid), [{ ready: false }]);
    t.like((await made.container(id)).state, { is: 'exited', exitCode: 137 });
    await t.throwsAsync(made.start('true'), { name: 'RuntimeError' });
  }),

  rule('removing a sandbox removes its running containers', async (t, { runtime, pod }) => {
    const made = await pod();
    await made.start(IDLE);
    await runtime.removeSandbox(made.sandbox.id);
    t.deepEqual([await runtime.listSandboxes(made.uid), await runtime.listContainers(made.uid)], [[], []]);
    await t.throwsAsync(made.create('true'), { code: 'NotFound' });
  }),

  rule('what is gone can be stopped and removed, and nothing else', async (t, { runtime }) => {
    await runtime.stopSandbox(ABSENT);
    await runtime.removeSandbox(ABSENT);
    await runtime.stopContainer(ABSENT, 1);
    await runtime.removeContainer(ABSENT);
    const gone = { code: 'NotFound' };
    await t.throwsAsync(runtime.startContainer(ABSENT), gone);
    await t.throwsAsync(runtime.updateResources(ABSENT, {}), gone);
    await t.throwsAsync(runtime.reopenLog(ABSENT), gone);
    await t.throwsAsync(runtime.run(ABSENT, ['true'], 1), gone);
    await t.throwsAsync(runtime.dial(ABSENT, 80), gone);
  }),

  rule('containers get the resolver of their sandbox, and share its /dev/shm', async (t, { pod }) => {
    const made = await pod({ dns: { servers: ['192.0.2.53'], searches: ['a.test', 'b.test'], options: ['ndots:5'] } });
    const resolver = await made.output('echo shared > /dev/shm/note; cat /etc/resolv.conf');
    t.deepEqual(resolver.sort(), ['nameserver 192.0.2.53', 'options ndots:5', 'search a.test b.test']);
    t.deepEqual(await made.output('cat /dev/shm/note'), ['shared']);
  }),

  rule(
    'containers get the host name of their sandbox',
    async (t, { pod }) => {
      const made = await pod({ hostname: 'named', namespaces: OWN_NETWORK });
      t.deepEqual(await made.output('hostname; cat /etc/hostname'), ['named', 'named']);
    },
    'hostname',
  ),

  rule(
    'pods with networks of their own use one port, each at its address and its host port',
    async (t, { runtime, pod }) => {
      const hostPort = await freePort();
      const portMappings = [{ protocol: 'TCP' as const, containerPort: 8080, hostPort }];
      const [one, other] = [
        await pod({ namespaces: OWN_NETWORK, portMappings }),
        await pod({ namespaces: OWN_NETWORK }),
      ];
      await Promise.all([one.start(WEB_SERVER), other.start(WEB_SERVER.replace('served', 'other'))]);
      t.is(await fetchFrom(one.sandbox.ips[0], 8080), 'served\n');
      t.is(await fetchFrom(other.sandbox.ips[0], 8080), 'other\n');
      t.is(await fetchFrom(nodeIp, hostPort), 'served\n');
      t.deepEqual(await other.output('wget -qO- http://127.0.0.1:8080'), ['other']);

      const connection = await runtime.dial(other.sandbox.id, 8080);
      connection.write('GET / HTTP/1.0\r\n\r\n');
      t.regex(await text(connection), /other\n$/);
    },
    'podNetworks',
  ),

  rule(
    'sysctls are set in the namespaces of the sandbox',
    async (t, { pod }) => {
      const sysctls = { 'kernel.shm_rmid_forced': '1', 'net.ipv4.tcp_fin_timeout': '17' };
      const made = await pod({ namespaces: OWN_NETWORK, sysctls });
      t.deepEqual(await made.output('sysctl -n kernel.shm_rmid_forced net.ipv4.tcp_fin_timeout'), ['1', '17']);
    },
    'podNetworks',
  ),
];
