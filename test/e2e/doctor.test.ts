import { chownSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { agentProgram, runCommand } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';
import { findProgram } from '../support/programs.js';
import { suite } from '../support/suite.js';

const test = suite('root', 'proot');

/** Runs the doctor as user 1000, in a mount namespace that `prepare` has changed. */
async function asUser(prepare: string, env = {}) {
  const root = temporaryFolder();
  chownSync(root, 1000, 1000);
  const doctor = [process.execPath, agentProgram, '--root-dir', root, 'doctor', '--json'];
  const script = `${prepare}; exec setpriv --reuid 1000 --regid 1000 --clear-groups env $SETTINGS "$@"`;
  const { stdout, exitCode } = await execa('unshare', ['--mount', 'sh', '-ec', script, 'sh', ...doctor], {
    env,
    reject: false,
  });
  return { exitCode, ...JSON.parse(stdout) };
}

const about = ({ findings }, pattern: RegExp) =>
  findings.find(({ subject, detail }) => pattern.test(`${subject} ${detail}`));

test('root gets namespaces, and the examination leaves nothing', async (t) => {
  const root = temporaryFolder();
  const { stdout, exitCode } = await runCommand(['--root-dir', root, 'doctor']);
  t.is(exitCode, 0);
  t.regex(stdout, /Pods can run here, as processes, with namespaces isolation\.$/);
  t.deepEqual(readdirSync(join(root, 'var/agent')), ['format']);
});

test('a user gets a user namespace, and is told what that lacks and how to get it', async (t) => {
  const diagnosis = await asUser('mount --bind /dev/null /proc/version');
  t.like(diagnosis, { exitCode: 0, isolation: 'userns' });
  t.regex(about(diagnosis, /partly covered/).remedy, /systempaths/);
  t.regex(about(diagnosis, /limits are enforced/).remedy, /Delegate=yes/);
});

test('proot is used without its acceleration where that is broken', async (t) => {
  const script = `#!/bin/sh\n[ -n "$PROOT_NO_SECCOMP" ] || kill -SEGV $$\nexec ${findProgram('proot')} "$@"\n`;
  const bin = temporaryFolder({ proot: script });
  const diagnosis = await asUser(`chmod -R 755 ${bin}`, { SETTINGS: `PATH=${bin} SKIFF_ISOLATION=proot` });
  t.like(diagnosis, { exitCode: 0, isolation: 'proot' });
  t.truthy(about(diagnosis, /acceleration does not work/));
});

test('it exits 1, with the reason and the remedy, only when no pod can run', async (t) => {
  const bin = temporaryFolder({ proot: '#!/bin/sh\nexit 1\n' });
  const diagnosis = await asUser(`chmod -R 755 ${bin}`, { SETTINGS: `PATH=${bin} SKIFF_ISOLATION=proot` });
  t.like(diagnosis, { exitCode: 1, canRunPods: false });
  t.like(about(diagnosis, /^proot/), {
    verdict: 'failed',
    remedy: 'Install proot, and allow ptrace (kernel.yama.ptrace_scope at most 1).',
  });

  const absent = await runCommand([
    '--root-dir',
    temporaryFolder(),
    'doctor',
    '--runtime',
    'containerd',
    '--containerd',
    join(bin, 'none.sock'),
  ]);
  t.is(absent.exitCode, 1);
  t.regex(absent.stdout, /FAILED +containerd runtime .*none\.sock/);
});
