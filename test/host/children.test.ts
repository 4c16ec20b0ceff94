import test from 'ava';
import { askProgram } from '../../src/host/children.js';
import { withFewDescriptors } from '../support/shortage.js';

const STARTS = {
  spawn: "once(spawn('true'), 'close')",
  askProgram: "askProgram('true', [], {})",
};

for (const [name, start] of Object.entries(STARTS)) {
  test(`${name} loses no descriptor, however few are free`, async (t) => {
    const printed = await withFewDescriptors(`
      import { once } from 'node:events';
      import { askProgram, spawn } from 'src/host/children.js';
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
  t.deepEqual(await askProgram('echo', ['hi'], { input }), { error: undefined, stdout: 'hi\n', stderr: '' });
  t.like(await askProgram('sh', ['-c', 'echo no >&2; exit 3'], { input }), { error: { code: 3 }, stderr: 'no\n' });
});

test('a program that ignores SIGTERM still ends at its time limit', async (t) => {
  const { error } = await askProgram('sh', ['-c', 'trap "" TERM; exec sleep 600'], { timeout: 200 });
  t.like(error, { killed: true, signal: 'SIGKILL' });
});
