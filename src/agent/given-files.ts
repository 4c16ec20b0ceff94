// The files that the agent was given. A builtin image shows the machine's files, and must leave these out.
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, isAbsolute, join, resolve } from 'node:path';
import { type Config, loadConfig } from '../config/config.js';
import { path as pathKind } from '../config/kinds.js';
import { sections } from '../config/sections.js';
import { listSettings } from '../config/setting.js';
import { rethrowIfExhausted } from '../errors/exhaustion.js';
import { readFileVersion } from '../host/files.js';
import { createLayout } from '../host/layout.js';
import { SERVICE_ACCOUNT_FOLDER } from '../kube/in-cluster.js';
import { valueAt } from '../kube/plain-data.js';
import { parseYamlApart } from '../kube/yaml-apart.js';

/** Every other setting that holds a path is hidden, so a new one is safe without being listed. */
const VISIBLE_SETTINGS = ['rootDir', 'runtime.cniBinDir', 'pods.resolverFile', 'forward.dns.resolverFile'];
/** A setting may name the machine's own bundle of authorities, which its programs need too. */
const TRUST_STORES = /^\/(?:etc\/ssl\/cert(?:s\/ca-[^/]+|\.pem)|etc\/pki\/(?:tls\/certs\/ca-[^/]+|ca-trust\/.+))$/;
const KUBECONFIG_FILES = {
  cluster: ['certificate-authority'],
  user: ['client-certificate', 'client-key', 'tokenFile'],
};
/** Where git and ssh look for a login, in the home folder. */
const GIT_LOGINS = ['.ssh', '.netrc', '.git-credentials', '.config/git/credentials'];

/**
 * Returns a function that lists the paths. It follows changes to the configuration and the kubeconfigs, reading each
 * version once, and never forgets a path: a key that was replaced may still be valid.
 */
export function trackGivenFiles(first: Config): () => Promise<string[]> {
  const paths = new Set(listConfigured(first));
  const kubeconfigs = new Set(listKubeconfigs(first));
  const versions = new Map<string, string>();

  async function ifChanged(file: string, read: () => Promise<string[]>): Promise<void> {
    try {
      const version = readFileVersion(file);
      // A pipe cannot be read again.
      if (versions.get(file) === version || !statSync(file).isFile()) return;
      for (const path of await read()) paths.add(path);
      versions.set(file, version);
    } catch (error) {
      // The agent takes nothing from a file that it cannot read.
      rethrowIfExhausted(error);
    }
  }

  async function reloadConfig(): Promise<string[]> {
    const config = await loadConfig(first.sources);
    for (const file of listKubeconfigs(config)) kubeconfigs.add(file);
    return listConfigured(config);
  }

  return async () => {
    if (first.file) await ifChanged(first.file, reloadConfig);
    for (const file of kubeconfigs) await ifChanged(file, () => listNamedByKubeconfig(file));
    const { manifests } = first.pods;
    return [...paths, ...(manifests ? listLinkedManifests(manifests) : [])].filter((path) => !TRUST_STORES.test(path));
  };
}

function listConfigured(config: Config): string[] {
  const { file, sources, images, git, domain, cluster, rootDir } = config;
  const identity = domain?.identity;
  const repository = git.url?.replace(/^file:\/\//, '');
  const home = findHome();
  const docker = process.env.DOCKER_CONFIG || (home && join(home, '.docker'));
  return [
    file,
    ...(sources.inputs ?? []),
    ...listSettings(sections)
      .filter(({ path, setting }) => setting.kind === pathKind && !VISIBLE_SETTINGS.includes(path.join('.')))
      .map(({ path }) => valueAt(config, path)),
    ...images.registries.flatMap(({ caFile, certFile, keyFile }) => [caFile, certFile, keyFile]),
    identity?.certsFolder,
    identity?.keyFile,
    identity?.caCertFile,
    identity?.caKeyFile,
    identity?.tokenFile,
    docker && join(docker, 'config.json'),
    repository && isAbsolute(repository) && repository,
    ...(home && repository ? GIT_LOGINS.map((name) => join(home, name)) : []),
    cluster.inCluster && SERVICE_ACCOUNT_FOLDER,
    // Without root, this is a link to where pods' Secrets are.
    join(createLayout(rootDir).state, 'memory'),
  ].flatMap((path) => (path && typeof path === 'string' ? resolve(path) : []));
}

function listKubeconfigs({ cluster, deploy, forward }: Config): string[] {
  const files = [cluster.kubeconfig, cluster.bootstrapKubeconfig, deploy.kubeconfig, forward.kubeconfig];
  return files.filter((file) => file !== undefined);
}

/** The files of all its clusters and users, not only of the context in use. */
async function listNamedByKubeconfig(file: string): Promise<string[]> {
  const [document] = await parseYamlApart(readFileSync(file), file);
  return Object.entries(KUBECONFIG_FILES).flatMap(([kind, keys]) => {
    const entries = valueAt(document, [`${kind}s`]);
    return (Array.isArray(entries) ? entries : [])
      .flatMap((entry) => keys.map((key) => valueAt(entry, [kind, key])))
      .flatMap((path) => (path && typeof path === 'string' ? resolve(dirname(file), path) : []));
  });
}

/** These lead out of their folder, so hiding the folder is not enough. */
function listLinkedManifests(folder: string): string[] {
  try {
    return readdirSync(folder, { withFileTypes: true })
      .filter((entry) => entry.isSymbolicLink() && /\.(?:ya?ml|json)$/i.test(entry.name))
      .map(({ name }) => join(folder, name));
  } catch (error) {
    rethrowIfExhausted(error);
    return [];
  }
}

/** Undefined for a user that the machine does not list. */
function findHome(): string | undefined {
  try {
    return homedir();
  } catch (error) {
    rethrowIfExhausted(error);
    return undefined;
  }
}
