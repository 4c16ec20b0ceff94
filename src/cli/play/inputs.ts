import { createReadStream, statSync } from 'node:fs';
import { join } from 'node:path';
import { UserError } from '../../errors/errors.js';
import { MAX_YAML_BYTES } from '../../kube/yaml.js';
import { type Declared, isWorkload } from '../../sources/manifests/declared.js';
import { listManifests, loadManifest } from '../../sources/manifests/folder.js';
import { type ManifestFile, readManifestFile } from '../../sources/manifests/read.js';
import { countPods } from '../../sources/workloads/workload.js';

export interface InputOptions {
  namespace: string | undefined;
  /** The kinds to leave out. */
  skip: string[];
  ignoresUnsupported: boolean;
}

/** Reads everything before anything runs, and reports the fault of every file at once. */
export async function readInputs(
  paths: string[],
  { namespace, skip, ignoresUnsupported }: InputOptions,
): Promise<Pick<ManifestFile, 'objects' | 'warnings'>> {
  const files: ManifestFile[] = [];
  const faults: string[] = [];
  for (const path of paths.flatMap(listFiles)) {
    try {
      files.push(await readInput(path, namespace));
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      faults.push(error.message);
    }
  }
  const isKept = ({ kind }: { kind: string }): boolean => !skip.some((it) => it.toLowerCase() === kind.toLowerCase());
  const objects = files.flatMap((file) => file.objects).filter(isKept);
  const places = new Map<string, string>();
  for (const { key, place } of objects) {
    if (places.has(key)) faults.push(`${place}: ${key} is also at ${places.get(key)}; rename or remove one`);
    else places.set(key, place);
  }
  const unsupported = ignoresUnsupported ? [] : files.flatMap((file) => file.unsupported).filter(isKept);
  if (unsupported.length > 0) {
    const kinds = [...new Set(unsupported.map(({ kind }) => kind))].join();
    faults.push(...unsupported.map(({ message }) => message), `nothing was run; to play the rest, add --skip ${kinds}`);
  }
  if (faults.length > 0) throw new UserError(faults.join('\n'));
  if (paths.length > 0 && files.every((file) => Object.values(file).every(({ length }) => length === 0))) {
    throw new UserError(`there is no manifest in ${paths.map(describeInput).join(', ')}`);
  }
  return { objects, warnings: files.flatMap((file) => file.warnings) };
}

/** Whether the object leads to any pod. A suspended Job, for example, does not. */
export function makesPods(declared: Declared): boolean {
  if (!isWorkload(declared)) return declared.kind === 'Pod';
  const { spec } = declared.object;
  const isHeld = ('suspend' in spec && spec.suspend) || ('parallelism' in spec && spec.parallelism === 0);
  return !isHeld && countPods(declared.object) > 0;
}

function listFiles(path: string): string[] {
  if (path === '-' || !statSync(path, { throwIfNoEntry: false })?.isDirectory()) return [path];
  return [...listManifests(path).keys()].map((name) => join(path, name));
}

async function readInput(path: string, namespace: string | undefined): Promise<ManifestFile> {
  const isStdin = path === '-' || path === '/dev/stdin';
  // As in `agent play <(helm template …)`.
  if (!isStdin && !statSync(path, { throwIfNoEntry: false })?.isFIFO()) return loadManifest(path, namespace);
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of isStdin ? process.stdin : createReadStream(path)) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > MAX_YAML_BYTES) break;
  }
  return readManifestFile(Buffer.concat(chunks), describeInput(path), namespace);
}

function describeInput(path: string): string {
  return path === '-' ? 'standard input' : path;
}
