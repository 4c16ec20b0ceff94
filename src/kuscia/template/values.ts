// What a template computes with. As in Go, a string is a run of bytes, here one character per byte: lengths, slices
// and order come out as Go's do, and a file that is not UTF-8 passes through unharmed.

/** The names that a template can read, with their values as ordinary text. */
export interface Variables {
  get(name: string): string | undefined;
  keys(): Iterable<string>;
}

/** A byte string, an integer, a float, a boolean, nil, or the map of variables. */
export type Value = string | bigint | number | boolean | undefined | VariableMap;

/** Beside these, a pod has one budget for all its templates. */
export const LIMITS = {
  /** Of one file. */
  templateBytes: 1 << 20,
  /** Of any one string on the way to the output. */
  stringBytes: 32 << 20,
  /** Of nested actions, parentheses, template calls and JSON values. */
  depth: 100,
};

const MAX_MESSAGE_LENGTH = 400;

/** Drops the middle of a long message, where it quotes a template. The place and the cause are at its ends. */
export function shorten(message: string): string {
  const half = MAX_MESSAGE_LENGTH / 2;
  return message.length > MAX_MESSAGE_LENGTH ? `${message.slice(0, half)}...${message.slice(-half)}` : message;
}

/** The steps that it takes to copy or scan a string. */
export function countSteps(text: string): number {
  return 1 + (text.length >> 8);
}

/** A mistake whose place is added by whoever knows it. */
export class Fault extends Error {}

export function toBytes(text: string): string {
  return Buffer.from(text).toString('latin1');
}

export function toText(bytes: string): string {
  return Buffer.from(bytes, 'latin1').toString();
}

/** The template's `.`: each value is escaped, to stand between double quotes in JSON or YAML. */
export class VariableMap {
  readonly #variables: Variables;
  readonly #escaped = new Map<string, string>();
  readonly #spend: (steps: number) => void;
  #names: string[] | undefined;

  constructor(variables: Variables, spend: (steps: number) => void) {
    this.#variables = variables;
    this.#spend = spend;
  }

  get(name: string): string | undefined {
    let escaped = this.#escaped.get(name);
    if (escaped === undefined) {
      this.#spend(countSteps(name));
      const value = this.#variables.get(toText(name));
      if (value === undefined) return undefined;
      escaped = toBytes(escapeForQuotes(value, this.#spend));
      this.#escaped.set(name, escaped);
    }
    return escaped;
  }

  /** In Go's order. */
  names(): string[] {
    this.#names ??= Array.from(this.#variables.keys(), toBytes).sort();
    this.#spend(this.#names.length);
    return this.#names;
  }
}

/** Matches what Go's `unicode.IsPrint` refuses. */
export const UNPRINTABLE = /[^\p{L}\p{M}\p{N}\p{P}\p{S} ]/gu;

export function hex(code: number, digits: number): string {
  return code.toString(16).padStart(digits, '0');
}

/** Go's quoting, kept to the escapes that JSON has too. Characters beyond U+FFFF have none, and need none. */
function escapeForQuotes(text: string, spend: (steps: number) => void): string {
  const quoted = JSON.stringify(text).slice(1, -1);
  checkSize(quoted.length);
  spend(countSteps(quoted));
  return escapeEach(quoted, UNPRINTABLE, spend);
}

/** Writes each character that `pattern` matches as `\uXXXX`, if it has that form, at a step each. */
export function escapeEach(text: string, pattern: RegExp, spend: (steps: number) => void): string {
  // `replace` finds every match before it calls back, so the matches are paid for first.
  for (const _ of text.matchAll(pattern)) spend(1);
  return text.replace(pattern, (found) => (found.length > 1 ? found : `\\u${hex(found.charCodeAt(0), 4)}`));
}

export function getTypeName(value: Value): string {
  if (value instanceof VariableMap) return 'map[string]string';
  if (typeof value === 'string') return 'string';
  if (typeof value === 'bigint') return 'int';
  if (typeof value === 'number') return 'float64';
  return value === undefined ? '<nil>' : 'bool';
}

export function checkSize(bytes: number): void {
  if (bytes > LIMITS.stringBytes) throw new Fault(`a string passes the limit of ${LIMITS.stringBytes >> 20} MiB`);
}
