// The one reader of YAML (and so of JSON). It loads a large library: import it on demand.
import { isUtf8 } from 'node:buffer';
import { setImmediate } from 'node:timers/promises';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import {
  Composer,
  type CST,
  Lexer,
  LineCounter,
  type ParseOptions,
  Parser,
  type ScalarTag,
  type YAMLError,
} from 'yaml';
import { UserError } from '../errors/errors.js';
import { runParser } from './yaml-apart.js';
import { findPastedInLine } from './yaml-characters.js';
import {
  describeValueLimit,
  MAX_DEPTH,
  type PositionedValue,
  ValueBuilder,
  type ValueBuilderOptions,
  type YamlOptions,
} from './yaml-values.js';

export const MAX_YAML_BYTES = 4 * 1024 * 1024;
/** For each {@link MAX_YAML_BYTES} that a reader allows. */
const MAX_VALUES = 200_000;
/** How many times its own size aliases may make a file, and how many times the largest size allowed. */
const MAX_ALIAS_GROWTH = 100;
const MAX_EXPANDED_RATIO = 2;
/** Parsing more than this can hold the event loop for a noticeable time. */
const MAX_INLINE_BYTES = 16 * 1024;
/** A value is announced by at most three of these, as in `, key: [`. */
const INDICATORS = new Set(['-', ':', ',', '[', '{', '---']);

export type FieldPath = readonly (string | number)[];

export interface YamlDocument {
  value: unknown;
  /** `NAME:LINE:COLUMN` of a field or, if it is absent, of the nearest one that encloses it. */
  locate(path?: FieldPath): string;
}

/**
 * Reads the documents of a file, leaving out empty ones. Scalars mean what they mean to kubectl: `0644` is octal,
 * `yes` is true, and dates and times stay text. Fails with a {@link UserError} that starts with `name` and the place.
 *
 * It can block for seconds. A running agent uses {@link parseYamlAsync}.
 */
export function parseYaml(content: Uint8Array | string, name: string, options: YamlOptions = {}): YamlDocument[] {
  return parseValues(content, name, options).map((document) => toDocument(document, name));
}

/** Files are parsed one at a time, the small and the large in a queue each. */
const queues: Record<'small' | 'large', Promise<unknown>> = { small: Promise.resolve(), large: Promise.resolve() };

/** {@link parseYaml} that keeps the event loop turning: it yields between files, and parses large ones in a child. */
export async function parseYamlAsync(
  content: Buffer | string,
  name: string,
  options: YamlOptions = {},
): Promise<YamlDocument[]> {
  checkSize(content, name, options);
  const size = content.length > MAX_INLINE_BYTES ? 'large' : 'small';
  const parsed = queues[size].then(async () => {
    await setImmediate();
    return size === 'large' ? runParser(content, name, options) : parseValues(content, name, options);
  });
  queues[size] = parsed.then(
    () => {},
    () => {},
  );
  return (await parsed).map((document) => toDocument(document, name));
}

