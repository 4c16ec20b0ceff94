import { join } from 'node:path';
import test from 'ava';
import { audit, listFindings } from '../../../src/deploy/audit/audit.js';
import { DEFAULT_POLICY, readPolicy } from '../../../src/deploy/audit/policy.js';
import { readPath } from '../../../src/deploy/audit/sources.js';
import { runCommand } from '../../support/agent.js';
import { temporaryFolder } from '../../support/folders.js';

const amounts = { cpu: 1, memory: '64Mi' };
const sound = {
  name: 'main',
  image: 'registry.example:5000/app:1',
  resources: { requests: amounts, limits: amounts },
  readinessProbe: { tcpSocket: { port: 80 } },
  livenessProbe: { tcpSocket: { port: 80 } },
  securityContext: { runAsUser: 1000, readOnlyRootFilesystem: true },
};
const security = (fields: object) => ({ securityContext: { ...sound.securityContext, ...fields } });

function deployment(container = {}, pod = {}, name = 'web'): any {
  const spec = { containers: [{ ...sound, ...container }], ...pod };
  return {
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { name, namespace: 'shop' },
    spec: { template: { spec } },
  };
}

function failures(object: any, policy = DEFAULT_POLICY): string[] {
  const { results } = audit({ type: 'Path', name: '.', objects: [object] }, policy).auditData;
  return results
    .flatMap(listFindings)
    .flatMap(({ finding }) => (finding.success ? [] : [`${finding.severity} ${finding.id}`]));
}

const policyFile = (text: string) => join(temporaryFolder({ 'polaris.yaml': text }), 'polaris.yaml');

const cases: [title: string, container: object, pod: object, expected: string[]][] = [
  ['a sound workload', {}, {}, []],
  ['no limits', { resources: { requests: amounts } }, {}, ['warning cpuLimitsMissing', 'warning memoryLimitsMissing']],
  [
    'no requests',
    { resources: { limits: amounts } },
    {},
    ['warning cpuRequestsMissing', 'warning memoryRequestsMissing'],
  ],
  ['latest', { image: 'app:latest' }, {}, ['error tagNotSpecified']],
  ["a registry's port is no tag", { image: 'registry.example:5000/app' }, {}, ['error tagNotSpecified']],
  ['a digest', { image: `app:latest@sha256:${'0'.repeat(64)}` }, {}, []],
  [
    'no probes',
    { readinessProbe: null, livenessProbe: null },
    {},
    ['warning readinessProbeMissing', 'warning livenessProbeMissing'],
  ],
  ['a host port', { ports: [{ containerPort: 80, hostPort: 80 }] }, {}, ['warning hostPortSet']],
  [
    'host namespaces',
    {},
    { hostNetwork: true, hostIPC: true, hostPID: true },
    ['warning hostNetworkSet', 'error hostIPCSet', 'error hostPIDSet'],
  ],
  ['a writable root', security({ readOnlyRootFilesystem: false }), {}, ['warning notReadOnlyRootFileSystem']],
  ["the pod's user", security({ runAsUser: null }), { securityContext: { runAsNonRoot: true } }, []],
  [
    "root, over the pod's user",
    security({ runAsUser: 0 }),
    { securityContext: { runAsUser: 5 } },
    ['warning runAsRootAllowed'],
  ],
  [
    'privileges',
    security({ privileged: true, allowPrivilegeEscalation: true }),
    {},
    ['error privilegeEscalationAllowed', 'error runAsPrivileged'],
  ],
  ['a usual capability', security({ capabilities: { add: ['NET_BIND_SERVICE'] } }), {}, []],
  ['an unusual capability', security({ capabilities: { add: ['SYS_TIME'] } }), {}, ['warning insecureCapabilities']],
  [
    'a dangerous capability, spelt otherwise',
    security({ capabilities: { add: ['cap_sys_admin'] } }),
    {},
    ['warning insecureCapabilities', 'error dangerousCapabilities'],
  ],
  [
    'an init container needs no probes or resources',
    {},
    { initContainers: [{ name: 'init', image: 'app', ...security({}) }] },
    ['error tagNotSpecified'],
  ],
];

for (const [title, container, pod, expected] of cases) {
  test(`checks: ${title}`, (t) => t.deepEqual(failures(deployment(container, pod)), expected));
}

test('a CronJob needs no probes', (t) => {
  const { spec, metadata } = deployment({ readinessProbe: null, image: 'app' });
  const cronJob = { apiVersion: 'batch/v1', kind: 'CronJob', metadata, spec: { jobTemplate: { spec } } };
  t.deepEqual(failures(cronJob), ['error tagNotSpecified']);
});

