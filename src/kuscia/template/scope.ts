import { Fault, toText, type Value } from './values.js';

/** The `$variables` of one block, inside those of the blocks around it. */
export class Scope {
  readonly #values = new Map<string, Value>();
  readonly #outer: Scope | undefined;

  /** A template's outermost scope holds `$`, its argument. */
  constructor(within: Scope | Value) {
    if (within instanceof Scope) this.#outer = within;
    else this.declare('$', within);
  }

  declare(name: string, value: Value): void {
    this.#values.set(name, value);
  }

  assign(name: string, value: Value): void {
    this.#holder(name).declare(name, value);
  }

  get(name: string): Value {
    return this.#holder(name).#values.get(name);
  }

  #holder(name: string): Scope {
    if (this.#values.has(name)) return this;
    if (!this.#outer) throw new Fault(`variable ${toText(name)} is not defined`);
    return this.#outer.#holder(name);
  }
}
