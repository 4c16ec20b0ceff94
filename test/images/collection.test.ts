import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { pino } from 'pino';
import { type CollectorOptions, ImageCollector } from '../../src/images/collection.js';
import type { ImageStore } from '../../src/images/store.js';
import { blobsOf, startFakeRegistry } from '../support/fake-registry.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, imageOf, openTestStore } from '../support/images.js';
import { suite } from '../support/suite.js';
import { waitForValue } from '../support/wait.js';

const test = suite('root');
/** With its archive, each takes a fifth of a disk of 5 MB. */
const images = Array.from({ length: 4 }, () => imageOf([[{ path: 'noise', content: randomBytes(500_000) }]]));
const idsIn = async (store: ImageStore) => (await store.list()).map(({ id }) => id);

function collectorOf(store: ImageStore, options: Partial<CollectorOptions>) {
  const defaults = { highPercent: 85, lowPercent: 80, minAgeMs: 120_000, inUse: async () => [], mayPull: () => true };
  return new ImageCollector({ images: store, log: pino({ enabled: false }), ...defaults, ...options });
}

test('on a full disk unused pulled images go until there is room, and never a loaded one', async (t) => {
  const folder = temporaryFolder();
  execFileSync('mount', ['-t', 'tmpfs', '-o', 'size=5000000', 'tmpfs', folder]);
  const store = await openTestStore({ folder });
  const { host } = await startFakeRegistry(t, blobsOf(...images));
  const [loaded, running, finished, spare] = images;
  await store.load(archiveFile({ loaded }));
  for (const { manifest } of [running, finished, spare]) await store.pull(`${host}/app@${manifest.digest}`);
  await store.lease(finished.id, 'container');
  const collector = collectorOf(store, {
    inUse: async () => [`${host}/app@${running.manifest.digest}`, ...(await store.inUse())],
  });

  const stop = new AbortController();
  const collecting = collector.run(stop.signal);
  await waitForValue(() => idsIn(store), [loaded.id, running.id, finished.id]);
  stop.abort();
  await collecting;
  await store.release('container');
  t.false(await collector.reclaim(() => false));
  t.deepEqual(await idsIn(store), [loaded.id, running.id]);
});

test('an image that has just been pulled is left for its pod', async (t) => {
  const store = await openTestStore();
  const collector = collectorOf(store, {});
  await collector.reclaim(() => false);
  await store.pull((await startFakeRegistry(t, blobsOf(images[0]))).name);
  await collector.reclaim(() => false);
  t.deepEqual(await idsIn(store), [images[0].id]);
});

test('an image that was pulled by hand with a login is left', async (t) => {
  const store = await openTestStore();
  const { host } = await startFakeRegistry(t, blobsOf(...images));
  const [fresh, known, plain] = images.map(({ manifest }) => `${host}/app@${manifest.digest}`);
  for (const name of [known, plain]) await store.pull(name);
  for (const name of [fresh, known]) await store.pull(name, { kept: true });
  await collectorOf(store, {}).reclaim(() => false);
  t.deepEqual(await idsIn(store), [images[1].id, images[0].id]);
});
