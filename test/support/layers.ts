import { execFileSync, spawnSync } from 'node:child_process';
import { closeSync, mkdirSync, openSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { nativeProgram } from '../../src/host/package.js';
import { temporaryFolder } from './folders.js';
import { type TarEntry, tarOf } from './tar.js';

export interface UnpackOptions {
  program?: string;
  /** Where the layers are made; a new folder unless given. */
  parent?: string;
  uid?: number;
}

export function runUnpack(args: string[], input: Buffer | undefined, options: UnpackOptions = {}) {
  const { program = nativeProgram('unpack'), uid } = options;
  // It always has a byte that says that the lower layers are complete.
  const ready = openSync('/dev/zero', 'r');
  const result = spawnSync(program, args, { input, stdio: ['pipe', 'pipe', 'pipe', ready], uid, gid: uid });
  closeSync(ready);
  return { status: result.status, complaint: String(result.stderr ?? result.error).trim() };
}

/** Unpacks archives on top of each other, and returns their folders. Throws the program's complaint. */
export function unpackLayers(layers: (TarEntry[] | Buffer)[], options: UnpackOptions = {}): string[] {
  const parent = options.parent ?? temporaryFolder();
  const folders: string[] = [];
  for (const layer of layers) {
    const folder = join(parent, `layer-${folders.length}`);
    const { status, complaint } = runUnpack(
      ['extract', folder, ...folders],
      Buffer.isBuffer(layer) ? layer : tarOf(layer),
      options,
    );
    if (status !== 0) throw new Error(complaint);
    folders.push(folder);
  }
  return folders;
}

export function mergeLayers(folders: string[], options: UnpackOptions = {}): string {
  const root = join(options.parent ?? temporaryFolder(), 'merged');
  const { status, complaint } = runUnpack(['merge', root, ...folders], undefined, options);
  if (status !== 0) throw new Error(complaint);
  return root;
}

/** Calls `look` on a real overlay of sibling folders. It needs root. */
export function withOverlay<T>(folders: string[], look: (root: string) => T): T {
  const [upper, work, root] = ['upper', 'work', 'root'].map((name) => join(temporaryFolder(), name));
  for (const folder of [upper, work, root]) mkdirSync(folder);
  const lowers = folders.map((folder) => basename(folder)).toReversed();
  const options = `lowerdir=${lowers.join(':')},upperdir=${upper},workdir=${work},volatile`;
  execFileSync('mount', ['-t', 'overlay', '-o', options, 'overlay', root], { cwd: dirname(folders[0]) });
  try {
    return look(root);
  } finally {
    execFileSync('umount', [root]);
  }
}
