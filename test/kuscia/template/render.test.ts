import test from 'ava';
import fc from 'fast-check';
import { Budget } from '../../../src/kuscia/template/budget.js';
import { createRenderer } from '../../../src/kuscia/template/render.js';
import { TemplateError } from '../../../src/kuscia/template/syntax.js';

const VALUES = { A: 'abc', N: '12', U: '中<&> é', Z: '', J: '{"big":12345678901234567890,"l":[[1]]}' };
const rendering = (source, values = VALUES) =>
  createRenderer(new Map(Object.entries(values)), new Budget().open(''))('app.conf', Buffer.from(source));
const render = (source, values?) => rendering(source, values).content.toString();

// Each output is what Go's text/template gives.
for (const [source, output] of [
  ['a \n {{- .A -}} \t b {{/* gone */}}c{{- /* gone */ -}} d', 'aabcb cd'],
  ['à {{- 1}}', 'à1'],
  ['{{if .Z}}1{{else if eq .N "11" "12"}}2{{else}}3{{end}}', '2'],
  ['{{with .Z}}1{{else with .A}}{{.}}{{$.N}}{{end}}', 'abc12'],
  [
    '{{range $k, $v := .}}{{if eq $k "J"}}{{continue}}{{end}}{{if eq $k "U"}}{{break}}{{end}}{{$k}}={{$v}};{{end}}',
    'A=abc;N=12;',
  ],
  ['{{range 3}}{{.}}{{end}}{{range 0}}x{{else}}none{{end}}', '012none'],
  ['{{$x := 1}}{{if true}}{{$x = 2}}{{$x := 3}}{{end}}{{$x}}', '2'],
  ['{{define "t"}}<{{.}}>{{end}}{{template "t" .A}}{{template "t"}}{{block "b" 1}}{{$}}{{end}}', '<abc><<no value>>1'],
  ['{{or .Z .NOPE "fallback"}} {{and .A .Z 1}} {{not .Z}} {{or 1 (index .A 9)}}', 'fallback  true 1'],
  ['{{len .U}} {{index .A 1}} {{slice .U 0 3}} {{index . "A"}} {{len .}}', '9 98 中 abc 5'],
  ['{{lt .N "9"}} {{ge 2 2}} {{gt 1.5 2.5}} {{ne .A .A}} {{le "a" "b"}}', 'true true false false true'],
  ['{{print 1 2 "a" 3}}|{{println 1 "a"}}', '1 2a3|1 a\n'],
  ['{{html .U}} {{js .U}} {{urlquery .U}}', '中&lt;&amp;&gt; é 中\\u003C\\u0026\\u003E é %E4%B8%AD%3C%26%3E+%C3%A9'],
  ['{{.A | printf "%s:%s" .N | len}}', '6'],
  [
    '{{printf "%5s|%-4d|%03d|%#x|%X|%q|%c|%t|%.1s|%%" .A 7 -7 255 .A "\\a" 0x4e2d true .U}}',
    '  abc|7   |-07|0xff|616263|"\\a"|中|true|中|%',
  ],
  [
    '{{printf "%.2f %.0f %e %g %v %8.3f" 0.125 2.5 1234.5 1e-7 1234567.5 -1.0}}',
    '0.12 2 1.234500e+03 1e-07 1.2345675e+06   -1.000',
  ],
  ['{{printf "%[2]s %[1]s" "a" "b"}} {{printf "%*d" 3 1}}', 'b a   1'],
  ['{{printf "%d %s" .N}} {{printf "" 1}}', '%!d(string=12) %!s(MISSING) %!(EXTRA int=1)'],
  [
    '{{0x1F}} {{017}} {{1_000}} {{\'a\'}} {{1e3}} {{`a\\b`}} {{"\\u4e2d\\x41\\101}}"}}',
    '31 15 1000 97 1000 a\\b 中AA}}',
  ],
]) {
  test(`renders ${JSON.stringify(source)}`, (t) => {
    t.is(render(source), output);
  });
}

for (const [source, message] of [
  ['a\nb\n{{.J.big}}', /^app\.conf:3: a string has no field big; .*three braces/],
  ['\r\n{{.my-key}}', /^app\.conf:2: .*index \. "my-name"/],
  ['{{{ .A }}}', /:1: .*no spaces/],
  ['\n{{if .A}}\n', /:3: expected \{\{end\}\} for the action on line 2/],
  ['{{.A\n\n', /:1: unclosed action/],
  ['{{end}}', /nothing to close/],
  ['{{TASK_ID}}', /a variable is written \.TASK_ID/],
  ['{{if false}}{{$y}}{{end}}', /\$y is not defined/],
  ['{{break}}', /outside/],
  ['{{eq .N 12}}', /cannot compare string with int/],
  ['{{range .A}}{{end}}', /cannot range over a string/],
  ['{{template "none"}}', /"none" is not defined/],
  ['{{define "t"}}{{template "t"}}{{end}}{{template "t"}}', /more than 100 deep/],
  ['{{range 9000000000}}{{end}}', /limit of 1000000 steps/],
  ['{{$x := .A}}{{range 60}}{{$x = print $x $x}}{{end}}', /limit of 32 MiB/],
  ['{{range 99}}{{printf "%999999d" 1}}{{end}}', /limit of 1000000 steps/],
  ['{{$x := printf "%999999d" 1}}{{range 99}}{{$x}}{{end}}', /limit of 32 MiB/],
  [`{{${'('.repeat(5000)}1}}`, /nested more than 100 deep/],
  ['x'.repeat(2 ** 20 + 1), /limit of 1 MiB/],
] as const) {
  test(`refuses ${JSON.stringify(source.slice(0, 60))}`, (t) => {
    t.throws(() => render(source), { instanceOf: TemplateError, message });
  });
}

