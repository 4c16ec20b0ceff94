// What the process runtime does beyond the contract that all runtimes share.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, readlinkSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { PassThrough } from 'node:stream';
import { pino } from 'pino';
import { createLayout } from '../../../src/host/layout.js';
import { readMounts } from '../../../src/host/mounts.js';
import { findProgram } from '../../../src/host/programs.js';
import { openProcessRuntime } from '../../../src/runtime/process/open.js';
import { temporaryFolder } from '../../support/folders.js';
import { archiveFile, busyboxImage, openTestStore } from '../../support/images.js';
import { leftovers, NOTHING_LEFT, nativeProcesses } from '../../support/leaks.js';
import { suite } from '../../support/suite.js';
import { waitFor, waitForValue } from '../../support/wait.js';
import { IDLE, readRecords, TestPod } from '../contract/pod.js';

const test = suite('root', 'busybox');
const layout = createLayout(join(temporaryFolder(), `a root, ${'deep/'.repeat(30)}`));
const outside = temporaryFolder({ secret: 'mine' });
/** `cap_net_bind_service+ep` */
const BIND_SERVICE = { 'security.capability': Buffer.from('0100000200040000000000000000000000000000', 'hex') };
let runtime;

test.before(async () => {
  const log = pino({ enabled: false });
  const images = await openTestStore({ folder: layout.images });
  const manyLayers = Array.from({ length: 120 }, (_, index) => [{ path: `layer-${index % 110}`, content: '' }]);
  await images.load(
    archiveFile({
      busybox: busyboxImage(),
      tall: busyboxImage({}, ...manyLayers),
      sly: busyboxImage({}, [
        { path: 'out', symlink: outside },
        { path: 'up', symlink: `../../../../../../../..${outside}` },
        { path: 'magic', symlink: `/proc/self/root${outside}` },
      ]),
      capable: busyboxImage({}, [
        { path: 'opt/grep', content: readFileSync(findProgram('busybox')), mode: 0o755, xattrs: BIND_SERVICE },
      ]),
      stranger: busyboxImage({ User: 'no-one' }),
    }),
  );
  await images.addBuiltin({ name: 'machine', config: {} });
  runtime = await openProcessRuntime({
    layout,
    images,
    isolation: 'namespaces',
    logRotation: { maxBytes: 1 << 20, maxFiles: 50 },
    log,
  });
});

test.after.always(async () => {
  await runtime?.close();
  await runtime?.images.close();
});

async function podOf(t, image = 'busybox', changes = {}) {
  const pod = await TestPod.run(runtime, image, changes);
  t.teardown(() => runtime.removeSandbox(pod.sandbox.id));
  return pod;
}

test.serial("any user reads the files of /etc, whatever the agent's umask", async (t) => {
  const before = process.umask(0o077);
  t.teardown(() => void process.umask(before));
  const pod = await podOf(t);
  const script = 'for name in hostname hosts resolv.conf; do cat /etc/$name >/dev/null && echo $name; done';
  t.deepEqual(await pod.output(script, { security: { user: 1000 } }), ['hostname', 'hosts', 'resolv.conf']);
});

test.serial('pods add nothing to the mount table, and leave nothing behind', async (t) => {
  const pod = await TestPod.run(runtime, 'busybox', { resources: { memoryLimitBytes: 1 << 26 } });
  await pod.start(IDLE);
  await pod.create(IDLE);
  t.deepEqual(
    readMounts().filter(({ mountPoint }) => mountPoint.startsWith(layout.root)),
    [],
  );
  t.not(leftovers(layout.root).cgroups.length, 0);
  await runtime.removeSandbox(pod.sandbox.id);
  await waitForValue(() => leftovers(layout.root), NOTHING_LEFT);
});

