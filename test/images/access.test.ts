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

test("a private image's layers serve another repository only if that delivers them too", async (t) => {
  const store = await openTestStore();
  const [layer] = content.layers;
  await store.pull((await startFakeRegistry(t, blobsOf(content))).name, { credentialIds: ['a'] });
  const derived = imageOf([layer], { Cmd: ['cat', 'file'] });

  for (const { manifest, config } of [content, derived]) {
    const { name } = await startFakeRegistry(t, [manifest, config]);
    await t.throwsAsync(store.pull(name), { message: /the layer sha256:/ });
  }
  const honest = await startFakeRegistry(t, blobsOf(derived));
  t.is((await store.pull(honest.name, { credentialIds: ['b'] })).id, derived.id);
  t.is(honest.requestsFor(layer).length, 1);
});

test('layers are not fetched again with the same credentials, or from the same repository', async (t) => {
  const store = await openTestStore();
  const [second, third] = ['2', '3'].map((word) => imageOf(content.layers, { Cmd: [word] }));
  const first = await startFakeRegistry(t, blobsOf(content, second));
  const other = await startFakeRegistry(t, blobsOf(third));
  await store.pull(first.name, { credentialIds: ['a'] });
  await store.pull(`${first.host}/team/app@${second.manifest.digest}`, { credentialIds: ['b'] });
  await store.pull(other.name, { credentialIds: ['a'] });
  t.is([first, other].flatMap((registry) => registry.requestsFor(content.layers[0])).length, 1);
});
