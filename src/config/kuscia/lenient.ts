// kuscia.yaml is shared with modules that this program does not know, so an unknown key cannot be an error.

import { findClosestMatch } from '../../errors/spelling.js';
import type { FieldPath } from '../../kube/yaml.js';
import { inside, type JsonSchema, type Place, readEntries } from '../kinds.js';
import { sections } from '../sections.js';
import {
  combine,
  describePlace,
  findPlaces,
  readLayer,
  type Section,
  Setting,
  toJsonSchema,
  type ValuesOf,
} from '../setting.js';
import { format, inert } from './format.js';

export type Warn = (path: FieldPath, message: string) => void;

/** Reads a section as Kuscia does: blank values and unknown keys are left out. Throws `InvalidValueError` for a wrong value. */
export function readLeniently<S extends Section>(section: S, value: unknown, place: Place, warn: Warn): ValuesOf<S> {
  const layer = readLayer(section, dropUnknownKeys(toJsonSchema(section), value ?? {}, place, warn), place);
  warnOfInert(section, layer, place.path, warn);
  return combine(section, [layer], place);
}

function dropUnknownKeys(schema: JsonSchema, value: unknown, place: Place, warn: Warn): unknown {
  if (schema.items && Array.isArray(value)) {
    const items = value.filter((item) => !isBlank(item));
    return items.map((item, index) => dropUnknownKeys(schema.items as JsonSchema, item, inside(place, index), warn));
  }
  const properties = schema.properties as Record<string, JsonSchema> | undefined;
  if (!properties) return value;
  const kept: Record<string, unknown> = {};
  for (const [name, given] of readEntries(value, place)) {
    const here = inside(place, name);
    if (Object.hasOwn(properties, name)) {
      if (!isBlank(given)) kept[name] = dropUnknownKeys(properties[name] as JsonSchema, given, here, warn);
      continue;
    }
    const meant = findClosestMatch(name, Object.keys(properties));
    // Newer releases of Kuscia add modules at the top, and kusciaAPI is another module's.
    const isOwnSection = place.path.length > 0 && place.path[0] !== 'kusciaAPI';
    const places = place.path[0] === 'kusciaAPI' ? [] : findPlaces(name, { ...format, skiff: sections });
    if (meant) warn(here.path, `is ignored; did you mean ${meant}?`);
    else if (places.length > 0) warn(here.path, `is ignored; it belongs at ${places.map(describePlace).join(' or ')}`);
    else if (isOwnSection) warn(here.path, `is ignored; the keys here are ${Object.keys(properties).join(', ')}`);
  }
  return kept;
}

function warnOfInert(section: Section, layer: object, path: FieldPath, warn: Warn): void {
  for (const [name, value] of Object.entries(layer)) {
    const entry = section[name];
    if (entry === inert) warn([...path, name], 'has no effect on this node');
    else if (entry && !(entry instanceof Setting)) warnOfInert(entry, value, [...path, name], warn);
  }
}

function isBlank(value: unknown): boolean {
  return value === null || value === '';
}
