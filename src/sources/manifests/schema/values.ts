// The kinds of value in a manifest. A message completes a sentence that starts with the field's name, and never quotes
// the value, which may be a secret.

import * as v from 'valibot';
import { findClosestMatch } from '../../../errors/spelling.js';
import { isMapping, type Mapping } from '../../../kube/plain-data.js';
import { isQuantity, parseQuantity } from '../../../kube/quantity.js';

type Schema<T = unknown> = v.GenericSchema<unknown, T>;
type Fields<Entries extends v.ObjectEntries> = Schema<v.InferOutput<v.StrictObjectSchema<Entries, undefined>>>;

/** For what a node never reads. */
export const anyMapping = v.custom<Mapping>(isMapping, 'must be a mapping of names to values');
export const text = v.string(({ input }) => `must be text${typeof input === 'object' ? '' : '; put it in quotes'}`);
export const flag = v.boolean('must be true or false, without quotes');
export const word = matching(/^\S+$/, 'must not be empty or hold spaces');

export const dnsLabel = matching(
  /^[a-z\d](?:[-a-z\d]{0,61}[a-z\d])?$/,
  'must be at most 63 lower-case letters, digits and "-", with no "-" at either end',
);
export const dnsName = matching(
  /^(?=.{1,253}$)[a-z\d](?:[-a-z\d]*[a-z\d])?(?:\.[a-z\d](?:[-a-z\d]*[a-z\d])?)*$/,
  'must be at most 253 lower-case letters, digits, "-" and ".", with a letter or digit at each end',
);
export const qualifiedName = matching(
  /^(?:[a-z\d][-a-z\d.]{0,252}\/)?[a-z\d](?:[-\w.]{0,61}[a-z\d])?$/i,
  'is not a valid key: use at most 63 letters, digits, "-", "_" and ".", after an optional "prefix/"',
);
/** Of a ConfigMap or Secret. It becomes a file's name. */
export const dataKey = matching(
  /^(?!\.\.|\.$)[-\w.]{1,253}$/,
  'is not a valid key: use letters, digits, "-", "_" and ".", and do not start with ".."',
);
export const relativePath = v.pipe(
  text,
  v.check((path) => !path.startsWith('/') && !path.split('/').includes('..'), 'must be a relative path without ".."'),
);

const labelValue = matching(
  /^(?:[a-z\d](?:[-\w.]{0,61}[a-z\d])?)?$/i,
  'must be at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end',
);
export const labels = mapOf(qualifiedName, labelValue);
export const address = v.pipe(text, v.ip('must be an IP address'));

export const count = integer(0, 2 ** 31 - 1);
export const port = integer(1, 65_535);
export const quantity = v.pipe(
  v.unknown(),
  v.check((value) => isQuantity(value) && parseQuantity(value) >= 0, 'must be a quantity such as 2, 500m or 64Mi'),
  v.transform(String),
);

export const labelSelector = fields(
  {},
  {
    matchLabels: labels,
    matchExpressions: listOf(
      fields(
        { key: qualifiedName, operator: oneOf('In', 'NotIn', 'Exists', 'DoesNotExist') },
        { values: listOf(text) },
      ),
    ),
  },
);

export function matching(pattern: RegExp, message: string): Schema<string> {
  return v.pipe(text, v.regex(pattern, message));
}

export function integer(least: number, most: number, hint = ''): Schema<number> {
  const fits = (value: unknown): boolean => Number.isInteger(value) && Number(value) >= least && Number(value) <= most;
  return v.custom<number>(fits, ({ input }) =>
    typeof input === 'string' && fits(Number(input))
      ? 'must be a number; remove the quotes'
      : `must be a whole number from ${least} to ${most}${hint}`,
  );
}

export function oneOf<const T extends string>(...words: T[]): Schema<T> {
  return v.picklist(words, `must be one of ${words.filter(Boolean).join(', ')}`);
}

export function listOf<T>(item: Schema<T>): Schema<T[]> {
  return v.array(item, 'must be a list, such as [a, b]');
}

/**
 * Goes through a Map, since the library's own records drop keys such as `constructor`. A key with no value has empty
 * text where text is wanted, and is otherwise absent.
 */
export function mapOf<T>(key: Schema<string>, value: Schema<T>): Schema<Record<string, T>> {
  const isGiven = ([, it]: [string, unknown]): boolean => it !== null || isText(value);
  return v.pipe(
    anyMapping,
    v.transform((mapping) => Object.entries(mapping).filter(isGiven)),
    v.transform((entries) => new Map<unknown, unknown>(entries.map(([name, it]) => [name, it ?? '']))),
    v.map(key, value),
    v.transform((map) => Object.fromEntries(map)),
  );
}

export function withDefault<T>(schema: Schema<T>, value: T): v.OptionalSchema<Schema<T>, () => T> {
  return v.optional(schema, () => structuredClone(value));
}

/** An object with these fields and no others. As in the API, a field that is left empty is absent. */
export function fields<Required extends v.ObjectEntries, Optional extends Record<string, Schema>>(
  required: Required,
  optional: Optional,
): Fields<Required & { [Name in keyof Optional]: v.OptionalSchema<Optional[Name], undefined> }> {
  const optionals = Object.entries(optional).map(([name, schema]) => [name, v.optional(schema)]);
  const entries = { ...required, ...Object.fromEntries(optionals) };
  const isEmpty = (name: string, value: unknown): boolean =>
    value === null ||
    (value === '' && Object.hasOwn(entries, name) && isText(entries[name]) && !v.is(entries[name], value));
  return v.pipe(
    anyMapping,
    v.transform((mapping) => Object.fromEntries(Object.entries(mapping).filter(([name, it]) => !isEmpty(name, it)))),
    // Unknown fields come first: a misspelt one is also a missing one, and its own line is the place to look.
    v.rawCheck(({ dataset, addIssue }) => {
      const input = dataset.value as Mapping;
      const key = Object.keys(input).find((name) => !Object.hasOwn(entries, name));
      if (key === undefined) return;
      const path = [{ type: 'unknown', origin: 'key', input, key, value: undefined }] as [v.UnknownPathItem];
      addIssue({ message: `is not a known field${suggestField(key, Object.keys(entries))}`, path });
    }),
    v.object(entries, 'is required'),
  ) as never;
}

/** The same kind of value under several names. */
export function each<const Name extends string, S extends Schema>(names: Name[], schema: S): Record<Name, S> {
  return Object.fromEntries(names.map((name) => [name, schema])) as Record<Name, S>;
}

/** An object that has exactly one of `choices`, beside the `rest`. */
export function choice(choices: Record<string, Schema>, rest: v.ObjectEntries = {}): Schema<Mapping> {
  const names = Object.keys(choices);
  return v.pipe(
    fields(rest, choices),
    v.check((value) => names.filter((name) => name in value).length === 1, `must have one of ${names.join(', ')}`),
  );
}

function isText(schema: { type: string; wrapped?: { type: string } }): boolean {
  return ['string', 'picklist'].includes((schema.wrapped ?? schema).type);
}

function suggestField(name: string, known: string[]): string {
  const meant = findClosestMatch(name, known);
  return meant ? `; did you mean ${meant}?` : '; check its spelling and indentation';
}
