import { pathToFileURL } from 'node:url';
import test from 'ava';
import { execa } from 'execa';
import { packageFile } from '../../src/host/package.js';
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

test('no module reads a file as it loads, where one failure would last for good', async (t) => {
  const chunks = packageFile('dist/chunks');
  const script = `
    import fs from 'node:fs';
    import { syncBuiltinESMExports } from 'node:module';
    const names = fs.readdirSync(${JSON.stringify(chunks)}).filter((name) => name.endsWith('.js'));
    const read = new Set();
    for (const [name, real] of ['openSync', 'readFileSync', 'readdirSync'].map((name) => [name, fs[name]])) {
      fs[name] = (path, ...rest) => (read.add(String(path)), real(path, ...rest));
    }
    syncBuiltinESMExports();
    for (const name of names) await import(${JSON.stringify(`${pathToFileURL(chunks).href}/`)} + name);
    console.log([...read].filter((path) => !path.endsWith('.js')).join('\\n'));`;
  const { stdout } = await execa(process.execPath, ['--input-type=module'], { input: script });
  // This one is read before any command begins.
  t.is(stdout, packageFile('package.json'));
});
