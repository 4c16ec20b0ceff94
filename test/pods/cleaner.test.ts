import { readdirSync } from 'node:fs';
import test from 'ava';
import { createLayout } from '../../src/host/layout.js';
import { NodePlugins } from '../../src/node-plugins/node-plugins.js';
import { Cleaner } from '../../src/pods/cleaner.js';
import { temporaryFolder } from '../support/folders.js';
import { withFewDescriptors } from '../support/shortage.js';
import { waitForValue } from '../support/wait.js';

test('a folder that a shortage kept is removed afterwards, unless its pod is back', async (t) => {
  const parent = temporaryFolder({ 'gone/checkpoint': '', 'back/checkpoint': '' });
  const printed = await withFewDescriptors(`
    import { existsSync } from 'node:fs';
    import { setTimeout } from 'node:timers/promises';
    import { Cleaner } from 'src/pods/cleaner.js';
    const asked = new Set();
    const isWanted = (uid) => asked.add(uid) && uid === 'back';
    const nodePlugins = { releaseVolumes() {} };
    const cleaner = new Cleaner({ parent: '${parent}', nodePlugins, isWanted, log: { warn: (line) => stdout.write(line + '\\n') } });
    exhaust();
    await Promise.all([cleaner.removeFolder('back'), cleaner.removeFolder('gone')]);
    release();
    const deadline = Date.now() + 60_000;
    while ((asked.size < 2 || existsSync('${parent}/gone')) && Date.now() < deadline) await setTimeout(20);`);
  t.is(printed.match(/\(EMFILE\); it is tried again/g).length, 2);
  t.deepEqual(readdirSync(parent), ['back']);
});

test('a sweep goes on past a sandbox that cannot be removed, and comes back for it', async (t) => {
  const parent = temporaryFolder({ 'stubborn/log': '', 'gone/log': '', 'bare/log': '', 'wanted/log': '' });
  const sandboxes = new Set(['stubborn', 'gone', 'wanted']);
  const warnings: string[] = [];
  const runtime: any = {
    listSandboxes: async () => [...sandboxes].map((id) => ({ id, pod: { uid: id } })),
    async removeSandbox(id) {
      if (id === 'stubborn' && warnings.length === 0) throw new Error('no PIDs');
      sandboxes.delete(id);
    },
  };
  const log: any = { warn: (line) => warnings.push(line) };
  const nodePlugins = new NodePlugins({ folders: createLayout(temporaryFolder()).kubelet } as any);
  const cleaner = new Cleaner({ parent, runtime, nodePlugins, isWanted: (uid) => uid === 'wanted', log });
  t.teardown(() => cleaner.close());

  await cleaner.sweep();
  t.deepEqual(readdirSync(parent), ['stubborn', 'wanted']);
  t.deepEqual(warnings, ['cannot remove what earlier pods left: no PIDs; it is tried again']);
  await waitForValue(() => readdirSync(parent), ['wanted']);
  t.deepEqual([...sandboxes], ['wanted']);
});
