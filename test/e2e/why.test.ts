// Pods are broken in many ways, and both `agent why` and the pod's own status must name the true cause of each.
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { explainPod } from '../../src/cli/why/inquire.js';
import { createLayout } from '../../src/host/layout.js';
import { runCommand, TestAgent } from '../support/agent.js';
import { temporaryFolder, writeFiles } from '../support/folders.js';
import { archiveFile, busyboxImage, foreignProgram, imageOf } from '../support/images.js';
import { freePort } from '../support/ports.js';
import { startRegistry } from '../support/registry.js';
import { suite } from '../support/suite.js';
import { waitFor } from '../support/wait.js';

const test = suite('root', 'busybox', 'docker-registry', 'htpasswd');
const hosts = { LOCKED: '', OPEN: '', DEAD: '', OWNED: '', SERVED: '', PROBED: '' };
const registries = [];
let agent: TestAgent;
let folder: string;

const sh = (script: string, more = {}) => ({ command: ['sh', '-c', script], ...more });
const serve = (more = {}) => sh('trap "exit 1" TERM; sleep 999 & wait', more);
const probe = (script: string) => ({ exec: sh(script), periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1 });
const mounting = (volume: object) => [
  sh('true', { volumeMounts: [{ name: 'v', mountPath: '/v' }] }),
  { volumes: [{ name: 'v', ...volume }] },
];
const fromKey = (source: string, name: string, key: string) =>
  sh('true', { env: [{ name: 'A', valueFrom: { [source]: { name, key } } }] });

