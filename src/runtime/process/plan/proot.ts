import { existsSync, mkdirSync, readdirSync, realpathSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { nativeProgram } from '../../../host/package.js';
import { isRoot } from '../../../host/user-namespace.js';
import type { Mount } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import { makeOpenFolder } from '../folders.js';
import type { ProotIsolation } from '../isolation.js';
import type { Directive } from '../keeper/wire.js';
import { prootFilter } from '../seccomp/profiles.js';
import { isWithin, locateAll } from './machine-root.js';
import { listImageVolumes, ROOT_FOLDER, type RootPlan } from './root.js';

const SUPERVISOR = '/dev/.skiff-keeper';
const KERNEL_FOLDERS = ['/proc', '/sys', '/dev'];

/** Writes what proot needs into the container's folder, and returns its command line. */
export function prootDirectives(plan: RootPlan, isolation: ProotIsolation, folder: string): Directive[] {
  const links = join(folder, 'binds');
  mkdirSync(links);
  // proot splits a binding at its first colon, so each source goes by a link with a plain name.
  const bindings = [
    ...standardBindings(plan, folder),
    ...plan.mounts.map((mount) => [getSourcePath(mount), mount.containerPath]),
  ];
  const options = bindings.flatMap(([source = '', target], index) => {
    symlinkSync(source, join(links, String(index)));
    return ['-b', `binds/${index}:${target}`];
  });
  // For a user, proot fakes being root and changing IDs. Root really changes them.
  const launcher = [
    isolation.program,
    ...(isRoot() ? [] : ['-0']),
    '-r',
    ROOT_FOLDER,
    '-w',
    '/',
    ...options,
    SUPERVISOR,
    'supervise',
  ];
  // A builtin image's folders are the machine's own.
  const volumes = plan.unpacked.layers.length > 0 ? listImageVolumes(plan) : [];
  return [
    ...launcher.map((word): Directive => ['launcher', word]),
    ['launcher-env', `PROOT_TMP_DIR=${links}`],
    ['launcher-env', 'PROOT_IGNORE_MISSING_BINDINGS=1'],
    ...(isolation.accelerated ? [] : [['launcher-env', 'PROOT_NO_SECCOMP=1'] as const]),
    ['make-cwd'],
    ...volumes.map((path): Directive => ['make-folder', path]),
    ['no-new-privileges'],
    ['seccomp', prootFilter()],
  ];
}

function standardBindings({ unpacked, sandbox, hidden }: RootPlan, folder: string): [source: string, target: string][] {
  const bindings: [string, string][] = KERNEL_FOLDERS.map((path) => [path, path]);
  if (sandbox.namespaces.ipc === 'pod') {
    makeOpenFolder(join(sandbox.folder, 'shm'), 0o1777);
    bindings.push([join(sandbox.folder, 'shm'), '/dev/shm']);
  }
  bindings.push([nativeProgram('keeper'), SUPERVISOR]);
  if (unpacked.layers.length > 0) return bindings;

  const empty = join(folder, 'empty');
  mkdirSync(empty);
  for (const name of ['tmp', 'run']) mkdirSync(join(folder, ROOT_FOLDER, name));
  const shown = readdirSync('/')
    .map((name) => `/${name}`)
    .filter((path) => ![...KERNEL_FOLDERS, '/tmp', '/run'].includes(path) && existsSync(path));
  const covers = locateAll([hidden.root, ...hidden.given])
    .filter(({ path }, _, all) => !all.some((outer) => outer.path !== path && isWithin(path, outer.path)))
    .filter(({ exists }) => exists)
    .map(({ path }): [string, string] => [statSync(path).isDirectory() ? empty : '/dev/null', path]);
  return [...shown.map((path): [string, string] => [path, path]), ...covers, ...bindings];
}

/** Checked here, since no keeper resolves it. proot is no barrier to a workload that races with this check. */
function getSourcePath({ hostPath, subPath, noLinks }: Mount): string {
  if (!subPath) return hostPath;
  const base = realpathSync(hostPath);
  const source = realpathSync(join(base, subPath));
  if (noLinks ? source === join(base, subPath) : isWithin(source, base)) return source;
  throw new RuntimeError('Invalid', `the sub-path ${subPath} leads out of ${hostPath}`);
}
