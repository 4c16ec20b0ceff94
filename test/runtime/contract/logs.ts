import { existsSync, readdirSync, renameSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { waitFor } from '../../support/wait.js';
import { readRecords } from './pod.js';
import { LOG_ROTATION, rule } from './rule.js';

export const logs = [
  rule('output is logged as CRI lines, with long lines in parts', async (t, { pod }) => {
    const made = await pod();
    const before = Date.now();
    const id = await made.start(`echo out; echo err >&2; head -c 20000 /dev/zero | tr '\\0' x; echo`);
    await made.exit(id);
    const records = readRecords((await made.container(id)).logPath);
    t.true(records.every(({ time }) => time >= before - 1 && time <= Date.now()));
    t.like(
      records.filter(({ stream }) => stream === 'stderr'),
      [{ tag: 'F', text: 'err' }],
    );
    const out = records.filter(({ stream }) => stream === 'stdout');
    t.is(out.map(({ tag, text }) => (tag === 'F' ? `${text}\n` : text)).join(''), `out\n${'x'.repeat(20_000)}\n`);
  }),

  rule('with no log path the output is dropped', async (t, { pod }) => {
    const made = await pod();
    const id = await made.start('head -c 1000000 /dev/zero', { logPath: '' });
    t.like(await made.exit(id), { exitCode: 0 });
    t.deepEqual([(await made.container(id)).logPath, readdirSync(made.config.logDirectory)], ['', []]);
  }),

  rule('a running container can be made to open its log anew', async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.start('echo before; until [ -e /go ]; do sleep 0.05; done; echo after');
    await made.untilPrinted(id, 'before');
    const { logPath } = await made.container(id);
    renameSync(logPath, `${logPath}.old`);
    await runtime.reopenLog(id);
    t.true(existsSync(logPath));
    await runtime.run(id, ['touch', '/go'], 30).catch(() => {});
    await made.exit(id);
    t.deepEqual([readRecords(`${logPath}.old`).map(({ text }) => text), await made.lines(id)], [['before'], ['after']]);
    await t.throwsAsync(runtime.reopenLog(id), { code: 'WrongState' });
  }),

  rule('a full log is rotated, and the files that are kept have no gap', async (t, { runtime, pod }) => {
    const made = await pod();
    const id = await made.start('n=0; while :; do seq $((n + 1)) $((n + 500)); n=$((n + 500)); sleep 0.02; done');
    const folder = dirname((await made.container(id)).logPath);
    const everSeen = new Set<string>();
    await waitFor('the oldest file to be removed', () => {
      for (const name of readdirSync(folder)) everSeen.add(name);
      return everSeen.size > LOG_ROTATION.maxFiles + 1;
    });
    await runtime.stopContainer(id, 0);

    const [current = '', ...rotated] = await waitFor('the last rotation to end', () => {
      const names = readdirSync(folder).sort((a, b) => a.localeCompare(b, 'en', { numeric: true }));
      return names.length === LOG_ROTATION.maxFiles && names[0] === '0.log' && names;
    });
    for (const name of rotated) t.regex(name, /^0\.log\.\d{8}-\d{6}(\.\d+)?$/);
    const records = [...rotated, current].flatMap((name) => readRecords(join(folder, name)));
    // The kill may have cut the last line short.
    const numbers = records.slice(0, -1).map(({ text }) => Number(text));
    t.true(Number(numbers[0]) > 1);
    t.is(
      numbers.findIndex((number, index) => number !== Number(numbers[0]) + index),
      -1,
    );
  }),
];
