// The one reader of YAML (and so of JSON). It loads a large library: import it on demand.
import {
  Composer,
  type CST,
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  type ParseOptions,
  Parser,
  type ScalarTag,
  visit,
  type YAMLError,
} from 'yaml';
import { messageOf, UserError } from '../errors/errors.js';

export const MAX_YAML_BYTES = 4 * 1024 * 1024;
const MAX_ALIAS_EXPANSION = 1000;
const MAX_DEPTH = 200;

export type FieldPath = readonly (string | number)[];

export interface YamlDocument {
  value: unknown;
  /** `NAME:LINE:COLUMN` of a field or, if it is absent, of the nearest one that encloses it. */
  locate(path?: FieldPath): string;
}

export interface YamlOptions {
  maxBytes?: number;
  /** Gives integers that a number cannot hold exactly as `bigint`. */
  bigIntegers?: boolean;
  /** Lets the last of two equal keys win, as Helm does, instead of refusing them. */
  repeatedKeys?: boolean;
  /** Gives numbers and booleans as they are spelled, as a Go program that reads them into strings sees them. */
  keepText?: boolean;
}

/**
 * Reads the documents of a file, leaving out empty ones. Scalars mean what they mean to kubectl: `0644` is octal,
 * `yes` is true, and dates and times stay text. Fails with a {@link UserError} that starts with `name` and the place.
 */
export function parseYaml(content: Uint8Array | string, name: string, options: YamlOptions = {}): YamlDocument[] {
  const { maxBytes = MAX_YAML_BYTES, bigIntegers = false, repeatedKeys = false } = options;
  if (content.length > maxBytes) {
    throw new UserError(`${name}: larger than the limit of ${maxBytes / 2 ** 20} MiB; split it into several files`);
  }
  const text = (typeof content === 'string' ? content : decode(content, name))
    // Joining files leaves a byte order mark at the start of each.
    .replace(/^\uFEFF/gm, '')
    .replace(/\r\n?/g, '\n');
  const lineCounter = new LineCounter();
  const at = (offset: number): string => {
    const { line, col } = lineCounter.linePos(offset);
    return `${name}:${line}:${col}`;
  };
  const composer = new Composer({
    schema: 'failsafe',
    customTags: options.keepText ? SCALARS.filter(({ tag }) => tag.endsWith(':null')) : SCALARS,
    intAsBigInt: bigIntegers,
    merge: true,
    stringKeys: true,
    // The library's check takes quadratic time, and its pretty errors quote the file, which may hold secrets.
    uniqueKeys: false,
    prettyErrors: false,
    logLevel: 'error',
  });
  return [...composer.compose(tokensOf(text, lineCounter, at))].flatMap((document) => {
    const [error] = document.errors;
    if (error)
      throw new UserError(
        `${at(error.pos[0])}: ${explain(error, text.split('\n')[lineCounter.linePos(error.pos[0]).line - 1])}`,
      );
    checkStructure(document, at, repeatedKeys);
    const locate = (path: FieldPath = []): string => at(offsetOf(document, path));
    try {
      const value: unknown = document.toJS({ maxAliasCount: MAX_ALIAS_EXPANSION });
      return value === null ? [] : [{ value, locate }];
    } catch (cause) {
      throw new UserError(`${locate()}: ${messageOf(cause)}`, { cause });
    }
  });
}

/** A path as Kubernetes writes it: `spec.containers[0].name`. */
export function fieldName(path: FieldPath): string {
  return path.map((step, index) => (typeof step === 'number' ? `[${step}]` : `${index ? '.' : ''}${step}`)).join('');
}

const SCALARS: ScalarTag[] = [
  scalar('null', /^(?:~|null|Null|NULL)?$/, () => null),
  scalar('bool', /^(?:y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON)$/, () => true),
  scalar('bool', /^(?:n|N|no|No|NO|false|False|FALSE|off|Off|OFF)$/, () => false),
  scalar('int', /^[-+]?(?:0[0-7_]*|[1-9][\d_]*|0o[0-7]+|0x[\da-fA-F]+|0b[01]+)$/, parseInteger),
  scalar('float', /^[-+]?(?:\.\d+|\d+(?:\.\d*)?)(?:[eE][-+]?\d+)?$/, Number),
];

function scalar(type: string, test: RegExp, resolve: ScalarTag['resolve']): ScalarTag {
  return { tag: `tag:yaml.org,2002:${type}`, default: true, test, resolve };
}

