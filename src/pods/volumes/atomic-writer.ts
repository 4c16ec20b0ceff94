// kubelet's layout, which programs that watch their configuration know: each name in the volume is a link through
// `..data` to a dated folder, so that one rename replaces all the files at once.
import {
  chmodSync,
  existsSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, dirname, join, normalize } from 'node:path';
import { isPathBeneath } from '../../host/beneath.js';
import { isRoot } from '../../host/user-namespace.js';
import { timestamp } from '../../time/timestamp.js';
import { shareFolder, tryChown } from './ownership.js';

export interface ProjectedFile {
  path: string;
  content: Buffer;
  mode: number;
  /** A UID, for a file that only its owner may read. */
  owner?: number;
}

const DATA_LINK = '..data';

/** Makes `folder` hold exactly these files; of two with one path, the later. If it already does, nothing is touched. */
export function writeAtomically(folder: string, list: ProjectedFile[], fsGroup: number | undefined): void {
  const files = new Map(list.map((file) => [checkPath(file.path), file]));
  const data = join(folder, DATA_LINK);
  let current = existsSync(data) ? realpathSync.native(data) : undefined;
  if (!current || !hasSameFiles(current, files)) {
    current = writeGeneration(folder, files, fsGroup);
    const draft = `${current}.link`;
    symlinkSync(basename(current), draft);
    renameSync(draft, data);
  }
  updateLinks(folder, basename(current), new Set([...files.keys()].map((path) => path.split('/')[0] ?? path)));
}

export function hasFiles(folder: string): boolean {
  return existsSync(join(folder, DATA_LINK));
}

function checkPath(written: string): string {
  const path = normalize(written).replace(/\/$/, '');
  if (isPathBeneath(written) && path !== '.' && !path.startsWith('..')) return path;
  throw new Error(`invalid path ${JSON.stringify(written)}: it must be relative, and neither hold nor start with '..'`);
}

function hasSameFiles(generation: string, files: Map<string, ProjectedFile>): boolean {
  const present = readdirSync(generation, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const isWritten = ([path, { content }]: [string, ProjectedFile]): boolean =>
    existsSync(join(generation, path)) &&
    lstatSync(join(generation, path)).isFile() &&
    readFileSync(join(generation, path)).equals(content);
  return present.length === files.size && [...files].every(isWritten);
}

function writeGeneration(folder: string, files: Map<string, ProjectedFile>, fsGroup: number | undefined): string {
  const generation = mkdtempSync(join(folder, `..${timestamp().slice(0, -1).replace(/\D/g, '_')}.`));
  const makeFolder = (path: string): void => {
    if (existsSync(path)) return;
    makeFolder(dirname(path));
    mkdirSync(path);
    shareFolder(path, 0o755, fsGroup);
  };
  try {
    shareFolder(generation, 0o755, fsGroup);
    for (const [path, file] of files) {
      makeFolder(dirname(join(generation, path)));
      writeFile(join(generation, path), file, fsGroup);
    }
    return generation;
  } catch (error) {
    rmSync(generation, { recursive: true, force: true });
    throw error;
  }
}

function writeFile(path: string, { content, mode, owner }: ProjectedFile, fsGroup: number | undefined): void {
  writeFileSync(path, content, { mode: 0o600 });
  let permissions = (mode & 0o777) | (fsGroup === undefined ? 0 : 0o440);
  // A file that cannot be given to its reader is opened to all of the pod. Its folders keep out the machine's users.
  if ((owner ?? fsGroup) !== undefined && !tryChown(path, owner, fsGroup)) permissions |= 0o444;
  // The agent reads its files again, and without root has no right but the owner's.
  if (!isRoot()) permissions |= 0o400;
  chmodSync(path, permissions);
}

/** Links the current names, and drops earlier generations and their names. Mount points made in the volume stay. */
function updateLinks(folder: string, generation: string, names: Set<string>): void {
  for (const entry of readdirSync(folder, { withFileTypes: true })) {
    if (names.delete(entry.name) || entry.name === DATA_LINK || entry.name === generation) continue;
    if (entry.isSymbolicLink() || entry.name.startsWith('..')) rmSync(join(folder, entry.name), { recursive: true });
  }
  for (const name of names) symlinkSync(join(DATA_LINK, name), join(folder, name));
}
