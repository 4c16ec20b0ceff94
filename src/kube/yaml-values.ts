// Turns YAML's syntax tree into plain values. The library's own conversion takes quadratic time in the number of
// anchors, and its limit on aliases does not count empty collections or the length of text.
import { isDeepStrictEqual } from 'node:util';
import { type Alias, isAlias, isMap, isScalar, type ParsedNode, type YAMLMap, type YAMLSeq } from 'yaml';
import type { UserError } from '../errors/errors.js';
import { isMapping } from './plain-data.js';
import { findPastedCharacter } from './yaml-characters.js';

export const MAX_DEPTH = 200;

export interface YamlOptions {
  maxBytes?: number;
  /** Gives integers that a number cannot hold exactly as `bigint`. */
  bigIntegers?: boolean;
  /** Lets the last of two equal keys win, as Helm does. Otherwise they are refused if their values differ. */
  repeatedKeys?: boolean;
  /** Gives numbers and booleans as they are spelled, as a Go program that reads them into strings sees them. */
  keepText?: boolean;
}

/** Where a value is written, and where its fields or items are. A field's position is that of its key. */
export interface Position {
  line: number;
  col: number;
  children?: Map<string, Position>;
}

/** Plain data, so that it can pass between processes. */
export interface PositionedValue {
  value: unknown;
  position: Position;
}

export interface ValueBuilderOptions {
  /** Both limits are for a whole file, with its aliases expanded. */
  maxValues: number;
  maxCharacters: number;
  repeatedKeys: boolean;
  positionAt(offset: number): Position;
  errorAt: (offset: number, message: string) => UserError;
}

/** Builds the documents of one file. Each alias becomes a copy, so no two values share an object. */
export class ValueBuilder {
  readonly #options: ValueBuilderOptions;
  readonly #anchors = new Map<string, ParsedNode>();
  /** An anchor's name can be used again, so an alias keeps the node that it first resolved to. */
  readonly #targets = new Map<Alias, ParsedNode>();
  readonly #ancestors = new Set<ParsedNode>();
  /** The outermost alias that is being expanded. */
  #expanding: Alias.Parsed | undefined;
  #values = 0;
  #characters = 0;

  constructor(options: ValueBuilderOptions) {
    this.#options = options;
  }

  buildDocument(contents: ParsedNode | null): PositionedValue {
    this.#anchors.clear();
    return this.#build(contents);
  }

  #build(node: ParsedNode | null): PositionedValue {
    if (isAlias(node)) return this.#expand(node);
    const position = this.#options.positionAt(node?.range[0] ?? 0);
    if (!node) return { value: null, position };
    this.#values += 1;
    this.#visit(node);
    if (isScalar(node)) return { value: node.value, position };

    if (this.#ancestors.size >= MAX_DEPTH) this.#refuse(node, `nested deeper than the limit of ${MAX_DEPTH} levels`);
    this.#ancestors.add(node);
    position.children = new Map();
    const value = isMap(node) ? this.#buildMap(node, position.children) : this.#buildList(node, position.children);
    this.#ancestors.delete(node);
    return { value, position };
  }

  #expand(alias: Alias.Parsed): PositionedValue {
    const target = this.#targets.get(alias) ?? this.#anchors.get(alias.source);
    if (!target) this.#refuse(alias, 'an alias has no anchor before it; text that starts with * needs quotes');
    if (this.#ancestors.has(target)) this.#refuse(alias, `the alias *${alias.source} is inside its own anchor`);
    this.#targets.set(alias, target);
    const outer = this.#expanding;
    this.#expanding ??= alias;
    const { value, position } = this.#build(target);
    this.#expanding = outer;
    return { value, position: { ...position, ...this.#options.positionAt(alias.range[0]) } };
  }

  #buildList({ items }: YAMLSeq.Parsed, positions: Map<string, Position>): unknown[] {
    return items.map((item, index) => {
      const { value, position } = this.#build(item);
      positions.set(String(index), position);
      return value;
    });
  }

  #buildMap({ items }: YAMLMap.Parsed, positions: Map<string, Position>): Record<string, unknown> {
    const fields = new Map<string, unknown>();
    for (const { key, value: node } of items) {
      if (!isScalar(key)) this.#refuse(key, 'a key is not text');
      this.#visit(key);
      const { value, position } = this.#build(node);
      if (key.source === '<<' && key.type === 'PLAIN') {
        for (const source of [value].flat()) {
          if (!isMapping(source)) this.#refuse(key, 'only mappings can be merged with <<');
          for (const [name, field] of Object.entries(source)) if (!fields.has(name)) fields.set(name, field);
        }
        continue;
      }
      const name = key.source;
      const pasted = key.type === 'PLAIN' && findPastedCharacter(name);
      if (pasted) this.#refuse(key, `a key or its indentation holds ${pasted.name}; ${pasted.remedy}`);
      if (positions.has(name) && !this.#options.repeatedKeys && !isDeepStrictEqual(fields.get(name), value)) {
        const remedy = 'remove one, or put a "---" line between two objects';
        this.#refuse(key, `the key ${JSON.stringify(name)} is given twice; ${remedy}`);
      }
      fields.set(name, value);
      positions.set(name, { ...position, ...this.#options.positionAt(key.range[0]) });
    }
    return Object.fromEntries(fields);
  }

  /** Records a node's anchor, and counts the node against the limits. */
  #visit(node: ParsedNode): void {
    const { maxValues, maxCharacters } = this.#options;
    if (node.anchor && !this.#expanding) this.#anchors.set(node.anchor, node);
    this.#characters += isScalar(node) ? node.source.length || 1 : 1;
    if (this.#characters > maxCharacters) {
      this.#refuse(node, `aliases expand the file past its limit of ${maxCharacters} characters; use fewer`);
    }
    if (this.#values > maxValues) this.#refuse(node, describeValueLimit(maxValues));
  }

  #refuse(node: ParsedNode, message: string): never {
    throw this.#options.errorAt((this.#expanding ?? node).range[0], message);
  }
}

export function describeValueLimit(maxValues: number): string {
  return `more than the limit of ${maxValues} values, with aliases expanded; split it into several files`;
}
