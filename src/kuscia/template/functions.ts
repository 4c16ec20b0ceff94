// The built-in functions of Go's text/template.
import { formatValue, printf } from './printf.js';
import { checkSize, Fault, getTypeName, hex, toBytes, toText, UNPRINTABLE, type Value, VariableMap } from './values.js';

interface Builtin {
  least: number;
  most?: number;
  call(args: Value[]): Value;
}

const HTML: Record<string, string> = { '"': '&#34;', "'": '&#39;', '&': '&amp;', '<': '&lt;', '>': '&gt;' };

const BUILTINS = new Map<string, Builtin>([
  ['not', { least: 1, most: 1, call: ([value]) => !isTrue(value) }],
  ['len', { least: 1, most: 1, call: ([value]) => BigInt(getLength(value)) }],
  ['index', { least: 1, call: ([item, ...keys]) => keys.reduce(index, item) }],
  ['slice', { least: 1, most: 3, call: slice }],
  ['eq', { least: 2, call: ([first, ...others]) => others.some((other) => equal(first, other)) }],
  ['ne', { least: 2, most: 2, call: ([a, b]) => !equal(a, b) }],
  ['lt', { least: 2, most: 2, call: ([a, b]) => less(a, b) }],
  ['le', { least: 2, most: 2, call: ([a, b]) => !less(b, a) }],
  ['gt', { least: 2, most: 2, call: ([a, b]) => less(b, a) }],
  ['ge', { least: 2, most: 2, call: ([a, b]) => !less(a, b) }],
  ['print', { least: 0, call: print }],
  ['println', { least: 0, call: (args) => `${joinValues(args, () => true)}\n` }],
  ['printf', { least: 1, call: ([format, ...args]) => printf(asString(format), args) }],
  ['html', createEscaper(escapeHtml, 5)],
  ['js', createEscaper(escapeJs, 6)],
  ['urlquery', createEscaper(escapeQuery, 3)],
]);

/** These need more than their arguments' values, so the evaluator has them. */
const SPECIAL_FORMS = ['and', 'or', 'kuscia', 'call'];

export function isFunction(name: string): boolean {
  return BUILTINS.has(name) || SPECIAL_FORMS.includes(name);
}

export function callBuiltin(name: string, args: Value[]): Value {
  const builtin = BUILTINS.get(name);
  if (!builtin || args.length < builtin.least || args.length > (builtin.most ?? Infinity)) {
    throw new Fault(`${name} cannot take ${args.length === 1 ? 'this argument' : `${args.length} arguments`}`);
  }
  return builtin.call(args);
}

export function isTrue(value: Value): boolean {
  return value instanceof VariableMap ? getLength(value) > 0 : Boolean(value);
}

export function asString(value: Value): string {
  if (typeof value !== 'string') throw new Fault(`expected a string, found ${getTypeName(value)}`);
  return value;
}

function getLength(value: Value): number {
  return value instanceof VariableMap ? value.names().length : asString(value).length;
}

function index(item: Value, key: Value): Value {
  if (item instanceof VariableMap) return item.get(asString(key)) ?? '';
  const bytes = asString(item);
  return BigInt(bytes.charCodeAt(toIndex(key, bytes.length - 1)));
}

function slice([item, ...bounds]: Value[]): string {
  const bytes = asString(item);
  const [from = 0, to = bytes.length] = bounds.map((bound) => toIndex(bound, bytes.length));
  if (from > to) throw new Fault(`the slice starts at ${from}, after its end at ${to}`);
  return bytes.slice(from, to);
}

function toIndex(value: Value, last: number): number {
  if (typeof value !== 'bigint') throw new Fault(`expected an index, found ${getTypeName(value)}`);
  if (value < 0 || value > last) throw new Fault(`index ${value} is out of range`);
  return Number(value);
}

function equal(a: Value, b: Value): boolean {
  if (a !== undefined && b !== undefined && (typeof a !== typeof b || typeof a === 'object')) throw incomparable(a, b);
  return a === b;
}

function less(a: Value, b: Value): boolean {
  const ordered = typeof a === 'string' || typeof a === 'bigint' || typeof a === 'number';
  if (!ordered || typeof a !== typeof b) throw incomparable(a, b);
  return a < (b as typeof a);
}

function incomparable(a: Value, b: Value): Fault {
  const hint = typeof a === 'string' || typeof b === 'string' ? '; variables are strings, so quote the other side' : '';
  return new Fault(`cannot compare ${getTypeName(a)} with ${getTypeName(b)}${hint}`);
}

/** Puts a space between two neighbours unless one is a string. */
function print(args: Value[]): string {
  return joinValues(args, (at) => typeof args[at] !== 'string' && typeof args[at - 1] !== 'string');
}

function joinValues(args: Value[], spaceBefore: (at: number) => boolean): string {
  let bytes = '';
  for (const [at, arg] of args.entries()) {
    bytes += (at > 0 && spaceBefore(at) ? ' ' : '') + formatValue(arg);
    checkSize(bytes.length);
  }
  return bytes;
}

/** `growth` is the most bytes that one byte can become. */
function createEscaper(escapeBytes: (bytes: string) => string, growth: number): Builtin {
  const call = (args: Value[]): string => {
    const bytes = print(args.map((arg) => arg ?? '<no value>'));
    checkSize(bytes.length * growth);
    return escapeBytes(bytes);
  };
  return { least: 0, call };
}

function escapeHtml(bytes: string): string {
  return bytes.replace(/["'&<>]/g, (byte) => HTML[byte] ?? byte).replaceAll('\0', toBytes('\ufffd'));
}

function escapeJs(bytes: string): string {
  const coded = (character: string): string => `\\u${hex(character.codePointAt(0) ?? 0, 4).toUpperCase()}`;
  const text = toText(bytes)
    .replace(/[\\'"]/g, '\\$&')
    .replace(/[<>&=]/g, coded);
  return toBytes(text.replace(UNPRINTABLE, (character) => (character === '\x7f' ? character : coded(character))));
}

function escapeQuery(bytes: string): string {
  return bytes.replace(/[^\w.~-]/g, (byte) => (byte === ' ' ? '+' : `%${hex(byte.charCodeAt(0), 2).toUpperCase()}`));
}
