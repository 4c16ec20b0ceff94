import { accessSync, constants, statSync } from 'node:fs';
import { errorMessage, hasCode } from '../errors/errors.js';
import { valueAt } from '../kube/plain-data.js';
import type { Config } from './config.js';
import { path as pathKind } from './kinds.js';
import { sections } from './sections.js';
import { listSettings } from './setting.js';

/** The agent makes these if they are missing. Every other setting that holds a path names something that it reads. */
const CREATED = ['rootDir', 'log.file', 'pods.logs.folder', 'images.containerdHostsDir', 'cluster.certDir'];

/** What is wrong with each file or folder that the configuration names and the agent must read. */
export function findUnusablePaths(config: Config): string[] {
  // A bootstrap writes the kubeconfig, and its own may be removed after that.
  const created = [
    ...CREATED,
    ...(config.cluster.bootstrapKubeconfig ? ['cluster.kubeconfig', 'cluster.bootstrapKubeconfig'] : []),
  ];
  const named = listSettings(sections)
    .filter(({ path, setting }) => setting.kind === pathKind && !created.includes(path.join('.')))
    .map(({ path, setting: { options } }) => {
      const [flag, kind] = options.flag?.split(' ') ?? [];
      const value = valueAt(config, path);
      return { name: path.join('.') + (flag ? ` (${flag})` : ''), kind, value: value !== options.default && value };
    });
  const ofRegistries = config.images.registries.flatMap((registry, index) =>
    (['caFile', 'certFile', 'keyFile'] as const).map((key) => ({
      name: `images.registries[${index}].${key}`,
      kind: '<file>',
      value: registry[key],
    })),
  );
  return [...named, ...ofRegistries].flatMap(({ name, kind, value }) => {
    const fault = typeof value === 'string' && findFault(value, kind);
    return fault ? `${name}: ${value} ${fault}` : [];
  });
}

/** `kind` is the word in the setting's flag, such as `<dir>`. */
function findFault(path: string, kind: string | undefined): string | undefined {
  try {
    accessSync(path, constants.R_OK);
    const isFolder = statSync(path).isDirectory();
    if (kind === '<dir>' && !isFolder) return 'is a file, not a folder';
    return kind === '<file>' && isFolder ? 'is a folder, not a file' : undefined;
  } catch (error) {
    return hasCode(error, 'ENOENT', 'ENOTDIR') ? 'does not exist' : `cannot be read: ${errorMessage(error)}`;
  }
}
