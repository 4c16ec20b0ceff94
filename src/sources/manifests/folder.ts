import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { errorMessage, hasCode, UserError } from '../../errors/errors.js';
import { readFileVersion } from '../../host/files.js';
import { MAX_YAML_BYTES, parseYamlAsync } from '../../kube/yaml.js';
import { buildKustomization, findKustomization, KUSTOMIZATION_NAMES, readKustomizationVersion } from './kustomize.js';
import { checkManifests, type ManifestFile } from './read.js';

/** Leaves out hidden files, and with them editors' drafts. */
const MANIFEST_NAME = /^[^.].*\.(?:ya?ml|json)$/i;

/**
 * The manifests directly in a folder, in name order, each with a text that changes whenever the file does.
 * Unless `fileNames` says which they are, a kustomization stands for the whole folder.
 */
export function listManifests(folder: string, fileNames?: RegExp): Map<string, string> {
  try {
    const kustomization = !fileNames && findKustomization(folder);
    if (kustomization) return new Map([[kustomization, readKustomizationVersion(folder)]]);
    const names = readdirSync(folder).filter((name) => (fileNames ?? MANIFEST_NAME).test(name));
    return new Map(names.sort().map((name) => [name, readFileVersion(join(folder, name))]));
  } catch (cause) {
    throw new UserError(`${folder}: cannot list the manifests: ${explain(cause)}`, { cause });
  }
}

/** Fails with a {@link UserError}, also for a file with no object at all, as it is in the middle of being saved. */
export async function loadManifest(path: string, namespace?: string): Promise<ManifestFile> {
  const { bytes, name } = await readManifest(path);
  return parseManifest(bytes, name, namespace);
}

/** A file's content, or a kustomization's output, with what to call it in messages. */
export async function readManifest(path: string): Promise<{ bytes: Buffer; name: string }> {
  if (!isKustomization(path) || !existsSync(path)) return { bytes: readManifestBytes(path), name: path };
  return { bytes: await buildKustomization(dirname(path)), name: `${path} (as built)` };
}

export function isKustomization(path: string): boolean {
  return KUSTOMIZATION_NAMES.includes(basename(path));
}

function readManifestBytes(path: string): Buffer {
  try {
    const stats = statSync(path);
    if (!stats.isFile()) throw new Error('it is not a regular file');
    if (stats.size > MAX_YAML_BYTES) throw new Error(`it exceeds ${MAX_YAML_BYTES / 2 ** 20} MiB; split it up`);
    return readFileSync(path);
  } catch (cause) {
    throw new UserError(`${path}: cannot be read: ${explain(cause)}`, { cause });
  }
}

export async function parseManifest(content: Buffer, path: string, namespace?: string): Promise<ManifestFile> {
  const file = checkManifests(await parseYamlAsync(content, path), namespace);
  if (file.objects.length + file.unsupported.length + file.warnings.length > 0) return file;
  throw new UserError(`${path}:1:1: holds no objects; if that is meant, delete the file`);
}

function explain(error: unknown): string {
  if (hasCode(error, 'ENOENT')) return 'it does not exist';
  if (hasCode(error, 'ENOTDIR')) return 'it is not a folder';
  return hasCode(error, 'EACCES') ? 'permission denied' : errorMessage(error);
}
