import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { agentProgram } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveFile, imageOf, openTestStore } from '../support/images.js';
import { withOverlay } from '../support/layers.js';
import { suite } from '../support/suite.js';
import { treeOf } from '../support/trees.js';
import { waitFor } from '../support/wait.js';

const test = suite('root', 'setpriv');
const image = imageOf([
  [{ path: 'data/removed' }],
  [{ path: 'data/.wh..wh..opq' }, { path: 'data/owned', uid: 42, content: 'x' }],
]);
const look = (root: string) => ({ tree: treeOf(root), owner: statSync(join(root, 'data/owned')).uid });
const RIGHT = { tree: { data: '/', 'data/owned': 'x' }, owner: 42 };

/** Runs `agent image` as a root that can neither give files away nor set overlayfs's attributes. */
function runRestricted(folder: string, ...args: string[]) {
  const command = [process.execPath, agentProgram, 'image', ...args, '--store', folder];
  return execa('setpriv', ['--bounding-set', '-chown,-sys_admin', '--inh-caps', '-all', ...command]);
}

for (const isRecorded of [true, false]) {
  test(`layers of ${isRecorded ? 'another' : 'an unrecorded'} privilege are unpacked again, once`, async (t) => {
    const folder = temporaryFolder();
    await runRestricted(folder, 'load', archiveFile({ 'app:1': image }));
    const catalog = JSON.parse(readFileSync(join(folder, 'catalog.json'), 'utf8'));
    if (!isRecorded) delete catalog.images[0].privilege;
    writeFileSync(join(folder, 'catalog.json'), JSON.stringify(catalog));

    const store = await openTestStore({ folder });
    const before = await store.inspect('app:1');
    const [leased, again] = await Promise.all([store.lease('app:1', 'a'), store.lease('app:1', 'b')]);
    t.deepEqual(withOverlay(leased.layers, look), RIGHT);
    t.deepEqual([leased.image, again], [before, leased]);
    await waitFor('the old layers to go', () => !existsSync(join(folder, 'layers', catalog.images[0].top)));
  });
}

test('a container keeps its layers when the image is unpacked again', async (t) => {
  const folder = temporaryFolder();
  const store = await openTestStore({ folder });
  await store.load(archiveFile({ 'app:1': image }));
  const { layers } = await store.lease('app:1', 'running');
  await runRestricted(folder, 'mount', 'any', 'app:1', temporaryFolder());
  t.deepEqual(withOverlay(layers, look), RIGHT);
  t.deepEqual(await store.inUse(), [image.id]);
});
