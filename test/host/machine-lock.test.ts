import test from 'ava';
import { createLayout } from '../../src/host/layout.js';
import { MachineLock } from '../../src/host/machine-lock.js';
import { runCommand } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';
import { waitFor } from '../support/wait.js';

const forever = new AbortController().signal;

test('processes take turns, a wait can be given up, and a killed holder lets go', async (t) => {
  const root = temporaryFolder();
  const lock = new MachineLock(createLayout(root));
  const other = runCommand(['lock', 'run', '--root-dir', root, '--comment', 'backup', '--', 'cat']);
  const holder = await waitFor('a holder', async () => (await lock.report()).holder);
  t.like(holder, { worker: 'agent lock run', comment: 'backup', pid: other.pid });

  const impatient = new AbortController();
  const givenUp = lock.hold({ worker: 'impatient' }, impatient.signal, async () => t.fail());
  const waited = lock.hold({ worker: 'patient' }, forever, async () => (await lock.report()).holder?.worker);
  t.like((await lock.report()).waiting, [{ worker: 'impatient' }, { worker: 'patient' }]);
  impatient.abort(new Error('given up'));
  await t.throwsAsync(givenUp, { message: 'given up' });

  other.kill('SIGKILL');
  other.stdin?.end();
  t.is(await waited, 'patient');
  const { holder: last, waiting, history } = await lock.report();
  t.deepEqual([last, waiting, history.map(({ worker }) => worker)], [undefined, [], ['patient']]);
});

test('"agent lock run" exits as its command does, and is in the history', async (t) => {
  const root = temporaryFolder();
  t.is((await runCommand(['--root-dir', root, 'lock', 'run', '--', 'sh', '-c', 'exit 7'])).exitCode, 7);
  t.regex((await runCommand(['--root-dir', root, 'lock'])).stdout, /^Holder: none\n\nRELEASED.*\n.* agent lock run$/);
});
