import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { nativeProgram } from '../../../host/package.js';
import type { Isolation } from '../isolation.js';
import type { Directive } from '../keeper/wire.js';
import { STANDARD_NODES } from './devices.js';
import { isWithin, locateAll, PRIVATE_FOLDERS } from './machine-root.js';
import { ROOT_FOLDER, type RootPlan } from './root.js';

/** What proot itself is loaded from. */
const LIBRARIES = ['/lib', '/lib64', '/usr/lib', '/usr/lib64', '/etc/ld.so.cache'];

/** What Landlock must confine because the isolation does not: signals without a PID namespace, and under proot files. */
export function landlockDirectives(plan: RootPlan, isolation: Isolation, folder: string): Directive[] {
  if (isolation.name !== 'proot') return isolation.freshProc ? [] : [['landlock-signals']];
  const { mounts, unpacked, hidden, sandbox, config } = plan;
  const closed = [...locateAll([hidden.root, ...hidden.given]).map(({ path }) => path), ...PRIVATE_FOLDERS];
  const system = (unpacked.layers.length === 0 ? ['/'] : LIBRARIES).flatMap((path) => listAllBut(path, closed));
  const readable = [...system, '/proc', '/sys', isolation.program, nativeProgram('keeper')];
  const writable = [
    ...[ROOT_FOLDER, 'binds', 'empty'].map((name) => join(folder, name)),
    join(sandbox.folder, 'shm'),
    ...STANDARD_NODES,
    ...config.devices.map(({ hostPath }) => hostPath),
  ];
  for (const { hostPath, subPath = '', readOnly } of mounts)
    (readOnly ? readable : writable).push(join(hostPath, subPath));
  return [
    ['landlock-signals'],
    ...readable.map((path): Directive => ['landlock-path', path, 'ro']),
    ...writable.map((path): Directive => ['landlock-path', path, 'rw']),
  ];
}

/** Landlock can only allow whole trees, so one with a closed part is allowed entry by entry. */
function listAllBut(path: string, closed: string[]): string[] {
  if (closed.some((each) => isWithin(path, each))) return [];
  if (path !== '/' && !closed.some((each) => isWithin(each, path))) return [path];
  const entries = readdirSync(path, { withFileTypes: true }).filter((entry) => !entry.isSymbolicLink());
  return entries.flatMap(({ name }) => listAllBut(join(path, name), closed));
}
