import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { formatAsText } from '../../src/log/console.js';
import { logToFile } from '../../src/log/file.js';
import { formatLevels, parseLevels } from '../../src/log/levels.js';
import { Logs } from '../../src/log/logs.js';
import { temporaryFolder } from '../support/folders.js';

function recorded(levels: string) {
  const logs = new Logs(parseLevels(levels));
  const lines: string[] = [];
  logs.addSink((line) => lines.push(line));
  return { logs, lines, take: () => lines.splice(0).map((line) => JSON.parse(line).msg) };
}

test('levels are read in any case and order, and have one canonical form', (t) => {
  t.is(formatLevels(parseLevels(' pods = DEBUG : Warning;api=critical;')), '<root>=warn;api=fatal;pods=debug');
  t.is(formatLevels(parseLevels('')), '<root>=info');
  for (const bad of ['pods', '=debug', 'info;pods=loud', 'pods=']) t.throws(() => parseLevels(bad));
});

test('a change of levels reaches loggers and their children that already exist', (t) => {
  const { logs, take } = recorded('warn');
  const loggers = { pod: logs.for('pods').child({ pod: 'a' }), probe: logs.for('pods.probes'), api: logs.for('api') };
  const heard = () => {
    for (const [name, logger] of Object.entries(loggers)) logger.debug(name);
    return take();
  };
  t.deepEqual(heard(), []);
  logs.setLevels(parseLevels('pods=debug'));
  t.deepEqual(heard(), ['pod', 'probe']);
  logs.setLevels(parseLevels('debug;pods.probes=error'));
  t.deepEqual(heard(), ['pod', 'api']);
  logs.setLevels(parseLevels('pods.probes=unspecified'));
  t.deepEqual(heard(), ['pod', 'probe', 'api']);
  logs.setLevels(new Map(), { reset: true });
  t.deepEqual(heard(), []);
});

test("on a terminal a record is one line, and others' text cannot steer it", (t) => {
  const { logs, lines } = recorded('info');
  logs.for('pods').warn({ pod: 'a\u009b' }, 'said \u001b[2J\nINFO forged');
  t.regex(
    formatAsText(lines[0], false),
    /^\d\d:\d\d:\d\d WARN {2}pods: said \\u001b\[2J\\nINFO forged pod="a\\u009b"\n$/,
  );
});

test('the log file is rotated by size, with whole records in order, and returns if deleted', (t) => {
  const { logs } = recorded('info');
  const folder = join(temporaryFolder(), 'logs');
  const close = logToFile(logs, join(folder, 'agent.log'), { maxBytes: 1000, maxFiles: 3 });
  t.teardown(close);
  for (let number = 0; number < 100; number++) logs.for('a').info(String(number));

  t.deepEqual(readdirSync(folder), ['agent.log', 'agent.log.1', 'agent.log.2']);
  const texts = readdirSync(folder).map((name) => readFileSync(join(folder, name), 'utf8'));
  t.true(texts.every((text) => text.length <= 1000));
  const records = texts.reverse().join('').trimEnd().split('\n');
  t.deepEqual(
    records.map((line) => Number(JSON.parse(line).msg)),
    records.map((_, index) => 100 - records.length + index),
  );

  rmSync(folder, { recursive: true });
  logs.for('a').info('again');
  t.regex(readFileSync(join(folder, 'agent.log'), 'utf8'), /again/);
});

test('a full disk is reported once, and stops nothing', (t) => {
  const { logs, take } = recorded('info');
  t.teardown(logToFile(logs, '/dev/full', { maxBytes: 1000, maxFiles: 2 }));
  logs.for('a').info('one');
  logs.for('a').info('two');
  t.regex(take().join('|'), /^one\|cannot write to \/dev\/full: ENOSPC[^|]*\|two$/);
});
