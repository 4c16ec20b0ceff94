// What the agent's image holds. It brings its own C library, so it runs where the host's is too old for Node.js.
import { spawnSync } from 'node:child_process';
import {
  chmodSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join } from 'node:path';
import { UserError } from '../../errors/errors.js';
import { packageFile } from '../../host/package.js';
import { findProgram } from '../../host/programs.js';

export const COMMAND = '/usr/bin/agent';

const HOME = '/opt/skiff';
/** proot for where user namespaces are forbidden; zstd because it is faster than the built-in decoder. */
const OPTIONAL_PROGRAMS = ['proot', 'zstd'];
/** An older C library loads these by name in order to resolve a host. */
const RESOLVERS = ['libnss_dns.so.2', 'libnss_files.so.2', 'libresolv.so.2'];

/** This machine's Node.js with all that it loads. Gives the optional programs that are not installed. */
export function addSystem(root: string): string[] {
  addProgram(root, process.execPath, 'node');
  // Loaders look in one of the two.
  symlinkSync('lib', join(root, 'usr/lib64'));
  write(root, '/etc/passwd', 'root:x:0:0::/root:/sbin/nologin\nskiff:x:1000:1000::/var/lib/skiff:/sbin/nologin\n');
  write(root, '/etc/group', 'root:x:0:\nskiff:x:1000:\n');
  write(root, '/etc/nsswitch.conf', 'hosts: files dns\n');
  for (const folder of ['tmp', 'var/lib/skiff']) {
    mkdirSync(join(root, folder), { recursive: true });
    chmodSync(join(root, folder), 0o1777);
  }

  return OPTIONAL_PROGRAMS.filter((name) => {
    const program = findProgram(name);
    if (program) addProgram(root, program, name);
    return !program;
  });
}

/** The built package. */
export function addAgent(root: string): void {
  const typings = ['dist/types', 'dist/proto'].map(packageFile);
  for (const part of ['package.json', 'LICENSE', 'dist', 'proto']) {
    cpSync(packageFile(part), join(root, HOME, part), {
      recursive: true,
      filter: (path) => !typings.includes(path),
    });
  }
  const native = packageFile('dist/native');
  for (const name of readdirSync(native)) if (name.startsWith('skiff-')) addLibraries(root, join(native, name));
  // There is no `env` here to find Node.js.
  const command = readFileSync(packageFile('dist/agent.js'), 'utf8').replace(/^#!.*/, '#!/usr/bin/node');
  write(root, `${HOME}/dist/agent.js`, command);
  mkdirSync(dirname(join(root, COMMAND)), { recursive: true });
  symlinkSync(`${HOME}/dist/agent.js`, join(root, COMMAND));
}

export function write(root: string, path: string, content: string | Buffer, mode?: number): void {
  mkdirSync(dirname(join(root, path)), { recursive: true });
  writeFileSync(join(root, path), content, { mode });
}

function addProgram(root: string, program: string, name: string): void {
  write(root, `/usr/bin/${name}`, readFileSync(program), 0o755);
  addLibraries(root, program);
}

/** The loader goes where the program names it, and libraries where it looks. A static program has neither. */
function addLibraries(root: string, program: string): void {
  const { stdout, error } = spawnSync('ldd', [program], { encoding: 'utf8' });
  if (error) throw new UserError(`cannot run ldd, which finds the libraries of ${program}: ${error.message}`);
  for (const [, needed = '', found = needed] of stdout.matchAll(/^\s*(\S+)(?: => (\/.*))? \(0x/gm)) {
    if (!found.startsWith('/')) continue;
    write(root, needed.startsWith('/') ? needed : `/usr/lib/${needed}`, readFileSync(found), 0o755);
    for (const name of needed === 'libc.so.6' ? RESOLVERS : []) {
      const resolver = join(dirname(found), name);
      if (existsSync(resolver)) write(root, `/usr/lib/${name}`, readFileSync(resolver));
    }
  }
}
