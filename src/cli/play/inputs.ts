import { createReadStream, statSync } from 'node:fs';
import { join } from 'node:path';
import { UserError } from '../../errors/errors.js';
import { MAX_YAML_BYTES } from '../../kube/yaml.js';
import { listManifests, loadManifest } from '../../sources/manifests/folder.js';
import { type ManifestFile, readManifestFile } from '../../sources/manifests/read.js';

/** Reads everything before anything runs, and reports the fault of every file at once. */
export async function readInputs(
  paths: string[],
  namespace: string | undefined,
): Promise<Pick<ManifestFile, 'objects' | 'skipped'>> {
  const files: ManifestFile[] = [];
  const faults: string[] = [];
  for (const path of paths.flatMap(filesAt)) {
    try {
      files.push(await readInput(path, namespace));
    } catch (error) {
      if (!(error instanceof UserError)) throw error;
      faults.push(error.message);
    }
  }
  const [objects, skipped] = [files.flatMap((file) => file.objects), files.flatMap((file) => file.skipped)];
  const places = new Map<string, string>();
  for (const { key, place } of objects) {
    if (places.has(key)) faults.push(`${place}: ${key} is also at ${places.get(key)}; rename or remove one`);
    else places.set(key, place);
  }
  const workloads = files.flatMap((file) => file.skippedWorkloads);
  if (workloads.length > 0) {
    faults.push(workloads.join('\n'), 'nothing was run; write each workload as a Pod, or leave it out');
  }
  if (faults.length > 0) throw new UserError(faults.join('\n'));
  if (objects.some(({ kind }) => kind === 'Pod')) return { objects, skipped };
  throw new UserError([`there is no Pod to run in ${paths.map(describeInput).join(', ')}`, ...skipped].join('\n'));
}

function filesAt(path: string): string[] {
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
