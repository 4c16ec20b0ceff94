import { join } from 'node:path';
import { TestAgent } from '../support/agent.js';
import { blobsOf, startFakeRegistry } from '../support/fake-registry.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { suite } from '../support/suite.js';
import { waitFor } from '../support/wait.js';

const test = suite('root', 'busybox');

const podOf = (name: string, image: string) =>
  JSON.stringify({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { name },
    spec: { restartPolicy: 'Never', containers: [{ name: 'main', image, command: ['ls', '/data'] }] },
  });

test('under a default registry, pods run loaded and pulled images, and say why one is missing', async (t) => {
  const layers = Array.from({ length: 127 }, (_, n) => [{ path: `data/${n}` }, { path: `data/.wh.${n - 1}` }]);
  const [deep, remote] = [busyboxImage({}, ...layers), busyboxImage({}, [{ path: 'data/pulled' }])];
  const { host } = await startFakeRegistry(t, blobsOf(remote));
  const config = temporaryFolder({ 'skiff.yaml': `images: {defaultRegistry: "${host}/sf"}` });
  const manifests = temporaryFolder({
    'loaded.json': podOf('loaded', 'team/app:v1'),
    'pulled.json': podOf('pulled', 'team/engine:1'),
    'missing.json': podOf('missing', 'team/app:v2'),
  });
  const agent = new TestAgent(['--config', join(config, 'skiff.yaml'), '--manifests', manifests]);
  await agent.cli('images', 'load', '-i', archiveFile({ 'team/app:v1': deep }));
  await agent.start();
  t.teardown(() => agent.stop('SIGINT'));

  t.is(await waitFor('the loaded image', async () => (await agent.cli('logs', 'loaded')).stdout), '126');
  t.is(await waitFor('the pulled image', async () => (await agent.cli('logs', 'pulled')).stdout), 'pulled');
  const pods = await waitFor('the failed pull', async () => {
    const listing = String((await agent.cli('pods', '--json')).stdout);
    return listing.includes('ErrImagePull') && listing;
  });
  t.regex(pods, /the tag v2 of sf\/app was not found at 127\.0\.0\.1.*this node has docker\.io\/team\/app:v1/);
  t.true(pods.includes(`docker.io/team/app@${deep.manifest.digest}`));
});