/** The pod's name, the cause, what is said, what its status says, and the container with the rest of the spec. */
const BREAKAGES: [string, string, RegExp, RegExp, object, object?][] = [
  ['locked', 'registry-login', /wants a login/, /wants a login/, { image: 'LOCKED/team/app:1' }],
  ['unknown-image', 'image-not-found', /has no such image/, /was not found/, { image: 'OPEN/nothing:1' }],
  ['offline', 'registry-unreachable', /agent image load/, /cannot reach/, { image: 'DEAD/nothing:1' }],
  ['foreign-image', 'wrong-processor', /linux\/s390x/, /linux\/s390x/, { image: 'OPEN/mainframe:1' }],
  [
    'misspelt',
    'image-misnamed',
    /has docker.io\/library\/box:1\./,
    /box:1/,
    { image: 'bx:1', imagePullPolicy: 'Never' },
  ],
  ['other-registry', 'image-misnamed', /has docker.io\/library\/box:1\./, /box:1/, { image: 'DEAD/box:1' }],
  [
    'absent',
    'image-absent',
    /may not be pulled/,
    /not on this node/,
    { image: 'elsewhere:1', imagePullPolicy: 'Never' },
  ],
  ['shouting', 'image-name-invalid', /lower case/, /InvalidImageName/, { image: 'Team/BOX::1' }],
  [
    'no-key',
    'missing-key',
    /ConfigMap default\/settings has no key colour/,
    /key colour/,
    fromKey('configMapKeyRef', 'settings', 'colour'),
  ],
  [
    'no-secret',
    'missing-object',
    /secret "vault" does not exist/,
    /"vault\\" not found/,
    fromKey('secretKeyRef', 'vault', 'a'),
  ],
  [
    'no-volume',
    'missing-object',
    /configmap "files" does not exist/,
    /files\\" not found/,
    ...mounting({ configMap: { name: 'files' } }),
  ],
  [
    'no-item',
    'missing-key',
    /key size/,
    /key: size/,
    ...mounting({ configMap: { name: 'settings', items: [{ key: 'size', path: 's' }] } }),
  ],
  [
    'no-path',
    'host-path',
    /\/no\/such is not a directory/,
    /not a directory/,
    ...mounting({ hostPath: { path: '/no/such', type: 'Directory' } }),
  ],
  ['root', 'runs-as-root', /runAsUser/, /will run as root/, sh('true', { securityContext: { runAsNonRoot: true } })],
  ['privileged', 'policy', /allowPrivileged/, /allowPrivileged/, sh('true', { securityContext: { privileged: true } })],
  ['greedy', 'no-room', /too little cpu/, /OutOfcpu/, sh('true', { resources: { requests: { cpu: '9999' } } })],
  ['choosy', 'placement', /nodeSelector/, /NodeAffinity/, sh('true'), { nodeSelector: { gpu: 'yes' } }],
  ['typo', 'command-not-found', /"pyton"/, /pyton/, { command: ['pyton'] }],
  ['data-file', 'not-executable', /Permission denied/, /Permission denied/, { command: ['/etc/passwd'] }],
  [
    'foreign-program',
    'wrong-processor',
    /not built for this machine's processor/,
    /not built for/,
    { command: ['/foreign'] },
  ],
  ['no-bash', 'missing-interpreter', /interpreter \/bin\/nosuch is missing/, /nosuch/, { command: ['no-bash'] }],
  ['windows', 'crlf-script', /CR LF/, /CR LF/, { command: ['/bin/windows'] }],
  ['glibc', 'missing-loader', /loader \/lib\S*\/ld-\S+ is missing/, /loader/, { command: ['/bin/dynamic'] }],
  ['bare-script', 'no-shebang', /byte order mark comes before/, /byte order mark/, { command: ['/bin/marked'] }],
  [
    'read-only',
    'read-only-root',
    /readOnlyRootFilesystem[^]*emptyDir/,
    /"exitCode":1/,
    sh('touch /tmp/a', { securityContext: { readOnlyRootFilesystem: true } }),
  ],
  [
    'read-only-quiet',
    'exit-code',
    /Remedy +Check readOnlyRootFilesystem/,
    /"exitCode":1/,
    sh('touch /tmp/a 2>&- || { echo cannot start; false; }', { securityContext: { readOnlyRootFilesystem: true } }),
  ],
  [
    'read-only-map',
    'read-only-volume',
    /under \/v, where the volume v/,
    /"exitCode":1/,
    sh('touch /v/b', { volumeMounts: [{ name: 'v', mountPath: '/v' }] }),
    { volumes: [{ name: 'v', configMap: { name: 'settings' } }] },
  ],
  [
    'not-mine',
    'host-path-owner',
    /user 1000 \(runAsUser\), and the host path \/\S+ belongs to root/,
    /"exitCode":1/,
    sh('touch /v/b', { volumeMounts: [{ name: 'v', mountPath: '/v' }] }),
    { securityContext: { runAsUser: 1000 }, volumes: [{ name: 'v', hostPath: { path: 'OWNED' } }] },
  ],
  [
    'low',
    'low-port',
    /port 81: .* below 1024/,
    /"exitCode":1/,
    { command: ['httpd', '-f', '-p', '81'], securityContext: { runAsUser: 1000 } },
    { hostNetwork: true },
  ],
  [
    'second',
    'port-taken',
    /Port \d+ is held by pod default\/first/,
    /"exitCode":1/,
    sh('until nc 127.0.0.1 SERVED </dev/null 2>&-; do sleep 0.2; done; httpd -f -p SERVED'),
    { hostNetwork: true },
  ],
  [
    'wrong-port',
    'liveness-probe',
    /asks for port 1 .* listens on port \d+\./,
    /connection refused/,
    sh('httpd -f -p PROBED', { livenessProbe: { tcpSocket: { port: 1 }, periodSeconds: 1, failureThreshold: 4 } }),
  ],
  [
    'bug',
    'exit-code',
    /code 3\.\n +Output +no such table\n +Remedy +The fault is the program's own/,
    /"exitCode":3/,
    sh('echo no such table; exit 3'),
  ],
  ['illegal', 'signal', /SIGILL[^]*AVX2/, /"exitCode":132/, sh('sh -c "kill -ILL \\$\\$"; exit $?')],
  [
    'looping',
    'exit-code',
    /keeps restarting[^]*code 7[^]*waits \d[^]*oops/,
    /back-off \d.*ended with code 7/,
    sh('echo oops; exit 7'),
    { restartPolicy: 'Always' },
  ],
  ['hasty', 'exits-at-once', /restartPolicy/, /ended with code 0/, sh('true'), { restartPolicy: 'Always' }],
  [
    'hungry',
    'out-of-memory',
    /limit of 16Mi/,
    /limit of 16Mi/,
    { command: ['tail', '/dev/zero'], resources: { limits: { memory: '16Mi' } } },
  ],
  [
    'unready',
    'readiness-probe',
    /database is away/,
    /database is away/,
    serve({ readinessProbe: probe('echo database is away $RANDOM; false') }),
  ],
  [
    'stuck',
    'liveness-probe',
    /deadlock/,
    /"message":"Liveness probe failed: deadlock"/,
    serve({ livenessProbe: probe('echo deadlock; false') }),
  ],
  [
    'slow',
    'startup-probe',
    /still loading/,
    /still loading/,
    serve({ startupProbe: probe('echo still loading; false') }),
  ],
  [
    'hooked',
    'post-start-hook',
    /no licence/,
    /no licence/,
    serve({ lifecycle: { postStart: { exec: sh('echo no licence >&2; false') } } }),
  ],
  [
    'bad-init',
    'exit-code',
    /prepare: The program exited with code 4/,
    /"exitCode":4/,
    sh('true'),
    { initContainers: [{ name: 'prepare', image: 'box:1', ...sh('exit 4') }] },
  ],
  [
    'long-init',
    'init-running',
    /waiting for a peer/,
    /incomplete status: \[prepare\]/,
    sh('true'),
    { initContainers: [{ name: 'prepare', image: 'box:1', ...sh('echo waiting for a peer; sleep 999') }] },
  ],
  ['late', 'deadline', /activeDeadlineSeconds/, /DeadlineExceeded/, serve(), { activeDeadlineSeconds: 1 }],
  [
    'hoarder',
    'storage-limit',
    /limit on storage/,
    /exceeds the total limit/,
    sh('head -c 4000000 /dev/urandom > /tmp/hoard; sleep 999', {
      resources: { limits: { 'ephemeral-storage': '1Mi' } },
    }),
  ],
];

