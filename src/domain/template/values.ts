// What a template computes with. As in Go, a string is a run of bytes, here one character per byte: lengths, slices
// and order come out as Go's do, and a file that is not UTF-8 passes through unharmed.

/** The names that a template can read, with their values as ordinary text. */
export interface Variables {
  get(name: string): string | undefined;
  keys(): Iterable<string>;
}

/** A byte string, an integer, a float, a boolean, nil, or the map of variables. */
export type Value = string | bigint | number | boolean | undefined | VariableMap;

export const LIMITS = {
  templateBytes: 1 << 20,
  /** Of the output, and of any one string on the way to it. */
  outputBytes: 32 << 20,
  /** Of nested actions, parentheses, template calls and JSON values. */
  depth: 100,
  /** Rendering holds the event loop, so it gets a fixed amount of work: a step is one operand, or 256 bytes handled. */
  steps: 1_000_000,
};

/** What has been used of {@link LIMITS}. Templates that are rendered together share it. */
export interface Spent {
  steps: number;
  bytes: number;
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
  #names: string[] | undefined;

  constructor(variables: Variables) {
    this.#variables = variables;
  }

  get(name: string): string | undefined {
    let escaped = this.#escaped.get(name);
    if (escaped === undefined) {
      const value = this.#variables.get(toText(name));
      if (value === undefined) return undefined;
      escaped = toBytes(escapeForQuotes(value));
      this.#escaped.set(name, escaped);
    }
    return escaped;
  }

  /** In Go's order. */
  names(): string[] {
    this.#names ??= Array.from(this.#variables.keys(), toBytes).sort();
    return this.#names;
  }
}

/** Matches what Go's `unicode.IsPrint` refuses. */
export const UNPRINTABLE = /[^\p{L}\p{M}\p{N}\p{P}\p{S} ]/gu;

export function hex(code: number, digits: number): string {
  return code.toString(16).padStart(digits, '0');
}

/** Go's quoting, kept to the escapes that JSON has too. Characters beyond U+FFFF have none, and need none. */
function escapeForQuotes(text: string): string {
  return JSON.stringify(text)
    .slice(1, -1)
    .replace(UNPRINTABLE, (character) => (character.length > 1 ? character : `\\u${hex(character.charCodeAt(0), 4)}`));
}

export function typeOf(value: Value): string {
  if (value instanceof VariableMap) return 'map[string]string';
  if (typeof value === 'string') return 'string';
  if (typeof value === 'bigint') return 'int';
  if (typeof value === 'number') return 'float64';
  return value === undefined ? '<nil>' : 'bool';
}

export function checkSize(bytes: number): void {
  if (bytes > LIMITS.outputBytes) throw new Fault(`the output passes the limit of ${LIMITS.outputBytes >> 20} MiB`);
}
