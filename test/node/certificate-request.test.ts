import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import test from 'ava';
import { KubeClient } from '../../src/kube/client.js';
import { requestCertificate } from '../../src/node/certificates/request.js';

test('a request that nobody approves is given up once its addresses are outdated', async (t) => {
  const methods: unknown[] = [];
  const server = createServer((request, response) => {
    methods.push(request.method);
    response.setHeader('content-type', 'application/json').end(JSON.stringify({ metadata: { name: 'csr-1' } }));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const client = new KubeClient({ server: `http://127.0.0.1:${(server.address() as AddressInfo).port}` });
  t.teardown(() => {
    client.close();
    server.close();
  });

  const asked = requestCertificate(
    {
      client,
      use: 'server',
      nodeName: 'n',
      addresses: ['192.0.2.7'],
      isOutdated: () => methods.length > 2,
      onPending() {},
    },
    new AbortController().signal,
  );
  await t.throwsAsync(asked, { message: /addresses changed while the request csr-1 waited/ });
  t.deepEqual(methods, ['POST', 'GET', 'GET']);
});
