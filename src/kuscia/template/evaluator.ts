import { asString, callBuiltin, isTrue } from './functions.js';
import { formatValue } from './printf.js';
import type { Queries } from './query.js';
import type { Scope } from './scope.js';
import type { Command, Operand, Pipeline } from './syntax.js';
import { checkSize, countSteps, Fault, getTypeName, toBytes, toText, type Value, VariableMap } from './values.js';

/** What `.` and the `$variables` stand for at one place in a template. */
export interface Frame {
  dot: Value;
  scope: Scope;
}

/** These work on each character in turn, which is far slower than copying. */
const SLOW_FUNCTIONS = ['html', 'js', 'urlquery', 'printf'];
const SLOW_BYTES_PER_STEP = 2;

/** Computes the values of pipelines and queries, and pays for the work. */
export class Evaluator {
  readonly #queries: Queries;
  readonly #spend: (steps: number) => void;
  readonly #doubt: (message: string) => void;

  constructor(queries: Queries, spend: (steps: number) => void, doubt: (message: string) => void) {
    this.#queries = queries;
    this.#spend = spend;
    this.#doubt = doubt;
  }

  query(path: string): string {
    this.#count(path);
    const { text, doubt } = this.#queries.answer(toText(path));
    if (doubt) this.#doubt(`{{{${toText(path)}}}} ${doubt}`);
    return this.#count(toBytes(text));
  }

  /** Also sets the pipeline's variables. */
  pipeline({ commands, targets, declares }: Pipeline, frame: Frame): Value {
    let piped: Value[] = [];
    for (const command of commands) piped = [this.#command(command, piped, frame)];
    for (const name of targets) frame.scope[declares ? 'declare' : 'assign'](name, piped[0]);
    return piped[0];
  }

  #command([head, ...operands]: Command, piped: Value[], frame: Frame): Value {
    if (head.is === 'function' && head.fields.length === 0) return this.#call(head.name, operands, piped, frame);
    if (operands.length + piped.length > 0) throw new Fault('only a function can be given arguments');
    if (head.is === 'constant' && head.value === undefined) throw new Fault('nil is not a command');
    return this.#operand(head, frame);
  }

  #call(name: string, operands: Operand[], piped: Value[], frame: Frame): Value {
    if ((name === 'and' || name === 'or') && operands.length + piped.length > 0) {
      let value: Value;
      for (const operand of operands) {
        value = this.#operand(operand, frame);
        if (isTrue(value) === (name === 'or')) return value;
      }
      return piped.length > 0 ? piped[0] : value;
    }
    const args = [...operands.map((operand) => this.#operand(operand, frame)), ...piped];
    if (name === 'kuscia' && args.length === 1) return this.query(asString(args[0]));
    if (!SLOW_FUNCTIONS.includes(name)) {
      checkSize(args.reduce((bytes: number, arg) => bytes + (typeof arg === 'string' ? arg.length : 0), 0));
      return this.#count(callBuiltin(name, args));
    }
    const bytes = args.reduce((total: number, arg) => total + formatValue(arg).length, 0);
    this.#spend(Math.ceil(bytes / SLOW_BYTES_PER_STEP));
    const result = asString(callBuiltin(name, args));
    this.#spend(Math.ceil(Math.max(result.length - bytes, 0) / SLOW_BYTES_PER_STEP));
    return this.#count(result);
  }

  #operand(operand: Operand, frame: Frame): Value {
    let value = this.#term(operand, frame);
    this.#spend(operand.fields.length);
    for (const field of operand.fields) {
      if (value instanceof VariableMap) value = value.get(field) ?? '';
      else if (value !== undefined) {
        const hint = typeof value === 'string' ? '; read inside a JSON value with three braces: {{{.NAME.field}}}' : '';
        throw new Fault(`a ${getTypeName(value)} has no field ${toText(field)}${hint}`);
      }
    }
    return this.#count(value);
  }

  #term(operand: Operand, frame: Frame): Value {
    switch (operand.is) {
      case 'constant':
        return operand.value;
      case 'dot':
        return frame.dot;
      case 'variable':
        return frame.scope.get(operand.name);
      case 'function':
        return this.#call(operand.name, [], [], frame);
      case 'group':
        return this.pipeline(operand.pipeline, frame);
    }
  }

  #count<T extends Value>(value: T): T {
    if (typeof value === 'string') checkSize(value.length);
    this.#spend(typeof value === 'string' ? countSteps(value) : 1);
    return value;
  }
}
