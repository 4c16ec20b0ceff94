// What differs between an agent that may mount and give files away, and one that may not.
import { execFileSync } from 'node:child_process';
import {
  chmodSync,
  chownSync,
  existsSync,
  mkdirSync,
  readlinkSync,
  rmSync,
  statfsSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { readMounts } from '../../../src/host/mounts.js';
import { temporaryFolder } from '../../support/folders.js';
import { suite } from '../../support/suite.js';
import { benchOf, secretOf } from '../config/fixtures.js';
import { accessIn, pathIn, podWith, readIn } from './fixtures.js';

const test = suite('root');
const TMPFS = 0x01021994;
const USER = 4321;
const secret = { secret: { secretName: 's', defaultMode: 0o400 } };
const token = { projected: { sources: [{ serviceAccountToken: { path: 'k' } }] } };
const inMemory = { emptyDir: { medium: 'Memory', sizeLimit: '8Mi' } };
const held = {
  secrets: { s: secretOf({ k: 'v' }) },
  token: async () => ({ token: 't', expiresAt: Date.now() + 3600_000 }),
};
const mountsUnder = (root) => readMounts().filter(({ mountPoint }) => mountPoint.startsWith(root));

/** Runs `work` as a user without privileges, on a root folder of that user's. */
async function asUser(work) {
  const root = temporaryFolder();
  chownSync(root, USER, USER);
  process.setegid(USER);
  process.seteuid(USER);
  try {
    return await work(root);
  } finally {
    process.seteuid(0);
    process.setegid(0);
  }
}

test("all pods' secrets share one tmpfs, which goes with the last of them", async (t) => {
  const first = benchOf(t, podWith(secret), held);
  t.is(statfsSync(pathIn(await first.mountAt('/v'))).type, TMPFS);
  const second = benchOf(t, podWith(secret), held, { root: first.root });
  await second.sync();
  for (const { setup, setups } of [first, second]) {
    t.is(mountsUnder(first.root).length, 1);
    await setup.remove();
    await setups.close();
  }
  t.deepEqual(mountsUnder(first.root), []);
});

test('secrets and memory volumes come back after a reboot', async (t) => {
  for (const source of [secret, inMemory]) {
    const pod = podWith(source);
    const { root, sync } = benchOf(t, pod, held);
    await sync();
    execFileSync(
      'umount',
      mountsUnder(root).map(({ mountPoint }) => mountPoint),
    );
    const mount = await benchOf(t, pod, held, { root }).mountAt('/v');
    t.is(statfsSync(pathIn(mount)).type, TMPFS);
    t.is(existsSync(pathIn(mount, 'k')), source === secret);
  }
});

test('a memory volume has the least of its own size and its limits, and keeps its files for a later agent', async (t) => {
  for (const [memory, mebibytes] of [
    ['64Mi', 8],
    ['6Mi', 6],
  ]) {
    const pod = podWith(inMemory, {}, {}, { resources: { limits: { memory } } });
    const { root, mountAt } = benchOf(t, pod);
    const mount = await mountAt('/v');
    const { blocks, bsize } = statfsSync(pathIn(mount));
    t.is(blocks * bsize, mebibytes * 2 ** 20);
    writeFileSync(pathIn(mount, 'f'), 'kept');
    t.is(readIn(await benchOf(t, pod, {}, { root }).mountAt('/v'), 'f'), 'kept');
  }
});

for (const [source, securityContext, path, expected] of [
  [{ emptyDir: {} }, {}, '', '777 0 0'],
  [{ emptyDir: {} }, { fsGroup: 9 }, '', '2777 0 9'],
  [inMemory, { fsGroup: 9 }, '', '3777 0 9'],
  [secret, { fsGroup: 9 }, 'k', '440 0 9'],
  [token, {}, 'k', '644 0 0'],
  [token, { runAsUser: 7 }, 'k', '600 7 0'],
  [token, { runAsUser: 7, fsGroup: 9 }, 'k', '640 7 9'],
] as const) {
  test(`${Object.keys(source)[0]} with ${JSON.stringify(securityContext)} is ${expected}`, async (t) => {
    t.is(accessIn(await benchOf(t, podWith(source, {}, { securityContext }), held).mountAt('/v'), path), expected);
  });
}

test('a later agent leaves the mode that a container has given its volume', async (t) => {
  const claims = { c: { metadata: { name: 'pv' }, spec: { local: { path: temporaryFolder() } } } };
  for (const source of [{ emptyDir: {} }, inMemory, { persistentVolumeClaim: { claimName: 'c' } }]) {
    const pod = podWith(source, {}, { securityContext: { fsGroup: 9 } });
    const { root, mountAt } = benchOf(t, pod, { claims });
    chmodSync(pathIn(await mountAt('/v')), 0o700);
    t.is(accessIn(await benchOf(t, pod, { claims }, { root }).mountAt('/v')), '700 0 9');
  }
});

test('fsGroup reaches all of a local volume, and nothing that it links to', async (t) => {
  const top = temporaryFolder({ 'volume/a/file': '', outside: '' });
  const path = join(top, 'volume');
  chmodSync(join(path, 'a/file'), 0o600);
  symlinkSync('../outside', join(path, 'link'));
  const claims = { c: { metadata: { name: 'pv' }, spec: { local: { path } } } };
  const mountAs = (securityContext) =>
    benchOf(t, podWith({ persistentVolumeClaim: { claimName: 'c' } }, {}, { securityContext }), { claims }).mountAt(
      '/v',
    );
  const mount = await mountAs({ fsGroup: 9 });
  t.deepEqual(
    ['', 'a', 'a/file', 'link'].map((name) => accessIn(mount, name)),
    ['2775 0 9', '2775 0 9', '660 0 9', '644 0 0'],
  );

  chownSync(join(path, 'a/file'), 0, 0);
  await mountAs({ fsGroup: 9, fsGroupChangePolicy: 'OnRootMismatch' });
  t.is(accessIn(mount, 'a/file'), '660 0 0');
});

test.serial(
  'without root, secrets are in a private folder in memory, and open to the group that cannot own them',
  async (t) => {
    await asUser(async (root) => {
      const { mountAt, layout, events } = benchOf(
        t,
        podWith(secret, {}, { securityContext: { fsGroup: USER } }),
        held,
        {
          root,
        },
      );
      const mount = await mountAt('/v');
      const area = readlinkSync(join(layout.state, 'memory'));
      t.teardown(() => rmSync(area, { recursive: true, force: true }));
      t.is(statfsSync(pathIn(mount)).type, TMPFS);
      t.is(accessIn({ hostPath: area }), `700 ${USER} ${USER}`);
      t.is(accessIn(mount, 'k'), `444 ${USER} ${USER}`);
      t.like(events, [{ reason: 'NotEnforced' }]);
    });
  },
);

test.serial(
  "without root, a memory volume says that it has no size, and a stranger's folder is not used",
  async (t) => {
    const strangers = temporaryFolder();
    chmodSync(strangers, 0o777);
    await asUser(async (root) => {
      const { mountAt, layout, events } = benchOf(t, podWith(inMemory), {}, { root });
      mkdirSync(layout.state, { recursive: true });
      symlinkSync(strangers, join(layout.state, 'memory'));
      const { hostPath } = await mountAt('/v');
      const area = readlinkSync(join(layout.state, 'memory'));
      t.teardown(() => rmSync(area, { recursive: true, force: true }));
      t.false(hostPath.startsWith(strangers));
      t.like(events, [{ reason: 'NotEnforced' }]);
      t.regex(events[0].message, /"v" \(8Mi\) is not enforced/);
    });
  },
);
