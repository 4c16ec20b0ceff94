import type { LevelWithSilent as Level } from 'pino';
import { UserError } from '../errors/errors.js';

/** Levels by module. `undefined` makes a module follow its dotted parent again. */
export type Levels = ReadonlyMap<string, Level | undefined>;

const ROOT = '<root>';

const SPELLINGS = new Map<string, Level | undefined>([
  ...(['trace', 'debug', 'info', 'warn', 'error', 'fatal', 'silent'] as const).map((level) => [level, level] as const),
  ['warning', 'warn'],
  ['critical', 'fatal'],
  ['unspecified', undefined],
]);

/** Reads `warn;pods=debug`. A lone level is the root's. One bad entry rejects the whole. */
export function parseLevels(text: string): Levels {
  const levels = new Map<string, Level | undefined>();
  for (const entry of text.split(/[;:,]/)) {
    if (!entry.trim()) continue;
    const at = entry.indexOf('=');
    const module = at < 0 ? ROOT : entry.slice(0, at).trim().toLowerCase();
    const word = entry.slice(at + 1).trim();
    if (!module) throw new UserError(`${JSON.stringify(entry)} names no module; write MODULE=LEVEL`);
    if (!SPELLINGS.has(word.toLowerCase())) {
      throw new UserError(`${JSON.stringify(word)} is not a level; use trace, debug, info, warn, error or silent`);
    }
    levels.set(module, SPELLINGS.get(word.toLowerCase()));
  }
  return levels;
}

export function formatLevels(levels: Levels): string {
  const modules = [...levels.keys()].filter((module) => module !== ROOT && levels.get(module)).sort();
  return [ROOT, ...modules].map((module) => `${module}=${getLevel(module, levels)}`).join(';');
}

/** The level of `a.b` is its own, else that of `a`, else the root's. */
export function getLevel(module: string, levels: Levels): Level {
  const dot = module.lastIndexOf('.');
  return levels.get(module) ?? (dot < 0 ? (levels.get(ROOT) ?? 'info') : getLevel(module.slice(0, dot), levels));
}