/** {@link parseYaml}, with a result that can pass between processes. */
export function parseValues(content: Uint8Array | string, name: string, options: YamlOptions): PositionedValue[] {
  const { maxBytes = MAX_YAML_BYTES, bigIntegers = false, repeatedKeys = false } = options;
  checkSize(content, name, options);
  const text = (typeof content === 'string' ? content : decode(content, name))
    // Joining files leaves a byte order mark at the start of each.
    .replace(/^\uFEFF/gm, '')
    .replace(/\r\n?/g, '\n');
  const lines = new LineCounter();
  const rules: ValueBuilderOptions = {
    maxValues: Math.ceil((MAX_VALUES * maxBytes) / MAX_YAML_BYTES),
    maxCharacters: Math.min(MAX_ALIAS_GROWTH * text.length, MAX_EXPANDED_RATIO * maxBytes),
    repeatedKeys,
    positionAt: (offset) => lines.linePos(offset),
    errorAt(offset, message) {
      const { line, col } = lines.linePos(offset);
      return new UserError(`${name}:${line}:${col}: ${message}`);
    },
  };
  const composer = new Composer({
    schema: 'failsafe',
    customTags: options.keepText ? SCALARS.filter(({ tag }) => tag.endsWith(':null')) : SCALARS,
    intAsBigInt: bigIntegers,
    stringKeys: true,
    // The library's check takes quadratic time, and its pretty errors quote the file, which may hold secrets.
    uniqueKeys: false,
    prettyErrors: false,
    logLevel: 'error',
  });
  const builder = new ValueBuilder(rules);
  const documents: PositionedValue[] = [];
  for (const { errors, contents } of composer.compose(tokenize(text, lines, rules))) {
    const [error] = errors;
    if (error) {
      const [offset] = error.pos;
      const { line } = lines.linePos(offset);
      const written = text.split('\n');
      // The parser may notice a wrong character only on the next line, or blame the line on which its value began.
      for (const near of [line, line + 1, line - 1]) {
        const found = findPastedInLine(written[near - 1] ?? '');
        if (!found) continue;
        const place = near === line ? offset : (lines.lineStarts[near - 1] ?? offset);
        throw rules.errorAt(place, `the line holds ${found.name}; ${found.remedy}`);
      }
      throw rules.errorAt(offset, explain(error, written[line - 1]));
    }
    const document = builder.buildDocument(contents);
    if (document.value !== null) documents.push(document);
  }
  return documents;
}

function checkSize(content: Uint8Array | string, name: string, { maxBytes = MAX_YAML_BYTES }: YamlOptions): void {
  if (content.length <= maxBytes) return;
  throw new UserError(`${name}: larger than the limit of ${maxBytes / 2 ** 20} MiB; split it into several files`);
}

function toDocument({ value, position }: PositionedValue, name: string): YamlDocument {
  const locate = (path: FieldPath = []): string => {
    let nearest = position;
    for (const step of path) {
      const child = nearest.children?.get(String(step));
      if (!child) break;
      nearest = child;
    }
    return `${name}:${nearest.line}:${nearest.col}`;
  };
  return { value, locate };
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
  const text = legacyHookDecode(bytes);
  const refuseAt = (character: string, cause: string): never => {
    const line = text.slice(0, text.indexOf(character)).split('\n').length;
    throw new UserError(`${name}:${line}: ${cause}; save it again as UTF-8 text`);
  };
  if (text.includes('\0')) refuseAt('\0', 'holds NUL bytes, as UTF-16 with no byte order mark does');
  if (text.includes('\uFFFD') && !isUtf8(bytes)) refuseAt('\uFFFD', 'is not UTF-8 or UTF-16');
  return text;
}

function explain(error: YAMLError, line = ''): string {
  // What comes along when a file is pasted from a web page.
  if (line.startsWith('```')) return 'a Markdown fence is left in the file; remove the ``` lines';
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

/** Refuses early what the builder would refuse anyway: the library reads a document to its end, however deep or long. */
function* tokenize(text: string, lines: LineCounter, rules: ValueBuilderOptions): Generator<CST.Token> {
  const { maxValues, errorAt } = rules;
  const parser = new Parser(lines.addNewLine);
  lines.addNewLine(0);
  let indicators = 0;
  for (const lexeme of new Lexer().lex(text)) {
    if (INDICATORS.has(lexeme) && ++indicators > 3 * maxValues) {
      throw errorAt(parser.offset, describeValueLimit(maxValues));
    }
    yield* parser.next(lexeme);
    // The document is at the bottom of the stack, and a scalar may be on top.
    const tooDeep = parser.stack[MAX_DEPTH + 1];
    if (tooDeep && 'items' in tooDeep) {
      throw errorAt(tooDeep.offset, `nested deeper than the limit of ${MAX_DEPTH} levels`);
    }
  }
  yield* parser.end();
}
