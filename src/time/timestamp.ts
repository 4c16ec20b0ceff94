/** A time as Kubernetes objects hold it: RFC 3339, in whole seconds. */
export function timestamp(epochMs: number = Date.now()): string {
  return `${new Date(epochMs).toISOString().slice(0, 19)}Z`;
}
