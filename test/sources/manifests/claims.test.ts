import { existsSync } from 'node:fs';
import test from 'ava';
import { ClaimStore } from '../../../src/sources/manifests/claims.js';
import { temporaryFolder } from '../../support/folders.js';

const claim = (name) => ({ namespace: 'default', name });
const spec = { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: '1Gi' } } };
const volume = (name, more = {}) => ({
  metadata: { name },
  spec: { accessModes: ['ReadWriteOnce'], capacity: { storage: '1Gi' }, hostPath: { path: '/data' }, ...more },
});

test('a claim keeps its folder without its manifest, and beside a new volume, until it is removed', async (t) => {
  const store = new ClaimStore(temporaryFolder());
  t.is(store.bind(claim('a'), undefined, []), undefined);
  const made = store.bind(claim('a'), spec, []);
  t.deepEqual([store.bind(claim('a'), undefined, []), store.bind(claim('a'), spec, [volume('v')])], [made, made]);
  await store.remove(store.list()[0]);
  t.false(existsSync(made.spec.local.path));
});

test('a claim takes a volume that suits it, and keeps it', (t) => {
  const store = new ClaimStore(temporaryFolder());
  const volumes = [
    volume('small', { capacity: { storage: '1Mi' } }),
    volume('fast', { storageClassName: 'fast' }),
    volume('v'),
  ];
  t.is(store.bind(claim('b'), spec, volumes).metadata.name, 'v');
  t.truthy(store.bind(claim('a'), spec, volumes).spec.local);
  t.is(store.bind(claim('b'), spec, [volume('new'), ...volumes]).metadata.name, 'v');
  t.throws(() => store.bind(claim('b'), spec, []), {
    message: /bound to the PersistentVolume v.*agent claims rm default\/b/,
  });
});

test('a claim takes the volume that is reserved for it, or else the smallest, and never that of another', (t) => {
  const store = new ClaimStore(temporaryFolder());
  const large = { capacity: { storage: '9Gi' } };
  const volumes = [volume('large', large), volume('small'), volume('reserved', { ...large, claimRef: claim('a') })];
  t.deepEqual(
    ['a', 'b', 'c'].map((name) => store.bind(claim(name), spec, volumes).metadata.name),
    ['reserved', 'small', 'large'],
  );
  t.throws(() => store.bind(claim('d'), { ...spec, volumeName: 'small' }, volumes), {
    message: /bound to claim default\/b/,
  });
});
