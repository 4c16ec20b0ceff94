import { lstatSync, readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import { runProgram } from './children.js';
import { runNative } from './native.js';
import { nativeProgram } from './package.js';
import { asNamespaceRoot } from './user-namespace.js';

export interface MountEntry {
  /** The file system's device, as `major:minor`. */
  device: string;
  /** The folder of the file system that is mounted. */
  root: string;
  mountPoint: string;
  type: string;
  /** The mount's own options, then the file system's. */
  options: string[];
}

export function readMounts(file = '/proc/self/mountinfo'): MountEntry[] {
  return readFileSync(file, 'utf8')
    .split('\n')
    .filter(Boolean)
    .map((line) => {
      const fields = line.split(' ');
      const [, , device = '', root = '', mountPoint = '', own = ''] = fields;
      const [type = '', , shared = ''] = fields.slice(fields.indexOf('-', 6) + 1);
      return {
        device,
        root: unescapeOctal(root),
        mountPoint: unescapeOctal(mountPoint),
        type,
        options: `${own},${shared}`.split(','),
      };
    });
}

/** The mount that shows a path, which is free of links. */
export function findMount(path: string, mounts: MountEntry[]): MountEntry | undefined {
  return mounts
    .filter(({ mountPoint }) => holds(mountPoint, path))
    .sort((a, b) => a.mountPoint.length - b.mountPoint.length)
    .at(-1);
}

function holds(folder: string, path: string): boolean {
  return folder === '/' || `${path}/`.startsWith(`${folder}/`);
}

/** A path that is free of links, and the other paths at which bind mounts show the same file. */
export function findAliases(path: string, mounts: MountEntry[]): string[] {
  const own = findMount(path, mounts);
  if (!own) return [path];
  const inFileSystem = join(own.root, relative(own.mountPoint, path));
  const aliases = mounts.flatMap((mount) => {
    if (mount.device !== own.device || !holds(mount.root, inFileSystem)) return [];
    const alias = join(mount.mountPoint, relative(mount.root, inFileSystem));
    return findMount(alias, mounts) === mount ? alias : [];
  });
  return [...new Set([path, ...aliases])];
}

/** Whether a folder is the top of another file system than its parent's. A bind within one is not seen. */
export function isMountPoint(folder: string): boolean {
  return lstatSync(folder).dev !== lstatSync(dirname(folder)).dev;
}

/** Mounts a tmpfs on an existing folder, in the agent's own mount namespace. `options` are tmpfs's: `size=…,mode=…`. */
export async function mountTmpfs(path: string, options: string): Promise<void> {
  await runNative([nativeProgram('keeper'), 'mount-tmpfs', path, options]);
}

/** Mounts on an existing folder with the machine's `mount`, which knows the helpers that some file systems need. */
export async function mountFileSystem(
  { type, source, options }: { type: string; source: string; options: string[] },
  target: string,
  signal?: AbortSignal,
): Promise<void> {
  const args = ['-t', type, ...(options.length > 0 ? ['-o', options.join(',')] : []), '--', source, target];
  const { error, stderr } = await runProgram('mount', args, { ownSession: true, signal });
  if (error) throw new Error(stderr.replace(/\s+/g, ' ').trim() || `mount ${error.message}`, { cause: error });
}

/** Resolves once the file system at `path` has answered. Another process asks, since a network's may never answer. */
export async function checkFileSystem(path: string, signal: AbortSignal): Promise<void> {
  await runNative([nativeProgram('keeper'), 'statfs', path], { signal });
}

/** Mounts `subPath` of `root` on `target`, which is made if need be. Fails if the path leads out of `root`. */
export async function bindBeneath(root: string, subPath: string, target: string, noLinks = false): Promise<void> {
  await runNative([nativeProgram('keeper'), 'bind-beneath', root, subPath, target, ...(noLinks ? ['nolinks'] : [])]);
}

/**
 * Removes a tree that workloads have written to, whatever its depth, modes and owners. It follows no link, and detaches
 * a mount rather than entering it. An absent path is no error.
 */
export async function removeTree(path: string): Promise<void> {
  if (!lstatSync(path, { throwIfNoEntry: false })) return;
  try {
    await runNative(asNamespaceRoot([nativeProgram('keeper'), 'remove', path]));
  } catch (error) {
    throw new Error(`cannot remove ${path}: ${errorMessage(error)}`, { cause: error });
  }
}

function unescapeOctal(text: string): string {
  return text.replace(/\\([0-7]{3})/g, (_, digits: string) => String.fromCharCode(Number.parseInt(digits, 8)));
}
