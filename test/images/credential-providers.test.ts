import { chmodSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { parseReference } from '../../src/images/reference.js';
import { loadCredentialProviders } from '../../src/images/registry/credential-providers.js';
import { temporaryFolder } from '../support/folders.js';

const apiVersion = 'credentialprovider.kubelet.k8s.io/v1';
const auth = {
  '*.example.com': { username: 'wide', password: 'p' },
  'a.example.com/team': { username: 'narrow', password: 'p' },
};
const answering = (response: object) =>
  `echo '${JSON.stringify({ apiVersion, kind: 'CredentialProviderResponse', auth, ...response })}'`;

async function providerOf(script: string, spec: object = {}) {
  const providers = [
    { name: 'plugin', apiVersion, matchImages: ['*.example.com'], defaultCacheDuration: '1h', ...spec },
  ];
  const folder = temporaryFolder({
    'config.json': JSON.stringify({ providers }),
    plugin: `#!/bin/sh\necho "$1 $WHO $(cat)" >>"$0.calls"\n${script}`,
    'plugin.calls': '',
  });
  chmodSync(join(folder, 'plugin'), 0o755);
  const [provider] = await loadCredentialProviders(folder, folder, async (content) => JSON.parse(String(content)));
  return {
    find: async (image: string) => (await provider.findLogins(parseReference(image))).map(({ username }) => username),
    calls: () => readFileSync(join(folder, 'plugin.calls'), 'utf8').split('\n').filter(Boolean),
  };
}

test('a plugin is asked once, only about its images, and its best match comes first', async (t) => {
  const spec = { args: ['get'], env: [{ name: 'WHO', value: 'me' }] };
  const { find, calls } = await providerOf(answering({ cacheKeyType: 'Image' }), spec);
  const images = ['a.example.com/team/app:1', 'a.example.com/team/app:2', 'example.org/app'];
  t.deepEqual(await Promise.all(images.map(find)), [['narrow', 'wide'], ['narrow', 'wide'], []]);
  const request = { apiVersion, kind: 'CredentialProviderRequest', image: 'a.example.com/team/app' };
  t.deepEqual(calls(), [`get me ${JSON.stringify(request)}`]);
});

for (const [response, expected] of [
  [{ cacheKeyType: 'Image' }, 3],
  [{ cacheKeyType: 'Registry' }, 2],
  [{ cacheKeyType: 'Global' }, 1],
  [{ cacheKeyType: 'Global', cacheDuration: '0s' }, 4],
] as [object, number][]) {
  test(`${JSON.stringify(response)} takes ${expected} calls for four pulls`, async (t) => {
    const { find, calls } = await providerOf(answering(response));
    for (const image of ['a.example.com/x', 'a.example.com/x', 'a.example.com/y', 'b.example.com/x']) await find(image);
    t.is(calls().length, expected);
  });
}

test("a plugin's failure is named, and its output is not repeated", async (t) => {
  const [failing, babbling] = await Promise.all([providerOf('echo no role >&2; exit 3'), providerOf('echo hunter2')]);
  const error = await t.throwsAsync(failing.find('a.example.com/x'), { message: /plugin failed \(exit code 3\)$/ });
  t.regex(String(error?.cause), /no role/);
  await t.throwsAsync(babbling.find('a.example.com/x'), {
    message: /^(?!.*hunter2).*printed no CredentialProviderResponse/,
  });
});

test('a provider that cannot work is refused at the start', async (t) => {
  await t.throwsAsync(providerOf('', { name: 'absent' }), { message: /providers\[0\] cannot be run: ENOENT/ });
  await t.throwsAsync(providerOf('', { name: '../plugin' }), { message: /needs a name/ });
  await t.throwsAsync(providerOf('', { defaultCacheDuration: undefined }), { message: /needs a defaultCacheDuration/ });
});
