import { readFileSync } from 'node:fs';
import type { Catalog } from '../catalog/catalog.js';
import { listLayerStack } from '../catalog/records.js';
import { Staging } from '../catalog/staging.js';
import { makeDurable } from '../catalog/upkeep.js';
import { commit, type InstallOptions, stageLayers } from './install.js';
import { planImage } from './plan.js';

/**
 * Gives an image layers that are unpacked under this process's privilege, from the archives that the store keeps.
 * They get folders of their own, so containers that run from the old ones are not disturbed.
 */
export function unpackAgain(catalog: Catalog, id: string, options: InstallOptions): Promise<void> {
  const { folders } = catalog;
  return Staging.during(catalog, async (staging) => {
    const { top, architecture } = catalog.require(id).record;
    const layers = listLayerStack(catalog.read().records, top).map(({ blob: { digest, size } }) => ({
      path: folders.blob(digest),
      digest,
      size,
      spooled: true,
    }));
    const config = readFileSync(folders.blob(id));
    const planned = planImage({ tags: [], digests: [], config, layers, platform: { architecture } }, false);
    // The image may be one that cannot be fetched again, so it moves only to layers that are on disk.
    await commit(catalog, [], await stageLayers(catalog, staging, [planned], options), { durable: true });
    await makeDurable(catalog);
    await catalog.update(({ images }) => {
      const record = images.find((each) => each.id === id);
      if (!record || record.top === planned.record.top) return;
      record.formerTop = record.top;
      record.top = planned.record.top;
      record.privilege = planned.record.privilege;
    });
  });
}
