import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { errorMessage, UserError } from '../../../errors/errors.js';
import { listIfPresent } from '../../../host/files.js';

/** One step of a network. Its other fields are the plugin's own, and are passed on as they are. */
export interface PluginConfig {
  type: string;
  capabilities?: Record<string, boolean>;
}

export interface NetworkConfig {
  cniVersion: string;
  name: string;
  plugins: PluginConfig[];
}

/** Reads the network to use: as with containerd, the first file by name. Fails if it is unusable or not there yet. */
export function readNetworkConfig(confDir: string, binDir: string): NetworkConfig {
  const [name] = listIfPresent(confDir)
    .filter((file) => /^[^.].*\.(conflist|conf|json)$/i.test(file))
    .sort();
  if (!name) throw new UserError(`${confDir} holds no CNI configuration; add a .conflist file`);
  const file = join(confDir, name);
  try {
    const network = parseNetwork(readFileSync(file));
    const missing = network.plugins.find(({ type }) => !existsSync(join(binDir, type)));
    if (missing) throw new Error(`plugin "${missing.type}" is not in ${binDir}; install it, or set --cni-bin-dir`);
    return network;
  } catch (error) {
    throw new UserError(`CNI configuration ${file}: ${errorMessage(error)}`, { cause: error });
  }
}

function parseNetwork(bytes: Buffer): NetworkConfig {
  const written = JSON.parse(legacyHookDecode(bytes)) as Partial<NetworkConfig & PluginConfig> | null;
  const { cniVersion = '0.1.0', name, type } = written ?? {};
  // A file of one plugin is that plugin's own configuration.
  const plugins = written?.plugins ?? (type === undefined ? [] : [{ ...written, type }]);
  if (typeof name !== 'string' || !name) throw new Error('give the network a "name"');
  if (typeof cniVersion !== 'string') throw new Error('write "cniVersion" as a string, such as "1.0.0"');
  if (!Array.isArray(plugins) || plugins.length === 0) throw new Error('list at least one plugin under "plugins"');
  if (!plugins.every((plugin) => typeof plugin?.type === 'string' && /^[^/]+$/.test(plugin.type))) {
    throw new Error('every plugin needs a "type", the name of its program');
  }
  return { cniVersion, name, plugins };
}
