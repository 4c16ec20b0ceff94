// What is audited: manifests on disk, or the objects in a cluster.

import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { errorMessage, UserError } from '../../errors/errors.js';
import { hasStatus } from '../../kube/errors.js';
import { isMapping } from '../../kube/plain-data.js';
import { MAX_YAML_BYTES, parseYaml } from '../../kube/yaml.js';
import type { Deployer } from '../deployer.js';
import { type Kind, toCollection } from '../kinds.js';
import { getApiGroup, listManifests, MANIFEST_FILE, type Manifest } from '../manifest.js';
import { type AuditSource, getPodSpec } from './audit.js';
import { AUDITED_KINDS } from './policy.js';

/** Reads a file, a folder with all below it, or `-` for standard input. Files that cannot be read become `problems`. */
export async function readPath(path: string): Promise<AuditSource> {
  const objects: Manifest[] = [];
  const problems: string[] = [];
  for (const file of path === '-' ? [path] : listFiles(path)) {
    try {
      for (const object of await readObjects(file, file !== path)) {
        if (!getPodSpec(object, file)) refuseMisspeltWorkload(object, file);
        objects.push(object);
      }
    } catch (error) {
      problems.push(error instanceof UserError ? error.message : `${file}: ${errorMessage(error)}`);
    }
  }
  // A step that failed before this one in a pipeline must not make it pass.
  if (objects.length + problems.length === 0) problems.push(`${path}: holds no Kubernetes objects`);
  return { type: 'Path', name: path, objects, problems };
}

/** Reads one namespace, or all. Nodes and namespaces are only counted, so the credential need not see them. */
export async function readCluster(deployer: Deployer, namespace: string | undefined): Promise<AuditSource> {
  const counted = (kind: Kind): Promise<Manifest[]> =>
    deployer.list(toCollection(kind)).catch((error) => {
      if (hasStatus(error, 403)) return [];
      throw error;
    });
  if (namespace) await checkNamespace(deployer, namespace);
  const [version, ...lists] = await Promise.all([
    deployer.serverVersion(),
    counted('Node'),
    counted('Namespace'),
    ...AUDITED_KINDS.map((kind) => deployer.list(toCollection(kind, namespace))),
  ]);
  return { type: 'Cluster', name: deployer.client.endpoint.server, version, objects: lists.flat() };
}

/** A misspelt namespace holds no workloads, and would pass. */
async function checkNamespace(deployer: Deployer, namespace: string): Promise<void> {
  try {
    if (await deployer.find(toCollection('Namespace'), namespace)) return;
  } catch (error) {
    if (hasStatus(error, 403)) return;
    throw error;
  }
  throw new UserError(`the cluster has no namespace ${JSON.stringify(namespace)}; check the spelling`);
}

/** A misspelt workload would pass unchecked. Only custom kinds have a dot in their group. */
function refuseMisspeltWorkload({ apiVersion, kind, metadata }: Manifest, file: string): void {
  const letters = kind
    .normalize('NFKC')
    .toLowerCase()
    .replace(/[^a-z]|s$/g, '');
  const meant = AUDITED_KINDS.find((each) => each.toLowerCase() === letters);
  if (!meant || getApiGroup(apiVersion).includes('.')) return;
  const right = toCollection(meant).apiVersion;
  if (kind === meant && apiVersion === right) return;
  throw new UserError(`${file}: ${metadata.name} must have "kind: ${meant}" and "apiVersion: ${right}"`);
}

function listFiles(path: string): string[] {
  const stats = statSync(path, { throwIfNoEntry: false });
  if (!stats) throw new UserError(`${path} does not exist; name a manifest, or a folder of them`);
  return stats.isDirectory() ? listFilesBelow(path) : [path];
}

function listFilesBelow(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true })
    .filter(({ name }) => !name.startsWith('.'))
    .flatMap((entry) => {
      const path = join(folder, entry.name);
      if (entry.isDirectory()) return listFilesBelow(path);
      return MANIFEST_FILE.test(entry.name) ? [path] : [];
    })
    .sort();
}

/** A folder may hold other YAML beside manifests, such as a chart's values. A file that was named may not. */
async function readObjects(file: string, skipOthers: boolean): Promise<Manifest[]> {
  if (file !== '-' && statSync(file).size > MAX_YAML_BYTES) {
    throw new UserError(`${file}: larger than the limit of ${MAX_YAML_BYTES / 2 ** 20} MiB; split it`);
  }
  const documents =
    file === '-' ? parseYaml(await buffer(process.stdin), 'standard input') : parseYaml(readFileSync(file), file);
  return documents
    .filter(({ value }) => !skipOthers || (isMapping(value) && 'kind' in value && value.kind !== 'Kustomization'))
    .flatMap((document) => listManifests(document));
}
