import { chmodSync, cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { packageFile } from '../../src/host/package.js';
import { runCommand } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { startProgram } from '../support/programs.js';
import { suite } from '../support/suite.js';

const test = suite('root', 'busybox');

/** The built package, where any user can read it. */
function installedPackage() {
  const folder = temporaryFolder();
  for (const part of ['package.json', 'dist', 'examples', 'scripts']) {
    cpSync(packageFile(part), join(folder, part), { recursive: true });
  }
  cpSync(process.execPath, join(folder, 'node'));
  return folder;
}

for (const [who, uid] of Object.entries({ root: 0, 'another user': 1000 })) {
  test(`npm start runs the examples for ${who}`, async (t) => {
    const cwd = installedPackage();
    const TMPDIR = temporaryFolder();
    chmodSync(TMPDIR, 0o777);
    const env = { TMPDIR, HOME: TMPDIR, PATH: `${cwd}:/usr/bin:/bin` };
    const { stdout } = await execa('sh', ['scripts/start.sh'], { cwd, env, uid, gid: uid });
    t.regex(stdout, /pod default\/hello is Succeeded/);
    t.regex(stdout, /pod default\/clock is Running/);
    t.regex(stdout, /^Hello from pod hello, as process \d$/m);
    t.deepEqual(readdirSync(TMPDIR), []);
  });

  test(`the example with a Service, two replicas, a claim and a Job plays to its end for ${who}`, async (t) => {
    const [cwd, home] = [installedPackage(), temporaryFolder()];
    chmodSync(home, 0o777);
    const options = {
      cwd,
      env: { HOME: home },
      uid,
      gid: uid,
      input: readFileSync(archiveFile({ 'busybox:1.37': busyboxImage() })),
    };
    const agent = (...args) => execa('./node', ['dist/agent.js', '--root-dir', join(home, 'root'), ...args], options);
    await agent('image', 'load');
    const { stdout, stderr } = await agent('play', 'examples/app');
    t.deepEqual(stdout.match(/index \d(?= has reached web-\S+ web-\S+$)/gm)?.sort(), ['index 0', 'index 1', 'index 2']);
    t.regex(stderr, /Job default\/fetch: Complete/);
    t.deepEqual(readdirSync(join(home, 'root/var/claims/default/results')), ['0', '1', '2']);
  });
}

test("the embedding example's plugin amends one pod and refuses the other", async (t) => {
  const root = temporaryFolder();
  const program = startProgram(process.execPath, [packageFile('examples/embed/embed.js'), root]);
  t.teardown(() => program.stop());
  const lines = ['Node example is ready', 'hello is Succeeded', 'clock is Failed: JobsOnly'];
  await program.waitUntil('to run the pods', () => lines.every((line) => program.output().includes(line)));
  t.regex(
    (await runCommand(['logs', 'hello', '--root-dir', root])).stdout,
    /^Ahoy from node example and from pod hello/,
  );
  await program.stop('SIGINT');
});

test('the sealed example waits for approval, and then sees only what was granted', async (t) => {
  const folder = temporaryFolder();
  cpSync(packageFile('examples/sealed'), folder, { recursive: true });
  for (const file of ['skiff.yaml', 'tasks/count.yaml'].map((name) => join(folder, name)))
    writeFileSync(file, readFileSync(file, 'utf8').replaceAll('/tmp/sealed', folder));
  const commit = 'git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm task';
  await execa('sh', ['-c', commit], { cwd: join(folder, 'tasks') });
  const config = ['--config', join(folder, 'skiff.yaml')];
  const agent = startProgram(process.execPath, [packageFile('dist/agent.js'), 'run', ...config]);
  t.teardown(() => agent.stop('SIGINT'));
  const ask = async (...words) => (await runCommand([...words, ...config])).stdout;

  await agent.waitUntil('to hold the pod', () => agent.output().includes('AwaitingApproval'));
  await ask('approve', 'count', '--yes', '--read', 'customers.csv', '--create', 'results');
  await agent.waitUntil('to sign a receipt', async () =>
    (await ask('receipts', 'verify')).includes('whole: 1 receipt'),
  );
  t.regex(readFileSync(join(folder, 'data/results/cities.txt'), 'utf8'), /2 Hangzhou/);
  t.regex(await ask('logs', 'count'), /salaries.csv is out of reach/);
});
