import { execFileSync } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { chmodSync, existsSync, readdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import type { ExecutionContext } from 'ava';
import { pino } from 'pino';
import { listIfPresent } from '../../../src/host/files.js';
import { CniNetwork } from '../../../src/runtime/process/cni/network.js';
import { bridgeNetwork } from '../../support/cni.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';
import { startProgram } from '../../support/programs.js';
import { sandboxConfig } from '../../support/runtime-configs.js';
import { cniPlugins, suite } from '../../support/suite.js';
import { waitFor } from '../../support/wait.js';

const test = suite('root', 'cni', 'iptables', 'ip');
const log = pino({ enabled: false });
const run = (program: string, ...args: string[]) => execFileSync(program, args, { encoding: 'utf8' });
const hostPort = (port: number) => ({
  portMappings: [{ protocol: 'TCP' as const, containerPort: 80, hostPort: port }],
});

/** A real bridge network. `scripts` are further plugins, written in shell, that run after the real ones. */
function setUp(t: ExecutionContext, scripts: Record<string, string> = {}, fields: object = {}) {
  const { config, confDir, leases } = bridgeNetwork();
  const [binDir, stateDir, id] = [temporaryFolder(), temporaryFolder(), randomUUID()];
  for (const name of ['bridge', 'host-local', 'portmap']) symlinkSync(join(cniPlugins, name), join(binDir, name));
  for (const [type, script] of Object.entries(scripts)) {
    writeFiles(binDir, { [type]: `#!/bin/sh\ncd "$CNI_PATH"\n${script}\n` });
    chmodSync(join(binDir, type), 0o755);
    config.plugins.push({ type, ...fields });
  }
  writeFiles(confDir, { '10-test.conflist': JSON.stringify(config) });
  run('ip', 'netns', 'add', id);
  const path = `/run/netns/${id}`;
  const dropNamespace = () => {
    if (existsSync(path)) run('ip', 'netns', 'delete', id);
  };
  t.teardown(dropNamespace);
  const options = { confDir, binDir, stateDir };
  const leased = () => listIfPresent(leases).filter((name) => /^\d/.test(name));
  return {
    ...options,
    options,
    config,
    id,
    path,
    leased,
    dropNamespace,
    open: () => new CniNetwork({ ...options, log }),
  };
}

test.serial('an address and a host port are given back by a later agent, with namespace and file gone', async (t) => {
  const { id, path, open, leased, confDir, stateDir, dropNamespace } = setUp(t);
  const addresses = await open().attach(id, path, sandboxConfig(hostPort(9431)));
  t.deepEqual(addresses, leased());
  t.true(run('ip', '-n', id, 'address', 'show', 'eth0').includes(`inet ${addresses[0]}/`));
  t.regex(run('iptables', '-t', 'nat', '-S'), /--dport 9431/);

  dropNamespace();
  rmSync(confDir, { recursive: true });
  await open().detach(id);
  await open().detach(id);
  t.deepEqual([leased(), readdirSync(stateDir)], [[], []]);
  t.notRegex(run('iptables', '-t', 'nat', '-S'), /--dport 9431/);
});

test.serial('an address is given back after a crash in the middle of attaching', async (t) => {
  const { id, path, open, leased, options } = setUp(t, { crash: '[ $CNI_COMMAND = DEL ] || kill -KILL $PPID' });
  const source = new URL('../../../src/runtime/process/cni/network.js', import.meta.url).href;
  const code = `const [source, options, ...args] = JSON.parse(process.argv[1]);
    import(source).then(({ CniNetwork }) => new CniNetwork(options).attach(...args));`;
  const agent = startProgram(process.execPath, [
    '-e',
    code,
    JSON.stringify([source, options, id, path, sandboxConfig()]),
  ]);
  await waitFor('the crash', () => !existsSync(`/proc/${agent.pid}`));
  t.is(leased().length, 1);
  await open().detach(id, path);
  t.deepEqual(leased(), []);
});

test.serial("a plugin's failure is passed on in its own words, and leaves nothing behind", async (t) => {
  const { id, path, open, leased, stateDir } = setUp(t, {
    broken: `echo '{"code":7,"msg":"no luck","details":"today"}'; exit 1`,
  });
  await t.throwsAsync(open().attach(id, path, sandboxConfig()), {
    message: 'CNI plugin broken failed (ADD): no luck: today',
  });
  t.deepEqual([leased(), readdirSync(stateDir)], [[], []]);
  t.notRegex(run('ip', '-n', id, 'link'), /eth0/);
});

test.serial('a plugin gets the previous result and the capabilities that it turns on', async (t) => {
  const spy = `cat > input; echo "$CNI_ARGS" > args; echo '{"ips":[{"address":"fd00::2/64"},{"address":"198.18.0.2/24"}]}'`;
  const { id, path, open, binDir, leased } = setUp(
    t,
    { spy },
    { own: 1, capabilities: { bandwidth: true, dns: false } },
  );
  const config = sandboxConfig({
    pod: { name: 'a;IP=198.18.0.9', namespace: 'n', uid: 'u' },
    annotations: { 'kubernetes.io/egress-bandwidth': '10M' },
    dns: { servers: [], searches: [], options: [] },
  });
  t.deepEqual(await open().attach(id, path, config), ['198.18.0.2', 'fd00::2']);
  const input = JSON.parse(readFileSync(join(binDir, 'input'), 'utf8'));
  t.like(input, { own: 1, cniVersion: '1.0.0', prevResult: { ips: [{ address: `${leased()[0]}/26` }] } });
  t.deepEqual(input.runtimeConfig, { bandwidth: { egressRate: 10_000_000, egressBurst: 2 ** 32 - 1 } });
  t.regex(readFileSync(join(binDir, 'args'), 'utf8'), /;K8S_POD_NAME=a_IP_198.18.0.9;/);
});

test.serial('a host port is refused by a network that cannot map it', async (t) => {
  const { id, path, open, confDir, config } = setUp(t);
  writeFiles(confDir, {
    '05-first.conf': JSON.stringify({ ...config.plugins[0], name: 'single', cniVersion: '0.4.0' }),
  });
  await t.throwsAsync(open().attach(id, path, sandboxConfig(hostPort(9432))), {
    code: 'Invalid',
    message: /"single".*portmap/,
  });
  t.is((await open().attach(id, path, sandboxConfig())).length, 1);
});

test('the network is ready once its first file is usable, and says why until then', (t) => {
  const confDir = join(temporaryFolder(), 'later');
  const network = new CniNetwork({ confDir, binDir: cniPlugins, stateDir: temporaryFolder(), log });
  t.regex(network.notReady() ?? '', /holds no CNI configuration/);
  const good = JSON.stringify(bridgeNetwork().config, null, 2);
  const cases: [string | Buffer, RegExp][] = [
    ['{"name": ', /10-a\.conflist: .*JSON/],
    ['null', /"name"/],
    ['{"name": "a", "plugins": []}', /at least one plugin/],
    ['{"name": "a", "plugins": [{"type": "../bridge"}]}', /"type"/],
    ['{"name": "a", "plugins": [{"type": "calico"}]}', /"calico" is not in .*--cni-bin-dir/],
    [`\uFEFF${good.replaceAll('\n', '\r\n')}`, /^ready$/],
    [Buffer.from(`\uFEFF${good}`, 'utf16le'), /^ready$/],
  ];
  for (const [content, expected] of cases) {
    writeFiles(confDir, { '10-a.conflist': content, '._10-a.conflist': 'junk', '00-notes.txt': 'junk' });
    t.regex(network.notReady() ?? 'ready', expected);
  }
});
