// The manifest files of one commit, read straight from git's objects.
import { posix } from 'node:path';
import { UsageError, UserError } from '../../errors/errors.js';
import { MAX_YAML_BYTES } from '../../kube/yaml.js';
import { MANIFEST_FILE } from '../manifest.js';
import type { Repository } from './repository.js';

export interface Revision {
  commit: string;
  files: RevisionFile[];
}

export interface RevisionFile {
  /** From the root of the repository. */
  path: string;
  /** The last commit that changed it. */
  commit: string;
  /** Its bytes, or why they cannot be had. */
  content: Buffer | UserError;
}

/** One thing that went wrong in a sync. `id` is the object's, as `kind/name`, or empty if the file as a whole is bad. */
export interface SyncError {
  id: string;
  path: string;
  commit: string;
  error: string;
}

interface Entry {
  path: string;
  blob: string;
  size: number;
  /** A symbolic link or a submodule. */
  isLink: boolean;
  refusal?: UserError;
}

const SYMBOLIC_LINK = '120000';
const SUBMODULE = '160000';
const MAX_FILES = 10_000;
const MAX_TOTAL_BYTES = 64 * 2 ** 20;

/** Reads the manifests in `folder` and below. Hidden files and folders, such as `.gitlab-ci.yml`, are left out. */
export async function readRevision(repository: Repository, commit: string, folder: string): Promise<Revision> {
  const root = normalizeFolder(folder);
  const scope = ['--', ...(root ? [root] : [])];
  const listing = await repository.git(['ls-tree', '-r', '-z', '--long', '--full-tree', commit, ...scope]);
  if (root && listing.length === 0) {
    await refuseNonFolder(repository, commit, root);
    throw new UserError(
      `${repository.url} has no folder ${folder} at ${commit.slice(0, 12)}, so nothing is changed; correct --git-path, ` +
        'or, to remove every object, keep the folder with a file such as .keep in it',
    );
  }
  const isManifest = (path: string): boolean => MANIFEST_FILE.test(path) && !/(?:^|\/)\./.test(path.slice(root.length));
  const changes = parseLastChanges(
    await repository.git(['log', '--format=%x01%H', '--name-only', '-z', '--no-renames', '-c', commit, ...scope]),
  );
  // A link or a submodule in the place of a folder of manifests must not look like their removal.
  const formerFolders = new Set([...changes.keys()].filter(isManifest).flatMap(listParents));
  const entries = parseEntries(listing).filter(
    ({ path, isLink }) => isManifest(path) || (isLink && formerFolders.has(path)),
  );
  const bytes = entries.reduce((sum, { size, refusal }) => sum + (refusal ? 0 : size), 0);
  if (entries.length > MAX_FILES || bytes > MAX_TOTAL_BYTES) {
    const limits = `${MAX_FILES} files and ${MAX_TOTAL_BYTES / 2 ** 20} MiB`;
    throw new UserError(`the manifests of ${repository.url} exceed the limits of ${limits}; narrow --git-path`);
  }
  const blobs = await readBlobs(repository, entries);
  const files = entries.map(({ path, blob, refusal }) => ({
    path,
    commit: changes.get(path) ?? commit,
    content: refusal ?? blobs.get(blob) ?? new UserError(`${path}: git has lost its content`),
  }));
  return { commit, files };
}

/** A folder in one spelling: with a slash at its end, or empty for the root. */
export function normalizeFolder(folder: string): string {
  const normal = posix.normalize(`./${folder}/`).replace(/^\.\//, '');
  if (normal.startsWith('../')) throw new UsageError(`the git path ${folder} leads out of the repository`);
  return normal;
}

function listParents(path: string): string[] {
  return [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index));
}

/** Names a link or a submodule that is in the place of the folder, or of one above it. */
async function refuseNonFolder(repository: Repository, commit: string, root: string): Promise<void> {
  const places = listParents(root);
  const listing = await repository.git(['ls-tree', '-z', '--full-tree', commit, '--', ...places]);
  const leaves = listing.toString().matchAll(/(?:^|\0)\d+ (?:blob|commit) \w+\t([^\0]+)/g);
  const path = [...leaves].map(([, name = '']) => name).find((name) => places.includes(name));
  if (path) throw new UserError(`${path} is a link, a submodule or a file; give --git-path the folder itself`);
}

/** Maps each path to the first commit of the log that names it. */
function parseLastChanges(log: Buffer): Map<string, string> {
  const changes = new Map<string, string>();
  let commit = '';
  for (const field of log.toString().split('\0')) {
    const text = field.replace(/^\n/, '');
    if (text.startsWith('\x01')) commit = text.slice(1);
    else if (text && !changes.has(text)) changes.set(text, commit);
  }
  return changes;
}

function parseEntries(listing: Buffer): Entry[] {
  return listing
    .toString()
    .split('\0')
    .flatMap((line) => {
      const [, mode, blob, size, path] = /^(\d+) \w+ (\w+) +(\d+|-)\t(.+)$/s.exec(line) ?? [];
      if (!blob || !path) return [];
      let cause: string | undefined;
      if (Number(size) > MAX_YAML_BYTES) cause = `larger than the limit of ${MAX_YAML_BYTES / 2 ** 20} MiB; split it`;
      if (mode === SYMBOLIC_LINK) cause = 'symbolic links are not followed; commit the file itself';
      if (mode === SUBMODULE) cause = 'submodules are not followed; commit the files themselves';
      const isLink = mode === SYMBOLIC_LINK || mode === SUBMODULE;
      return [
        { path, blob, size: Number(size), isLink, refusal: cause ? new UserError(`${path}: ${cause}`) : undefined },
      ];
    });
}

async function readBlobs(repository: Repository, entries: Entry[]): Promise<Map<string, Buffer>> {
  const wanted = entries.map(({ blob, refusal }) => (refusal ? '' : `${blob}\n`)).join('');
  const output = await repository.git(['cat-file', '--batch'], wanted);
  const blobs = new Map<string, Buffer>();
  // Each is a line `ID blob SIZE`, that many bytes and a newline; or a line `ID missing`.
  for (let start = 0; start < output.length; ) {
    const body = output.indexOf('\n', start) + 1;
    const [id = '', , size] = output.toString('utf8', start, body - 1).split(' ');
    if (size) blobs.set(id, output.subarray(body, body + Number(size)));
    start = size ? body + Number(size) + 1 : body;
  }
  return blobs;
}
