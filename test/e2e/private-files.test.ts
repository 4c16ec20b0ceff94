// What pods cannot see of the agent: the files that it was given, its state, and other pods' Secrets.
import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, mkdirSync, readFileSync, renameSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { TestAgent } from '../support/agent.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { serve } from '../support/pods.js';
import { suite } from '../support/suite.js';

const test = suite('root', 'proot');
/** A builtin image has a /tmp of its own, so these tests need a folder elsewhere. This one is the sandbox's. */
const VISIBLE = '/var/log';
const manifest = (kind, name, rest) => JSON.stringify({ apiVersion: 'v1', kind, metadata: { name }, ...rest });
const secret = (name) => manifest('Secret', name, { stringData: { key: 'PRIVATE' } });

/** An agent whose pod `p` has the machine's image. Every file that the agent is given holds the word PRIVATE. */
async function startNode(t, isolation, uid, spec = {}) {
  const [top, alias] = ['', '-alias'].map((end) => join(VISIBLE, `${isolation}-${t.title.length}${end}`));
  const output = temporaryFolder();
  const script = `echo > /out/up; until [ -e /out/go ]; do sleep 0.05; done; sh /out/go > /out/draft 2>&1; mv /out/draft /out/seen`;
  const pod = (name, container, more) =>
    manifest('Pod', name, { spec: { containers: [{ name: 'c', image: 'machine:1', ...container }], ...more } });
  writeFiles(top, {
    'etc/skiff.yaml': JSON.stringify({
      pods: { manifests: '../pods' },
      runtime: { isolation },
      images: {
        builtin: [{ name: 'machine:1' }],
        registries: [{ host: 'r', username: 'u', password: 'PRIVATE', keyFile: '../keys/registry.key' }],
      },
      deploy: { kubeconfig: 'kubeconfig' },
      git: { sshKey: '../keys/ssh' },
    }),
    'etc/kubeconfig': '# PRIVATE\nusers:\n- {name: other, user: {client-key: ../keys/client, tokenFile: token}}\n',
    'etc/public': 'public\n',
    ...Object.fromEntries(['registry.key', 'ssh', 'client', 'token'].map((name) => [`keys/${name}`, 'PRIVATE'])),
    'docker/config.json': '{"note": "PRIVATE"}',
    'elsewhere/linked.json': secret('linked'),
    'pods/secret.json': secret('s'),
    'pods/holder.json': pod(
      'holder',
      serve('touch /out/held', {
        volumeMounts: [
          { name: 's', mountPath: '/s' },
          { name: 'out', mountPath: '/out' },
        ],
      }),
      {
        volumes: [
          { name: 's', secret: { secretName: 's' } },
          { name: 'out', hostPath: { path: output } },
        ],
      },
    ),
    'pods/p.json': pod('p', serve(script, { volumeMounts: [{ name: 'out', mountPath: '/out' }] }), {
      volumes: [{ name: 'out', hostPath: { path: output } }],
      ...spec,
    }),
  });
  symlinkSync('../keys/token', join(top, 'etc/token'));
  symlinkSync('../elsewhere/linked.json', join(top, 'pods/linked.json'));
  chmodSync(output, 0o777);
  execFileSync('chown', ['-R', `${uid}:${uid}`, top]);
  mkdirSync(alias);
  execFileSync('mount', ['--bind', top, alias]);

  // The test's own /dev/shm, and the project where an ordinary user can reach it.
  const setUp = `mount -t tmpfs shm /dev/shm && touch /dev/shm/machines && exec setpriv --reuid ${uid} --regid ${uid} --clear-groups "$@"`;
  const agent = new TestAgent(['--config', join(top, 'etc/skiff.yaml')], {
    root: join(top, 'root'),
    env: { DOCKER_CONFIG: join(top, 'docker') },
    launcher: ['unshare', '--mount', 'sh', '-c', setUp, 'sh'],
  });
  t.teardown(() => agent.stop('SIGINT'));
  await agent.start();
  await agent.waitUntil('the pods to run', () => ['up', 'held'].every((name) => existsSync(join(output, name))));

  async function look(command) {
    writeFiles(output, { next: command });
    renameSync(join(output, 'next'), join(output, 'go'));
    await agent.waitUntil('the pod to look', () => existsSync(join(output, 'seen')));
    return readFileSync(join(output, 'seen'), 'utf8');
  }
  return { top, alias, look };
}

for (const [isolation, uid] of [
  ['namespaces', 0],
  ['userns', 1000],
  ['proot', 1000],
] as const) {
  test(`${isolation}: a builtin image has none of the agent's files, even after they are replaced`, async (t) => {
    const { top, alias, look } = await startNode(t, isolation, uid);
    for (const path of ['keys/token', 'docker/config.json']) {
      writeFiles(top, { draft: '{"note": "PRIVATE"}' });
      renameSync(join(top, 'draft'), join(top, path));
    }
    writeFiles(top, { 'pods/later.json': secret('later') });
    t.is(await look(`grep -Rls PRIVATE ${top} ${alias}; cat ${top}/etc/public`), 'public\n');
  });
}

test('a folder that had a file to hide stays read-only', async (t) => {
  const { top, look } = await startNode(t, 'namespaces', 0);
  t.regex(await look(`touch ${top}/etc/new`), /Read-only/);
});

test("without root, hostIPC shows the machine's shared memory but no other pod's Secret", async (t) => {
  const { look } = await startNode(t, 'userns', 1000, { hostIPC: true });
  t.is(await look('grep -Rls PRIVATE /dev/shm; ls /dev/shm/machines'), '/dev/shm/machines\n');
});