function manifest(name: string, container: object, spec = {}) {
  const containers = [{ name: 'main', image: 'box:1', ...container }];
  const whole = { restartPolicy: 'Never', terminationGracePeriodSeconds: 1, containers, ...spec };
  const text = JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { name }, spec: whole });
  return text.replace(/LOCKED|OPEN|DEAD|OWNED|SERVED|PROBED/g, (word) => hosts[word]);
}

const viewOf = async (name: string) =>
  (await agent.control.json<any[]>('/pods')).find(({ pod }) => pod.metadata.name === name);
const why = async (name: string) => JSON.parse((await agent.cli('why', name, '--json')).stdout);
const causesIn = ({ findings }) => findings.map(({ cause }) => cause);

test.before(async () => {
  const [locked, open] = await Promise.all([
    startRegistry({ login: { username: 'a', password: 'b' } }),
    startRegistry(),
  ]);
  registries.push(locked, open);
  Object.assign(hosts, { LOCKED: locked.host, OPEN: open.host, DEAD: `127.0.0.1:${await freePort()}` });
  Object.assign(hosts, { OWNED: temporaryFolder(), SERVED: await freePort(), PROBED: await freePort() });
  await open.push('mainframe:1', imageOf([[{ path: 'a' }]], {}, 's390x'));
  folder = temporaryFolder({
    'settings.json': JSON.stringify({
      apiVersion: 'v1',
      kind: 'ConfigMap',
      metadata: { name: 'settings' },
      data: { a: 'b' },
    }),
    'first.json': manifest('first', sh('httpd -f -p SERVED'), { hostNetwork: true }),
    'fine.json': manifest('fine', serve(), { hostNetwork: true }),
    'own-words.json': manifest(
      'own-words',
      sh('echo mine > /dev/termination-log; trap "exit 1" TERM; sleep 999 & wait', {
        livenessProbe: probe('test ! -s /dev/termination-log || { echo wedged; false; }'),
      }),
    ),
    ...Object.fromEntries(
      BREAKAGES.map(([name, , , , container, spec]) => [`${name}.json`, manifest(name, container, spec)]),
    ),
  });
  agent = new TestAgent(['--manifests', folder]);
  const programs = {
    foreign: foreignProgram,
    'bin/no-bash': '#! /bin/nosuch -e\n',
    'bin/windows': '#!/bin/sh\r\ntrue\r\n',
    'bin/marked': '\uFEFF#!/bin/sh\n',
    'bin/dynamic': readFileSync('/bin/true'),
  };
  const image = busyboxImage(
    {},
    Object.entries(programs).map(([path, content]) => ({ path, content, mode: 0o755 })),
  );
  await agent.cli('image', 'load', '-i', archiveFile({ 'box:1': image }));
  await agent.start();
});

test.after.always(() => Promise.all([agent?.stop(), ...registries.map((registry) => registry.close())]));