test('what a built-in workload made is skipped only if that workload is there too', (t) => {
  const audited = (apiVersion: string, ...others: object[]) => {
    const ownerReferences = [{ apiVersion, kind: 'Deployment', name: 'web', controller: true }];
    const made = {
      ...deployment(),
      kind: 'ReplicaSet',
      metadata: { name: 'web-1', namespace: 'shop', ownerReferences },
    };
    const { results } = audit({ type: 'Path', name: '.', objects: [made, ...others] }, DEFAULT_POLICY).auditData;
    return results.map(({ name }) => name);
  };
  t.deepEqual(audited('apps/v1', deployment()), ['web']);
  t.deepEqual(audited('apps/v1'), ['web-1']);
  t.deepEqual(audited('apps/v1', deployment({}, {}, 'other')), ['web-1', 'other']);
  t.deepEqual(audited('example.com/v1', { ...deployment(), apiVersion: 'example.com/v1' }), ['web-1']);
});

test("a policy may say NakedPods and disallowExemptions, as one for Choerodon's agent does", (t) => {
  const policy = readPolicy(
    policyFile('{controllersToScan: [NakedPods], disallowExemptions: true, exemptions: [{rules: [hostPIDSet]}]}'),
  );
  const { metadata, spec } = deployment({}, { hostPID: true });
  t.deepEqual(failures({ apiVersion: 'v1', kind: 'Pod', metadata, ...spec.template }, policy), ['error hostPIDSet']);
});

test('a policy sets severities, kinds, and exemptions by the start of a name', (t) => {
  const policy = readPolicy(
    policyFile(`\uFEFFchecks: {hostPIDSet: Warning, pullPolicyNotAlways: danger}\r
controllersToScan: [Deployments]\r
exemptions: [{controllerNames: [dns], rules: [hostPIDSet]}, {namespace: other}]\r\n`),
  );
  const named = (name: string) => deployment({ image: 'app' }, { hostPID: true }, name);
  t.deepEqual(failures(named('web'), policy), ['warning hostPIDSet', 'error pullPolicyNotAlways']);
  t.deepEqual(failures(named('dns-cache'), policy), ['error pullPolicyNotAlways']);
  t.deepEqual(failures({ ...named('web'), kind: 'DaemonSet' }, policy), []);
});

test("a policy's mistakes are named with their place", (t) => {
  t.throws(() => readPolicy(policyFile('checks:\n  hostPidSet: error')), {
    message: /:2:3: checks.hostPidSet is not a check/,
  });
  t.throws(() => readPolicy(policyFile('exemption: []')), { message: /:1:1: exemption is not a known field/ });
});

test('the command reports for people and for programs, and its exit code follows --fail-on', async (t) => {
  const cwd = temporaryFolder({
    'apps/web.yaml': JSON.stringify(deployment({}, { hostNetwork: true })),
    'values.yaml': 'replicas: 2',
  });
  const [lenient, strict] = await Promise.all([
    runCommand(['audit', '.'], { cwd }),
    runCommand(['audit', '.', '--json', '--fail-on=warning'], { cwd }),
  ]);
  t.is(lenient.exitCode, 0);
  t.regex(
    String(lenient.stdout),
    /^Deployment shop\/web\n +warning +\(pod\) +hostNetworkSet .*\n\n1 workload: 0 errors, 1 warning, 16 passed$/,
  );
  t.is(strict.exitCode, 1);
  t.deepEqual(JSON.parse(String(strict.stdout)).summary, { successes: 16, warnings: 1, errors: 0 });
});

test('a file that cannot be read fails the audit, and the others are still reported', async (t) => {
  const cwd = temporaryFolder({
    'a.yaml': 'kind: [',
    'b.yaml': JSON.stringify(deployment({}, { containers: 'main' })),
    'c.yaml': JSON.stringify(deployment()),
  });
  const { exitCode, stdout, stderr } = await runCommand(['audit', '.'], { cwd });
  t.is(exitCode, 1);
  t.regex(String(stdout), /^1 workload: 0 errors/);
  t.regex(String(stderr), /a\.yaml:1:.*\nb\.yaml: the pod of Deployment web: containers must be Array/);
});

test('an empty file, or a workload whose type is misspelt, does not pass unseen', async (t) => {
  const problemsOf = async (object?: object) =>
    (await readPath(join(temporaryFolder({ 'a.yaml': JSON.stringify(object) ?? '' }), 'a.yaml'))).problems?.join();
  t.regex((await problemsOf()) ?? '', /holds no Kubernetes objects/);
  for (const slip of [{ kind: 'deployment' }, { apiVersion: 'extensions/v1beta1' }]) {
    t.regex((await problemsOf({ ...deployment(), ...slip })) ?? '', /"kind: Deployment" and "apiVersion: apps\/v1"/);
  }
  t.is(await problemsOf({ ...deployment(), apiVersion: 'example.com/v1' }), '');
});