function parseInteger(source: string, _onError: unknown, { intAsBigInt }: ParseOptions): number | bigint {
  const digits = source.replace(/^[-+]|_/g, '').replace(/^0(?=\d)/, '0o');
  const [sign, magnitude] = [source.startsWith('-') ? -1 : 1, Number(digits)];
  return intAsBigInt && !Number.isSafeInteger(magnitude) ? BigInt(sign) * BigInt(digits) : sign * magnitude || 0;
}

function decode(bytes: Uint8Array, name: string): string {
  const [first, second] = bytes;
  let encoding = 'utf-8';
  if ((first === 0xff && second === 0xfe) || (first && second === 0)) encoding = 'utf-16le';
  if ((first === 0xfe && second === 0xff) || (first === 0 && second)) encoding = 'utf-16be';
  const text = new TextDecoder(encoding).decode(bytes);
  const lineOf = (index: number): number => text.slice(0, index).split('\n').length;
  if (text.includes('\0')) {
    throw new UserError(`${name}:${lineOf(text.indexOf('\0'))}: holds NUL bytes; save it again as UTF-8 text`);
  }
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new UserError(`${name}:${lineOf(text.indexOf('\uFFFD'))}: is not UTF-8 or UTF-16; save it again as UTF-8`);
  }
}

function explain(error: YAMLError, line = ''): string {
  // What comes along when a file is pasted from a web page.
  if (line.startsWith('```')) return 'a Markdown fence is left in the file; remove the ``` lines';
  if (line.includes('\u00A0')) return 'the line holds a no-break space; type an ordinary space in its place';
  if (line.trimStart().startsWith('//')) return 'a comment must start with #, not //';
  switch (error.code) {
    case 'TAB_AS_INDENT':
      return 'a tab is used to indent; YAML needs spaces';
    case 'BLOCK_AS_IMPLICIT_KEY':
      return 'a value holds ": " and needs quotes, or the next line is indented too far';
    case 'MULTILINE_IMPLICIT_KEY':
      return 'expected "name: value", with a space after the colon';
    case 'NON_STRING_KEY':
      return 'a key is not text; is this a template with {{ … }} left in it?';
    default:
      // What follows a colon is quoted from the file.
      return `not valid YAML: ${error.message.replace(/: .*/s, '')}`;
  }
}

/** The library would read a file to its end, however deep, before it ran out of stack. */
function* tokensOf(text: string, lines: LineCounter, at: (offset: number) => string): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine);
  lines.addNewLine(0);
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme);
    // The document is at the bottom of the stack, and a scalar may be on top.
    const tooDeep = parser.stack[MAX_DEPTH + 1];
    if (tooDeep && 'items' in tooDeep) {
      throw new UserError(`${at(tooDeep.offset)}: nested deeper than the limit of ${MAX_DEPTH} levels`);
    }
  }
  yield* parser.end();
}

function checkStructure(document: Document, at: (offset: number) => string, repeatedKeys: boolean): void {
  visit(document, {
    Alias(_, alias, ancestors): void {
      if (ancestors.some((node) => isNode(node) && node.anchor === alias.source)) {
        throw new UserError(`${at(alias.range?.[0] ?? 0)}: the alias *${alias.source} is inside its own anchor`);
      }
    },
    Map(_, map): void {
      if (repeatedKeys) return;
      const seen = new Set<unknown>();
      for (const { key } of map.items) {
        if (!isScalar(key) || key.value === '<<') continue;
        if (seen.has(key.value)) {
          throw new UserError(
            `${at(key.range?.[0] ?? 0)}: the key ${JSON.stringify(key.value)} is given twice; ` +
              'remove one, or put a "---" line between two objects',
          );
        }
        seen.add(key.value);
      }
    },
  });
}

function offsetOf(document: Document, path: FieldPath): number {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0] ?? 0;
  for (const step of path) {
    if (isAlias(node)) node = node.resolve(document);
    let mark: unknown;
    if (isMap(node)) {
      const pair = node.items.find(({ key }) => isScalar(key) && key.value === String(step));
      [mark, node] = [pair?.key, pair?.value];
    } else if (isSeq(node)) {
      node = node.items[Number(step)];
      mark = node;
    }
    if (!isNode(mark)) break;
    offset = mark.range?.[0] ?? offset;
  }
  return offset;
}
