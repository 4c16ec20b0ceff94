import { join } from 'node:path';
import { isRoot } from '../../host/user-namespace.js';
import type { Container, Volume } from '../../kube/types.js';
import type { PodFacts } from '../../pod-api/downward.js';
import { allContainers, getEphemeralClaimName } from '../../pod-api/pod.js';
import { LongCall } from '../../time/long-call.js';
import { earliest } from '../../time/timers.js';
import { claimVolume } from './claim.js';
import { setUpDiskEmptyDir, setUpMemoryEmptyDir } from './empty-dir.js';
import { getPath, prepareHostPath } from './host-path.js';
import { setUpImage } from './image.js';
import { asProjected, describeMountFailure, ProjectedVolume } from './projected.js';
import type { CopyImage, ReadyVolume, SetUpVolume, VolumeSources } from './volume.js';

/** One pod's volumes. As with kubelet, one that no container mounts is not made, and holds nothing up. */
export class PodVolumes {
  readonly #sources: VolumeSources;
  readonly #setUps = new Map<string, SetUpVolume>();
  readonly #ready = new Map<string, ReadyVolume>();
  readonly #releasing = new LongCall<void>();
  #ending: AbortController | undefined;

  constructor(sources: VolumeSources) {
    this.#sources = sources;
  }

  /** Sets up all side by side, so that one's fault keeps no other stale. Resolves with the time to call again, if any. */
  async sync(facts: PodFacts): Promise<number | undefined> {
    const { spec } = facts.pod;
    if (!spec.volumes?.length) return undefined;
    if (this.#setUps.size === 0 && spec.securityContext?.fsGroup !== undefined && !isRoot()) this.#reportFsGroup();
    const mounted = new Set(
      allContainers(spec).flatMap(({ volumeMounts = [] }) => volumeMounts.map(({ name }) => name)),
    );
    const due = spec.volumes.filter(({ name }) => mounted.has(name) && this.#mayChange(name));
    const faults = (await Promise.all(due.map((volume) => this.#setUp(volume, facts)))).flatMap((fault) => fault ?? []);
    if (faults.length > 0) throw new Error(faults.map(({ message }) => message).join('; '), { cause: faults[0] });
    return earliest([...this.#ready.values()].map(({ renewAt }) => renewAt));
  }

  /** Call it before a container is made. */
  async prepare({ volumeMounts = [] }: Container, copyImage: CopyImage): Promise<void> {
    for (const name of new Set(volumeMounts.map((mount) => mount.name)))
      await this.#ready.get(name)?.prepare?.(copyImage);
  }

  find(name: string): ReadyVolume | undefined {
    return this.#ready.get(name);
  }

  /** Throws if the policy keeps that part of a volume from the pod. */
  checkAccess(name: string, subPath: string): void {
    const volume = this.#ready.get(name);
    if (volume?.fromHost) this.#sources.guard.check(name, join(getPath(volume), subPath));
  }

  /** Unmounts the CSI and NFS volumes, and forgets all. Call it before the pod's files are removed. */
  async release(): Promise<void> {
    const { nodePlugins, uid } = this.#sources;
    this.#ending?.abort();
    this.#ending = undefined;
    this.#setUps.clear();
    this.#ready.clear();
    if (nodePlugins.hasVolumes(uid)) await this.#releasing.join((onStep) => nodePlugins.releaseVolumes(uid, onStep));
  }

  #reportFsGroup(): void {
    const message =
      'Without root, volumes cannot be given to fsGroup. The files that the node writes are readable by all.';
    this.#sources.record({ type: 'Warning', reason: 'NotEnforced', message });
  }

  #mayChange(name: string): boolean {
    const ready = this.#ready.get(name);
    return !ready || ready.projected === true || ready.renewAt !== undefined;
  }

  /** Resolves with the fault, if there is one. */
  async #setUp(volume: Volume, facts: PodFacts): Promise<Error | undefined> {
    try {
      const setUp = this.#setUps.get(volume.name) ?? (await selectSetUp(volume, facts, this.#sources));
      this.#setUps.set(volume.name, setUp);
      this.#ending ??= new AbortController();
      this.#ready.set(volume.name, await setUp(facts, this.#ending.signal));
      return undefined;
    } catch (error) {
      return new Error(describeMountFailure(volume.name, error), { cause: error });
    }
  }
}

/** Admission has refused the other types, and a volume with none is an emptyDir. */
async function selectSetUp(volume: Volume, { pod }: PodFacts, sources: VolumeSources): Promise<SetUpVolume> {
  const { name, emptyDir, hostPath, persistentVolumeClaim, ephemeral, csi, nfs, image } = volume;
  const projection = asProjected(volume);
  if (projection) {
    const projected = new ProjectedVolume(volume, projection, sources);
    return (facts) => projected.setUp(facts);
  }
  if (hostPath) return () => ({ ...prepareHostPath(hostPath, sources), readOnly: false, fromHost: true });
  if (persistentVolumeClaim) return claimVolume(name, persistentVolumeClaim, sources);
  if (ephemeral) return claimVolume(name, { claimName: getEphemeralClaimName(pod, name) }, sources);
  if (csi) return (await import('./csi.js')).inlineCsiVolume(name, csi, pod, sources);
  if (nfs) return (await import('./nfs.js')).nfsVolume(name, { ...nfs, name }, sources);
  if (image) return () => setUpImage(name, image, sources);
  if (emptyDir?.medium === 'Memory') return (facts) => setUpMemoryEmptyDir(name, emptyDir.sizeLimit, facts, sources);
  return (facts) => setUpDiskEmptyDir(name, facts, sources);
}