test.serial("a container's variables never reach the disk", async (t) => {
  const pod = await podOf(t);
  const id = await pod.start(IDLE, { env: [{ name: 'KEY', value: 'hunter2' }] });
  const folder = join(layout.runtime, 'containers', id);
  t.false(['record.json', 'journal'].some((name) => readFileSync(join(folder, name), 'utf8').includes('hunter2')));
  t.is(String((await runtime.run(id, ['sh', '-c', 'echo $KEY'], 30)).stdout), 'hunter2\n');
});

test.serial('a holder that is killed leaves its sandbox not ready, and a keeper ignores SIGTERM', async (t) => {
  const pod = await podOf(t);
  const id = await pod.start(IDLE);
  for (const { pid } of nativeProcesses(layout.root, 'skiff-keeper')) process.kill(pid, 'SIGTERM');
  for (const { pid } of nativeProcesses(layout.root, 'skiff-pod')) process.kill(pid, 'SIGKILL');
  await waitFor('the sandbox to end', async () => !(await runtime.listSandboxes(pod.uid))[0].ready);
  t.is((await runtime.run(id, ['true'], 30)).exitCode, 0);
  await t.throwsAsync(pod.create('true'), { code: 'WrongState' });
});

test('an image of 120 layers, some of them repeated, runs', async (t) => {
  t.deepEqual(await (await podOf(t, 'tall')).output('ls / | grep -c layer-'), ['110']);
});

test("an image's links never lead a mount or a working directory out of its root", async (t) => {
  const pod = await podOf(t, 'sly');
  const mounts = ['out/a', 'up/b'].map((containerPath) => ({
    hostPath: temporaryFolder(),
    containerPath,
    readOnly: false,
  }));
  t.deepEqual(await pod.output(`ls ${outside}`, { mounts, workingDir: '/magic/c' }), ['a', 'b', 'c']);
  t.deepEqual(readdirSync(outside), ['secret']);
});

test('a sub-path may follow links within its volume, and none out of it', async (t) => {
  const pod = await podOf(t);
  const hostPath = temporaryFolder({ 'real/file': 'inside\n' });
  symlinkSync(join(hostPath, 'real'), join(hostPath, 'absolute'));
  symlinkSync(outside, join(hostPath, 'out'));
  symlinkSync('..', join(hostPath, 'up'));
  const at = (subPath: string) => ({ mounts: [{ hostPath, subPath, containerPath: '/m', readOnly: true }] });
  t.deepEqual(await pod.output('cat /m', at('absolute/file')), ['inside']);
  for (const subPath of ['out', 'up', 'real/../..'])
    await t.throwsAsync(pod.start('true', at(subPath)), { message: /leads out of/ });
});

test('a file capability works without privilege escalation, and other programs get none', async (t) => {
  const pod = await podOf(t, 'capable');
  const security = { user: 1000, noNewPrivileges: true, capabilities: { drop: ['ALL'], add: ['NET_BIND_SERVICE'] } };
  const effective = (grep) => pod.output('', { command: [grep, 'CapEff', '/proc/self/status'], security });
  t.deepEqual(await effective('/opt/grep'), ['CapEff:\t0000000000000400']);
  t.deepEqual(await effective('/bin/grep'), ['CapEff:\t0000000000000000']);
});

test.serial("a log's size limit is back after a rotation has failed", async (t) => {
  const pod = await podOf(t);
  const id = await pod.start(IDLE);
  const { logPath } = await pod.container(id);
  const print = async (megabytes) => {
    await runtime.run(id, ['sh', '-c', `yes $(printf %0999d 0) | head -n ${megabytes}000 >/proc/1/fd/1`], 60);
  };
  // A mount point cannot be renamed.
  execFileSync('mount', ['--bind', logPath, logPath]);
  await print(60);
  execFileSync('umount', ['--lazy', logPath]);
  t.true(statSync(logPath).size < 51 << 20);
  await print(8);
  const sizes = readdirSync(dirname(logPath)).map((name) => statSync(join(dirname(logPath), name)).size);
  t.true(sizes.filter((size) => size <= 1 << 20).length >= 7, String(sizes));
});

