import test from 'ava';
import { loadEndpoint } from '../../src/agent/endpoint.js';
import { createNoAnswerError } from '../../src/kube/errors.js';

for (const [server, code, remedy] of [
  ['http://apiserver.master.svc', 'ENOTFOUND', /start Kuscia, .* --gateway/],
  ['https://master:6443', 'ENOTFOUND', /check the server's name/],
  ['https://master:6443', 'ECONNREFUSED', /check that the API server runs/],
] as const) {
  test(`${code} from ${server} names the remedy`, (t) => {
    t.regex(createNoAnswerError('GET /', server, Object.assign(new Error(code), { code })).message, remedy);
  });
}

test('a missing kubeconfig names the remedy', async (t) => {
  await t.throwsAsync(loadEndpoint({ kubeconfig: '/nosuch/etc/kubeconfig' } as any), { message: /start Kuscia first/ });
  await t.throwsAsync(loadEndpoint({ kubeconfig: '/nosuch/k' } as any), { message: /--kubeconfig .* --join FILE/ });
});
