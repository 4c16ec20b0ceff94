import { findClosestMatch } from '../errors/spelling.js';
import { InvalidValueError, inside, type JsonSchema, type Kind, type Place, readEntries } from './kinds.js';

export interface SettingOptions {
  /** Its flag of `agent run`, as `--name <value>` or `--switch`. The variable `SKIFF_NAME` comes with it. */
  flag?: string;
  /** In a {@link record}, the file must give it. */
  required?: true;
}

/** One entry of the configuration. */
export class Setting<T> {
  readonly kind: Kind<T>;
  readonly about: string;
  readonly options: SettingOptions & { default?: unknown };

  constructor(kind: Kind<T>, about: string, options: Setting<T>['options']) {
    this.kind = kind;
    this.about = about;
    this.options = options;
  }
}

/** Declares a setting. Its `default` is written as a file would give it (`'10s'`, `'50Mi'`). */
export function setting<T>(
  kind: Kind<T>,
  about: string,
  options: SettingOptions & ({ default: unknown } | { required: true }),
): Setting<T>;
export function setting<T>(kind: Kind<T>, about: string, options?: SettingOptions): Setting<T | undefined>;
export function setting<T>(kind: Kind<T>, about: string, options: SettingOptions = {}): Setting<T> {
  return new Setting(kind, about, options);
}

/** Settings and further sections, by their names in the file. */
export interface Section {
  readonly [name: string]: Setting<unknown> | Section;
}

export type ValuesOf<S> = { [Name in keyof S]: S[Name] extends Setting<infer T> ? T : ValuesOf<S[Name]> };

/** What one origin (a file, the environment, the flags) says. An undefined entry says nothing. */
export type LayerOf<S> = { [Name in keyof S]?: S[Name] extends Setting<infer T> ? T : LayerOf<S[Name]> };

type Tree = Record<string, unknown>;

/** Checks a part of a file against its section. An entry left empty counts as absent. `top` encloses `section`. */
export function readLayer<S extends Section>(
  section: S,
  value: unknown,
  place: Place,
  top: Section = section,
): LayerOf<S> {
  const layer: Tree = {};
  for (const [name, given] of readEntries(value, place)) {
    const here = inside(place, name);
    const entry = Object.hasOwn(section, name) ? section[name] : undefined;
    if (!entry) throw new InvalidValueError(here, `is not a setting; ${suggestSetting(name, section, top)}`);
    if (given === null || given === undefined) continue;
    layer[name] = entry instanceof Setting ? entry.kind.read(given, here) : readLayer(entry, given, here, top);
  }
  return layer as LayerOf<S>;
}

/** Gives each setting the value of the first layer that has one, or else its default. */
export function combine<S extends Section>(section: S, layers: readonly LayerOf<S>[], place: Place): ValuesOf<S> {
  const values: Tree = {};
  for (const [name, entry] of Object.entries(section)) {
    const here = inside(place, name);
    const given = layers.map((layer) => (layer as Tree)[name]).filter((value) => value !== undefined);
    if (!(entry instanceof Setting)) values[name] = combine(entry, given as LayerOf<Section>[], here);
    else if (given.length > 0) values[name] = given[0];
    else if (entry.options.required) throw new InvalidValueError(here, 'is required');
    else if (entry.options.default !== undefined) values[name] = entry.kind.read(entry.options.default, here);
  }
  return values as ValuesOf<S>;
}

/** A section as one value, such as an item of a list. */
export function record<S extends Section>(section: S): Kind<ValuesOf<S>> {
  return {
    schema: toJsonSchema(section),
    read: (value, place) => combine(section, [readLayer(section, value, place)], place),
  };
}

export function toJsonSchema(section: Section): JsonSchema {
  const entries = Object.entries(section);
  const required = entries.filter(([, entry]) => entry instanceof Setting && entry.options.required);
  const properties = entries.map(([name, entry]) => [
    name,
    entry instanceof Setting
      ? { description: entry.about, ...entry.kind.schema, default: entry.options.default }
      : toJsonSchema(entry),
  ]);
  return {
    type: 'object',
    properties: Object.fromEntries(properties),
    ...(required.length > 0 && { required: required.map(([name]) => name) }),
    additionalProperties: false,
  };
}

/** Every setting of a section and of those inside it, with its path. */
export function listSettings(section: Section, path: string[] = []): { path: string[]; setting: Setting<unknown> }[] {
  return Object.entries(section).flatMap(([name, entry]) =>
    entry instanceof Setting ? [{ path: [...path, name], setting: entry }] : listSettings(entry, [...path, name]),
  );
}

/** The dotted paths of the settings and sections that `name` spells, by their own names, their paths or their flags. */
export function findPlaces(name: string, section: Section, path: string[] = []): string[] {
  const bare = (word: string): string => word.toLowerCase().replace(/[-_.]| .*/g, '');
  return Object.entries(section).flatMap(([key, entry]) => {
    const dotted = [...path, key].join('.');
    const spellings = [key, dotted, (entry instanceof Setting && entry.options.flag) || key];
    if (spellings.some((spelling) => bare(spelling) === bare(name))) return [dotted];
    return entry instanceof Setting ? [] : findPlaces(name, entry, [...path, key]);
  });
}

/** Shows how a dotted path is nested in a file: `node: {name: …}`. */
export function describePlace(dotted: string): string {
  const steps = dotted.split('.');
  return `${dotted} ("${steps.join(': {')}: …${'}'.repeat(steps.length - 1)}")`;
}

function suggestSetting(name: string, section: Section, top: Section): string {
  const known = Object.keys(section);
  const meant = findClosestMatch(name, known);
  const places = findPlaces(name, top);
  const isMeantHere = meant !== undefined && (places.length === 0 || findPlaces(name, section).includes(meant));
  if (isMeantHere) return `did you mean ${meant}?`;
  if (places.length > 0) return `it belongs at ${places.map(describePlace).join(' or ')}`;
  return `those here are ${known.join(', ')}`;
}
