import { chmodSync, existsSync, readdirSync, readFileSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { deflateSync } from 'node:zlib';
import FakeTimers from '@sinonjs/fake-timers';
import test from 'ava';
import { encryptSetting } from '../../../src/kuscia/domain-config.js';
import { configRender } from '../../../src/kuscia/plugins/config-render.js';
import { ConfigError } from '../../../src/pod-api/plugin.js';
import { temporaryFolder } from '../../support/folders.js';
import { task } from '../../support/kuscia.js';
import { draftsOf, newIdentity } from './drafts.js';

const identity = await newIdentity();
const LONG_SETTING = '值'.repeat(200);

function setUp(template, isGranted = true) {
  const { pod, configMaps } = task({ name: 'psi-7f3a', template });
  const values: any = configMaps[1];
  Object.assign(values.data, {
    Q: 'say "hi" now',
    E: 'say "hi"',
    NL: 'a\nb',
    U: '中<&>',
    L: '["x","y"]',
    O: '{"b":0,"a":"<","n":null,"h":[{"d":"a.b"}]}',
  });
  pod.spec.containers[0].env.push({ name: 'foo', value: '1' }, { name: 'TASK_ID', value: 'overridden' });
  const settings = {
    db: encryptSetting(identity.key, '{"host":"h1"}'),
    long: encryptSetting(identity.key, LONG_SETTING),
    plain: 'bm90IGVuY3J5cHRlZA==',
  };
  const all = [...configMaps, { metadata: { name: 'domain-config' }, data: settings }];
  const drafts = draftsOf(pod, all);
  const hostPath = temporaryFolder({ 'task.conf': template });
  drafts.draft.mounts.push({ volume: 'config-template', hostPath, subPath: 'task.conf', containerPath: '/c' });
  const plugin = configRender(identity);
  drafts.context.withheldSecrets = isGranted ? [] : ['domain-key', 'api-token'];
  const render = async () => {
    await plugin.amendContainer(drafts.draft, drafts.context);
    return readFileSync(drafts.draft.mounts[0].hostPath, 'utf8');
  };
  return { ...drafts, all, values, plugin, render };
}

for (const [template, output] of [
  ['{{.TASK_ID}} {{ .TASK_ID }}', 'psi-7f3a psi-7f3a'],
  ['"{{.TASK_INPUT_CONFIG}}"', '"{\\"op\\":\\"psi\\"}"'],
  ['{{{.TASK_INPUT_CONFIG}}}', '{"op":"psi"}'],
  ['{{{.TASK_INPUT_CONFIG.op}}}', 'psi'],
  ['{{.Q}} and {{{.Q}}}', 'say \\"hi\\" now and say "hi" now'],
  ['{{.E}}', 'say \\"hi\\"'],
  ['{{.NL}}', 'a\\nb'],
  ['{{.U}}', '中<&>'],
  ['[{{.NOPE}}] [{{{.NOPE.x}}}]', '[] []'],
  ['{{.FOO}}/{{.foo}}', '1/'],
  ['{{{.ALLOCATED_PORTS.ports[name=spu].port}}}', '20001'],
  ['{{{.ALLOCATED_PORTS.ports[port=20002].name}}}', 'node-manager'],
  ['{{{.ALLOCATED_PORTS.ports[0]}}}', '{"name":"spu","port":20001,"protocol":"GRPC","scope":"Cluster"}'],
  ['{{{.TASK_CLUSTER_DEFINE.parties[.TASK_CLUSTER_DEFINE.selfPartyIdx].name}}}', 'alice'],
  ['{{{.TASK_CLUSTER_DEFINE.parties[name=bob].services[portName=spu].endpoints[0]}}}', 'psi-7f3a-0-spu.bob.svc'],
  ['{{{.L[-1]}}}', 'y'],
  ['[{{{.L[2]}}}] [{{{.L[-2]}}}]', '[] []'],
  ['{{{.O.b}}}/{{{.O.n}}}/{{{.O.a}}}', '0//<'],
  ['{{{.O}}}', '{"a":"\\u003c","b":0,"h":[{"d":"a.b"}],"n":null}'],
  ['[{{{.O.h[d=a.b].d}}}]', '[]'],
  ['{"p":{{{.O.b}}}}', '{"p":0}'],
  ['{{{.db.host}}}', 'h1'],
  ['[{{ .db }}]', '[]'],
  ['{{if eq .KUSCIA_API_PROTOCOL "NOTLS"}}http{{else}}https{{end}}', 'https'],
  ['{{.long}}', LONG_SETTING],
  ['{{.KUSCIA_API_TOKEN}}', identity.token],
]) {
  test(`renders ${template}`, async (t) => {
    t.is(await setUp(template).render(), output);
  });
}

for (const [template, message] of [
  ['\n{{.O.b}}', /task\.conf:2: /],
  ['{{.my-key}}', /task\.conf:1: /],
  ['{{.plain}}', /plain in configmap "domain-config" is not encrypted/],
] as const) {
  test(`holds the container back for ${template.trim()}`, async (t) => {
    await t.throwsAsync(setUp(template).render, { instanceOf: ConfigError, message });
  });
}

for (const template of [
  '{{.KUSCIA_DOMAIN_KEY_DATA}}',
  '{{{.KUSCIA_DOMAIN_KEY_DATA}}}',
  '{{index . (print "KUSCIA_DOMAIN" "_KEY_DATA")}}',
  '{{range .}}{{.}}{{end}}',
  '{{printf "%v" $}}',
]) {
  test(`reading the domain's key by ${template} is reported, and gives nothing without a grant`, async (t) => {
    const { render, events } = setUp(template);
    t.true((await render()).includes(identity.keyData));
    t.like(events, [{ type: 'Warning', reason: 'DomainKeyRead' }]);
    t.false(JSON.stringify(events).includes(identity.keyData));
    t.false((await setUp(template, false).render()).includes(identity.keyData));
  });
}

test('a sound template raises no event, and an unknown name raises one', async (t) => {
  const [sound, unsound] = [setUp('{{.TASK_ID}}', false), setUp('{{.TASKID}}')];
  await Promise.all([sound.render(), unsound.render()]);
  t.deepEqual(sound.events, []);
  t.like(unsound.events, [{ message: 'task.conf:1: {{.TASKID}} printed nothing: it is not defined' }]);
});

test.serial('values that are missing are a passing fault at first, and a mistake later', async (t) => {
  const clock = FakeTimers.install({ toFake: ['Date'] });
  t.teardown(() => clock.uninstall());
  const { all, render } = setUp('x');
  all.splice(1, 1);
  t.false((await t.throwsAsync(render, { message: /"psi-7f3a-kuscia-gen-conf" not found/ })) instanceof ConfigError);
  clock.tick(10_000);
  await t.throwsAsync(render, { instanceOf: ConfigError });
});

test('a compressed value that is damaged or too large is refused', async (t) => {
  const { values, render } = setUp('x');
  values.binaryData.TASK_INPUT_CONFIG = 'AAAA';
  await t.throwsAsync(render, { instanceOf: ConfigError, message: /TASK_INPUT_CONFIG .* is not zlib/ });
  values.binaryData.TASK_INPUT_CONFIG = deflateSync(Buffer.alloc(17 << 20)).toString('base64');
  await t.throwsAsync(render, { instanceOf: ConfigError, message: /limit of 16 MiB/ });
});

test('all the mounts and containers of a pod share one budget, and a restart gives its share back', async (t) => {
  const { plugin, draft, context, values } = setUp('{{range 12}}{{$.BIG}}{{end}}');
  values.data.BIG = 'x'.repeat(2 ** 20);
  const start = (name, mounts) =>
    plugin.amendContainer(
      { ...draft, container: { name }, mounts: Array(mounts).fill(draft.mounts[0]), scratchFolder: temporaryFolder },
      context,
    );
  const overrun = { instanceOf: ConfigError, message: /the pod's output passes the limit of 32 MiB/ };
  await t.throwsAsync(start('a', 3), overrun);
  await start('a', 1);
  await start('b', 1);
  await t.throwsAsync(start('c', 1), overrun);
  for (let restarts = 0; restarts < 3; restarts++) await t.notThrowsAsync(start('a', 1));
});

test('a whole volume is rendered, with its modes and a place for the mounts inside it', async (t) => {
  const { plugin, draft, context } = setUp('');
  const hostPath = temporaryFolder({ '..data/sub/run.sh': '{{.TASK_ID}}' });
  chmodSync(join(hostPath, '..data/sub/run.sh'), 0o750);
  symlinkSync('..data/sub', join(hostPath, 'sub'));
  draft.mounts = [
    { volume: 'config-template', hostPath, containerPath: '/app/kuscia', readOnly: true },
    { hostPath: join(hostPath, 'sub/run.sh'), containerPath: '/app/kuscia/certs/ca.crt' },
  ];
  await plugin.amendContainer(draft, context);
  const rendered = draft.mounts[0].hostPath;
  t.deepEqual(readdirSync(rendered), ['certs', 'sub']);
  t.is(readFileSync(join(rendered, 'sub/run.sh'), 'utf8'), 'psi-7f3a');
  t.is(statSync(join(rendered, 'sub/run.sh')).mode & 0o777, 0o750);
  t.true(existsSync(join(rendered, 'certs/ca.crt')));
});

test('templates may not come from a volume that a workload can change', async (t) => {
  const { context, render } = setUp('x');
  context.pod.spec.volumes = [{ name: 'config-template', emptyDir: {} }];
  await t.throwsAsync(render, { instanceOf: ConfigError, message: /must be a configMap/ });
});

test("a forwarded pod's copy is rendered once, and the first container's variable wins", async (t) => {
  const { plugin, forwarded, context } = setUp('{{.TASK_ID}} {{.FOO}} {{.BAR}}');
  const env = ['foo', 'BAR'].map((name) => ({ name, value: '2' }));
  forwarded.pod.spec.containers.push({ name: 'second', env });
  await plugin.amendForwardedPod(forwarded, context);
  t.deepEqual(forwarded.configMaps.get('psi-7f3a-configtemplate').data, { 'task-config.conf': 'psi-7f3a 1 2' });
});
