import { UsageError } from '../errors/errors.js';
import { InvalidValueError, type Kind, port } from './kinds.js';
import { type Layer, sections } from './sections.js';
import { listSettings, type Setting } from './setting.js';

export interface Flag {
  /** As in `--node-name`. */
  name: string;
  /** With its value, as in `--node-name <name>`. */
  usage: string;
  variable: string;
  path: string[];
  setting: Setting<unknown>;
}

/** The settings that can also be given on the command line and in the environment. */
export const flags: Flag[] = listSettings(sections).flatMap(({ path, setting }) => {
  const usage = setting.options.flag;
  if (!usage) return [];
  const name = usage.replace(/ .*/, '');
  return [{ name, usage, variable: `SKIFF_${name.slice(2).replaceAll('-', '_').toUpperCase()}`, path, setting }];
});

/** Checks the words that were given under the flags' names, or under those of their variables. */
export function readFlagLayer(words: Readonly<Record<string, string | undefined>>, key: 'name' | 'variable'): Layer {
  const layer: Record<string, unknown> = {};
  for (const flag of flags) {
    const word = words[flag[key]];
    // Unit files and charts set a variable to nothing where they mean to leave it out.
    if (word === undefined || (word === '' && key === 'variable')) continue;
    put(layer, flag.path, readWord(flag.setting.kind, word, flag[key]));
  }
  return layer;
}

/** Skiff's own variables, then `HTTP_PROBE_PORT`. Probes come to a pod's address, so that one listens on all. */
export function readEnvironmentLayers(env: NodeJS.ProcessEnv): Layer[] {
  const probePort = env.HTTP_PROBE_PORT ? readWord(port, env.HTTP_PROBE_PORT, 'HTTP_PROBE_PORT') : undefined;
  const listen = probePort === undefined ? undefined : { host: '0.0.0.0', port: probePort };
  return [readFlagLayer(env, 'variable'), { health: { listen } }];
}

function readWord<T>(kind: Kind<T>, word: string, origin: string): T {
  try {
    return kind.read(word, { path: [], folder: '.' });
  } catch (error) {
    throw error instanceof InvalidValueError ? new UsageError(`${origin} ${error.message}`) : error;
  }
}

function put(tree: Record<string, unknown>, [name = '', ...rest]: string[], value: unknown): void {
  if (rest.length === 0) tree[name] = value;
  else put((tree[name] ??= {}) as Record<string, unknown>, rest, value);
}
