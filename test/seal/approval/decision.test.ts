import test from 'ava';
import { checkTakeover } from '../../../src/seal/admission.js';
import { pickGrants } from '../../../src/seal/approval/approval.js';
import { formatApproveCommand, matchesImage, selectApproval } from '../../../src/seal/approval/decision.js';
import { compileInputSchema } from '../../../src/seal/approval/input-schema.js';
import { task } from '../../support/kuscia.js';
import { approval, changed, read } from './requests.js';

const { request } = await read(changed());
const { request: other } = await read(changed(({ container }) => container.args.push('more')));
const forApp = { fingerprint: request.fingerprint, app: request.app, peers: ['bob'] };
const forOther = { fingerprint: other.fingerprint, app: other.app, peers: ['bob'] };
const forImages = { images: 'engine:*', peers: ['*'] };
const once = { podUid: 'uid-1', inputDigest: request.task.inputDigest };
const only = (op: string) => ({ properties: { op: { const: op } } });
const [NOW, LATER] = ['2025-06-01T00:00:00Z', '2025-06-02T00:00:00Z'];

/** The approval's name, or what falls short and the command that mends it. */
async function decide(approvals: Record<string, object>, asked = request): Promise<string> {
  const all = await Promise.all(Object.entries(approvals).map(([name, fields]) => approval(name, fields)));
  const selection = selectApproval(asked, all, {
    now: Date.parse(NOW),
    checkInput: ({ inputSchema }, input) => compileInputSchema(inputSchema)(input),
  });
  if (!('shortfalls' in selection)) return selection.approval.name;
  const { nearest, shortfalls } = selection;
  return [nearest?.name ?? 'none', ...shortfalls.map(({ cause }) => cause), formatApproveCommand('p', shortfalls)].join(
    '; ',
  );
}

const NONE = 'none; bob takes part; agent approve p --peer bob';
const DECISIONS: [what: string, approvals: Record<string, object>, expected: string][] = [
  ['no approval', {}, NONE],
  ["another app's", { a: forOther }, NONE],
  ["its app's", { a: forApp }, 'a'],
  ['another party', { a: { ...forApp, peers: ['carol'] } }, 'a; bob takes part; agent approve p --peer bob'],
  ['any party', { a: { ...forApp, peers: ['*'] } }, 'a'],
  ['before its expiry', { a: { ...forApp, expiresAt: LATER } }, 'a'],
  [
    'at its expiry',
    { a: { ...forApp, expiresAt: NOW } },
    `a; it expired at ${NOW}; bob takes part; agent approve p --peer bob`,
  ],
  ['once', { a: { ...forApp, once } }, 'a'],
  ['once, for another pod', { a: { ...forApp, once: { ...once, podUid: 'uid-2' } } }, NONE],
  [
    'once, for another input',
    { a: { ...forApp, once: { ...once, inputDigest: '0' } } },
    'a; the input is not the one that was approved; agent approve p',
  ],
  ['a schema that holds', { a: { ...forApp, inputSchema: only('psi') } }, 'a'],
  [
    'a schema that does not',
    { a: { ...forApp, inputSchema: only('sum') } },
    'a; the input does not satisfy its schema: input/op must be equal to constant; agent approve p',
  ],
  ['its images', { a: forImages }, 'a'],
  ['other images', { a: { ...forImages, images: 'other:*' } }, NONE],
  ['the app before images', { a: { ...forImages, approvedAt: NOW }, b: forApp }, 'b'],
  ['the pod before the app', { a: { ...forApp, approvedAt: NOW }, b: { ...forApp, once } }, 'b'],
  ['the newest', { a: forApp, b: { ...forApp, approvedAt: NOW } }, 'b'],
  ['an older one that covers it', { a: forApp, b: { ...forApp, approvedAt: NOW, peers: [] } }, 'a'],
];

for (const [what, approvals, expected] of DECISIONS)
  test(`decision: ${what}`, async (t) => t.is(await decide(approvals), expected));

