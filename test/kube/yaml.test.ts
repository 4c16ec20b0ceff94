import test from 'ava';
import fc from 'fast-check';
import { parse, stringify } from 'yaml';
import { UserError } from '../../src/errors/errors.js';
import { fieldName, parseYaml, parseYamlAsync } from '../../src/kube/yaml.js';

const values = (content) => parseYaml(content, 'f.yaml').map((document) => document.value);
const clean = 'a: é\nscript: |\n  one\n  two\n---\nb: 2\n';
const utf16 = (text) => Buffer.from(text, 'utf16le');

for (const [form, content] of Object.entries({
  'a byte order mark': Buffer.from(`\uFEFF${clean}`),
  'files with marks joined together': `\uFEFF${clean.replace('b:', '\uFEFFb:')}`,
  CRLF: clean.replaceAll('\n', '\r\n'),
  CR: clean.replaceAll('\n', '\r'),
  'UTF-16LE': utf16(`\uFEFF${clean}`),
  'UTF-16BE': utf16(`\uFEFF${clean}`).swap16(),
  'empty documents': `---\n# nothing\n---\n${clean}---\n`,
})) {
  test(`reads ${form} like a clean file`, (t) => {
    t.deepEqual(values(content), [{ a: 'é', script: 'one\ntwo\n' }, { b: 2 }]);
  });
}

test('scalars mean what they mean to kubectl', (t) => {
  t.deepEqual(values('[0644, 0o644, 0x10, -1_000, 1e3, .5, 0, yes, Off, ~, "yes"]'), [
    [420, 420, 16, -1000, 1000, 0.5, 0, true, false, null, 'yes'],
  ]);
  const texts = ['2024-01-02', '12:30', '.', 'e5', '1.2.3', '500m', '..'];
  t.deepEqual(values(`[${texts.join(', ')}]`), [texts]);
  t.deepEqual(values('on: 1\n80: 2'), [{ on: 1, 80: 2 }]);
});

test('keeps 64-bit integers exact on request', (t) => {
  t.deepEqual(parseYaml('[-9007199254740993, 7]', 'f', { bigIntegers: true })[0].value, [-9007199254740993n, 7]);
});

test('merges anchors', (t) => {
  t.deepEqual(values('a: &a {x: 1, z: 1}\nb: {<<: *a, z: 2}'), [{ a: { x: 1, z: 1 }, b: { x: 1, z: 2 } }]);
});

test('locates a field, or what encloses it', (t) => {
  const [, document] = parseYaml('a: 1\n---\nspec:\n  list:\n    - x: 1\n    - z: 2\n', 'f.yaml');
  t.is(document.locate(['spec', 'list', 1, 'z']), 'f.yaml:6:7');
  t.is(document.locate(['spec', 'list', 5, 'z']), 'f.yaml:4:3');
  t.is(fieldName(['spec', 'list', 1, 'z']), 'spec.list[1].z');
});

const laughs = Array.from({ length: 9 }, (_, n) => `k${n + 1}: &k${n + 1} [${`*k${n},`.repeat(9)}]`).join('\n');

