// A container's volumeMounts, as mounts for the runtime.
import { closeSync, existsSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { messageOf } from '../../errors/errors.js';
import type { Container } from '../../kube/types.js';
import type { Mount } from '../../runtime/config.js';
import { ConfigError } from '../plugin.js';
import { expanderOf, type Lookup } from '../setup/expand.js';
import { isPathBeneath, openFolderBeneath, pathWithin } from './beneath.js';
import { pathOf } from './host-path.js';
import { pinSubPath, prepareSubPath } from './sub-path.js';
import type { Location, ReadyVolume } from './volume.js';
import type { PodVolumes } from './volumes.js';

type VolumeMount = NonNullable<Container['volumeMounts']>[number];
export type NamedMount = Mount & { volume?: string };

const PROPAGATIONS = { None: undefined, HostToContainer: 'hostToContainer', Bidirectional: 'bidirectional' } as const;

export function volumeMountsOf(container: Container, volumes: PodVolumes, variable: Lookup): NamedMount[] {
  return (container.volumeMounts ?? []).map((mount, index) => {
    const volume = volumes.find(mount.name);
    if (!volume)
      throw new ConfigError(`cannot find volume "${mount.name}" to mount into container "${container.name}"`);
    const subPath = subPathOf(mount, variable);
    const propagation = PROPAGATIONS[mount.mountPropagation ?? 'None'];
    try {
      return {
        ...locate(volume, subPath, `${container.name}.${index}`),
        volume: mount.name,
        containerPath: resolve('/', container.workingDir ?? '', mount.mountPath),
        readOnly: volume.readOnly || mount.readOnly === true,
        ...(mount.readOnly &&
          mount.recursiveReadOnly &&
          mount.recursiveReadOnly !== 'Disabled' && { recursiveReadOnly: true }),
        ...(propagation && { propagation }),
      };
    } catch (error) {
      throw new ConfigError(
        `failed to prepare subPath for volumeMount "${mount.name}" of container "${container.name}": ${causeOf(error)}`,
      );
    }
  });
}

/** A projected volume is mounted read-only, so the runtime could not make the places for the mounts inside it. */
export function makeNestedMountPoints(mounts: NamedMount[], volumes: PodVolumes): void {
  for (const outer of mounts) {
    if (!outer.volume || !volumes.find(outer.volume)?.projected) continue;
    for (const inner of mounts) {
      const way = pathWithin(outer.containerPath, inner.containerPath);
      if (!way || existsSync(join(pathOf(outer), way))) continue;
      // A name that the volume's source gives is a link into its current files.
      const [first = '', ...rest] = way.split('/');
      const isInsideFiles = existsSync(join(pathOf(outer), first));
      makeMountPoint(
        isInsideFiles ? join(pathOf(outer), first) : pathOf(outer),
        isInsideFiles ? rest.join('/') : way,
        inner,
      );
    }
  }
}

function makeMountPoint(root: string, way: string, mount: Mount): void {
  const isFolder = statSync(pathOf(mount), { throwIfNoEntry: false })?.isDirectory() ?? true;
  closeSync(openFolderBeneath(root, isFolder ? way : dirname(way), 0o755));
  if (!isFolder) writeFileSync(join(root, way), '', { flag: 'wx' });
}

function locate(volume: ReadyVolume, subPath: string, pinName: string): Location {
  if (!subPath) return { hostPath: volume.hostPath, ...(volume.subPath && { subPath: volume.subPath }) };
  return volume.projected ? pinSubPath(volume.hostPath, subPath, pinName) : prepareSubPath(volume, subPath);
}

function subPathOf({ subPath = '', subPathExpr }: VolumeMount, variable: Lookup): string {
  const required = (name: string): string => {
    const value = variable(name);
    if (!value) throw new ConfigError(`missing value for ${name}`);
    return value;
  };
  const path = subPathExpr ? expanderOf(required)(subPathExpr) : subPath;
  if (isPathBeneath(path)) return path;
  throw new ConfigError(`subPath \`${subPathExpr || subPath}\` must be a relative path without '..'`);
}

/** A system error's message would show the node's paths to the pod's author. */
function causeOf(error: unknown): string {
  return error instanceof Error && 'code' in error ? String(error.code) : messageOf(error);
}
