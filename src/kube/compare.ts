import type { KubeObject } from './types.js';

/**
 * Whether two values say the same to Kubernetes. The API server leaves out most fields that are empty, zero or false,
 * so those equal an absent field.
 */
export function sameContent(left: unknown, right: unknown): boolean {
  if (left === right) return true;
  if (!isComposite(left) && !isComposite(right)) return !left && !right;
  const [a, b] = [left || {}, right || {}];
  if (!isComposite(a) || !isComposite(b) || getLength(a) !== getLength(b)) return false;
  for (const key in a) if (!sameContent(a[key], b[key])) return false;
  for (const key in b) if (!(key in a) && !sameContent(undefined, b[key])) return false;
  return true;
}

function isComposite(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null;
}

function getLength(value: object): number {
  return Array.isArray(value) ? value.length : 0;
}

/** Whether `object` is a later version than `known`. A watch and the answers to writes overtake each other. */
export function isNewer(object: KubeObject, known: KubeObject | undefined): boolean {
  // A version that is missing or not a number cannot be ordered, and counts as later.
  return !(Number(object.metadata.resourceVersion) <= Number(known?.metadata.resourceVersion));
}