for (const [fault, content, message] of [
  ['a tab', 'a:\n\tb: 1', /^f.yaml:2:1: a tab/],
  ['a repeated key', 'a: 1\na: 2', /^f.yaml:2:1: the key "a" is given twice/],
  ['another encoding', Buffer.from('a: 1\nb: caf\xe9', 'latin1'), /^f.yaml:2: is not UTF-8/],
  ['a file cut short', 'a: "hunter2', /^f.yaml:1:\d+: not valid YAML: Missing closing "quote$/],
  ['a Markdown fence', '```yaml\na: 1\n```', /^f.yaml:1:1: a Markdown fence/],
  ['a no-break space', 'a: 1\nb:\u00A02\nc: 3', /^f.yaml:2:1: .*no-break space/],
  ['a missing space', 'a: 1\nb:2\nc: 3', /^f.yaml:2:1: .*space after the colon/],
  ['a template', 'a: {{ name }}', /template/],
  ['aliases that multiply', `k0: &k0 [x]\n${laughs}`, /alias/],
  ['aliases of an empty list', `k0: &k0 []\n${laughs}`, /^f.yaml:\d+:\d+: aliases expand the file past/],
  ['aliases of a long text', `a: &a ${'x'.repeat(20_000)}\nb: [${'*a,'.repeat(900)}]`, /aliases expand/],
  ['merges that multiply', `k0: &k0 {}\n${laughs.replace(/\[.*\]/g, '{<<: $&}')}`, /aliases expand/],
  [
    'aliases that nest',
    `a: &a ${'['.repeat(150)}${']'.repeat(150)}\nb: ${'['.repeat(150)}*a${']'.repeat(150)}`,
    /^f.yaml:2:154: nested/,
  ],
  ['too many values', `a: &a [${'1,'.repeat(3000)}]\nb: [${'*a,'.repeat(70)}]`, /limit of 200000 values/],
  [
    'an alias with no anchor',
    'a: &a 1\n---\npassword: *a',
    /^f.yaml:3:11: an alias has no anchor before it; [^*]*\* needs/,
  ],
  ['UTF-16 with no mark', utf16('a: 1'), /^f.yaml:1: holds NUL bytes, as UTF-16 with no byte order mark/],
  ['an alias inside its own anchor', 'a: &a [*a]', /^f.yaml:1:8: the alias \*a is inside/],
  ['endless nesting', '['.repeat(4 << 20), /^f.yaml:1:201: nested deeper than the limit of 200 levels$/],
  ['endless indentation', `${'- '.repeat(201)}x`, /^f.yaml:1:401: nested deeper/],
  ['a huge file', '#'.repeat(5 << 20), /limit of 4 MiB/],
] as const) {
  test(`names ${fault}`, (t) => {
    t.throws(() => values(content), { instanceOf: UserError, message });
  });
}

test('reads nesting up to its limit', (t) => {
  const text = `${'['.repeat(200)}1${']'.repeat(200)}`;
  t.is(JSON.stringify(values(text)[0]), text);
});

test('reads any JSON as JSON does', (t) => {
  const sameValue = (value) => {
    const text = JSON.stringify([value]);
    t.is(JSON.stringify(values(text)[0]), text);
  };
  fc.assert(fc.property(fc.jsonValue(), sameValue), { seed: 1 });
});

test('an alias keeps the anchor that it followed, and is a copy', (t) => {
  const [value] = values('a: &x 1\nb: &b [*x]\nc: &x 2\nd: *b\ne: *x\n"<<": {__proto__: 1}') as any[];
  t.is(JSON.stringify(value), '{"a":1,"b":[1],"c":2,"d":[1],"e":2,"<<":{"__proto__":1}}');
  t.not(value.b, value.d);
});

test('expands aliases as the library does', (t) => {
  const sameValue = (shared, other) => {
    const text = stringify(
      { a: [shared], b: { other, again: shared }, c: shared },
      { defaultStringType: 'QUOTE_DOUBLE' },
    );
    t.is(JSON.stringify(values(text)[0]), JSON.stringify(parse(text)));
  };
  fc.assert(fc.property(fc.array(fc.jsonValue()), fc.jsonValue(), sameValue), { seed: 1 });
});

test('a large file is parsed off the event loop, with the same values, places and errors', async (t) => {
  const anchors = Array.from({ length: 5000 }, (_, n) => `- [&a${n} ${n}, *a${n}]\n`).join('');
  const text = `id: 9007199254740993\nlist:\n${anchors}`;
  let turns = 0;
  const counter = setInterval(() => (turns += 1), 1);
  const [document] = await parseYamlAsync(text, 'f.yaml', { bigIntegers: true });
  clearInterval(counter);
  t.true(turns > 5);
  t.deepEqual(document.value, { id: 9007199254740993n, list: Array.from({ length: 5000 }, (_, n) => [n, n]) });
  t.is(document.locate(['list', 4999, 1]), 'f.yaml:5002:17');
  await t.throwsAsync(parseYamlAsync(`${text}id: 1`, 'f.yaml'), {
    instanceOf: UserError,
    message: /^f.yaml:5003:1: the key/,
  });
});
