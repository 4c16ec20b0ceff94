import test from 'ava';
import { blobsOf, startFakeRegistry } from '../support/fake-registry.js';
import { archiveFile, imageOf, openTestStore } from '../support/images.js';

const content = imageOf([[{ path: 'file' }]]);

test('each pull opens an image to its own credentials, in its own repository', async (t) => {
  const store = await openTestStore();
  const { host, name } = await startFakeRegistry(t, blobsOf(content));
  const [image] = await Promise.all(['a', 'b'].map((id) => store.pull(name, { credentialIds: [id] })));
  const users = () => ['a', 'b', 'c', 'd'].filter((id) => store.mayUse(image, name, [id])).join('');
  t.is(users(), 'ab');
  await store.pull(name, { credentialIds: ['c'] });
  await store.pull(`${host}/public:1`);
  t.is(users(), 'abc');
  await store.pull(name);
  t.is(users(), 'abcd');
});

test('a pull with a secret does not close an image that was loaded', async (t) => {
  const store = await openTestStore();
  const { name } = await startFakeRegistry(t, blobsOf(content));
  await store.load(archiveFile({ app: content }));
  t.true(store.mayUse(await store.pull(name, { credentialIds: ['a'] }), name, []));
});
