import type { Spend } from './budget.js';
import { Evaluator, type Frame } from './evaluator.js';
import { isTrue } from './functions.js';
import { parse } from './parser.js';
import { formatValue } from './printf.js';
import { Queries } from './query.js';
import { Scope } from './scope.js';
import { type Pipeline, type Program, type Statement, TemplateError } from './syntax.js';
import { Fault, getTypeName, LIMITS, shorten, toText, type Value, VariableMap, type Variables } from './values.js';

export interface Rendering {
  content: Buffer;
  /** The first few names and queries that printed nothing, each with its file and line. */
  doubts: string[];
}

export const MOST_DOUBTS = 5;

/** Takes a file's name, for messages, and its template. Fails with a {@link TemplateError}. */
export type Render = (file: string, source: Buffer) => Rendering;

/** Renders Go's text/template, and Kuscia's triple-brace queries. Each variable is read, escaped and parsed once. */
export function createRenderer(variables: Variables, spend: Spend): Render {
  const spendSteps = (steps: number): void => spend('steps', steps);
  const shared = { root: new VariableMap(variables, spendSteps), queries: new Queries(variables, spendSteps), spend };
  return (file, source) => new Renderer(file, shared).run(source);
}

/** The names that begin a tag, as in `{{.NAME` and `{{{.NAME`. Kuscia looks only these up in the domain's settings. */
export function listLeadingNames(source: Buffer): string[] {
  const tags = source.toString('latin1').matchAll(/\{\{\.([\w\x80-\xff-]+)/g);
  return Array.from(tags, ([, name = '']) => toText(name));
}

type Jump = 'break' | 'continue' | undefined;
type Control = Extract<Statement, { body: Statement[] }>;

class Renderer {
  readonly #file: string;
  readonly #root: VariableMap;
  readonly #evaluator: Evaluator;
  readonly #doubts = new Set<string>();
  readonly #spend: Spend;
  #named: Program['named'] = new Map();
  #output = '';
  #line = 1;
  #depth = 0;

  constructor(file: string, { root, queries, spend }: { root: VariableMap; queries: Queries; spend: Spend }) {
    this.#file = file;
    this.#root = root;
    this.#spend = spend;
    this.#evaluator = new Evaluator(
      queries,
      (steps) => spend('steps', steps),
      (message) => this.#doubt(message),
    );
  }

  run(source: Buffer): Rendering {
    try {
      if (source.length > LIMITS.templateBytes) {
        throw new Fault(`the template is larger than the limit of ${LIMITS.templateBytes >> 20} MiB`);
      }
      const { main, named } = parse(source.toString('latin1'), this.#file, (steps) => this.#spend('steps', steps));
      this.#named = named;
      this.#list(main, { dot: this.#root, scope: new Scope(this.#root) });
    } catch (error) {
      throw error instanceof Fault ? new TemplateError(this.#file, this.#line, error.message) : error;
    }
    return { content: Buffer.from(this.#output, 'latin1'), doubts: [...this.#doubts] };
  }

  #list(statements: Statement[], frame: Frame): Jump {
    if (this.#depth++ > LIMITS.depth) throw new Fault(`templates call each other more than ${LIMITS.depth} deep`);
    this.#spend('steps', 1 + statements.length);
    let jump: Jump;
    for (const statement of statements) {
      this.#line = statement.line;
      jump = this.#statement(statement, frame);
      if (jump) break;
    }
    this.#depth--;
    return jump;
  }

  #statement(statement: Statement, frame: Frame): Jump {
    switch (statement.is) {
      case 'break':
      case 'continue':
        return statement.is;
      case 'if':
      case 'with':
      case 'range':
        return this.#control(statement, { dot: frame.dot, scope: new Scope(frame.scope) });
      case 'template': {
        const body = this.#named.get(statement.name);
        if (!body) throw new Fault(`template "${toText(statement.name)}" is not defined`);
        const dot = statement.pipeline && this.#evaluator.pipeline(statement.pipeline, frame);
        return this.#list(body, { dot, scope: new Scope(dot) });
      }
      case 'text':
        this.#write(statement.text);
        break;
      case 'query':
        this.#write(this.#evaluator.query(statement.path));
        break;
      case 'action':
        this.#action(statement.pipeline, frame);
    }
    return undefined;
  }

  #action(pipeline: Pipeline, frame: Frame): void {
    const value = this.#evaluator.pipeline(pipeline, frame);
    if (pipeline.targets.length > 0) return;
    this.#write(formatValue(value ?? '<no value>'));
    const name = pipeline.commands[0]?.[0].fields[0];
    if (value === '' && name !== undefined && this.#doubts.size < MOST_DOUBTS && this.#root.get(name) === undefined) {
      this.#doubt(`{{.${toText(name)}}} printed nothing: it is not defined`);
    }
  }

  #control({ is, pipeline, body, otherwise }: Control, frame: Frame): Jump {
    const value = this.#evaluator.pipeline(pipeline, frame);
    if (is !== 'range') {
      if (!isTrue(value)) return this.#list(otherwise, frame);
      return this.#list(body, is === 'with' ? { ...frame, dot: value } : frame);
    }
    let empty = true;
    for (const [key, dot] of iterateItems(value, pipeline.targets.length)) {
      empty = false;
      const values = pipeline.targets.length === 2 ? [key, dot] : [dot];
      for (const [at, name] of pipeline.targets.entries()) frame.scope.assign(name, values[at]);
      if (this.#list(body, { dot, scope: new Scope(frame.scope) }) === 'break') break;
    }
    return empty ? this.#list(otherwise, frame) : undefined;
  }

  #write(bytes: string): void {
    this.#spend('outputBytes', bytes.length);
    this.#output += bytes;
  }

  #doubt(message: string): void {
    if (this.#doubts.size < MOST_DOUBTS) this.#doubts.add(shorten(`${this.#file}:${this.#line}: ${message}`));
  }
}

function* iterateItems(value: Value, targets: number): Generator<[key: Value, item: Value]> {
  if (value instanceof VariableMap) {
    for (const name of value.names()) yield [name, value.get(name)];
  } else if (typeof value === 'bigint' && targets < 2) {
    for (let count = 0n; count < value; count++) yield [count, count];
  } else if (value !== undefined) {
    throw new Fault(`cannot range over a ${getTypeName(value)}${targets < 2 ? '' : ' with two variables'}`);
  }
}
