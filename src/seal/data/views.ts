// How a pod's grants become the few mounts that show it its data. Pure.
import { join } from 'node:path';
import type { Grants } from '../approval/approval.js';
import { isWithin, STAGING_FOLDER } from './paths.js';

/** One file or folder of the data, as a pod sees it. Deeper views lie over it. */
export interface DataView {
  path: string;
  isFolder: boolean;
  /** `create` is a private, empty folder; `overlay` is one through which the data shows; `hidden` is empty for good. */
  access: 'read' | 'write' | 'create' | 'overlay' | 'hidden';
}

export type DataGrants = Pick<Grants, 'read' | 'create' | 'write'>;

export interface DataFacts {
  /** Undefined if nothing is there. */
  findKind: (path: string) => 'file' | 'folder' | undefined;
  /** Those in the data folder. Each gets a view of its own, since neither an overlay nor `ro` reaches into a mount. */
  mountPoints: string[];
  /** The folders that hold a {@link STAGING_FOLDER}. */
  stagingParents: string[];
}

/** Grants add up: a path has every access that it or a folder above it was granted. Outer views come first. */
export function planViews(grants: DataGrants, { findKind, mountPoints, stagingParents }: DataFacts): DataView[] {
  const views: DataView[] = [];
  const findOuter = (path: string): DataView | undefined => views.findLast((view) => isWithin(path, view.path));
  const paths = [...new Set([...grants.read, ...grants.create, ...grants.write, ...mountPoints])];
  for (const path of paths.sort((a, b) => countSteps(a) - countSteps(b))) {
    const kind = findKind(path);
    // A mount with no room for outputs, such as a read-only one, is still shown if it may be read.
    const takesOutputs = stagingParents.includes(path) || grants.create.includes(path) || !mountPoints.includes(path);
    const access = kind && chooseAccess(grants, path, kind === 'folder' && takesOutputs);
    if (access && (mountPoints.includes(path) || !isShownBy(findOuter(path), access)))
      views.push({ path, isFolder: kind === 'folder', access });
  }
  for (const path of stagingParents.map((parent) => join(parent, STAGING_FOLDER))) {
    const outer = findOuter(path);
    if (outer && outer.access !== 'create') views.push({ path, isFolder: true, access: 'hidden' });
  }
  return views;
}

/** Whether what the pod writes there stays private until it succeeds. */
export function isStaged({ access }: DataView): boolean {
  return access === 'create' || access === 'overlay';
}

function chooseAccess(grants: DataGrants, path: string, takesOutputs: boolean): DataView['access'] | undefined {
  const has = (kind: keyof DataGrants): boolean => grants[kind].some((granted) => isWithin(path, granted));
  if (has('write')) return 'write';
  if (takesOutputs && has('create')) return has('read') ? 'overlay' : 'create';
  return has('read') ? 'read' : undefined;
}

function isShownBy(outer: DataView | undefined, access: DataView['access']): boolean {
  return outer?.access === access || (outer?.access === 'overlay' && access === 'read');
}

function countSteps(path: string): number {
  return path === '.' ? 0 : path.split('/').length;
}

export function listOverlayViews<View extends DataView>(views: View[]): View[] {
  return views.filter(({ access }) => access === 'overlay');
}
