import { sha256 } from '../host/sha256.js';
import type { KubeObject } from '../kube/types.js';
import type { Marks } from './options.js';

/** Holds `SOURCE/NAMESPACE/NAME` of the pod that an object was made for. */
export const ORIGIN = 'skiff/origin';
/** Holds the node's whole name, which a label may be too short for. */
export const NODE = 'skiff/node';

/** An object's name, or its hash if it would be too long. */
export function fitName(name: string): string {
  return name.length > 253 ? sha256(name) : name;
}

export function fitLabel(value: string): string {
  return value.length > 63 ? sha256(value).slice(0, 63) : value;
}

export function toLabelSelector(labels: Record<string, string>): string {
  return Object.entries(labels)
    .map(([name, value]) => `${name}=${value}`)
    .join();
}

export function getPodUid({ metadata }: KubeObject, marks: Marks): string {
  return metadata.labels?.[marks.podUidLabel] ?? '';
}

/** Undefined on what another kind of agent left under the same labels. */
export function getOrigin({ metadata }: KubeObject): { source: string; namespace: string; name: string } | undefined {
  const parts = metadata.annotations?.[ORIGIN]?.split('/');
  return parts && { source: parts.slice(0, -2).join('/'), namespace: parts.at(-2) ?? '', name: parts.at(-1) ?? '' };
}

export function isOwned({ metadata }: KubeObject, marks: Marks): boolean {
  return Object.entries(marks.owner).every(([name, value]) => metadata.labels?.[name] === value);
}

/** Whether `found`, which has the name that `wanted` needs, was made for the same pod or an earlier one of its name. */
export function isPredecessor(found: KubeObject, wanted: KubeObject, marks: Marks): boolean {
  const { annotations = {} } = found.metadata;
  const agrees = (name: string): boolean =>
    [undefined, wanted.metadata.annotations?.[name]].includes(annotations[name]);
  return isOwned(found, marks) && getPodUid(found, marks) !== '' && agrees(ORIGIN) && agrees(marks.podNameAnnotation);
}
