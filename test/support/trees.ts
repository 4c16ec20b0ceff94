import { lstatSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';

/** Every path under a folder, with a file's text, `-> target` for a link, `/` for a folder, and `?` for the rest. */
export function treeOf(root: string, folder = ''): Record<string, string> {
  const tree: Record<string, string> = {};
  for (const name of readdirSync(join(root, folder)).sort()) {
    const path = join(folder, name);
    const status = lstatSync(join(root, path));
    if (status.isDirectory()) Object.assign(tree, { [path]: '/' }, treeOf(root, path));
    else if (status.isSymbolicLink()) tree[path] = `-> ${readlinkSync(join(root, path))}`;
    else tree[path] = status.isFile() ? readFileSync(join(root, path), 'utf8') : '?';
  }
  return tree;
}

/** As `uid:gid mode`, the mode in octal. */
export function ownerAndMode(path: string): string {
  const { uid, gid, mode } = lstatSync(path);
  return `${uid}:${gid} ${(mode & 0o7777).toString(8)}`;
}
