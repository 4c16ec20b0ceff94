import { join } from 'node:path';
import test from 'ava';
import { execa } from 'execa';
import { Logs } from '../../src/log/logs.js';
import { runCommand } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';

const hostile = 'a\x1b]0;title\x07\x1b[8m\u009b2J\r\x7f\u202e\u200fz';
const CONTROL = /(?!\n)[\p{Cc}\p{Bidi_Control}]/u;

async function printed(code: string): Promise<string> {
  const module = JSON.stringify(new URL('../../src/cli/output.js', import.meta.url));
  const script = `import * as output from ${module}; const text = ${JSON.stringify(hostile)}; ${code}`;
  return (await execa(process.execPath, ['--input-type=module'], { input: script })).stdout;
}

test('JSON holds no control character, and means the same', async (t) => {
  const json = await printed('output.printJson({ [text]: text })');
  t.notRegex(json, CONTROL);
  t.deepEqual(JSON.parse(json), { [hostile]: hostile });
});

test("text keeps the command's own colours, and no other sequence", async (t) => {
  const paint = 'output.createPainter({ isTTY: true, hasColors: () => true })';
  t.is(
    await printed(`output.print(${paint}(['bold', 'red'], 'own') + text)`),
    '\x1b[1m\x1b[31mown\x1b[39m\x1b[22ma\\u001b]0;title\\u0007\\u001b[8m\\u009b2J\\u000d\\u007f\\u202e\\u200fz',
  );
});

test("a file's or an argument's control characters are spelled out", async (t) => {
  const folder = temporaryFolder({ 'skiff.yaml': JSON.stringify({ rootDir: `/${hostile}` }) });
  const check = await execa('dist/agent.js', ['config', 'check', '--config', join(folder, 'skiff.yaml')]);
  for (const output of [check.stdout, (await runCommand([hostile])).stderr]) {
    t.regex(String(output), /a\\u001b\]0;title/);
    t.notRegex(String(output), CONTROL);
  }
});

test('a log record holds no control character', (t) => {
  const logs = new Logs(new Map());
  let line = '';
  logs.addSink((record) => (line = record));
  logs.for('pods').warn(hostile);
  t.notRegex(line, CONTROL);
  t.is(JSON.parse(line).msg, hostile);
});
