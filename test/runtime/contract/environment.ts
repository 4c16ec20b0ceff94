import { chmodSync, existsSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryFolder } from '../../support/folders.js';
import { IMAGES, rule } from './rule.js';

const GROUPS = 'id -G | tr " " "\\n" | sort -nu';

export const environment = [
  rule("a command replaces the image's entry point and arguments; arguments alone, only those", async (t, bench) => {
    const pod = await bench.pod();
    const print = async (command: string[], args: string[]) => {
      const id = await pod.start('', { image: IMAGES.configured, command, args });
      await pod.exit(id);
      return (await pod.lines(id)).join();
    };
    const printed = [print([], []), print([], ['a']), print(['echo', 'c'], []), print(['echo', 'c'], ['$a *', ''])];
    t.deepEqual(await Promise.all(printed), ['entry default', 'entry a', 'c', 'c $a * ']);
  }),

  rule("variables and the working folder are laid over the image's", async (t, { pod }) => {
    const made = await pod();
    const script = 'echo "$KEPT|$REPLACED|$ODD|${EMPTY-unset}|$HOME"; pwd';
    const env = Object.entries({ REPLACED: 'pod', ODD: 'a=b "é" $x', EMPTY: '' }).map(([name, value]) => ({
      name,
      value,
    }));
    t.deepEqual(await made.output(script, { image: IMAGES.configured, env }), ['image|pod|a=b "é" $x||/root', '/etc']);
    t.deepEqual(await made.output('pwd', { image: IMAGES.configured, workingDir: '/made/anew' }), ['/made/anew']);
  }),

  rule('under an init process, a stop signal acts as on an ordinary process', async (t, { runtime, pod }) => {
    const made = await pod();
    const exitCodeAfterStop = async (script: string, graceSeconds: number) => {
      const id = await made.start(`${script} echo up; while :; do sleep 0.05; done`, { init: true });
      await made.untilPrinted(id, 'up');
      await runtime.stopContainer(id, graceSeconds);
      return (await made.exit(id)).exitCode;
    };
    t.is(await exitCodeAfterStop('', 60), 143);
    t.is(await exitCodeAfterStop('trap "exit 7" TERM;', 60), 7);
    t.is(await exitCodeAfterStop('trap "" TERM;', 1), 137);
    t.is((await made.exit(await made.start('exit 5', { init: true }))).exitCode, 5);
  }),

  rule("a group that the image names and lacks leaves the user's own", async (t, { pod }) => {
    t.deepEqual(await (await pod()).output('id -u; id -g', { image: IMAGES.missingGroup }), ['1000', '1000']);
  }),

  rule(
    "a container's terminal is its /dev/console",
    async (t, { pod }) => {
      t.deepEqual(await (await pod()).output('echo booting > /dev/console', { tty: true }), ['booting']);
    },
    'maskedPaths',
  ),

  rule('each container writes to a root of its own', async (t, { pod }) => {
    const made = await pod();
    t.deepEqual(await made.output('echo changed > /etc/passwd; rm /bin/ls; cat /etc/passwd'), ['changed']);
    t.deepEqual(await made.output('ls /bin/ls; head -c 4 /etc/passwd; echo'), ['/bin/ls', 'root']);
  }),

  rule('the usual devices work, and standard input is empty', async (t, { pod }) => {
    const script = 'echo gone > /dev/null; head -c 3 /dev/zero | wc -c; head -c 5 /dev/urandom | wc -c; wc -c';
    t.deepEqual(await (await pod()).output(script), ['3', '5', '0']);
  }),

  rule('folders and files are mounted, the outer ones first', async (t, { pod }) => {
    const made = await pod();
    const [outer, inner] = [temporaryFolder({ 'a, b:c/in': '' }), temporaryFolder({ file: 'inner\n' })];
    const odd = join(outer, 'a, b:c');
    chmodSync(odd, 0o777);
    symlinkSync(inner, join(outer, 'link'));
    const mounts = [
      { hostPath: join(outer, 'link'), containerPath: '/data/nested', readOnly: false },
      { hostPath: join(inner, 'file'), containerPath: '/new/one file', readOnly: false },
      { hostPath: odd, containerPath: '/data', readOnly: false },
    ];
    const id = await made.start('cat /data/nested/file "/new/one file" > /data/out', { mounts });
    await made.exit(id);
    t.is(readFileSync(join(odd, 'out'), 'utf8'), 'inner\ninner\n');
    t.like(
      (await made.container(id)).mounts.find(({ containerPath }) => containerPath === '/data'),
      { hostPath: odd },
    );
  }),

  rule('a sub-path is mounted in the place of its volume, whose files outlive the container', async (t, bench) => {
    const pod = await bench.pod();
    const hostPath = temporaryFolder({ 'part/file': 'in part\n', key: 'a key\n' });
    symlinkSync('part', join(hostPath, 'alias'));
    const mounts = [
      { hostPath, subPath: 'alias', containerPath: '/folder', readOnly: false },
      { hostPath, subPath: 'key', containerPath: '/etc/key', readOnly: false },
    ];
    const id = await pod.start('ls /folder; cat /etc/key', { mounts });
    await pod.exit(id);
    t.deepEqual(await pod.lines(id), ['file', 'a key']);
    await bench.runtime.removeContainer(id);
    t.true(existsSync(join(hostPath, 'part/file')) && existsSync(join(hostPath, 'key')));
  }),

  rule('a sub-path that leads out of its volume is refused', async (t, { pod }) => {
    const made = await pod();
    const parent = temporaryFolder({ 'volume/file': '', 'outside/secret': '' });
    const hostPath = join(parent, 'volume');
    symlinkSync('../outside', join(hostPath, 'relative'));
    symlinkSync(join(parent, 'outside'), join(hostPath, 'absolute'));
    for (const subPath of ['relative', 'absolute', '../outside']) {
      const mounts = [{ hostPath, subPath, containerPath: '/data', readOnly: false }];
      await t.throwsAsync(made.start('true', { mounts }), { name: 'RuntimeError' }, subPath);
    }
  }),

  rule(
    'a container runs as the user and group that it names',
    async (t, { pod }) => {
      const made = await pod();
      t.deepEqual(await made.output('id -u; id -g', { security: { user: 'app' } }), ['1000', '1000']);
      t.deepEqual(await made.output('id -u; id -g', { security: { user: 1234, group: 55 } }), ['1234', '55']);
      await t.throwsAsync(made.start('true', { security: { user: 'stranger' } }), { name: 'RuntimeError' });
    },
    'users',
  ),

  rule(
    "supplemental groups are added to those of the image's user",
    async (t, { pod }) => {
      const changes = { image: IMAGES.unprivileged, security: { supplementalGroups: [77] } };
      t.deepEqual(await (await pod()).output(GROUPS, changes), ['77', '1000', '2000']);
    },
    'users',
    'groups',
  ),

  rule(
    "strict groups leave out the image's",
    async (t, { pod }) => {
      const security = { user: 1000, group: 1000, supplementalGroups: [77], strictGroups: true };
      t.deepEqual(await (await pod()).output(GROUPS, { security }), ['77', '1000']);
    },
    'users',
    'groups',
    'strictGroups',
  ),
];