for (const [work, source, value] of [
  ['parsing JSON', '{{{.V[0]}}}', `[${'{},'.repeat(2e6)}1]`],
  ['writing JSON for a filter', '{{{.V.l[a=b]}}}', `{"l":[{"a":["${'<'.repeat(2e6)}"]}]}`],
  ['copying nested JSON', '{{{.V}}}', `${'['.repeat(99)}"${'x'.repeat(4e6)}"${']'.repeat(99)}`],
  ['escaping a variable', '{{len .V}}', '\x7f'.repeat(2e6)],
  ['an escaping function', '{{range 9}}{{len (urlquery $.V)}}{{end}}', '/'.repeat(1e6)],
]) {
  test(`${work} counts as work`, (t) => {
    t.throws(() => render(source, { V: value }), { instanceOf: TemplateError, message: /limit of 1000000 steps/ });
  });
}

test('a long integer keeps its digits, alone, in a filter and inside other JSON', (t) => {
  const V = '[{"id": -9007199254740993,"s":"\\" 9007199254740993"},0.12345678901234567890]';
  t.is(
    render('{{{.V[0].id}}} {{{.V[id=-9007199254740993]}}} {{{.V[1]}}}', { V }),
    '-9007199254740993 {"id":-9007199254740993,"s":"\\" 9007199254740993"} 0.12345678901234568',
  );
});

test('messages are short, and keep their place and cause', (t) => {
  const name = 'n'.repeat(100_000);
  t.regex(t.throws(() => render(`{{template "${name}"}}`)).message, /^app.conf:1: .{1,400} is not defined$/);
  t.regex(rendering(`{{{.${name}}}}`).doubts[0], /^app.conf:1: .{1,400} is not defined$/);
});

test('says what printed nothing, but not what was only tested', (t) => {
  const { doubts } = rendering('{{if .MAYBE}}{{end}}{{.Z}}\n{{.NOPE}}\n{{{.J.x}}}{{{.J.l[0][0]}}}{{{.J.big}}}');
  t.deepEqual(doubts, [
    'app.conf:2: {{.NOPE}} printed nothing: it is not defined',
    'app.conf:3: {{{.J.x}}} printed nothing: there is no field "x"',
    'app.conf:3: {{{.J.l[0][0]}}} printed nothing: "l[0][0]" is not a field with at most one [selector]',
  ]);
});

test('a query sees data only, and a variable that is null harms no other', (t) => {
  t.is(render('[{{{.J.constructor}}}{{{.J.l.length}}}]{{{.X}}}{{{.A}}}', { ...VALUES, X: 'null' }), '[]nullabc');
});

const runs = { seed: 1, numRuns: 500 };

test('any value between double quotes is JSON for that value', (t) => {
  const text = fc.oneof(fc.string({ unit: 'binary' }), fc.string({ unit: 'binary-ascii' }));
  fc.assert(
    fc.property(text, (V) => void t.is(JSON.parse(render('"{{.V}}"', { V })), V)),
    runs,
  );
});

test('a query gives back the JSON that it was given', (t) => {
  fc.assert(
    fc.property(fc.array(fc.jsonValue()), (value) => {
      const V = JSON.stringify(value);
      t.deepEqual(JSON.parse(render('{{{.V}}}', { V })), JSON.parse(V));
    }),
    runs,
  );
});

test('bytes outside tags pass unchanged, in any encoding', (t) => {
  const bytes = fc.uint8Array().filter((array) => !Buffer.from(array).includes('{{'));
  fc.assert(
    fc.property(bytes, (array) => void t.deepEqual(rendering(array).content, Buffer.from(array))),
    runs,
  );
});

test('any jumble of the grammar renders, or fails with its file and line', (t) => {
  const words = `{{ {{ }} }} {{- -}} {{{.J }}} . .A $ $x := = , | ( ) [ ] " ' \` \\ /* */ 1 -2 1e9 0x 中 "%*[9]d" "t"
    nil if else end range with define block template break printf index slice len eq lt or call kuscia`.split(/\s+/);
  const jumble = fc.array(fc.tuple(fc.constantFrom(...words), fc.constantFrom('', ' ', ' ', '\n')), { maxLength: 9 });
  fc.assert(
    fc.property(jumble, (parts) => {
      try {
        render(`{{${parts.flat().join('')}}}`);
      } catch (error) {
        t.regex(String(error), /^TemplateError: app\.conf:\d+: /);
      }
    }),
    { seed: 1, numRuns: 5000 },
  );
});
