// Folders with a kustomization are built by the `kustomize` or `kubectl` program.
import { existsSync, readdirSync, statSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { UserError } from '../../errors/errors.js';
import { rethrowIfExhausted } from '../../errors/exhaustion.js';
import { runProgram } from '../../host/children.js';
import { readFileVersion, readIfPresent } from '../../host/files.js';
import { findProgram } from '../../host/programs.js';
import { sha256 } from '../../host/sha256.js';
import { MAX_YAML_BYTES } from '../../kube/yaml.js';

export const KUSTOMIZATION_NAMES = ['kustomization.yaml', 'kustomization.yml', 'Kustomization'];

const TIMEOUT_MS = 60_000;
const MAX_COMPLAINT_LENGTH = 1000;
const MAX_WATCHED_PATHS = 2000;
const OUTSIDE_PATH = /(?<![\w./])\.\.(?:\/[^\s"',\]}]*)?/g;

export function findKustomization(folder: string): string | undefined {
  return KUSTOMIZATION_NAMES.find((name) => existsSync(join(folder, name)));
}

/** The manifests that a folder's kustomization gives. Messages call the folder `name`. */
export async function buildKustomization(folder: string, name: string = folder): Promise<Buffer> {
  const [program, verb] = findBuilder() ?? [];
  if (!program || !verb) {
    throw new UserError(
      `${name}: building its kustomization needs kustomize or kubectl on the PATH; ` +
        'install one, or save the output of "kubectl kustomize" as a manifest',
    );
  }
  const limits = { timeoutMs: TIMEOUT_MS, maxOutputBytes: MAX_YAML_BYTES, ownSession: true };
  const { stdout, stderr, error } = await runProgram(program, [verb, resolve(folder)], limits);
  if (!error) return stdout;
  const complaint = stderr
    .replace(/^# Warning:.*\n/gm, '')
    .trim()
    .slice(-MAX_COMPLAINT_LENGTH);
  throw new UserError(`${name}: ${basename(program)} cannot build it: ${complaint || error.message}`);
}

/** A text that changes with the files of the folder, and with those outside it that its kustomizations name. */
export function readKustomizationVersion(folder: string): string {
  const paths = new Set([resolve(folder)]);
  const versions = [String(findBuilder())];
  for (const path of paths) {
    if (versions.length > MAX_WATCHED_PATHS) break;
    const names = tryList(path);
    if (names) {
      for (const name of names) if (name !== '.git') paths.add(join(path, name));
      versions.push(path);
      continue;
    }
    versions.push(`${path} ${readFileVersion(path)}`);
    if (!KUSTOMIZATION_NAMES.includes(basename(path))) continue;
    const text = (readIfPresent(path) ?? '').replace(/#.*/g, '');
    for (const [outside] of text.matchAll(OUTSIDE_PATH)) paths.add(resolve(dirname(path), outside));
  }
  return sha256(versions.join('\n'));
}

/** Undefined for a file, and for what cannot be listed, such as `lost+found`: the build may not need it. */
function tryList(path: string): string[] | undefined {
  try {
    return statSync(path).isDirectory() ? readdirSync(path) : undefined;
  } catch (error) {
    rethrowIfExhausted(error);
    return undefined;
  }
}

function findBuilder(): [program: string, verb: string] | undefined {
  const kustomize = findProgram('kustomize');
  const kubectl = findProgram('kubectl');
  if (kustomize) return [kustomize, 'build'];
  return kubectl ? [kubectl, 'kustomize'] : undefined;
}
