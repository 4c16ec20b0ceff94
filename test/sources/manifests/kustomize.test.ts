import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { Catalog } from '../../../src/sources/manifests/catalog.js';
import { listManifests } from '../../../src/sources/manifests/folder.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';

test('an entry that cannot be read does not keep a kustomization from being watched', (t) => {
  const folder = temporaryFolder({ 'kustomization.yaml': 'resources: [a.yaml]' });
  symlinkSync('loop', join(folder, 'loop'));
  const before = listManifests(folder);
  t.deepEqual(listManifests(folder), before);
  writeFiles(folder, { 'a.yaml': '' });
  t.notDeepEqual(listManifests(folder), before);
});

test('a build that has failed is due again after a minute, though no file has changed', async (t) => {
  const folder = temporaryFolder({ 'kustomization.yaml': 'resources: [absent.yaml]' });
  const catalog = new Catalog(folder);
  const { faults } = await catalog.update(listManifests(folder), {});
  t.deepEqual([faults.length, catalog.isStale], [1, false]);
  const later = performance.now() + 60_000;
  performance.now = () => later;
  t.teardown(() => delete performance.now);
  t.true(catalog.isStale);
});
