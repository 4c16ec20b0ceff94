import test from 'ava';
import { runProgram } from '../../src/host/children.js';
import { queryNative, runNative } from '../../src/host/native.js';
import { withFewDescriptors } from '../support/shortage.js';

const STARTS = {
  spawn: "once(spawn('true'), 'close')",
  runProgram: "runProgram('true', [], {})",
};

for (const [name, start] of Object.entries(STARTS)) {
  test(`${name} loses no descriptor, however few are free`, async (t) => {
    const printed = await withFewDescriptors(`
      import { once } from 'node:events';
      import { runProgram, spawn } from 'src/host/children.js';
      const start = async () => ${start};
      const countFree = () => (exhaust(), [held.length, release()][0]);
      await start();
      const [before, outcomes] = [countFree(), new Set()];
      for (let free = 0; free <= 16; free++) {
        exhaust();
        held.splice(0, free).forEach((fd) => closeSync(fd));
        outcomes.add(await start().then(() => 'ran', ({ code }) => code));
        release();
      }
      await new Promise(setImmediate);
      stdout.write(JSON.stringify({ lost: before - countFree(), outcomes: [...outcomes] }));`);
    t.deepEqual(JSON.parse(printed), { lost: 0, outcomes: ['EMFILE', 'ran'] });
  });
}

test('a program that does not read its input is judged by its exit', async (t) => {
  const input = Buffer.alloc(2 ** 22);
  t.like(await runProgram('echo', ['hi'], { input }), { error: undefined, stdout: Buffer.from('hi\n'), stderr: '' });
  t.like(await runProgram('sh', ['-c', 'echo no >&2; exit 3'], { input }), { exitCode: 3, stderr: 'no\n' });
});

test('a program that ignores SIGTERM, and whose child holds its output, still ends at its time limit', async (t) => {
  const { error } = await runProgram('sh', ['-c', 'trap "" TERM; while echo; do sleep 0.1; done & wait'], {
    timeoutMs: 200,
  });
  t.is(error.code, 'ETIMEDOUT');
});

test('a program is stopped when it prints too much, or when the caller gives up', async (t) => {
  t.is((await runProgram('yes', [])).error.message, 'printed more than 1 MiB');
  const controller = new AbortController();
  const running = runProgram('sleep', ['600'], { signal: controller.signal });
  controller.abort(new Error('stopping'));
  await t.throwsAsync(running, { message: 'stopping' });
});

test('a missing program has no exit code', async (t) => {
  t.like(await runProgram('no-such-program', []), { exitCode: null, error: { code: 'ENOENT' } });
});

test('any exit code but 0 fails a native command, unless the code is its answer', async (t) => {
  await t.throwsAsync(runNative(['sh', '-c', 'echo refused >&2; exit 1']), { message: 'refused' });
  await t.throwsAsync(runNative(['sh', '-c', 'exit 2']), { message: 'sh failed (exit code 2)' });
  t.is(await queryNative(['sh', '-c', 'exit 2']), 2);
  await t.throwsAsync(queryNative(['sh', '-c', 'echo broken >&2; exit 125']), { message: 'broken' });
});
