import test from 'ava';
import { runTool } from '../../src/deploy/program.js';

const options = { env: {}, timeoutMs: 60_000, signal: new AbortController().signal };

test("arguments are data, and the agent's own variables stay behind", async (t) => {
  process.env.SKIFF_TOKEN = 'secret';
  const printed = await runTool('sh', ['-c', 'printf "%s|%s" "$0" "$SKIFF_TOKEN"', '$(id); `id`'], options);
  t.is(printed.toString(), '$(id); `id`|');
});

test('a failure gives what the program said, without its arguments', async (t) => {
  await t.throwsAsync(runTool('sh', ['-c', 'echo no >&2; exit 3', 'secret'], options), { message: 'sh: no' });
  await t.throwsAsync(runTool('no-such-program', [], options), { message: /no-such-program is not installed/ });
});

test('a timeout also ends the helpers that hold its output open', async (t) => {
  await t.throwsAsync(runTool('sh', ['-c', 'sleep 1000 & wait'], { ...options, timeoutMs: 200 }), {
    message: 'sh took longer than 0.2 s',
  });
});
