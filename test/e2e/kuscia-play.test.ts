import { packageFile } from '../../src/host/package.js';
import { runCommand } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';
import { suite } from '../support/suite.js';

const test = suite('root');
const example = ['--config', packageFile('examples/kuscia/kuscia.yaml'), packageFile('examples/kuscia/task.yaml')];

test('the example task runs with no control plane', async (t) => {
  const { stdout, stderr, exitCode } = await runCommand(['play', '--root-dir', temporaryFolder(), ...example]);
  t.is(exitCode, 0, stderr);
  const [file, rest] = stdout.split(/(?<=^\}\n)/m);
  t.deepEqual(JSON.parse(file), {
    task_id: 'psi',
    input: { op: 'psi', keys: ['id'] },
    port: 20001,
    certificate: 'kuscia/certs/server.crt',
  });
  t.is(rest, 'site east, 1 core, 128Mi\nkuscia/certs/ca.crt\nkuscia/certs/client.crt\nkuscia/certs/server.crt');
});

test('a CA that cannot be read stops the start, and the message names it', async (t) => {
  const env = { DOMAIN_CA_CERT_FILE: 'etc/absent.crt' };
  const root = temporaryFolder();
  const { stderr, exitCode } = await runCommand(['play', '--root-dir', root, ...example], { env });
  t.is(exitCode, 1);
  t.true(stderr.includes(`${root}/etc/absent.crt`), stderr);
});

test("Kuscia's own containerd is refused, with the remedy", async (t) => {
  const root = temporaryFolder({ 'kuscia.yaml': 'mode: lite\ndomainID: alice\nruntime: runc\n', 'bin/kuscia': '' });
  const file = ['--config', `${root}/kuscia.yaml`, '--root-dir', temporaryFolder()];
  const socket = ['--runtime', 'containerd', '--containerd', `unix://${root}/containerd/run/containerd.sock`];
  for (const command of [
    ['run', ...file],
    ['config', 'check', ...file],
    ['config', 'check', ...socket],
  ]) {
    const { stderr, exitCode } = await runCommand(command);
    t.is(exitCode, 2, stderr);
    t.regex(stderr, /is Kuscia's containerd, .* --runtime runp, or .* --containerd SOCKET/);
  }
  for (const remedy of [
    ['--runtime', 'runp'],
    ['--containerd', `${root}/own.sock`],
  ]) {
    t.like(await runCommand(['config', 'check', ...file, ...remedy]), { exitCode: 0 });
  }
});
