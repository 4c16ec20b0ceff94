// Looking into parsed YAML or JSON whose shape is not yet known.

export type Mapping = Record<string, unknown>;

export function isMapping(value: unknown): value is Mapping {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Undefined where the path leads nowhere. */
export function valueAt(tree: unknown, path: readonly string[]): unknown {
  return path.reduce((value, name) => (isMapping(value) ? value[name] : undefined), tree);
}
