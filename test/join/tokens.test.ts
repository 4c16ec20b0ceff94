import { once } from 'node:events';
import { createServer } from 'node:http';
import test from 'ava';
import { UsageError } from '../../src/errors/errors.js';
import { generateManifest } from '../../src/join/manifest/generate.js';
import { createToken, removeToken } from '../../src/join/tokens.js';
import { KubeClient } from '../../src/kube/client.js';

test('an empty name or namespace is refused before anything is sent', async (t) => {
  const requests = [];
  const server = createServer((request, response) => {
    requests.push(`${request.method} ${request.url}`);
    response.end('{}');
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const client = new KubeClient({ server: `http://127.0.0.1:${server.address().port}` });
  t.teardown(() => {
    client.close();
    server.close();
  });

  for (const [namespace, name, message] of [
    ['alice', '', /"" is not a token's name/],
    ['alice', '..', /"\.\." is not a token's name/],
    ['', 'east', /namespace is empty/],
  ]) {
    const refusal = { instanceOf: UsageError, message };
    await t.throwsAsync(removeToken(client, namespace, name), refusal);
    await t.throwsAsync(createToken(client, namespace, name), refusal);
    await t.throwsAsync(generateManifest({ namespace, token: name, kubeconfig: '/nonexistent' }), refusal);
  }
  await removeToken(client, 'alice', 'east');
  t.deepEqual(requests, ['DELETE /apis/fleet.cattle.io/v1alpha1/namespaces/alice/clusterregistrationtokens/east']);
});
