import { readdirSync } from 'node:fs';
import test from 'ava';
import { temporaryFolder } from '../support/folders.js';
import { withFewDescriptors } from '../support/shortage.js';

test('a folder that a shortage kept is removed afterwards, unless its pod is back', async (t) => {
  const parent = temporaryFolder({ 'gone/checkpoint': '', 'back/checkpoint': '' });
  const printed = await withFewDescriptors(`
    import { existsSync } from 'node:fs';
    import { setTimeout } from 'node:timers/promises';
    import { FolderRemover } from 'src/pods/folder-remover.js';
    const asked = new Set();
    const isInUse = (uid) => asked.add(uid) && uid === 'back';
    const remover = new FolderRemover('${parent}', isInUse, { warn: (line) => stdout.write(line + '\\n') });
    exhaust();
    await Promise.all([remover.remove('back'), remover.remove('gone')]);
    release();
    const deadline = Date.now() + 60_000;
    while ((asked.size < 2 || existsSync('${parent}/gone')) && Date.now() < deadline) await setTimeout(20);`);
  t.is(printed.match(/EMFILE; it is tried again/g).length, 2);
  t.deepEqual(readdirSync(parent), ['back']);
});
