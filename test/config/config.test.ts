import { join, resolve } from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import { type ConfigSources, loadConfig } from '../../src/config/config.js';
import { findUsedRoot } from '../../src/config/default-root.js';
import { flags } from '../../src/config/flags.js';
import { duration, listenAddress } from '../../src/config/kinds.js';
import { sections } from '../../src/config/sections.js';
import { listSettings } from '../../src/config/setting.js';
import { UsageError } from '../../src/errors/errors.js';
import { temporaryFolder } from '../support/folders.js';

const place = { path: [], folder: '.' };
const fileOf = (content: string | Uint8Array) => join(temporaryFolder({ 'skiff.yaml': content }), 'skiff.yaml');

test('a flag wins over a variable, that over the file, and that over the default', async (t) => {
  const config = await loadConfig({
    flags: { '--node-name': 'Flag' },
    env: { SKIFF_NODE_NAME: 'variable', SKIFF_NAMESPACE: 'variable', SKIFF_RUNTIME: '' },
    file: fileOf('node: {name: file}\ncluster: {namespace: file}\nruntime: {kind: RunC}'),
  });
  t.like(config, {
    node: { name: 'flag' },
    cluster: { namespace: 'variable' },
    runtime: { kind: 'containerd', isolation: 'auto' },
    pods: { restartBackoff: { initial: 10_000, max: 300_000 }, logs: { maxSize: 10 * 2 ** 20 } },
  });
});

test("a file's paths start at its folder, and a flag's at the working folder", async (t) => {
  const file = fileOf('rootDir: state\npolicy: {allowedHostPaths: [data, /srv]}');
  const config = await loadConfig({ env: { SKIFF_CONFIG: file }, flags: { '--manifests': 'pods' } });
  t.is(config.rootDir, resolve(file, '../state'));
  t.deepEqual(config.policy.allowedHostPaths, [resolve(file, '../data'), '/srv']);
  t.is(config.pods.manifests, resolve('pods'));
});

test('an empty --config is refused, and an empty variable counts as unset', async (t) => {
  await t.throwsAsync(loadConfig({ file: '' }), { message: /--config is empty/ });
  t.is((await loadConfig({ env: { SKIFF_CONFIG: '' } })).file, undefined);
});

test("a command that is told nothing finds a domain's node, unless there is an ordinary one", (t) => {
  const [used, domain] = [1, 2].map(() => temporaryFolder({ 'var/agent/format': '1' }));
  const [unused, kusciaAlone] = [temporaryFolder(), temporaryFolder({ 'var/storage/data': '' })];
  t.is(findUsedRoot(unused, domain), domain);
  t.is(findUsedRoot(used, domain), used);
  t.is(findUsedRoot(unused, kusciaAlone), unused);
});

const CLEAN = 'node:\n  name: a\npolicy:\n  allowPrivileged: yes\n';
for (const [form, content] of Object.entries({
  'a byte order mark and CRLF': `\uFEFF${CLEAN.replaceAll('\n', '\r\n')}`,
  'UTF-16': Buffer.from(`\uFEFF${CLEAN}`, 'utf16le'),
  'empty documents and sections': `---\n# note\n---\n${CLEAN}pods:\nlog:\n  file:\n---\n`,
  JSON: '{"$schema": "skiff.schema.json", "node": {"name": "a"}, "policy": {"allowPrivileged": "true"}}',
})) {
  test(`a file with ${form} works like a clean one`, async (t) => {
    t.like(await loadConfig({ file: fileOf(content) }), { node: { name: 'a' }, policy: { allowPrivileged: true } });
  });
}

const faults: [ConfigSources | string, RegExp][] = [
  ['node:\n  Name: a', /skiff\.yaml:2:3: node\.Name is not a setting; did you mean name\?$/],
  ['constructor: 1', /:1:1: constructor is not a setting; those here are rootDir, /],
  ['pods:\n  logs:\n    maxAge: 7', /:3:5: pods\.logs\.maxAge must be a duration with its unit/],
  ['cluster: {namespace: 0123}', /cluster\.namespace must be text; put it in quotes/],
  ['devices:\n- paths: [/dev/sgx]', /:2:3: devices\[0\]\.resource is required/],
  ['devices: [{resource: a.io/gpu, exclusivePaths: [/a], count: 2}]', /devices\[0\]\.count differs/],
  ['- a', /:1:1: the file must be a mapping/],
  ['node: {}\n---\nlog: {}', /:3:1: a second YAML document/],
  ['node:\n\tname: a', /:2:1: a tab/],
  [{ file: '/nowhere/skiff.yaml' }, /cannot read the configuration \/nowhere\/skiff\.yaml/],
  [{ flags: { '--port': '70000' } }, /^--port must be a whole number from 0 to 65535$/],
  [{ flags: { '--root-dir': '' } }, /^--root-dir must be a path$/],
  [{ flags: { '--cluster-dns': '10.0.0.1,dns' } }, /^--cluster-dns must be an IP address$/],
  [{ flags: { '--log-level': 'pods=loud' } }, /"loud" is not a level/],
  [{ env: { SKIFF_RUNTIME: 'docker' } }, /^SKIFF_RUNTIME must be one of process, containerd, kubernetes$/],
  [{ env: { HTTP_PROBE_PORT: 'http' } }, /^HTTP_PROBE_PORT must be/],
  [{ settings: { node: { name: 'a_b' } } }, /^node\.name must be a DNS name/],
];
for (const [given, message] of faults) {
  test(`the fault in ${JSON.stringify(given)} is named`, async (t) => {
    const sources = typeof given === 'string' ? { file: fileOf(given) } : given;
    await t.throwsAsync(loadConfig(sources), { instanceOf: UsageError, message });
  });
}

test('HTTP_PROBE_PORT listens on every address, unless a flag says otherwise', async (t) => {
  const env = { HTTP_PROBE_PORT: '3856' };
  t.deepEqual((await loadConfig({ env })).health.listen, { host: '0.0.0.0', port: 3856 });
  t.is((await loadConfig({ env, flags: { '--health-listen': 'off' } })).health.listen, 'off');
});

test('addresses and durations are read in each of their forms', (t) => {
  t.deepEqual(
    ['80', ':80', 'localhost:80', '[::1]:80'].map((word) => listenAddress.read(word, place).host),
    ['127.0.0.1', '0.0.0.0', 'localhost', '::1'],
  );
  t.deepEqual(
    ['0', '500ms', '1.5s', '1h30m', '7d'].map((word) => duration.read(word, place)),
    [0, 500, 1500, 5_400_000, 604_800_000],
  );
});

test('no two settings share a flag', (t) => {
  t.is(new Set(flags.map(({ name }) => name)).size, flags.length);
});

test('any value in any setting is either taken or refused by name', async (t) => {
  // A good value in `join` goes on to read the file that it names.
  const paths = listSettings(sections)
    .map(({ path }) => path)
    .filter(([section]) => section !== 'join');
  const property = fc.asyncProperty(fc.constantFrom(...paths), fc.jsonValue({ maxDepth: 2 }), async (path, value) => {
    const settings = path.reduceRight<unknown>((inner, name) => ({ [name]: inner }), value) as object;
    const error = await loadConfig({ settings }).then(
      () => undefined,
      (thrown) => thrown,
    );
    return error === undefined || (error instanceof UsageError && error.message.includes(path[0]));
  });
  await t.notThrowsAsync(fc.assert(property, { seed: 1, numRuns: 1000 }));
});
