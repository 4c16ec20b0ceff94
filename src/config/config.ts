import { hostname } from 'node:os';
import { resolve } from 'node:path';
import { UsageError } from '../errors/errors.js';
import { findUsedRoot, getDefaultRoot } from './default-root.js';
import type { ConfigFile } from './file.js';
import { readEnvironmentLayers, readFlagLayer } from './flags.js';
import { type Joined, loadJoinedSettings } from './joined.js';
import { InvalidValueError } from './kinds.js';
import type { KubeletSettings } from './kubelet/settings.js';
import { type Layer, type Settings, sections } from './sections.js';
import { combine, readLayer } from './setting.js';

/** Every setting, checked, with defaults filled in and paths made absolute. Durations are in milliseconds. */
export type Config = Settings &
  Omit<ConfigFile, 'layers'> &
  Pick<Joined, 'joined'> & {
    rootDir: string;
    node: { name: string };
    /** The file that it was read from, if any. */
    file?: string;
    /** Set for a node in kubelet's place. */
    kubelet?: KubeletSettings;
    /** For reading it again. */
    sources: ConfigSources;
  };

/** Where settings come from, the strongest first. */
export interface ConfigSources {
  /** Values by flag, as in `{'--node-name': 'a'}`. */
  flags?: Readonly<Record<string, string>>;
  /** Settings in the shape of the file. */
  settings?: object;
  env?: NodeJS.ProcessEnv;
  file?: string;
  /** kubelet's command line. It, and the files that it names, come after all else. */
  kubeletFlags?: readonly string[];
  /** Other files that the command was given, which pods must not see either. */
  inputs?: string[];
  /** With no file and no root folder, look where a domain's node has its root too. Not for starting a node. */
  findsNode?: boolean;
}

/** Fails with a {@link UsageError} that names the flag, the variable, or the place in the file. */
export async function loadConfig(sources: ConfigSources): Promise<Config> {
  const { flags = {}, settings = {}, env = {}, file } = sources;
  const given = [readFlagLayer(flags, 'name'), readObjectLayer(settings), ...readEnvironmentLayers(env)];
  // An unset variable in `--config "$FILE"` must not start a domain's node without its policy.
  if (file === '') throw new UsageError('--config is empty; name a file, or leave the flag out');
  const named = file ?? env.SKIFF_CONFIG;
  const path = named ? resolve(named) : undefined;
  const { layers, ...extras }: ConfigFile = path
    ? await (await import('./file.js')).readConfigFile(path, { given, env })
    : { layers: [] };
  const { layer = {}, kubelet } = sources.kubeletFlags
    ? await (await import('./kubelet/read.js')).readKubeletSettings(sources.kubeletFlags)
    : {};
  const values = combine(sections, [...given, ...layers, layer], { path: [], folder: '.' });
  const rootDir =
    values.rootDir ?? (sources.findsNode && !path ? findUsedRoot(getDefaultRoot(env)) : getDefaultRoot(env));
  const joined = await loadJoinedSettings(values, rootDir);
  const { node } = joined ?? values;
  return {
    ...values,
    ...extras,
    ...joined,
    rootDir,
    node: { ...node, name: node.name ?? hostname().toLowerCase() },
    file: path,
    kubelet,
    sources,
  };
}

/** Whether something other than this machine's own files decides what runs here. */
export function hasControlPlane({ cluster, joined }: Config): boolean {
  return (
    joined !== undefined || cluster.kubeconfig !== undefined || cluster.apiServer !== undefined || cluster.inCluster
  );
}

function readObjectLayer(settings: object): Layer {
  try {
    return readLayer(sections, settings, { path: [], folder: '.' });
  } catch (error) {
    throw error instanceof InvalidValueError ? new UsageError(`${error.path.join('.')} ${error.message}`) : error;
  }
}
