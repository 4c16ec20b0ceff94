import { chownSync, readdirSync, readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import type { ExecutionContext } from 'ava';
import { execa } from 'execa';
import { rememberImageSettings } from '../../src/agent/image-store.js';
import { prepareRoot } from '../../src/agent/root.js';
import { loadConfig } from '../../src/config/config.js';
import { createLayout } from '../../src/host/layout.js';
import { packageFile } from '../../src/host/package.js';
import { runCommand } from '../support/agent.js';
import { createAuthority } from '../support/certificates.js';
import { containerdNeeds, PAUSE_IMAGE, startContainerd } from '../support/containerd.js';
import { blobsOf, startFakeRegistry } from '../support/fake-registry.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, imageOf, openTestStore } from '../support/images.js';
import { suite } from '../support/suite.js';
import { treeOf } from '../support/trees.js';

const test = suite(...containerdNeeds, 'openssl');
const [first, second] = ['first', 'second'].map((content) => imageOf([[{ path: 'file', content }]]));

/** `agent image` on a new root folder, which is also the working folder. It must succeed, unless through `failing`. */
function node(t: ExecutionContext, files: Record<string, string | Buffer> = {}) {
  const root = temporaryFolder(files);
  const run = async (exitCode: number, words: string, input?: Buffer | string) => {
    const result = await runCommand(['image', ...words.split(' '), '--root-dir', root], { cwd: root, input });
    t.is(result.exitCode, exitCode, `${words}: ${String(result.stderr)}`);
    return String(exitCode === 0 ? result.stdout : result.stderr);
  };
  return { root, image: run.bind(undefined, 0), failing: run.bind(undefined, 1) };
}

test('images are loaded, listed, tagged, copied, saved and removed', async (t) => {
  const { root, image, failing } = node(t, {
    'tool.json': Buffer.from('\ufeff{"os":"linux","config":{"entrypoint":["/bin/tool"]}}\r\n', 'utf16le'),
  });
  t.is(await image(`load -i ${archiveFile({ 'team/app:v1': first })}`), `Loaded docker.io/team/app:v1 ${first.id}`);
  const newer = readFileSync(archiveFile({ 'team/app:v1': second }));
  t.regex(
    await failing('load', newer.subarray(0, 2000)),
    /^agent: cannot load the archive: it is damaged or cut short/,
  );
  t.is(await image('load', newer), `Loaded docker.io/team/app:v1 ${second.id}`);
  await image('builtin tool:1 -m tool.json');
  await image(`tag ${first.id.slice(7, 13)} reg.example/old:1`);

  const rows = (await image('list')).split('\n').map((line) => line.split(/ {2,}/));
  t.like(rows, [
    ['REPOSITORY', 'TAG', 'IMAGE ID', 'SIZE'],
    ['docker.io/library/tool', '1'],
    ['docker.io/team/app', 'v1', second.id.slice(7, 19), '2.0 KB'],
    ['reg.example/old', '1'],
  ]);
  await image('mount any team/app:v1 copy');
  t.deepEqual(treeOf(join(root, 'copy')), { file: 'second' });
  t.regex(await failing('save tool:1 -o tool.tar'), /is a builtin image/);
  t.regex(
    await failing('rm app:v1 reg.example/old:1'),
    /library\/app:v1 is not on this node; it has docker.io\/team\/app:v1/,
  );
  t.like(JSON.parse(await image(`ls --json --store ${root}/var/images`)), {
    length: 2,
    1: { config: { Entrypoint: ['/bin/tool'] } },
  });
});

test('a user with no privilege loads, copies and removes an image with sealed and foreign files', async (t) => {
  const entries = [
    { path: 'sealed/', mode: 0o555 },
    { path: 'sealed/shadow', mode: 0, uid: 42, content: 'x' },
  ];
  const archive = archiveFile({ app: imageOf([[...entries, { path: 'null', type: '3', device: [1, 3] }]]) });
  const root = temporaryFolder();
  chownSync(root, 1000, 1000);
  // The project, and Node.js itself, may be in a folder that this user cannot enter.
  const installed = temporaryFolder();
  await execa('cp', ['-rL', packageFile('dist'), packageFile('package.json'), process.execPath, installed]);
  await execa('chmod', ['-R', 'a+rX', installed]);
  for (const words of [`load ${archive}`, 'mount any app copy', 'rm app']) {
    const args = [join(installed, 'dist/agent.js'), 'image', ...words.split(' '), '--root-dir', root];
    await execa(join(installed, basename(process.execPath)), args, { cwd: root, uid: 1000, gid: 1000 });
  }
  t.deepEqual(treeOf(join(root, 'copy')), { sealed: '/', 'sealed/shadow': 'x' });
  t.deepEqual(
    ['layers', 'trash'].flatMap((name) => readdirSync(join(createLayout(root).images, name))),
    [],
  );
});

test("commands use the last agent's default registry, yet find what was loaded under a short name", async (t) => {
  const { host, exchanges } = await startFakeRegistry(
    t,
    blobsOf(first),
    ({ headers, response }) =>
      headers.authorization !== `Basic ${btoa('ada:p:w')}` &&
      response.writeHead(401, { 'www-authenticate': 'Basic' }).end(),
  );
  const { root, image } = node(t, { 'skiff.yaml': `images: {defaultRegistry: "${host}/sf"}` });
  prepareRoot(createLayout(root));
  rememberImageSettings(await loadConfig({ flags: { '--root-dir': root }, file: join(root, 'skiff.yaml') }));

  t.is(await image('pull team/app:1 --creds ada', 'p:w\n'), `Pulled ${host}/sf/app:1 ${first.id}`);
  t.is(exchanges[0].url.pathname, '/v2/sf/app/manifests/1');
  t.like(JSON.parse(await image('ls --json')), [{ kept: true }]);
  await image(`load ${archiveFile({ 'team/engine:v1': second })}`);
  t.is(await image('prune'), `Removed ${host}/sf/app:1`);
  t.is(await image('rm team/engine:v1'), 'Removed docker.io/team/engine:v1');
});

test('on a containerd node the commands act on containerd, and archives pass both ways', async (t) => {
  const ca = createAuthority();
  const registry = await startFakeRegistry(t, blobsOf(second), undefined, ca.issue('registry'));
  const containerd = await startContainerd();
  t.teardown(() => containerd.close());
  const { endpoint, hostsDir } = containerd;
  const registries = [
    { host: '127.0.0.1:1', mirrors: [`${registry.host}/cache`] },
    { host: registry.host, caFile: ca.certFile },
  ];
  const mirrored = '127.0.0.1:1/team/app:1';
  const settings = {
    images: { containerdHostsDir: hostsDir, registries },
  };
  const { root, image, failing } = node(t, { 'skiff.json': JSON.stringify(settings) });
  prepareRoot(createLayout(root));
  const flags = { '--root-dir': root, '--runtime': 'runc', '--containerd': endpoint };
  rememberImageSettings(await loadConfig({ flags, file: join(root, 'skiff.json') }));

  t.is(await image(`load -i ${archiveFile({ 'app:1': first })}`), `Loaded docker.io/library/app:1 ${first.id}`);
  await image('tag app:1 app:2');
  await image('rm app:1');
  t.is(await image(`pull ${mirrored}`), `Pulled ${mirrored} ${second.id}`);
  t.is(await image('prune'), `Removed ${mirrored}`);
  const tags = JSON.parse(await image('ls --json')).flatMap((each: { tags: string[] }) => each.tags);
  t.deepEqual(tags.sort(), ['docker.io/library/app:2', PAUSE_IMAGE]);
  t.regex(await failing('builtin tool'), /need --runtime process/);
  t.deepEqual(readdirSync(join(root, 'var/agent/images/layers')), []);

  await image('save app:2 -o from-ctr.tar');
  t.is(await image('load -i from-ctr.tar --runtime runp'), `Loaded docker.io/library/app:2 ${first.id}`);
  await (await openTestStore({ folder: createLayout(root).images })).tag('app:2', 'app:3');
  await image('save app:3 -o for-ctr.tar --runtime runp');
  const imported = await execa('ctr', ['-a', endpoint, 'images', 'import', join(root, 'for-ctr.tar')]);
  t.regex(imported.stdout, /docker.io\/library\/app:3\s.*(done|saved)/);
});
