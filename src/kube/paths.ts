export type Query = Record<string, string | number | boolean | string[] | undefined>;

/**
 * The path of a collection, an object or a subresource. Names stay single segments, whatever they hold.
 *
 *     apiPath('v1', 'pods', 'alice', 'task-0', 'status')
 *     apiPath('node.k8s.io/v1', 'runtimeclasses', undefined, 'sandboxed')
 */
export function apiPath(apiVersion: string, resource: string, namespace?: string, ...names: string[]): string {
  const segments = namespace ? ['namespaces', namespace, resource, ...names] : [resource, ...names];
  return `/${apiVersion === 'v1' ? 'api' : 'apis'}/${apiVersion}/${segments.map(encodeURIComponent).join('/')}`;
}

/** A field selector that matches one value, taken literally. */
export function fieldIs(field: string, value: string): string {
  return `${field}=${value.replace(/[\\,=]/g, '\\$&')}`;
}

/** Adds parameters to a path. A list repeats its parameter; undefined leaves it out. */
export function withQuery(path: string, query: Query | undefined): string {
  if (!query) return path;
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => `${name}=${encodeURIComponent(value)}`),
  );
  return pairs.length === 0 ? path : `${path}${path.includes('?') ? '&' : '?'}${pairs.join('&')}`;
}