test('the grants of two approvals do not add up', async (t) => {
  const { request: keyed } = await read(changed(({ template }) => (template.data.a = '{{.KUSCIA_DOMAIN_KEY_DATA}}')));
  const app = { fingerprint: keyed.fingerprint, app: keyed.app };
  t.is(
    await decide({ a: { ...app, peers: ['bob'] }, b: { ...app, allow: ['domain-key'] } }, keyed),
    "a; a template reads the domain's private key; agent approve p --allow domain-key",
  );
});

test("a schema holds for each of a pod's inputs, and fails a pod that has none", async (t) => {
  const approvals = { a: { ...forImages, inputSchema: only('psi') } };
  const two = changed(({ container }) => container.env.push({ name: 'INPUT_CONFIG', value: '{"op":"dump"}' }));
  t.regex(await decide(approvals, (await read(two)).request), /does not satisfy/);
  const none = changed(({ values }) => delete values.binaryData);
  t.regex(await decide(approvals, (await read(none)).request), /has no input/);
});

test("a pattern must match every container's image", async (t) => {
  const mixed = changed(({ spec }) => (spec.initContainers = [{ name: 'init', image: 'other:1' }]));
  t.is(await decide({ a: forImages }, (await read(mixed)).request), NONE);
});

test("a party's name reaches the suggested command only if it is a domain's ID", async (t) => {
  for (const party of ['bob --allow unconfined', '$(id)', '*']) {
    const asked = (await read(task({ name: 'psi', parties: [party, 'alice'] }))).request;
    t.is(await decide({}, asked), `none; "${party}" takes part, and is not a domain's ID; agent approve p`);
  }
});

test('patterns of images', (t) => {
  const digest = `@sha256:${'0'.repeat(64)}`;
  const cases: [string, string, boolean][] = [
    ['registry.example/team/*', 'registry.example/team/a/b:1', true],
    ['registry.example/team/*', `registry.example/team/a${digest}`, true],
    ['registry.example/team/*', 'registry.example/team2/a:1', false],
    ['registry.example/team/*', 'registryXexample/team/a:1', false],
    ['registry.example/team/*', 'other.example/registry.example/team/a:1', false],
    ['docker.io/library/alpine:*', 'alpine', true],
    ['alpine:3', `alpine:3${digest}`, false],
    ['alpine:*0', `alpine:3${digest}`, false],
    ['*', 'not a name', false],
  ];
  t.deepEqual(
    cases.map(([pattern, name]) => [pattern, name, matchesImage(pattern, name)]),
    cases,
  );
});

test('a pod that was changed passes only to an approval that grants as much, or that was given since it began', async (t) => {
  const grants = pickGrants(await approval('first', { ...forApp, read: ['data'] }));
  const before = { approval: { name: 'first' }, fingerprint: request.fingerprint, admittedAt: Date.parse(NOW), grants };
  const passes = async (name: string, fields: object) =>
    checkTakeover(await approval(name, fields), before as any).length === 0;
  t.false(await passes('b', { ...forOther, allow: ['messages'] }));
  t.false(await passes('b', { ...forImages, peers: ['bob'], approvedAt: LATER }));
  t.true(await passes('b', { ...forOther, approvedAt: LATER }));
  t.true(await passes('b', { ...forImages, peers: ['bob'], read: ['data'] }));
  t.true(await passes('b', forApp));
  t.true(await passes('first', forImages));
});

test('an input schema refuses what the app might read otherwise', (t) => {
  const check = compileInputSchema({ required: ['op'], ...only('psi') });
  t.is(check('{"op":"psi","note":"a:\\"b"}'), undefined);
  t.regex(check('{"op":"dump","op":"psi"}'), /repeats a key/);
  t.is(check('op: psi'), 'the input is not JSON');
  t.regex(compileInputSchema({ required: ['constructor'] })('{}'), /must have required property/);
  t.truthy(compileInputSchema({ $schema: 'http://json-schema.org/draft-07/schema#', items: [{ const: 1 }] })('[2]'));
  for (const schema of [{ requird: ['op'] }, { type: 'text' }, { $async: true }, { $ref: 'other.json' }, [], null, 'a'])
    t.throws(() => compileInputSchema(schema), { message: /not a valid JSON Schema/ });
});
