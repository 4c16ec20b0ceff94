// The kinds of value that settings have. One definition checks a flag, a variable and a file's entry, and yields the
// JSON Schema. It is this small so that a start with no file needs no validation library.

import { isIP } from 'node:net';
import { resolve } from 'node:path';
import { isMapping } from '../kube/plain-data.js';
import { isQuantity, parseQuantity } from '../kube/quantity.js';
import type { FieldPath } from '../kube/yaml.js';
import { DURATION, parseDuration } from '../time/duration.js';

export type JsonSchema = Record<string, unknown>;

export interface Kind<T> {
  readonly schema: JsonSchema;
  /** Takes what a file holds, or the text of a flag or variable. Throws {@link InvalidValueError}. */
  read(value: unknown, place: Place): T;
}

export interface Place {
  path: FieldPath;
  /** What relative paths start from. */
  folder: string;
}

/** The message never quotes the value, which may be a secret. */
export class InvalidValueError extends Error {
  override readonly name = 'InvalidValueError';
  readonly path: FieldPath;

  constructor({ path }: Place, message: string) {
    super(message);
    this.path = path;
  }
}

/** A kind written as one word. `parse` answers undefined, or throws, if the word is not what was `expected`. */
export function scalar<T>(
  expected: string,
  parse: (text: string, place: Place) => T | undefined,
  schema: JsonSchema = { type: 'string' },
): Kind<T> {
  return {
    schema,
    read(value, place) {
      let reason = '';
      try {
        const isWord = typeof value === 'string' || typeof value === 'number' || typeof value === 'boolean';
        const parsed = isWord ? parse(String(value), place) : undefined;
        if (parsed !== undefined) return parsed;
      } catch (error) {
        if (error instanceof Error) reason = ` (${error.message})`;
      }
      throw new InvalidValueError(place, `must be ${expected}${reason}`);
    },
  };
}

/** YAML reads `0123` and `no` as a number and a boolean, whose spelling is then lost; so these need quotes. */
export const text: Kind<string> = {
  schema: { type: 'string' },
  read(value, place) {
    if (typeof value === 'string') return value;
    throw new InvalidValueError(place, typeof value === 'object' ? 'must be text' : 'must be text; put it in quotes');
  },
};

export const path = scalar('a path', (word, { folder }) => (word ? resolve(folder, word) : undefined));

export const ip = scalar('an IP address', (word) => (isIP(word) ? word : undefined));

export const httpUrl = scalar('a URL that starts with http:// or https://', (word) =>
  /^https?:\/\//i.test(word) && URL.canParse(word) ? word : undefined,
);

/** A server's URL. A login in it would go to the server with every request, so it needs TLS. */
export const serverUrl = scalar('a URL that starts with https://, or with http:// and holds no login', (word) => {
  const url = URL.canParse(word) ? new URL(word) : undefined;
  const isAllowed = url?.protocol === 'https:' || (url?.protocol === 'http:' && !url.username && !url.password);
  return isAllowed ? word : undefined;
});

export const yesNo = scalar(
  'true or false',
  (word) => (/^(true|yes|on|1|false|no|off|0)$/i.test(word) ? /^(true|yes|on|1)$/i.test(word) : undefined),
  { type: 'boolean' },
);

export function integer(minimum: number, maximum = Number.MAX_SAFE_INTEGER): Kind<number> {
  const range = maximum === Number.MAX_SAFE_INTEGER ? `of ${minimum} or more` : `from ${minimum} to ${maximum}`;
  return scalar(
    `a whole number ${range}`,
    (word) => (/^-?\d+$/.test(word) && Number(word) >= minimum && Number(word) <= maximum ? Number(word) : undefined),
    { type: 'integer', minimum, maximum },
  );
}

export const port = integer(0, 65_535);

/** One of some words, in any letter case. `aliases` are other spellings of them. */
export function oneOf<const T extends string>(words: readonly T[], aliases: Record<string, NoInfer<T>> = {}): Kind<T> {
  const meanings = [...words.map((word) => [word, word] as const), ...Object.entries(aliases)];
  return scalar(
    `one of ${words.join(', ')}`,
    (given) => meanings.find(([spelling]) => spelling.toLowerCase() === given.toLowerCase())?.[1],
    { enum: meanings.map(([spelling]) => spelling) },
  );
}

/** Written as in Go, with days added: `90s`, `1h30m`, `7d`. Read as milliseconds. */
export const duration = scalar('a duration with its unit, such as 500ms, 90s, 1h30m or 7d', parseDuration, {
  type: 'string',
  pattern: DURATION.source,
});

/** A size as Kubernetes writes it: `512Mi`, `1G`. */
export const bytes = scalar(
  'a size above zero, such as 512Mi or 1G',
  (word) => (isQuantity(word) && parseQuantity(word) >= 1 ? Math.ceil(parseQuantity(word)) : undefined),
  { type: ['string', 'integer'] },
);

/** A quantity that is not negative, in cores or bytes. */
export function parseAmount(word: string): number | undefined {
  return isQuantity(word) && parseQuantity(word) >= 0 ? parseQuantity(word) : undefined;
}

export interface ListenAddress {
  host: string;
  port: number;
}

/** `HOST:PORT`, `[IPV6]:PORT`, `:PORT` for every address, or `PORT` for loopback. */
export const listenAddress = scalar<ListenAddress>(
  'an address such as 127.0.0.1:10248',
  (word) => {
    const match = /^(?:(?:\[([\da-f:.]+)\]|([\w.-]*)):)?(\d{1,5})$/i.exec(word);
    if (!match || Number(match[3]) > 65_535) return undefined;
    return { host: (match[1] ?? match[2] ?? '127.0.0.1') || '0.0.0.0', port: Number(match[3]) };
  },
  { type: ['string', 'integer'] },
);

/** In a flag or variable, items are separated by commas. */
export function list<T>(item: Kind<T>): Kind<T[]> {
  return {
    schema: { type: 'array', items: item.schema },
    read(value, place) {
      const items: unknown = typeof value === 'string' ? splitAtCommas(value) : value;
      if (!Array.isArray(items)) throw new InvalidValueError(place, 'must be a list');
      return items.map((each, index) => item.read(each, inside(place, index)));
    },
  };
}

/** Values under names of the user's choice. In a flag or variable: `a=1,b=2`. */
export function map<T>(entry: Kind<T>): Kind<Record<string, T>> {
  return {
    schema: { type: 'object', additionalProperties: entry.schema },
    read(value, place) {
      const entries =
        typeof value === 'string'
          ? splitAtCommas(value).map((word) => splitPair(word, place))
          : readEntries(value, place);
      return Object.fromEntries(entries.map(([key, each]) => [key, entry.read(each, inside(place, key))]));
    },
  };
}

export function readEntries(value: unknown, place: Place): [string, unknown][] {
  if (isMapping(value)) return Object.entries(value);
  throw new InvalidValueError(place, 'must be a mapping of names to values');
}

export function inside(place: Place, step: string | number): Place {
  return { ...place, path: [...place.path, step] };
}

function splitAtCommas(words: string): string[] {
  return words
    .split(',')
    .map((word) => word.trim())
    .filter(Boolean);
}

function splitPair(word: string, place: Place): [string, string] {
  const at = word.indexOf('=');
  if (at < 1) throw new InvalidValueError(place, 'must be NAME=VALUE pairs');
  return [word.slice(0, at), word.slice(at + 1)];
}
