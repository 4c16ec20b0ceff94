import { closeSync, existsSync, mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { checkVolumePlugin } from '../../admission/policy.js';
import { selectsNode } from '../../admission/selectors.js';
import { withCause } from '../../errors/causes.js';
import { errorMessage } from '../../errors/errors.js';
import { getEntryPath, openFolderBeneath } from '../../host/beneath.js';
import { isRoot } from '../../host/user-namespace.js';
import type { PersistentVolume } from '../../kube/types.js';
import type { PodFacts } from '../../pod-api/downward.js';
import type { NodeFacts } from '../../pod-api/runner.js';
import { getPath, prepareHostPath } from './host-path.js';
import { shareTree } from './ownership.js';
import type { StateGuard } from './state-guard.js';
import type { Location, ReadyVolume, SetUpVolume, VolumeSources } from './volume.js';

/** The fields of a PersistentVolume's spec that hold an object and are not its type. */
const COMMON_FIELDS = ['accessModes', 'capacity', 'claimRef', 'mountOptions', 'nodeAffinity'];

/** Sets up the PersistentVolume that a claim is bound to, by its type. */
export function claimVolume(
  name: string,
  { claimName, readOnly = false }: { claimName: string; readOnly?: boolean },
  sources: VolumeSources,
): SetUpVolume {
  const select = async ({ node }: PodFacts): Promise<SetUpVolume> => {
    const volume = await sources.claimedVolume(claimName);
    if (!volume)
      throw withCause(
        new Error(`persistentvolumeclaim "${claimName}" is missing or not bound`),
        'claim-unbound',
        claimName,
      );
    checkVolume(volume, node, sources);
    const { metadata, spec: { csi, nfs, mountOptions } = {} } = volume;
    if (csi) return (await import('./csi.js')).persistentCsiVolume(name, volume, csi, readOnly, sources);
    if (nfs)
      return (await import('./nfs.js')).nfsVolume(
        name,
        { ...nfs, name: metadata.name, readOnly, mountOptions },
        sources,
      );
    return (facts) => setUpHostVolume(name, volume, { claimName, readOnly }, facts, sources);
  };
  let setUp: SetUpVolume | undefined;
  return async (facts, signal) => {
    setUp ??= await select(facts);
    return setUp(facts, signal);
  };
}

function checkVolume({ metadata, spec = {} }: PersistentVolume, node: NodeFacts, sources: VolumeSources): void {
  if (spec.volumeMode === 'Block') refuse(metadata.name, 'volumeMode Block');
  const required = spec.nodeAffinity?.required;
  if (required && !selectsNode(required, node)) {
    throw new Error(`the node affinity of persistentvolume "${metadata.name}" does not match this node`);
  }
  checkVolumePlugin(`persistentvolume "${metadata.name}"`, spec, sources);
}

/** A `local` or `hostPath` volume is a host path like any other, under the same policy. */
async function setUpHostVolume(
  name: string,
  volume: PersistentVolume,
  { claimName, readOnly }: { claimName: string; readOnly: boolean },
  facts: PodFacts,
  sources: VolumeSources,
): Promise<ReadyVolume> {
  const location = prepareHostPath(getHostPath(volume), sources);

  const { fsGroup, fsGroupChangePolicy } = facts.pod.spec.securityContext ?? {};
  // Once for each pod: doing it again would undo the modes that its running containers have set.
  const doneMark = join(sources.folder, name);
  if (volume.spec?.local && fsGroup !== undefined && !readOnly && isRoot() && !existsSync(doneMark)) {
    await shareLocalVolume(location, sources.guard, fsGroup, fsGroupChangePolicy).catch((error: unknown) => {
      const message = `fsGroup could not be applied to claim "${claimName}": ${errorMessage(error)}`;
      sources.record({ type: 'Warning', reason: 'NotEnforced', message });
    });
    mkdirSync(doneMark, { recursive: true, mode: 0o700 });
  }
  return { ...location, readOnly, fromHost: true };
}

function getHostPath({ metadata, spec = {} }: PersistentVolume): { path: string; type?: string } {
  if (spec.mountOptions?.length) refuse(metadata.name, 'mountOptions');
  if (spec.hostPath) return spec.hostPath;
  if (spec.local) return { path: spec.local.path, type: 'Directory' };
  const [type] =
    Object.entries(spec).find(([key, value]) => typeof value === 'object' && !COMMON_FIELDS.includes(key)) ?? [];
  return refuse(metadata.name, `type ${type}`);
}

function refuse(volumeName: string, what: string): never {
  throw new Error(`persistentvolume "${volumeName}" has ${what}, which this node does not support`);
}

async function shareLocalVolume(
  location: Location,
  guard: StateGuard,
  fsGroup: number,
  policy?: string,
): Promise<void> {
  const path = getPath(location);
  if (guard.exposes(path)) throw new Error(`${path} holds the agent's own state`);
  const folder = openFolderBeneath(location.hostPath, location.subPath ?? '');
  try {
    await shareTree(getEntryPath(folder, '.'), fsGroup, policy);
  } finally {
    closeSync(folder);
  }
}
