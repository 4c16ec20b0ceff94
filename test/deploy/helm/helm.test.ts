import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { Helm } from '../../../src/deploy/helm/helm.js';
import { temporaryFolder } from '../../support/folders.js';

test('a helm older than 3.13 is refused by name, until it is replaced', async (t) => {
  const folder = temporaryFolder();
  process.env.PATH = folder;
  const install = (version) => writeFileSync(join(folder, 'helm'), `#!/bin/sh\necho ${version}\n`, { mode: 0o755 });
  const helm = new Helm({ folder, kubeconfig: '', signal: new AbortController().signal });
  install('v3.9.4+gdbc6d8e');
  await t.throwsAsync(helm.run(['list']), { message: 'helm v3.9.4+gdbc6d8e is too old; install Helm 3.13 or later' });
  install('v3.13.0+g825e86f');
  await t.notThrowsAsync(helm.run(['list']));
});
