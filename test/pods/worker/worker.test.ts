import test from 'ava';
import { Checkpoint } from '../../../src/pods/worker/checkpoint.js';
import { PodWorker } from '../../../src/pods/worker/worker.js';
import { temporaryFolder } from '../../support/folders.js';
import { backoff, recordOf, running } from './fixtures.js';

/** A worker whose runtime never answers, so that its pod is never gone. */
function stalledWorker() {
  const stall = () => new Promise(() => {});
  const deps = {
    runtime: { listSandboxes: stall, listContainers: stall },
    setups: { for: () => ({}) },
    node: () => ({ ip: '192.0.2.1' }),
    backoff,
  };
  const source = { record() {}, objectsFor: () => ({ close() {} }) };
  return new PodWorker(deps, source, new Checkpoint(temporaryFolder(), recordOf({ main: running() })));
}

test('an eviction ends when the worker is closed, before or after it was asked for', async (t) => {
  const [early, late] = [stalledWorker(), stalledWorker()];
  early.close();
  const evictions = Promise.all([early.evict('full'), late.evict('full')]);
  late.close();
  t.truthy(await Promise.race([evictions, new Promise(setImmediate)]));
  t.is(early.record.verdict, undefined);
});
