import test from 'ava';
import { withFewDescriptors } from '../support/shortage.js';

test('a worker that cannot start for lack of descriptors fails its job, not the agent', async (t) => {
  const printed = await withFewDescriptors(`
    import { runInWorker } from 'src/images/install/worker.js';
    exhaust();
    stdout.write(await runInWorker({}, () => {}).catch(({ code }) => code));`);
  t.is(printed, 'EMFILE');
});
