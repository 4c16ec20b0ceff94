import { cpSync, existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execa } from 'execa';
import { packageFile } from '../../src/host/package.js';
import { findProgram } from '../../src/host/programs.js';
import { temporaryFolder } from '../support/folders.js';
import { suite } from '../support/suite.js';

const test = suite('root');

/** Packs a copy that does not build itself, since other tests are running from dist/. */
async function pack() {
  const manifest = JSON.parse(readFileSync(packageFile('package.json'), 'utf8'));
  delete manifest.scripts.prepare;
  const cwd = temporaryFolder({ 'package.json': JSON.stringify(manifest) });
  for (const part of ['dist', 'native', 'proto', 'scripts', 'examples']) {
    cpSync(packageFile(part), join(cwd, part), { recursive: true });
  }
  const { stdout } = await execa('npm', ['pack', '--silent', '--offline', '--cache', temporaryFolder()], { cwd });
  return join(cwd, stdout);
}

/** A PATH with no compiler on it, on which `uname` describes this system unless told of another. */
function bareMachine(uname?: { system: string; processor: string }) {
  const bin = temporaryFolder();
  symlinkSync(process.execPath, join(bin, 'node'));
  for (const name of ['npm', 'sh', 'cat', 'dirname']) symlinkSync(findProgram(name)!, join(bin, name));
  const answer = uname
    ? `[ "$1" = -s ] && echo ${uname.system} || echo ${uname.processor}`
    : `exec ${findProgram('uname')} "$@"`;
  writeFileSync(join(bin, 'uname'), `#!/bin/sh\n${answer}\n`, { mode: 0o755 });
  return { extendEnv: false, env: { PATH: bin, HOME: temporaryFolder() } };
}

test('the tarball installs with no compiler and no network, and plays a job', async (t) => {
  const prefix = temporaryFolder();
  await execa('npm', ['install', '--global', '--offline', '--prefix', prefix, await pack()], bareMachine());
  const installed = join(prefix, 'lib/node_modules/skiff-agent');
  t.false(existsSync(join(installed, 'node_modules')));
  t.true(readdirSync(join(installed, 'dist')).includes('THIRD-PARTY-LICENSES.txt'));

  const root = temporaryFolder();
  const agent = (...words) => execa(join(prefix, 'bin/agent'), ['--root-dir', root, ...words]);
  await agent('image', 'builtin', 'machine:1');
  t.regex((await agent('play', join(installed, 'examples/job.yaml'))).stdout, /Hello from pod hello/);
});

for (const [system, processor, sentence] of [
  ['Darwin', 'arm64', /^Skiff runs only on Linux, and this system is Darwin\.$/],
  ['Linux', 'riscv64', /^Building Skiff for riscv64 needs make and a C compiler \(.*\)\.$/],
] as const) {
  test(`installing on ${system} ${processor} with no compiler is refused in one sentence`, async (t) => {
    const script = [packageFile('scripts/build-native.sh'), '--unless-shipped'];
    const { exitCode, stderr } = await execa('sh', script, { ...bareMachine({ system, processor }), reject: false });
    t.is(exitCode, 1);
    t.regex(stderr, sentence);
  });
}
