import { isFunction } from './functions.js';
import type { Token } from './lexer.js';
import { parseCharacter, parseNumber, parseString } from './literals.js';
import { Scope } from './scope.js';
import type { Command, Operand, Pipeline, Term } from './syntax.js';
import { Fault, LIMITS, toText } from './values.js';

const CONSTANTS = new Map([
  ['true', true],
  ['false', false],
  ['nil', undefined],
]);

/** Reads tokens, and the pipelines that they spell. */
export class PipelineParser {
  /** The variables that may be named here. */
  scope = new Scope(undefined);
  readonly #tokens: Token[];
  #at = 0;
  #depth = 0;

  constructor(tokens: Token[]) {
    this.#tokens = tokens;
  }

  /** The last token is always `end`, and is never passed. */
  peek(ahead = 0): Token {
    return this.#tokens[Math.min(this.#at + ahead, this.#tokens.length - 1)] as Token;
  }

  next(): Token {
    const token = this.peek();
    this.#at++;
    return token;
  }

  /** Takes the next token if it is this keyword or mark. */
  take(text: string): boolean {
    const found = this.peek().text === text && this.peek().kind !== 'text';
    if (found) this.#at++;
    return found;
  }

  expect(text: string): void {
    if (!this.take(text)) throw this.unexpected(text);
  }

  unexpected(wanted: string): Fault {
    return new Fault(`expected ${wanted}, found ${toText(this.peek().text.slice(0, 40)) || 'the end of the file'}`);
  }

  nested<T>(parse: () => T): T {
    if (++this.#depth > LIMITS.depth) throw new Fault(`nested more than ${LIMITS.depth} deep`);
    const result = parse();
    this.#depth--;
    return result;
  }

  /** Reads up to and including `closer`. Only `range` may set two variables. */
  pipeline(closer: '}}' | ')', mostTargets = 1): Pipeline {
    const targets: string[] = [];
    if (this.peek().kind === 'variable' && [':=', '=', ','].includes(this.peek(1).text)) {
      do {
        if (this.peek().kind !== 'variable') throw this.unexpected('a variable');
        targets.push(this.next().text);
      } while (targets.length < mostTargets && this.take(','));
    }
    const declares = targets.length > 0 && !this.take('=');
    if (declares) this.expect(':=');
    for (const name of targets) this.scope.declare(name, undefined);

    const commands = [this.#command()];
    while (this.take('|') && this.peek().text !== closer) {
      const command = this.#command();
      if (command[0].is === 'constant') throw new Fault('a value can only be piped into a function');
      commands.push(command);
    }
    this.expect(closer);
    return { targets, declares, commands };
  }

  #command(): Command {
    const command: Command = [this.#operand()];
    while (!['|', ')', '}}'].includes(this.peek().text)) {
      if (!this.peek().spaced) throw this.unexpected('a space');
      command.push(this.#operand());
    }
    return command;
  }

  #operand(): Operand {
    const startsWithField = isField(this.peek());
    const term: Term = startsWithField ? { is: 'dot' } : this.#term();
    const fields = startsWithField ? [this.next().text.slice(1)] : [];
    while (isField(this.peek()) && !this.peek().spaced) {
      if (!startsWithField && (term.is === 'constant' || term.is === 'dot')) throw this.unexpected('a space');
      fields.push(this.next().text.slice(1));
    }
    return { ...term, fields };
  }

  #term(): Term {
    if (this.take('(')) return { is: 'group', pipeline: this.nested(() => this.pipeline(')')) };
    const term = this.#word(this.peek());
    this.next();
    return term;
  }

  #word({ kind, text }: Token): Term {
    switch (kind) {
      case 'field':
        return { is: 'dot' };
      case 'string':
        return { is: 'constant', value: parseString(text) };
      case 'character':
        return { is: 'constant', value: parseCharacter(text) };
      case 'number':
        return { is: 'constant', value: parseNumber(text) };
      case 'variable':
        this.scope.get(text);
        return { is: 'variable', name: text };
      case 'name':
        if (CONSTANTS.has(text)) return { is: 'constant', value: CONSTANTS.get(text) };
        if (isFunction(text)) return { is: 'function', name: text };
        throw new Fault(`function "${toText(text)}" is not defined; a variable is written .${toText(text)}`);
      default:
        throw this.unexpected('a value');
    }
  }
}

function isField({ kind, text }: Token): boolean {
  return kind === 'field' && text !== '.';
}
