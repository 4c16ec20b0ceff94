import test from 'ava';
import { pino } from 'pino';
import { imageCollectionModule } from '../../src/agent/modules/resources.js';
import { createDomainImagePolicy } from '../../src/kuscia/image-policy.js';
import { blobsOf, startFakeRegistry } from '../support/fake-registry.js';
import { imageOf, openTestStore } from '../support/images.js';

for (const [what, settings, isCollected] of [
  ['pulls from any registry', () => ({ pull: 'any' }), true],
  ['pulls from its registry', (endpoint) => ({ pull: 'listed', registries: [{ endpoint }] }), true],
  ['pulls only from others', () => ({ pull: 'listed', registries: [{ endpoint: 'reg.example' }] }), false],
  ['would look for it elsewhere', () => ({ pull: 'any', defaultEndpoint: 'reg.example/sf' }), false],
  ['never pulls', () => ({ pull: 'never' }), false],
] as const) {
  test(`a pulled image is ${isCollected ? 'collected' : 'left'} on a node that ${what}`, async (t) => {
    const images = await openTestStore();
    const { host } = await startFakeRegistry(t, blobsOf(imageOf([[{ path: 'file' }]])));
    await images.pull(`${host}/app:1`);
    const inputs = new Map<string, unknown>([
      ['mode', { imagePolicy: createDomainImagePolicy({ registries: [], ...settings(host) }) }],
      ['pods', { list: () => [] }],
      ['runtime', { images, listContainers: async () => [] }],
    ]);
    const { output } = await imageCollectionModule({
      config: { images: { collect: { highPercent: 100, lowPercent: 100, minAge: 0 } } },
      logs: { for: () => pino({ enabled: false }) },
      machineLock: { hold: (_holder, _signal, work) => work() },
    }).start(inputs, AbortSignal.abort());
    await output.reclaim(() => false);
    t.is((await images.list()).length, isCollected ? 0 : 1);
  });
}