test('a user that the image lacks fails the creation, not the start', async (t) => {
  await t.throwsAsync((await podOf(t, 'stranger')).create('true'), { message: /no user no-one/ });
});

test('a command that times out is killed with children that left its session', async (t) => {
  const pod = await podOf(t);
  const id = await pod.start(IDLE);
  const sleepers = async () =>
    String((await runtime.run(id, ['sh', '-c', 'ps -o args | grep -cx "sleep 77"'], 30)).stdout);
  const stop = new AbortController();
  const probe = runtime.run(id, ['sh', '-c', '(setsid sleep 77 >/dev/null 2>&1 &); sleep 77 &'], 0, stop.signal);
  await waitForValue(sleepers, '2\n');
  stop.abort();
  await t.throwsAsync<any>(probe, { any: true });
  await waitForValue(sleepers, '0\n');
});

test("a container that shares its pod's processes takes its own with it, and no others", async (t) => {
  const pod = await podOf(t, 'busybox', { namespaces: { network: 'node', ipc: 'pod', pid: 'pod' } });
  await pod.start('exec sleep 1001');
  await pod.output('setsid sleep 1002 & until [ $(pidof sleep | wc -w) = 2 ]; do :; done');
  t.deepEqual(await pod.output('ps -o args | grep ^sleep; ls /proc/1/root/ 2>/dev/null | wc -l'), ['sleep 1001', '0']);
});

test('a fast writer loses no line to rotation, and no file passes the limit', async (t) => {
  const pod = await podOf(t);
  const id = await pod.start('seq 1 200000');
  await pod.exit(id);
  const folder = join(pod.config.logDirectory, 'c0');
  const files = [...readdirSync(folder).sort().slice(1), '0.log'].map((name) => join(folder, name));
  t.true(files.length > 5 && files.every((file) => readFileSync(file).length <= 1 << 20));
  t.true(
    files.flatMap(readRecords).every(({ text }, index, all) => text === String(index + 1) && all.length === 200_000),
  );
});

test("a builtin image has the machine's files, cannot change them, and has its mounts wherever it asks", async (t) => {
  const pod = await podOf(t, 'machine');
  const hostPath = join(temporaryFolder({ conf: 'given\n' }), 'conf');
  const mounts = ['/etc/skiff-test.conf', '/usr/share/skiff-test/deep/conf'].map((containerPath) => ({
    hostPath,
    containerPath,
    readOnly: true,
  }));
  const script = `head -1 /etc/passwd; cat /etc/skiff-test.conf deep/conf; touch /usr/bin/x /etc/passwd 2>&1 | grep -c Read-only
    touch here /tmp/x && echo writable; ls -A '${layout.root}' 2>/dev/null | wc -l`;
  const [firstUser] = readFileSync('/etc/passwd', 'utf8').split('\n');
  t.deepEqual(await pod.output(script, { mounts, workingDir: '/usr/share/skiff-test' }), [
    firstUser,
    'given',
    'given',
    '2',
    'writable',
    '0',
  ]);
  t.false(existsSync('/etc/skiff-test.conf') || existsSync('/usr/share/skiff-test'));
});

test("seccomp's comparisons hold on all 64 bits of an argument", async (t) => {
  const pod = await podOf(t);
  const folder = temporaryFolder();
  const [limit, sizes] = [2 ** 32 + 5, [5, 2 ** 32 + 4, 2 ** 32 + 5, 2 ** 32 + 6, 2 ** 33]];
  const refused = { EQ: '00100', NE: '11011', LT: '11000', LE: '11100', GT: '00011', GE: '00111' };
  for (const [op, expected] of Object.entries(refused)) {
    const file = join(folder, op);
    const syscalls = [
      { names: ['ftruncate'], action: 'SCMP_ACT_ERRNO', args: [{ index: 1, value: limit, op: `SCMP_CMP_${op}` }] },
    ];
    writeFileSync(file, JSON.stringify({ defaultAction: 'SCMP_ACT_ALLOW', syscalls }));
    const script = `for size in ${sizes.join(' ')}; do truncate -s $size /dev/shm/f 2>/dev/null; printf $?; done`;
    t.deepEqual(await pod.output(script, { security: { seccomp: { file } } }), [expected], op);
  }
});

