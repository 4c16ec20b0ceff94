import { appendFileSync, existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { strictPolicy } from '../../../src/admission/policy.js';
import { benchOf, image, permissive, podOf } from './fixtures.js';

const terminating = { terminationMessagePath: '/dev/termination-log' };

async function securityOf(t, own, ofPod, User, options) {
  const bench = benchOf(t, podOf({ securityContext: own }, { securityContext: ofPod }), {}, options);
  return (await bench.config({ image: { ...image, config: { User } }, ownNetwork: false })).security;
}

test('a container is named, labelled and logged as kubelet does it', async (t) => {
  const config = await benchOf(t, podOf()).config({ attempt: 3, targetId: 'other' });
  t.like(config, {
    image: image.id,
    imageName: 'app:1',
    logPath: 'c0/3.log',
    pidNamespace: { target: 'other' },
    labels: { 'io.kubernetes.container.name': 'c0', 'io.kubernetes.pod.name': 'p' },
    annotations: { 'io.kubernetes.container.restartCount': '3' },
  });
});

test('the hosts file names the pod and its aliases, and follows a new address in place', async (t) => {
  const bench = benchOf(t, podOf({}, { subdomain: 's', hostAliases: [{ ip: '192.0.2.9', hostnames: ['a', 'b'] }] }));
  const { hostPath } = await bench.mountAt('/etc/hosts');
  const { ino } = statSync(hostPath);
  t.regex(readFileSync(hostPath, 'utf8'), /^10.0.0.5\tp.s.ns.svc.cluster.local\tp\n\n#.*\n192.0.2.9\ta\tb\n$/m);
  await bench.config({ podIPs: ['10.0.0.6'] });
  t.regex(readFileSync(hostPath, 'utf8'), /^10.0.0.6\t/m);
  t.is(statSync(hostPath).ino, ino);
});

test("a pod on the node's network gets the node's hosts", async (t) => {
  const { hostPath } = await benchOf(t, podOf({}, { hostNetwork: true })).mountAt('/etc/hosts');
  t.true(readFileSync(hostPath, 'utf8').endsWith(readFileSync('/etc/hosts', 'utf8')));
});

test("a container's own mounts take the place of those it would be given", async (t) => {
  const volumeMounts = ['/etc/hosts', '/shared/'].map((mountPath) => ({ name: 'v', mountPath }));
  const sharedMounts = ['/shared', '/other'].map((containerPath) => ({
    hostPath: '/srv',
    containerPath,
    readOnly: false,
  }));
  const { mounts } = await benchOf(
    t,
    podOf({ volumeMounts }, { volumes: [{ name: 'v' }] }),
    {},
    { sharedMounts },
  ).config();
  t.deepEqual(
    mounts.map(({ containerPath, hostPath }) => [containerPath, hostPath.endsWith('/v')]),
    [
      ['/etc/hosts', true],
      ['/shared', true],
      ['/other', false],
    ],
  );
});

test('a termination message is the last 4 KiB, and a later agent neither loses nor mixes it', async (t) => {
  const pod = podOf(terminating);
  const { root, mountAt } = benchOf(t, pod);
  const { hostPath } = await mountAt('/dev/termination-log');
  t.is(statSync(hostPath).mode & 0o777, 0o666);
  appendFileSync(hostPath, `lost${'x'.repeat(4093)}end`);

  const later = benchOf(t, pod, {}, { root });
  await later.config({ attempt: 0 });
  await later.config({ attempt: 1 });
  const messageOf = (attempt) => later.setup.terminationMessage({ name: 'c0', attempt });
  t.deepEqual([0, 1, 2].map(messageOf), [`${'x'.repeat(4093)}end`, '', '']);
  await later.config({ attempt: 2 });
  t.false(existsSync(hostPath));
});

test('removing takes all that was made, and nothing else', async (t) => {
  const pod = podOf({ ...terminating, volumeMounts: [{ name: 'v', mountPath: '/v' }] }, { volumes: [{ name: 'v' }] });
  const { config, setup, layout } = benchOf(t, pod);
  await config();
  const folder = join(layout.pods, pod.metadata.uid);
  writeFileSync(join(folder, 'checkpoint'), '');
  await setup.remove();
  t.deepEqual(readdirSync(folder), ['checkpoint']);
});

test('plugins amend variables and mounts before the command is expanded, each in an empty folder', async (t) => {
  const seen = [];
  const plugin = (name) => ({
    name,
    amendContainer({ env, mounts, scratchFolder }) {
      seen.push(readdirSync(scratchFolder()));
      writeFileSync(join(scratchFolder(), 'file'), name, { mode: 0o400 });
      env.set('BY', `${env.get('BY') ?? ''}${name}`);
      mounts.push({ hostPath: join(scratchFolder(), 'file'), containerPath: `/${name}`, readOnly: true });
    },
  });
  const { config, mountAt, setup } = benchOf(
    t,
    podOf({ args: ['$(BY)'] }),
    {},
    { plugins: [plugin('a'), plugin('b')] },
  );
  t.deepEqual((await config()).args, ['ab']);
  const { hostPath } = await mountAt('/a', { attempt: 1 });
  t.is(readFileSync(hostPath, 'utf8'), 'a');
  t.deepEqual(seen, [[], [], [], []]);
  await setup.remove();
  t.false(existsSync(hostPath));
});

test('a host port that cannot be mapped is reported', async (t) => {
  const ports = [
    { containerPort: 80, hostPort: 8080 },
    { containerPort: 81, hostPort: 81 },
  ];
  const { config, events } = benchOf(t, podOf({ ports }));
  await config({ ownNetwork: true });
  t.deepEqual(events, []);
  await config({ ownNetwork: false });
  t.deepEqual(
    events.map(({ message }) => message.split(':')[0]),
    ['hostPort 8080 is not mapped'],
  );
});

test("a container's securityContext is laid over its pod's", async (t) => {
  const ofPod = {
    runAsUser: 1,
    runAsGroup: 2,
    fsGroup: 0,
    supplementalGroups: [4],
    seccompProfile: { type: 'RuntimeDefault' },
  };
  const own = {
    runAsUser: 0,
    allowPrivilegeEscalation: false,
    capabilities: { add: ['cap_net_admin'], drop: ['all'] },
  };
  const security = await securityOf(t, own, ofPod, '', { dropOnNodeNetwork: ['NET_RAW'] });
  t.like(security, { user: 0, group: 2, supplementalGroups: [0, 4], noNewPrivileges: true, seccomp: 'runtimeDefault' });
  t.deepEqual(security.capabilities, { add: ['NET_ADMIN'], drop: ['ALL', 'NET_RAW'] });
  t.true(security.maskedPaths.includes('/proc/kcore') && security.readOnlyPaths.includes('/proc/sys'));
});

test("a group alone goes with the image's user", async (t) => {
  t.like(await securityOf(t, { runAsGroup: 9 }, {}, 'app:staff'), { user: 'app', group: 9 });
  t.like(await securityOf(t, {}, {}, 'app:staff'), { user: undefined, group: undefined });
});

test('a privileged container has no filter and no masks', async (t) => {
  const { seccomp, maskedPaths, readOnlyPaths } = await securityOf(
    t,
    { privileged: true },
    { seccompProfile: { type: 'RuntimeDefault' } },
    '',
    permissive,
  );
  t.deepEqual([seccomp, maskedPaths, readOnlyPaths], ['unconfined', [], []]);
});

test('without a profile, the policy decides on seccomp', async (t) => {
  t.like(await securityOf(t), { seccomp: 'unconfined' });
  t.like(await securityOf(t, {}, {}, '', { policy: strictPolicy([]) }), { seccomp: 'runtimeDefault' });
});

test("a localhost seccomp profile is one of the operator's", async (t) => {
  const using = (localhostProfile) => securityOf(t, { seccompProfile: { type: 'Localhost', localhostProfile } });
  t.regex((await using('a/b.json')).seccomp.file, /odd\/etc\/seccomp\/a\/b.json$/);
  await t.throwsAsync(using('../../var/storage/mine.json'), { name: 'ConfigError' });
});

for (const [runAsUser, User, message] of [
  [0, '5', /runAsUser breaks non-root policy/],
  [undefined, undefined, /image will run as root/],
  [undefined, '00:5', /image will run as root/],
  [undefined, '4294967296', /image will run as root/],
  [undefined, 'app', /non-numeric user \(app\)/],
] as const) {
  test(`runAsNonRoot refuses user ${runAsUser} in an image of ${User}`, (t) =>
    t.throwsAsync(securityOf(t, { runAsUser }, { runAsNonRoot: true }, User), { name: 'ConfigError', message }));
}

test('runAsNonRoot accepts a number from the pod or the image', async (t) => {
  await t.notThrowsAsync(securityOf(t, { runAsUser: 5, runAsNonRoot: true }, {}, 'root'));
  await t.notThrowsAsync(securityOf(t, { runAsNonRoot: true }, {}, '5:0'));
});
