import { join } from 'node:path';
import test from 'ava';
import { trackGivenFiles } from '../../src/agent/given-files.js';
import { loadConfig } from '../../src/config/config.js';
import { temporaryFolder } from '../support/folders.js';

test('the key and the token of a bootstrap kubeconfig are hidden from pods', async (t) => {
  const folder = temporaryFolder({ bootstrap: 'users: [{user: {client-key: key, tokenFile: token}}]' });
  const cluster = { kubeconfig: join(folder, 'kubeconfig'), bootstrapKubeconfig: join(folder, 'bootstrap') };
  const hidden = await trackGivenFiles(await loadConfig({ settings: { rootDir: folder, cluster } }))();
  for (const name of ['bootstrap', 'key', 'token']) t.true(hidden.includes(join(folder, name)), name);
});
