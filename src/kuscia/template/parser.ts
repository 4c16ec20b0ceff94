import { Lexer } from './lexer.js';
import { parseString } from './literals.js';
import { PipelineParser } from './pipeline-parser.js';
import { Scope } from './scope.js';
import { type Program, type Statement, TemplateError } from './syntax.js';
import { Fault, toText } from './values.js';

/** Parses a template's bytes: Go's text/template, and triple-brace queries. */
export function parse(source: string, file: string, spend: (steps: number) => void): Program {
  const input = new PipelineParser(new Lexer(source, file, spend).tokenize());
  try {
    return new StatementParser(input).program();
  } catch (error) {
    throw error instanceof Fault ? new TemplateError(file, input.peek().line, error.message) : error;
  }
}

/** Where a list of statements stands, which decides what it may hold. */
type Place = 'top' | 'block' | 'loop';

class StatementParser {
  readonly #input: PipelineParser;
  readonly #named = new Map<string, Statement[]>();

  constructor(input: PipelineParser) {
    this.#input = input;
  }

  program(): Program {
    const main = this.#list('top');
    if (this.#input.peek().kind !== 'end') throw new Fault(`{{${this.#input.peek().text}}} has nothing to close`);
    return { main, named: this.#named };
  }

  /** Reads up to the end of the file, or to the `end` or `else` keyword. */
  #list(place: Place): Statement[] {
    const input = this.#input;
    const list: Statement[] = [];
    while (input.peek().kind !== 'end') {
      const { kind, text, line } = input.next();
      if (kind === 'text') list.push({ is: 'text', text, line });
      else if (kind === 'query') list.push({ is: 'query', path: text, line });
      else if (['end', 'else'].includes(input.peek().text)) break;
      else if (place === 'top' && input.take('define')) this.#define(line);
      else list.push(this.#action(place === 'loop' ? 'loop' : 'block', line));
    }
    return list;
  }

  #action(place: Place, line: number): Statement {
    const input = this.#input;
    for (const keyword of ['if', 'with', 'range'] as const) {
      if (input.take(keyword)) return this.#control(keyword, place, line);
    }
    for (const keyword of ['break', 'continue'] as const) {
      if (!input.take(keyword)) continue;
      if (place !== 'loop') throw new Fault(`{{${keyword}}} is outside {{range}}`);
      input.expect('}}');
      return { is: keyword, line };
    }
    if (input.take('template')) {
      const name = this.#name();
      return { is: 'template', name, pipeline: input.take('}}') ? undefined : input.pipeline('}}'), line };
    }
    if (input.take('block')) {
      const name = this.#name();
      const pipeline = input.pipeline('}}');
      this.#body(name, line);
      return { is: 'template', name, pipeline, line };
    }
    return { is: 'action', pipeline: input.pipeline('}}'), line };
  }

  #control(is: 'if' | 'with' | 'range', place: Place, line: number): Statement {
    const input = this.#input;
    return this.#within(new Scope(input.scope), () => {
      const pipeline = input.pipeline('}}', is === 'range' ? 2 : 1);
      const body = this.#list(is === 'range' ? 'loop' : place);
      let otherwise: Statement[] = [];
      if (input.take('else')) {
        // A chain of `else if` or `else with` shares one `end`.
        if (is !== 'range' && input.take(is)) {
          return { is, pipeline, body, otherwise: [this.#control(is, place, input.peek().line)], line };
        }
        input.expect('}}');
        otherwise = this.#list(place);
      }
      this.#end(line);
      return { is, pipeline, body, otherwise, line };
    });
  }

  #define(line: number): void {
    const name = this.#name();
    this.#input.expect('}}');
    this.#body(name, line);
  }

  #body(name: string, line: number): void {
    const body = this.#within(new Scope(undefined), () => this.#list('block'));
    this.#end(line);
    const earlier = this.#named.get(name);
    if (!earlier || isBlank(earlier)) this.#named.set(name, body);
    else if (!isBlank(body)) throw new Fault(`template "${toText(name)}" is defined twice`);
  }

  #name(): string {
    if (this.#input.peek().kind !== 'string') throw this.#input.unexpected("a template's name in quotes");
    return parseString(this.#input.next().text);
  }

  #end(line: number): void {
    if (!this.#input.take('end')) throw this.#input.unexpected(`{{end}} for the action on line ${line}`);
    this.#input.expect('}}');
  }

  #within<T>(scope: Scope, parseBlock: () => T): T {
    const outer = this.#input.scope;
    this.#input.scope = scope;
    const result = this.#input.nested(parseBlock);
    this.#input.scope = outer;
    return result;
  }
}

function isBlank(body: Statement[]): boolean {
  return body.every((statement) => statement.is === 'text' && statement.text.trim() === '');
}
