import { isMapping } from '../../kube/plain-data.js';
import { parseIfJson, readLongInteger } from './json.js';
import { countSteps, escapeEach, Fault, LIMITS, toBytes, type Variables } from './values.js';

export interface Answer {
  text: string;
  /** Why the text is empty, for the template's author. It never quotes a value. */
  doubt?: string;
}

/** Ends a query that leads nowhere. */
class Miss {
  readonly reason: string;

  constructor(reason: string) {
    this.reason = reason;
  }
}

/** Answers Kuscia's triple-brace queries, such as `.PORTS.ports[name=spu].port`, over variables that hold JSON. */
export class Queries {
  readonly #variables: Variables;
  readonly #spend: (steps: number) => void;
  readonly #parsed = new Map<string, unknown>();

  constructor(variables: Variables, spend: (steps: number) => void) {
    this.#variables = variables;
    this.#spend = spend;
  }

  /** A string is given as it is, anything else as compact JSON, and a miss as nothing. */
  answer(path: string): Answer {
    const found = this.#find(path);
    if (found instanceof Miss) return { text: '', doubt: `printed nothing: ${found.reason}` };
    return { text: found === null ? '' : this.#text(found) };
  }

  #find(path: string): unknown {
    const steps = path.match(/(?:[^.[]+|\[[^\]]*\]?)+/g) ?? [];
    this.#spend(steps.length);
    if (steps.length === 0) return new Miss('it names no variable');
    let value: unknown;
    for (const [at, step] of steps.entries()) {
      const [, field, selector] = /^([^[]+)(?:\[([^[\]]+)\])?$/.exec(step) ?? [];
      if (field === undefined) return new Miss(`"${step}" is not a field with at most one [selector]`);
      value = at === 0 ? this.#variable(field) : getField(value, field);
      if (value === undefined) return new Miss(at === 0 ? `${field} is not defined` : `there is no field "${field}"`);
      if (selector === undefined) continue;
      value = Array.isArray(value) ? this.#select(value, selector) : undefined;
      if (value === undefined) return new Miss(`no item of "${field}" matches [${selector}]`);
      if (value instanceof Miss) break;
    }
    return value;
  }

  /** As in Kuscia, minus the length is out of range, and a filter cannot hold a dot. */
  #select(items: unknown[], selector: string): unknown {
    const equals = selector.indexOf('=');
    if (equals >= 0) {
      if (selector.includes('.')) return new Miss('a filter cannot hold a dot');
      const [key, wanted] = [selector.slice(0, equals), selector.slice(equals + 1)];
      this.#spend(items.length);
      return items.find((item) => {
        const field = getField(item, key) ?? null;
        return field !== null && this.#text(field) === wanted;
      });
    }
    const found = selector.includes('.') ? this.#find(selector) : selector;
    if (found instanceof Miss) return found;
    const written = this.#text(found);
    const index = /^[+-]?\d+$/.test(written) ? Number(written) : Number.NaN;
    return Math.abs(index) < items.length ? items.at(index) : undefined;
  }

  #variable(name: string): unknown {
    if (!this.#parsed.has(name)) this.#parsed.set(name, parseIfJson(this.#variables.get(name), this.#spend));
    return this.#parsed.get(name);
  }

  #text(value: unknown): string {
    return typeof value === 'string' ? this.#count(readLongInteger(value) ?? value) : this.#json(value, 0);
  }

  #count(text: string): string {
    this.#spend(countSteps(text));
    return text;
  }

  /** As Go writes JSON: keys sorted, and the characters that mean something in HTML escaped. */
  #json(value: unknown, depth: number): string {
    if (depth > LIMITS.depth) throw new Fault(`the JSON value is nested more than ${LIMITS.depth} deep`);
    const digits = readLongInteger(value);
    if (digits) return this.#count(digits);
    if (Array.isArray(value)) return this.#count(`[${value.map((item) => this.#json(item, depth + 1)).join(',')}]`);
    if (typeof value !== 'object' || value === null) {
      return escapeEach(this.#count(JSON.stringify(value)), /[<>&\u2028\u2029]/g, this.#spend);
    }
    this.#spend(Object.keys(value).length);
    const members = Object.entries(value)
      .map(([key, item]) => ({ order: toBytes(key), text: `${this.#json(key, depth)}:${this.#json(item, depth + 1)}` }))
      .sort((a, b) => (a.order < b.order ? -1 : 1));
    return this.#count(`{${members.map(({ text }) => text).join(',')}}`);
  }
}

function getField(value: unknown, field: string): unknown {
  return isMapping(value) && Object.hasOwn(value, field) ? value[field] : undefined;
}
