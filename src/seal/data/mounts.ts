// Replaces every mount that would show a container the data folder, or a part of it, with the pod's views.

import { chmodSync, closeSync, existsSync, mkdtempSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { openFolderBeneath, pathWithin, tryResolveLinks } from '../../host/beneath.js';
import { findAliases, readMounts } from '../../host/mounts.js';
import { sha256 } from '../../host/sha256.js';
import type { Mount, Overlays } from '../../runtime/config.js';
import { type DataFolder, FILES, type MountedView } from './data-folder.js';
import { isWatched } from './inputs.js';
import { isWithin } from './paths.js';
import { listOverlayViews } from './views.js';

export interface PodData {
  data: DataFolder;
  views: MountedView[];
  overlayFolder: string;
  /** Where trees of empty mount points are kept. */
  mountPoints: string;
}

export function describeOverlays({ data, views, overlayFolder }: PodData): Overlays | undefined {
  const list = listOverlayViews(views).map(({ path, staging = '' }) => ({
    lower: { hostPath: data.realPath, subPath: path },
    upper: join(staging, FILES),
    scratch: staging,
  }));
  return list.length > 0 ? { folder: overlayFolder, list } : undefined;
}

/** The data folder is at its own path in every container, unless the pod mounts something else there. */
export function restrictMounts(asked: Mount[], pod: PodData): Mount[] {
  const { path, realPath } = pod.data;
  const isTaken = asked.some(({ containerPath }) => containerPath === path);
  const mounts = isTaken ? asked : [...asked, { hostPath: path, containerPath: path, readOnly: false }];
  const table = readMounts();
  // Each place on the machine that shows the data, or a mount within it.
  const tops = findAliases(realPath, table).map((alias) => ({ part: '.', alias }));
  const parts = pod.data
    .listMountPoints(table)
    .flatMap((part) => findAliases(join(realPath, part), table).map((alias) => ({ part, alias })));
  const places = [...tops, ...parts].filter(({ alias }, _, all) =>
    all.every((outer) => !pathWithin(outer.alias, alias)),
  );
  return mounts.flatMap((mount) => {
    const written = join(mount.hostPath, mount.subPath ?? '');
    const source = tryResolveLinks(written);
    // The path as written comes first, since a task with the right to write may have put a link in the data.
    const inData = [
      pathWithin(path, written),
      pathWithin(realPath, written),
      pathWithin(realPath, join(tryResolveLinks(mount.hostPath), mount.subPath ?? '')),
      ...findAliases(source, table).map((alias) => pathWithin(realPath, alias)),
    ].find((way) => way !== undefined);
    if (inData !== undefined) return mountViews(pod, inData || '.', mount);
    const covers = places.flatMap(({ part, alias }) => {
      const way = pathWithin(source, alias);
      if (way === undefined) return [];
      const containerPath = join(mount.containerPath, way);
      const isCovered = mounts.some((other) => other.containerPath === containerPath);
      return isCovered ? [] : mountViews(pod, part, { containerPath, readOnly: mount.readOnly });
    });
    return [mount, ...covers];
  });
}

/** The mounts that show what the pod may see of `part` of the data, at one place. */
function mountViews(pod: PodData, part: string, at: Pick<Mount, 'containerPath' | 'readOnly'>): Mount[] {
  const outer = pod.views.findLast((view) => isWithin(part, view.path));
  const inner = pod.views.filter((view) => view.path !== part && isWithin(view.path, part));
  const toMount = (view: MountedView | undefined, path: string): Mount => {
    const containerPath = join(at.containerPath, relative(part, path));
    if (!view || view.access === 'hidden') {
      const points = view ? [] : inner.map((each) => ({ ...each, path: relative(part, each.path) }));
      return { hostPath: makeMountPoints(pod.mountPoints, points), containerPath, readOnly: true };
    }
    const { hostPath, subPath } = locate(pod, view, path);
    const readOnly = at.readOnly || view.access === 'read';
    const watchAs = isWatched(view) ? path : undefined;
    return { hostPath, ...(subPath && { subPath, noLinks: true }), containerPath, readOnly, watchAs };
  };
  return [toMount(outer, part), ...inner.map((view) => toMount(view, view.path))];
}

function locate(
  { data, views, overlayFolder }: PodData,
  view: MountedView,
  path: string,
): Pick<Mount, 'hostPath' | 'subPath'> {
  if (!view.staging) return { hostPath: data.realPath, subPath: relative('.', path) };
  const subPath = relative(view.path, path);
  if (view.access === 'overlay')
    return { hostPath: join(overlayFolder, String(listOverlayViews(views).indexOf(view))), subPath };
  const hostPath = join(view.staging, FILES);
  if (subPath) closeSync(openFolderBeneath(hostPath, subPath, 0o777));
  return { hostPath, subPath };
}

/** A folder with nothing in it but these mount points. It is mounted read-only, so pods with the same grants share it. */
function makeMountPoints(parent: string, points: MountedView[]): string {
  const folder = join(parent, sha256(JSON.stringify(points.map(({ path, isFolder }) => [path, isFolder]))));
  if (existsSync(folder)) return folder;
  const draft = mkdtempSync(`${folder}.`);
  chmodSync(draft, 0o755);
  for (const { path, isFolder } of points) {
    closeSync(openFolderBeneath(draft, isFolder ? path : dirname(path), 0o755));
    if (!isFolder) writeFileSync(join(draft, path), '');
  }
  renameSync(draft, folder);
  return folder;
}
