// Looking into parsed YAML or JSON whose shape is not yet known.

export type Mapping = Record<string, unknown>;

export function isMapping(value: unknown): value is Mapping {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Undefined where the path leads nowhere. */
export function valueAt(tree: unknown, path: readonly string[]): unknown {
  return path.reduce((value, name) => (isMapping(value) ? value[name] : undefined), tree);
}

/** For JSON that Go will read as YAML, which refuses some characters of JSON's strings and folds others as line breaks. */
export function escapeForYaml(json: string): string {
  const toEscape = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return json.replace(/[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g, toEscape);
}
