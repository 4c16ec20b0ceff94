import { join } from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import { loadConfig } from '../../src/config/config.js';
import { UsageError } from '../../src/errors/errors.js';
import { createDomainImagePolicy } from '../../src/kuscia/image-policy.js';
import { formatLevels } from '../../src/log/levels.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';

const LITE = 'mode: lite\ndomainID: alice\ndomainKeyData: a2V5\n';

function load(content, { flags = {}, env = {}, root = '/srv/k' } = {}) {
  const file = join(temporaryFolder({ 'kuscia.yaml': content }), 'kuscia.yaml');
  return loadConfig({ file, flags: { '--root-dir': root, ...flags }, env });
}

const policyOf = async (content, env = {}) =>
  createDomainImagePolicy((await load(LITE + content, { env })).domain.images);

test("a file with blanks and other modules' keys gives Kuscia's defaults, with no warning", async (t) => {
  const config = await load(`${LITE}logLevel: WARN
masterEndpoint: https://master:1080
runtime: runc
runk: {namespace: "", dnsServers: , kubeconfigFile: }
capacity:
  cpu: # 4
image:
  pullPolicy: ""
  registries: [{name: "", endpoint: "", username: "", password: ""}]
dataMesh: {dataProxyList: [{endpoint: x}]}
kusciaAPI: {HTTPPort: 8082}
someNewModule: {a: 1}
`);
  t.like(config, {
    cluster: { apiServer: 'http://apiserver.master.svc', namespace: 'alice' },
    runtime: { kind: 'containerd', containerd: '/srv/k/containerd/run/containerd.sock' },
    pods: { logs: { maxSize: 512 * 2 ** 20, maxFiles: 5, maxAge: 30 * 86_400_000 } },
    policy: { allowPrivileged: false, allowedHostPaths: ['/srv/k/var/storage'] },
    domain: {
      capacity: { pods: 500 },
      reserve: { cpu: 0.5, memory: 500 * 2 ** 20, bandwidth: 10 },
      images: { pull: 'any' },
    },
  });
  t.deepEqual([config.domain.warnings, config.policy.allowedHostNamespaces], [[], []]);
  t.is(formatLevels(config.log.level), '<root>=warn');
});

test('flags win over variables, those over the skiff section, and that over the rest', async (t) => {
  const content = `${LITE}runtime: runc\nagent: {node: {nodeName: a}, cert: {signingCertFile: a.crt, signingKeyFile: a.key}}
skiff: {runtime: {kind: process}, policy: {allowedHostPaths: [data]}}`;
  const config = await load(content, {
    flags: { '--node-name': 'b', '--kubeconfig': '/k' },
    env: { DOMAIN_CA_CERT_FILE: 'b.crt' },
  });
  t.like(config, {
    node: { name: 'b' },
    cluster: { kubeconfig: '/k', apiServer: undefined },
    runtime: { kind: 'process' },
    policy: { allowedHostPaths: ['/srv/k/data'] },
    domain: { identity: { caCertFile: '/srv/k/b.crt', caKeyFile: '/srv/k/a.key' } },
  });
});

test("the keys that Kuscia discards let one file idle Kuscia's node and run this one", async (t) => {
  const config = await load(`mode: Autonomy\ndomainID: alice\ncapacity: {pods: 0, cpu: 4}
agent: {capacity: {pods: 200}, node: {nodeName: second, keepNodeOnExit: yes}}`);
  t.like(config, {
    node: { name: 'second' },
    cluster: { kubeconfig: '/srv/k/etc/kubeconfig' },
    domain: { capacity: { pods: 200, cpu: 4 }, keepNodeOnExit: true },
  });
});

test("the flags for capacity win over Kuscia's keys, and another namespace is refused", async (t) => {
  const { domain } = await load(`${LITE}capacity: {pods: 0}`, {
    flags: { '--max-pods': '7', '--reserved': 'memory=0' },
  });
  t.like(domain, { capacity: { pods: 7 }, reserve: { memory: 0, bandwidth: 10 } });
  await t.throwsAsync(load(LITE, { flags: { '--namespace': 'bob' } }), { message: /domainID is the only namespace/ });
});

test('a node that is reused keeps its name', async (t) => {
  const root = temporaryFolder({ 'var/agent/node-name': 'first-host\n' });
  t.is((await load(`${LITE}agent: {node: {enableNodeReuse: true}}`, { root })).node.name, 'first-host');
});

test("runk's two sections are merged", async (t) => {
  const { forward, pods } = await load(`${LITE}runtime: runk\ncapacity: {cpu: 4, memory: 8Gi, storage: 1Ti}
runk: {namespace: tasks, kubeconfigFile: etc/backing, enableLogging: true, logDirectory: /logs, logMaxSize: 1Mi, logMaxFiles: 1}
logrotate: {maxFiles: 3}
agent:
  provider:
    k8s:
      labelsToAdd: {tier: 1}
      dns: {servers: [10.0.0.2]}
      affinitiesToAdd: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 5}]}}`);
  t.like(forward, {
    namespace: 'tasks',
    kubeconfig: '/srv/k/etc/backing',
    collectLogs: true,
    labels: { tier: '1' },
    dns: { policy: 'None', servers: ['10.0.0.2'] },
    affinity: { nodeAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 5 }] } },
  });
  t.like(pods.logs, { folder: '/logs/pods', maxSize: 2 ** 20, maxFiles: 3 });
});

