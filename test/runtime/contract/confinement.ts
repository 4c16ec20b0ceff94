import { chmodSync, readdirSync } from 'node:fs';
import { temporaryFolder } from '../../support/folders.js';
import { IDLE } from './pod.js';
import { rule } from './rule.js';

const status = (field: string) => `awk '/^${field}:/ { print $2 }' /proc/self/status`;
const attempt = (command: string) => `if (${command}) 2>/dev/null; then echo allowed; else echo denied; fi`;
const SLEEPERS = "ps -o args | grep -c '^sleep 3600'";

export const confinement = [
  rule(
    'read-only roots and mounts cannot be written to',
    async (t, { pod }) => {
      const [locked, open] = [temporaryFolder(), temporaryFolder()];
      for (const folder of [locked, open]) chmodSync(folder, 0o777);
      const mounts = [
        { hostPath: locked, containerPath: '/locked', readOnly: true },
        { hostPath: open, containerPath: '/open', readOnly: false },
      ];
      const script = ['/x', '/locked/x', '/open/x'].map((path) => attempt(`touch ${path}`)).join('; ');
      const printed = await (await pod()).output(script, { mounts, security: { readOnlyRoot: true } });
      t.deepEqual(printed, ['denied', 'denied', 'allowed']);
      t.deepEqual([readdirSync(locked), readdirSync(open)], [[], ['x']]);
    },
    'readOnly',
  ),

  rule(
    'masked paths read as empty, and read-only paths stay as they are',
    async (t, { pod }) => {
      const security = { maskedPaths: ['/etc/group', '/proc/absent'], readOnlyPaths: ['/tmp', '/proc/absent'] };
      const printed = await (await pod()).output(`wc -c < /etc/group; ${attempt('touch /tmp/x')}`, { security });
      t.deepEqual(printed, ['0', 'denied']);
    },
    'maskedPaths',
    'readOnly',
  ),

  rule(
    'capabilities start from the usual set',
    async (t, { pod }) => {
      const made = await pod();
      const effective = async (add: string[], drop: string[]) =>
        (await made.output(status('CapEff'), { security: { capabilities: { add, drop } } })).join();
      const sets = await Promise.all([
        effective([], []),
        effective(['NET_ADMIN'], ['CHOWN']),
        effective(['KILL'], ['ALL']),
      ]);
      t.deepEqual(sets, ['00000000a80425fb', '00000000a80435fa', '0000000000000020']);
    },
    'capabilities',
  ),

  rule(
    'seccomp and the ban on new privileges apply when asked for',
    async (t, { pod }) => {
      const made = await pod();
      const script = `${status('NoNewPrivs')}; ${status('Seccomp')}; ${attempt('unshare -U true')}`;
      const security = { noNewPrivileges: true, seccomp: 'runtimeDefault' as const };
      t.deepEqual(await made.output(script, { security }), ['1', '2', 'denied']);
    },
    'seccomp',
  ),

  rule(
    'a seccomp profile is read from a file',
    async (t, { pod }) => {
      const syscalls = [{ names: ['mkdir', 'mkdirat'], action: 'SCMP_ACT_ERRNO' }];
      const folder = temporaryFolder({ profile: JSON.stringify({ defaultAction: 'SCMP_ACT_ALLOW', syscalls }) });
      const script = `${attempt('mkdir /x')}; ${attempt('touch /y')}`;
      const printed = await (await pod()).output(script, { security: { seccomp: { file: `${folder}/profile` } } });
      t.deepEqual(printed, ['denied', 'allowed']);
    },
    'seccomp',
  ),

  rule(
    "a container sees its own processes, or another's if it names that one",
    async (t, { pod }) => {
      const made = await pod();
      const target = await made.start(`echo up; ${IDLE}`);
      await made.untilPrinted(target, 'up');
      t.deepEqual(await made.output(`echo $$; ${SLEEPERS}`), ['1', '0']);
      t.deepEqual(await made.output(SLEEPERS, { pidNamespace: { target } }), ['1']);
    },
    'pidNamespaces',
  ),

  rule(
    "containers that share the pod's processes see each other, and leave none behind",
    async (t, { runtime, pod }) => {
      const made = await pod({ namespaces: { network: 'node', ipc: 'pod', pid: 'pod' } });
      const id = await made.start('sleep 3600 & echo up; wait');
      await made.untilPrinted(id, 'up');
      t.deepEqual(await made.output(SLEEPERS), ['1']);
      await runtime.stopContainer(id, 0);
      t.deepEqual(await made.output(SLEEPERS), ['0']);
    },
    'pidNamespaces',
  ),
];