test('a setting of the whole machine is refused as a sysctl', async (t) => {
  for (const name of ['net.ipv4.ip_forward', 'vm.swappiness', 'kernel/shm/../panic']) {
    await t.throwsAsync(TestPod.run(runtime, 'busybox', { sysctls: { [name]: '1' } }), {
      code: 'Invalid',
      message: /whole machine/,
    });
  }
});

test('an exec whose reader has stalled does not keep its container from ending', async (t) => {
  const pod = await podOf(t);
  const id = await pod.start(IDLE);
  const [stdout, leave] = [new PassThrough(), new AbortController()];
  const session = runtime.exec(id, ['cat', '/dev/zero'], { stdout, tty: false }, leave.signal).catch(() => {});
  const isBlocked = async () =>
    String((await runtime.run(id, ['sh', '-c', 'cut -d" " -f3 /proc/$(pidof cat)/stat'], 30)).stdout) === 'S\n';
  await waitFor('the writer to block', async () => stdout.writableNeedDrain && (await isBlocked()));
  await runtime.stopContainer(id, 0);
  t.is((await pod.exit(id)).exitCode, 137);
  leave.abort();
  await session;
});

test.serial("no file that a container can change is the machine's /dev/null, or the keeper's program", async (t) => {
  const pod = await podOf(t);
  const script = `touch -c /proc/version 2>/dev/null || echo masked; [ "$(stat -Lc %d /dev/stdin)" = "$(stat -c %d /dev)" ] && echo own`;
  t.deepEqual(await pod.output(script, { security: { maskedPaths: ['/proc/version'] } }), ['masked', 'own']);
  await pod.create(IDLE);
  t.regex(readlinkSync(`/proc/${nativeProcesses(layout.root, 'skiff-pod')[0].pid}/exe`), /^\/memfd:/);
});

test('a processor limit above that of the cgroup around it gives way to that one', async (t) => {
  const pod = await podOf(t, 'busybox', { resources: { cpuQuotaUs: 50_000 } });
  t.deepEqual(await pod.output('echo ran', { resources: { cpuQuotaUs: 400_000 } }), ['ran']);
});

test.serial('a stop is not lost when the agent stalls for longer than a keeper waits for a request', async (t) => {
  const pod = await podOf(t);
  const id = await pod.start(IDLE);
  const stopping = runtime.stopContainer(id, 0);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5500);
  await stopping;
  t.is((await pod.exit(id)).exitCode, 137);
});

// Cgroup v2 never ran on such a kernel.
if (existsSync('/sys/fs/cgroup/memory')) {
  test('a kill for memory is known where the kernel does not count them, as before Linux 4.13', async (t) => {
    const pod = await TestPod.run(runtime, 'busybox');
    const resources = { memoryLimitBytes: 24 << 20, memorySwapLimitBytes: 24 << 20 };
    const id = await pod.start('until [ -e /go ]; do sleep 0.05; done; exec dd if=/dev/zero of=/dev/null bs=64M', {
      resources,
    });
    const [{ cgroup }] = await runtime.stats(pod.uid);
    const control = join(cgroup.folders.memory, 'memory.oom_control');
    const old = temporaryFolder({ control: 'oom_kill_disable 0\nunder_oom 0\n' });
    execFileSync('mount', ['--bind', join(old, 'control'), control]);
    t.teardown(() => void spawnSync('umount', [control]));
    await runtime.run(id, ['touch', '/go'], 30).catch(() => {});
    t.like(await pod.exit(id), { exitCode: 137, reason: 'OOMKilled' });
    await runtime.removeSandbox(pod.sandbox.id);
  });
}