test('text keeps its spelling, however it is saved', async (t) => {
  const content = `${LITE}image: {registries: [{endpoint: r.example, username: no, password: 0123}]}
agent: {plugins: [{name: env-import, config: {envList: [{envs: [{name: V, value: 1.10}]}]}}]}`;
  for (const saved of [
    content,
    `\ufeff---\r\n${content.replaceAll('\n', '\r\n')}\r\n---\r\n`,
    Buffer.from(`\ufeff${content}`, 'utf16le'),
  ]) {
    const { domain } = await load(saved);
    t.like(domain.images.registries[0].login, { username: 'no', password: '0123' });
    t.is(domain.plugins['env-import'].envList[0].envs[0].value, '1.10');
  }
});

test('likely misspellings and keys with no effect get a warning with their place', async (t) => {
  const { domain } = await load(`${LITE}loglevel: DEBUG
capactiy: {}
image: {registries: [{endpiont: x}]}
agent:
  framework: {syncFrequency: 1m}
  plugins: [{name: env_import}, {name: cert-issuance, config: {sparekeys: 1}}]`);
  t.deepEqual(
    domain.warnings.map((warning) => warning.replace(/^.*kuscia\.yaml:(\d+):\d+/, '$1')),
    [
      '4: loglevel is ignored; did you mean logLevel?',
      '5: capactiy is ignored; did you mean capacity?',
      '6: image.registries[0].endpiont is ignored; did you mean endpoint?',
      '8: agent.framework has no effect on this node',
      '9: agent.plugins[0] is ignored; did you mean env-import?',
      '9: agent.plugins[1].config.sparekeys is ignored; did you mean spareKeys?',
    ],
  );
});

for (const [content, message] of [
  ['mode: master\ndomainID: m', /:1:1: mode is master/],
  ['mode: lite\ndomainId: alice', /domainID is required\n.*:2:1: domainId is ignored; did you mean domainID/],
  ['mode: lite\ndomainID: master', /:2:1: domainID must be/],
  [`${LITE}runtime: docker`, /:4:1: runtime must be one of/],
  [`${LITE}capacity:\n  memory: 8GB`, /:5:3: capacity\.memory must be a quantity/],
  [`${LITE}runtime: runk\ncapacity: {cpu: 1}`, /capacity needs memory, storage/],
  [`${LITE}skiff: {nodes: {}}`, /skiff\.nodes is not a setting/],
] as const) {
  test(`refuses ${JSON.stringify(content.replace(LITE, ''))}`, async (t) => {
    await t.throwsAsync(load(content), { instanceOf: UsageError, message });
  });
}

test('any value under any key is read, or refused with its place', async (t) => {
  const folder = temporaryFolder();
  const paths =
    'image image.registries runk.dnsServers capacity.cpu agent agent.plugins agent.registry.allows agent.rootDir agent.provider.k8s.affinitiesToAdd kusciaAPI skiff logLevel';
  const property = fc.asyncProperty(fc.constantFrom(...paths.split(' ')), fc.jsonValue(), async (path, value) => {
    const tree = path.split('.').reduceRight((inner, name) => ({ [name]: inner }), value) as object;
    writeFiles(folder, { 'kuscia.yaml': JSON.stringify({ mode: 'lite', domainID: 'a', ...tree }) });
    await loadConfig({ file: join(folder, 'kuscia.yaml') }).catch((error) =>
      t.regex(error.message, /^\S+kuscia\.yaml:\d+:\d+: /),
    );
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test('short names move to the default registry, and its login goes nowhere else', async (t) => {
  const env = { REGISTRY_ENDPOINT: 'reg.example/sf/', REGISTRY_USERNAME: 'u', REGISTRY_PASSWORD: 'p' };
  const policy = await policyOf('image: {registries: [{endpoint: ""}]}', env);
  t.deepEqual(
    ['app:1', 'team/app:1', 'other.example/team/app:1'].map((name) => policy.resolve(name)),
    ['reg.example/sf/app:1', 'reg.example/sf/app:1', 'other.example/team/app:1'],
  );
  t.like(policy.findLogin('reg.example/sf/app:1'), { username: 'u', password: 'p' });
  for (const name of ['reg.example.org/sf/app:1', 'reg.example:5000/sf/app:1', 'sf/app:1'])
    t.is(policy.findLogin(name), undefined);
  t.is(policy.whyNotPull('other.example/team/app:1'), undefined);
});

test('the list of registries and the pull policy are enforced', async (t) => {
  const policy = await policyOf(
    `image:
  defaultRegistry: b
  registries:
    - {name: a, endpoint: r.example/a, username: a, password: p}
    - {name: b, endpoint: r.example/b, username: b, password: p}`,
    { REGISTRY_ENDPOINT: 'env.example' },
  );
  t.is(policy.resolve('app'), 'r.example/b/app');
  t.deepEqual(
    ['r.example/a/app', 'r.example/b/app'].map((name) => policy.findLogin(name).username),
    ['a', 'b'],
  );
  t.is(policy.whyNotPull('r.example/c/app'), undefined);
  t.regex(policy.whyNotPull('env.example/a/app'), /pulls only from r\.example; add/);
  t.regex((await policyOf('image: {pullPolicy: Local}')).whyNotPull('app'), /pullPolicy is local/);
});

test("an empty kuscia.yaml is refused, while an empty file of Skiff's own gives the defaults", async (t) => {
  for (const content of ['', '\uFEFF\r\n', '# mode: lite\n', '---\n', '{}']) {
    await t.throwsAsync(load(content), {
      instanceOf: UsageError,
      message: /kuscia\.yaml is empty; .* mode and domainID/,
    });
  }
  const file = join(temporaryFolder({ 'skiff.yaml': '' }), 'skiff.yaml');
  t.is((await loadConfig({ file })).domain, undefined);
});