for (const [name, cause, said, inStatus] of BREAKAGES) {
  test.serial(`${name}: ${cause}`, async (t) => {
    await waitFor(
      `the cause of ${name}`,
      async () => {
        const view = await viewOf(name);
        const status = JSON.stringify(view.status);
        const { findings } = await explainPod(createLayout(agent.root), { name });
        if (findings[0]?.cause === cause && inStatus.test(status)) return true;
        throw new Error(`${JSON.stringify(findings)} from ${status}`);
      },
      { everyMs: 200 },
    );
    // A crash loop is in its back-off nearly all the time, but not all.
    const answer = await waitFor(`${said} to be said`, async () => {
      const { stdout, exitCode } = await agent.cli('why', name);
      if (!said.test(stdout)) throw new Error(stdout);
      return { stdout, exitCode };
    });
    t.is(answer.exitCode, 0);
    t.regex(answer.stdout, /\n {2}Remedy +\S/);
  });
}

test.serial('a healthy pod has no findings, and a timeline of its start', async (t) => {
  const answer = await why('fine');
  t.like(answer, { summary: 'Pod default/fine is running and ready.', ready: true, findings: [] });
  t.deepEqual(
    answer.timeline.map(({ step }) => step),
    [
      'seen',
      'admitted',
      'sandbox ready',
      'image of main present',
      'container main created',
      'container main started',
      'ready',
    ],
  );
});

test.serial("a stuck pod's timeline ends with the wait", async (t) => {
  const [before, last] = (await why('no-key')).timeline.slice(-2);
  t.deepEqual([before.step, last.step], ['image of main present', 'waiting, until now']);
});

test.serial("a termination message stays the container's own, and the cause goes to the Ready condition", async (t) => {
  await waitFor('its end', async () => (await viewOf('own-words')).status.phase === 'Failed');
  const { status } = await viewOf('own-words');
  t.is(status.containerStatuses[0].state.terminated.message, 'mine\n');
  t.is(status.conditions.find(({ type }) => type === 'Ready').message, 'main: Liveness probe failed: wedged');
  t.is((await viewOf('bug')).status.containerStatuses[0].state.terminated.message, undefined);
});

test.serial('a pod that is not here is an error that says what is', async (t) => {
  const { exitCode, stderr } = await agent.cli('why', 'nobody');
  t.is(exitCode, 1);
  t.regex(stderr, /no pod nobody; it has /);
});

test.serial('finished and deleted pods are explained with the agent stopped, and after its restart', async (t) => {
  writeFiles(folder, { 'keyed.json': manifest('keyed', sh('exit 5', { env: [{ name: 'KEY', value: 'hunter2' }] })) });
  await waitFor('keyed to fail', async () => (await viewOf('keyed')).status.phase === 'Failed');
  const deleted = ['locked', 'hungry', 'fine', 'keyed', 'not-mine'];
  for (const name of deleted) rmSync(join(folder, `${name}.json`));
  await waitFor('them to go', async () => (await Promise.all(deleted.map(viewOf))).every((view) => !view));

  const check = async () => {
    const [locked, hungry, fine, stuck] = await Promise.all(['locked', 'hungry', 'fine', 'stuck'].map(why));
    t.deepEqual([locked, hungry, fine, stuck].map(causesIn), [
      ['registry-login'],
      ['out-of-memory'],
      [],
      ['liveness-probe'],
    ]);
    t.deepEqual(causesIn(await why('not-mine')), ['host-path-owner']);
    t.regex(locked.summary, /was deleted before it started/);
    t.regex(hungry.summary, /failed, and was deleted/);
    t.regex(fine.summary, /was deleted while it ran/);
    t.deepEqual(
      stuck.timeline.map(({ step }) => step),
      ['seen', 'container main started'],
    );
    return stuck.notes;
  };
  await agent.stop('SIGKILL');
  t.regex(String(await check()), /No agent is running/);
  await agent.start();
  t.deepEqual(await check(), []);

  const departed = join(agent.root, 'var/agent/departed.jsonl');
  t.regex(readFileSync(departed, 'utf8'), /keyed/);
  t.notRegex(readFileSync(departed, 'utf8'), /hunter2/);
  rmSync(departed);
  t.regex((await agent.cli('why', 'hungry')).stdout, /is gone, and only its output is left/);
});

test.serial('a pod that was played with no agent running is explained afterwards', async (t) => {
  const alone = new TestAgent();
  await alone.cli('image', 'builtin', 'box:1');
  await runCommand(['play', '-', '--root-dir', alone.root], { input: manifest('once', sh('echo bad input; exit 9')) });
  t.regex((await alone.cli('why', 'once')).stdout, /failed, and was deleted[^]*code 9[^]*bad input/);
});
