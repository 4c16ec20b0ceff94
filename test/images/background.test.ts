import { mkdirSync } from 'node:fs';
import FakeTimers from '@sinonjs/fake-timers';
import test, { type ExecutionContext } from 'ava';
import { bootId } from '../../src/host/processes.js';
import { Background } from '../../src/images/catalog/background.js';
import { Catalog } from '../../src/images/catalog/catalog.js';
import { StoreFolders } from '../../src/images/catalog/folders.js';
import { listUnsynced } from '../../src/images/catalog/upkeep.js';
import { temporaryFolder } from '../support/folders.js';
import { waitForValue } from '../support/wait.js';

/** A store whose first pull ended at second 0. */
async function afterOnePull(t: ExecutionContext) {
  const folders = new StoreFolders(temporaryFolder());
  for (const folder of folders.all) mkdirSync(folder, { recursive: true });
  const catalog = new Catalog(folders);
  const background = new Background(catalog, { warn: t.fail } as any);
  await catalog.update(({ layers }) => {
    layers.one = { unsynced: `${bootId()}/one` } as any;
  });
  const clock = FakeTimers.install({ toFake: ['setTimeout', 'clearTimeout', 'performance'] });
  t.teardown(() => clock.uninstall());
  await background.syncAfter(async () => {});
  return {
    wait: (seconds: number) => clock.tick(seconds * 1000),
    pull: (work: () => unknown) => background.syncAfter(async () => work()),
    secondOfSync: async () => {
      t.is(clock.countTimers(), 1);
      const second = clock.next() / 1000;
      clock.uninstall();
      await waitForValue(() => listUnsynced(catalog.read().records), []);
      return second;
    },
  };
}

test.serial('a pull is synced ten seconds after it', async (t) => {
  t.is(await (await afterOnePull(t)).secondOfSync(), 10);
});

test.serial("one pull's sync falls neither into the next pull nor straight after it", async (t) => {
  const { wait, pull, secondOfSync } = await afterOnePull(t);
  wait(5);
  await pull(() => wait(20));
  t.is(await secondOfSync(), 35);
});

test.serial('a pull that fails holds the sync back no longer than one that works', async (t) => {
  const { wait, pull, secondOfSync } = await afterOnePull(t);
  wait(5);
  await t.throwsAsync(pull(() => Promise.reject(new Error('no such image'))));
  t.is(await secondOfSync(), 15);
});

test.serial('a pull that never ends holds the sync back for a minute', async (t) => {
  const { pull, secondOfSync } = await afterOnePull(t);
  void pull(() => new Promise(() => {}));
  await pull(() => {});
  t.is(await secondOfSync(), 60);
});
