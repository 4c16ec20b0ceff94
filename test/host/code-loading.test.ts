import test from 'ava';
import { withFewDescriptors } from '../support/shortage.js';

const MODULES = { 'inner.mjs': 'export const answer = 42;', 'outer.mjs': "export * from './inner.mjs';" };

const duringShortage = (attempt) =>
  withFewDescriptors(
    `import files from 'node:fs/promises';
    import { protectCodeLoading } from 'src/host/code-loading.js';
    protectCodeLoading();
    exhaust();
    setTimeout(release, 500);
    stdout.write(String(await ${attempt}.catch(({ code }) => code)));`,
    MODULES,
  );

test('an import that meets a shortage of descriptors succeeds', async (t) => {
  t.is(await duringShortage("import('./outer.mjs').then(({ answer }) => answer)"), '42');
});

test('a module that is missing still fails', async (t) => {
  t.is(await duringShortage("import('./absent.mjs')"), 'ERR_MODULE_NOT_FOUND');
});

test('other reads still fail at once', async (t) => {
  t.is(await duringShortage("files.readFile('/dev/null')"), 'EMFILE');
});
