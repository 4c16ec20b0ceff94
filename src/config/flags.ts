import { UsageError } from '../errors/errors.js';
import { BadValue } from './kinds.js';
import { type Layer, sections } from './sections.js';
import { type Setting, settingsIn } from './setting.js';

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
export const flags: Flag[] = settingsIn(sections).flatMap(({ path, setting }) => {
  const usage = setting.options.flag;
  if (!usage) return [];
  const name = usage.replace(/ .*/, '');
  return [{ name, usage, variable: `SKIFF_${name.slice(2).replaceAll('-', '_').toUpperCase()}`, path, setting }];
});

/** Checks the words that were given under the flags' names, or under those of their variables. */
export function layerFromWords(words: Readonly<Record<string, string | undefined>>, key: 'name' | 'variable'): Layer {
  const layer: Record<string, unknown> = {};
  for (const flag of flags) {
    const word = words[flag[key]];
    // Unit files and charts set a variable to nothing where they mean to leave it out.
    if (word === undefined || (word === '' && key === 'variable')) continue;
    try {
      put(layer, flag.path, flag.setting.kind.read(word, { path: [], folder: '.' }));
    } catch (error) {
      throw error instanceof BadValue ? new UsageError(`${flag[key]} ${error.message}`) : error;
    }
  }
  return layer;
}

function put(tree: Record<string, unknown>, [name = '', ...rest]: string[], value: unknown): void {
  if (rest.length === 0) tree[name] = value;
  else put((tree[name] ??= {}) as Record<string, unknown>, rest, value);
}
