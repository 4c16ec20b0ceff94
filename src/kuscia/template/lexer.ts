import { TemplateError } from './syntax.js';
import { toText } from './values.js';

export interface Token {
  kind: 'text' | 'query' | 'open' | 'close' | 'end' | (typeof WORDS)[number][0];
  text: string;
  line: number;
  /** Whether white space comes before it, which tells `$a .b` from `$a.b`. */
  spaced: boolean;
}

/** Tried in this order, inside an action. */
const WORDS = [
  ['number', /[+-]?\.?\d(?:[eEpP][+-]|[\w.])*/y],
  ['field', /\.[\w\x80-\xff]*/y],
  ['variable', /\$[\w\x80-\xff]*/y],
  ['name', /[\w\x80-\xff]+/y],
  ['string', /"[^"\\\n]*(?:\\.[^"\\\n]*)*"|`[^`]*`/y],
  ['character', /'[^'\\\n]*(?:\\.[^'\\\n]*)*'/y],
  ['mark', /:=|[=|(),]/y],
] as const;

/** Further braces before a query are text, as in a JSON object that begins with one. */
const QUERY = /(\{*)\{\{\{(\.[^{}]+)\}\}\}?/y;
const OPEN = /\{\{(-[ \t\r\n])?/y;
const CLOSE = /[ \t\r\n]-\}\}[ \t\r\n]*|\}\}/y;
const SPACE = ' \t\r\n';

/** Splits a template's bytes into text, triple-brace queries and the words of actions. It drops comments and trims text. */
export class Lexer {
  readonly #source: string;
  readonly #file: string;
  readonly #spend: (steps: number) => void;
  readonly #tokens: Token[] = [];
  #at = 0;
  #line = 1;

  constructor(source: string, file: string, spend: (steps: number) => void) {
    this.#spend = spend;
    this.#source = source;
    this.#file = file;
  }

  tokenize(): Token[] {
    while (this.#at < this.#source.length) {
      const brace = this.#source.indexOf('{{', this.#at);
      const text = this.#source.slice(this.#at, brace < 0 ? undefined : brace);
      this.#skip(text);
      const query = this.#match(QUERY);
      const open = query ? undefined : this.#match(OPEN);
      this.#emit('text', open?.[1] ? trimEnd(text) : text + (query?.[1] ?? ''));
      if (query) this.#emit('query', query[2] ?? '');
      this.#skip((query ?? open)?.[0] ?? '');
      if (!open) continue;
      if (this.#source.startsWith('/*', this.#at)) this.#comment();
      else this.#action();
    }
    this.#emit('end', '');
    return this.#tokens;
  }

  #comment(): void {
    const end = this.#source.indexOf('*/', this.#at + 2);
    if (end < 0) this.#fail('unclosed comment');
    this.#skip(this.#source.slice(this.#at, end + 2));
    this.#skip(this.#match(CLOSE)?.[0] ?? this.#fail('a comment must end right before }}'));
  }

  #action(): void {
    const line = this.#line;
    this.#emit('open', '{{');
    for (let spaced = false; ; ) {
      const close = this.#match(CLOSE);
      if (close) {
        this.#emit('close', '}}');
        return this.#skip(close[0]);
      }
      const next = this.#source[this.#at] ?? this.#fail('unclosed action', line);
      const isSpace = SPACE.includes(next);
      this.#skip(isSpace ? next : this.#word(next, spaced));
      spaced = isSpace;
    }
  }

  #word(first: string, spaced: boolean): string {
    for (const [kind, pattern] of WORDS) {
      const text = this.#match(pattern)?.[0];
      if (text === undefined) continue;
      this.#emit(kind, text, spaced);
      return text;
    }
    if ('"\'`'.includes(first)) this.#fail(`unclosed ${first}`);
    if (first === '{') this.#fail('unexpected "{": a query is written {{{.NAME.path}}}, with no spaces');
    if (first === '-') this.#fail('unexpected "-": read a name with a dash by {{index . "my-name"}}');
    return this.#fail(`unexpected ${JSON.stringify(toText(first))} in an action`);
  }

  #match(pattern: RegExp): RegExpExecArray | null {
    pattern.lastIndex = this.#at;
    return pattern.exec(this.#source);
  }

  #skip(text: string): void {
    this.#at += text.length;
    for (let at = text.indexOf('\n'); at >= 0; at = text.indexOf('\n', at + 1)) this.#line++;
  }

  #emit(kind: Token['kind'], text: string, spaced = false): void {
    this.#spend(1);
    if (kind !== 'text' || text) this.#tokens.push({ kind, text, line: this.#line, spaced });
  }

  #fail(problem: string, line: number = this.#line): never {
    throw new TemplateError(this.#file, line, problem);
  }
}

/** `String.trimEnd` would take the byte 0xA0 too, which ends many UTF-8 characters. */
function trimEnd(text: string): string {
  let end = text.length;
  while (end > 0 && SPACE.includes(text.charAt(end - 1))) end--;
  return text.slice(0, end);
}
