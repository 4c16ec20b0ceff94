// A container's volumeMounts, as mounts for the runtime.
import { closeSync, existsSync, statSync, writeFileSync } from 'node:fs';
import { dirname, isAbsolute, join, resolve } from 'node:path';
import { describeError, isPathBeneath, openFolderBeneath, pathWithin, resolveLinks } from '../../host/beneath.js';
import type { Container } from '../../kube/types.js';
import { createExpander, type Lookup } from '../../pod-api/expand.js';
import { ConfigError } from '../../pod-api/plugin.js';
import type { Mount } from '../../runtime/config.js';
import { getPath } from './host-path.js';
import { pinSubPath, prepareSubPath } from './sub-path.js';
import type { Location, ReadyVolume } from './volume.js';
import type { PodVolumes } from './volumes.js';

type VolumeMount = NonNullable<Container['volumeMounts']>[number];
export type NamedMount = Mount & { volume?: string };

const PROPAGATIONS = { None: undefined, HostToContainer: 'hostToContainer', Bidirectional: 'bidirectional' } as const;

/** A relative `mountPath` starts from `base`. */
export function makeMounts(container: Container, volumes: PodVolumes, variable: Lookup, base: string): NamedMount[] {
  return (container.volumeMounts ?? []).map((mount, index) => {
    const { name, mountPath, readOnly = false, recursiveReadOnly = 'Disabled', mountPropagation = 'None' } = mount;
    const volume = volumes.find(name);
    if (!volume) {
      throw new ConfigError(`cannot find volume "${name}" to mount into container "${container.name}"`);
    }
    const subPath = expandSubPath(mount, variable);
    volumes.checkAccess(name, subPath);
    const propagation = PROPAGATIONS[mountPropagation];
    try {
      return {
        ...locate(volume, subPath, `${container.name}.${index}`),
        volume: name,
        containerPath: resolve('/', base, mountPath),
        readOnly: readOnly || volume.readOnly,
        ...(readOnly && recursiveReadOnly !== 'Disabled' && { recursiveReadOnly: true }),
        ...(propagation && { propagation }),
      };
    } catch (error) {
      const what = `subPath for volumeMount "${name}" of container "${container.name}"`;
      throw new ConfigError(`failed to prepare ${what}: ${describeError(error)}`, { cause: error });
    }
  });
}

/** A projected volume is mounted read-only, so the runtime could not make the places for the mounts inside it. */
export function makeNestedMountPoints(mounts: NamedMount[], volumes: PodVolumes): void {
  for (const outer of mounts) {
    if (!outer.volume || !volumes.find(outer.volume)?.projected) continue;
    for (const inner of mounts) {
      const way = pathWithin(outer.containerPath, inner.containerPath);
      if (way) makeMountPoint(resolveLinks(getPath(outer)), way, inner);
    }
  }
}

function makeMountPoint(top: string, written: string, mount: Mount): void {
  const way = pathWithin(top, resolveLinks(join(top, written)));
  if (!way || existsSync(join(top, way))) return;
  const isFolder = statSync(getPath(mount), { throwIfNoEntry: false })?.isDirectory() ?? true;
  closeSync(openFolderBeneath(top, isFolder ? way : dirname(way), 0o755));
  if (!isFolder) writeFileSync(join(top, way), '', { flag: 'wx' });
}

function locate(volume: ReadyVolume, subPath: string, pinName: string): Location {
  if (!subPath) return { hostPath: volume.hostPath, ...(volume.subPath && { subPath: volume.subPath }) };
  return volume.projected && !volume.bindsSubPaths
    ? pinSubPath(volume.hostPath, subPath, pinName)
    : prepareSubPath(volume, subPath);
}

function expandSubPath({ subPath = '', subPathExpr }: VolumeMount, variable: Lookup): string {
  const missing = new Set<string>();
  const expand = createExpander((name) => {
    if (!variable(name)) missing.add(name);
    return variable(name);
  });
  const path = subPathExpr ? expand(subPathExpr) : subPath;
  if (missing.size > 0) throw new ConfigError(`missing value for ${[...missing].sort().join(', ')}`);
  if (isAbsolute(path)) throw new ConfigError(`error SubPath \`${path}\` must not be an absolute path`);
  if (!isPathBeneath(path)) throw new ConfigError(`unable to provision SubPath \`${path}\`: must not contain '..'`);
  return path;
}
